"""With their defaults, the heads learn in each family."""

from contextlib import closing

import numpy as np
import pytest
import torch
from encoders.references import SAMPLES, needs_samples
from torch import nn
from torch.nn import functional
from versions import latest

from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.playing import env_example
from probe.tasks.registry import find_task
from probe.training.heads.algorithms import frozen_runs, settings_of
from probe.training.heads.baselines import random_policy
from probe.training.heads.dqn import FrozenDqn
from probe.training.heads.inputs import raw_features, survey
from probe.training.heads.networks import frozen_features, untrained
from probe.training.heads.settings import head_settings

PONG_AGENT = SAMPLES / "other" / "a3c_pong.tar"  # pong-v4/model.80.tar from greydanus/baby-a3c


def curves(runs, seeds):
    outcomes = [learned for _, learned in runs.learn(range(seeds))]
    assert [learned.error for learned in outcomes] == [None] * seeds
    found = np.array([learned.curve for learned in outcomes])
    print(runs.task.id, found.mean(axis=1).round(2), found.mean(axis=0).round(2))
    return found


def raw(task):
    return raw_features(survey(task).observation_space)


def dqn(task, encode, steps, **changes):
    return FrozenDqn(task, encode, head_settings(task.family, steps, changes), steps)


@pytest.mark.parametrize(
    ("env", "steps", "good"),
    [
        ("MiniGrid-Empty-8x8-v0@0", 40_000, 0.9),
        (latest("CliffWalking"), 20_000, -40),
        pytest.param("FrozenLake-v1", 100_000, 0.35, marks=pytest.mark.slow),
        pytest.param(latest("Taxi"), 100_000, -20, marks=pytest.mark.slow),
        pytest.param("MiniGrid-DoorKey-5x5-v0@0", 100_000, 0.9, marks=pytest.mark.slow),
        pytest.param("CartPole-v1", 100_000, 475, marks=pytest.mark.slow),
    ],
)
def test_dqn_solves_it_from_the_raw_observation(env, steps, good):
    task = find_task(env)
    assert np.median(curves(dqn(task, raw(task), steps), 3).max(axis=1)) > good
    assert curves(random_policy(task, 5000), 1).mean() < good - abs(good) / 2


def twins(task, agent, steps, seeds, **changes):
    """The curves of the encoder, and of the same architecture untrained."""
    layer = agent.network.default_layer
    return [
        curves(dqn(task, frozen_features(one, layer), steps, **changes), seeds)
        for one in (agent, untrained(agent, 0))
    ]


@pytest.mark.slow
def test_a_trained_encoder_beats_an_untrained_one_on_minatar():
    from benchmarks.heads import trained_encoder, tuned

    task = find_task("MinAtar/Breakout-v1")
    trained, blank = twins(task, trained_encoder(task, tuned, 100_000), 40_000, 8)
    assert trained.mean(axis=1).min() > blank.mean(axis=1).max()


class PongAgent(nn.Module):
    """baby-a3c's recurrent agent. One frame shows no motion, so its memory runs over the last two."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3, stride=2, padding=1)
        self.conv2, self.conv3, self.conv4 = (nn.Conv2d(32, 32, 3, stride=2, padding=1) for _ in range(3))
        self.gru = nn.GRUCell(32 * 5 * 5, 256)
        self.critic_linear, self.actor_linear = nn.Linear(256, 1), nn.Linear(256, 6)

    def forward(self, frames):
        field = functional.interpolate(frames[:, 2:, 14:78], (80, 80), mode="bilinear")
        x = (field.flatten(0, 1)[:, None] - 87).relu() / (
            236 - 87
        )  # it saw the field as 0, and the ball as 1
        for conv in (self.conv1, self.conv2, self.conv3, self.conv4):
            x = functional.elu(conv(x))
        memory = None
        for frame in x.view(len(frames), 2, -1).unbind(1):
            memory = self.gru(frame, memory)
        return {"features": memory, "q_values": self.actor_linear(memory)}


@pytest.mark.slow
@needs_samples
def test_a_trained_encoder_beats_an_untrained_one_on_pong():
    task, network = find_task("PongNoFrameskip-v4"), PongAgent()
    network.load_state_dict(torch.load(PONG_AGENT, map_location="cpu"))
    with closing(task.make_env()) as env:
        agent = load_agent(network, LoadOptions({"scale": 1}), env_example(env))
    trained, blank = twins(task, agent, 30_000, 2, lanes=2)
    assert trained.mean(axis=1).min() > blank.mean(axis=1).max() + 1.5


@pytest.mark.parametrize(
    ("learner", "env", "steps", "good"),
    [
        ("sac", "Pendulum-v1", 6000, -300),
        pytest.param("ppo", "CartPole-v1", 30_000, 200, marks=pytest.mark.slow),
    ],
)
def test_the_other_learners_solve_it_from_the_raw_observation(learner, env, steps, good):
    task = find_task(env)
    runs = frozen_runs(learner, task, raw(task), settings_of(learner, task, steps, {}).model_dump(), steps)
    assert curves(runs, 1)[0, -2:].mean() > good
