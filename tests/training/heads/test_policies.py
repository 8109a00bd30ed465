"""The policy that a run leaves behind."""

import gc
import tracemalloc

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from probe.encoders.formats import LoadOptions, load_agent
from probe.networks.example import Example
from probe.tasks.registry import find_task
from probe.tasks.user_envs import GivenEnv
from probe.training.heads.algorithms import frozen_runs, settings_of, unfrozen_runs
from probe.training.heads.baselines import random_policy
from probe.training.heads.inputs import raw_features, survey

SIGNS = np.array([[99], [101]], np.float32)


class FollowTheSign(gymnasium.Env):
    """Shows 99 or 101 for one step. The best action is then 0 or 1, which may be one of a range."""

    observation_space = spaces.Box(99, 101, (1,))

    def __init__(self, discrete):
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-1, 2, (1, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.integers(2)
        return SIGNS[self.sign], {}

    def step(self, action):
        assert self.action_space.contains(action)
        return SIGNS[0], -float(np.square(action - self.sign).sum()), True, False, {}


def learned(algorithm, task, steps, frozen=True, encode=None, **changes):
    settings = settings_of(algorithm, task, steps, changes).model_dump()
    if frozen:
        encode = encode or raw_features(survey(task).observation_space)
        runs = frozen_runs(algorithm, task, encode, settings, steps)
    else:
        torch.manual_seed(0)
        encoder = nn.Sequential(nn.Linear(1, 4))
        agent = load_agent(encoder, LoadOptions(), Example(survey(task).observations[:16]))
        runs = unfrozen_runs(algorithm, task, agent, "output", settings, steps)
    [(_, outcome)] = runs.learn([0])
    assert outcome.error is None
    return outcome


@pytest.mark.parametrize(
    ("algorithm", "frozen", "steps", "changes"),
    [
        ("dqn", True, 300, {}),
        ("dqn", False, 200, {"step_size": 3e-4}),
        ("sac", True, 250, {"batch_size": 32, "learning_rate": 0.01}),
        ("sac", False, 250, {"batch_size": 32, "learning_rate": 0.003}),
        ("ppo", True, 1920, {"learning_rate": 5e-3}),
    ],
)
def test_it_takes_the_best_action(algorithm, frozen, steps, changes):
    task = GivenEnv.of(lambda: FollowTheSign(algorithm == "dqn"))
    policy = learned(algorithm, task, steps, frozen, **changes).policy
    actions = policy(SIGNS[[1, 0, 1]])
    assert all(map(survey(task).action_space.contains, actions))
    assert np.array_equal(actions, policy(SIGNS[[1, 0, 1]]))
    assert actions.ravel() == pytest.approx([1, 0, 1], abs=0.3)


def test_a_head_that_learned_on_a_table_reaches_the_goal_live():
    task = find_task("MiniGrid-Empty-5x5-v0@0")
    policy, env = learned("dqn", task, 10_000).policy, task.make_env()
    observation, ended = env.reset()[0], False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy(observation[None])[0])
        ended = terminated or truncated
    assert reward > 0.9


@pytest.mark.parametrize("env", ["MiniGrid-Empty-5x5-v0@0", "CartPole-v1"])
def test_a_random_run_leaves_none(env):
    [(_, outcome)] = random_policy(find_task(env), 50).learn([0])
    assert outcome.curve and outcome.policy is None


@pytest.mark.parametrize(("algorithm", "env"), [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1")])
def test_it_holds_no_replay_buffer(algorithm, env):
    def wide():
        late = {"learning_starts": 1990}
        return learned(algorithm, find_task(env), 2000, encode=lambda x: np.tile(x[:, :2], 500), **late)

    wide()  # loads the kernels
    tracemalloc.start()
    outcome = wide()
    gc.collect()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert outcome.policy and held < 1e6 and peak > 8e6
