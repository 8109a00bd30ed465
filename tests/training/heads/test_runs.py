import random

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from probe import memory
from probe.encoders.formats import LoadOptions, load_agent
from probe.errors import ProbeError
from probe.networks.adapted import adapted, fit_change
from probe.networks.example import Example
from probe.tasks.registry import find_task
from probe.tasks.user_envs import GivenEnv
from probe.training.heads.baselines import UnfrozenDqn, random_policy
from probe.training.heads.dqn import FrozenDqn
from probe.training.heads.inputs import Scaling, raw_features, survey
from probe.training.heads.networks import TrainableEncoder, frozen_features
from probe.training.heads.returns import Returns
from probe.training.heads.sb3 import FrozenPpo, UnfrozenPpo, ppo_settings
from probe.training.heads.settings import FeatureSettings, head_settings


def dqn(task, encode, steps=600, **changes):
    return FrozenDqn(task, encode, head_settings(task.family, steps, changes), steps)


def agent_for(task, *modules):
    torch.manual_seed(0)
    return load_agent(nn.Sequential(*modules), LoadOptions(), Example(survey(task).observations[:16]))


def flat(batch):
    return batch.reshape(len(batch), -1).astype(np.float32)


def curve_of(last_steps, reward=1):
    """Of 100 steps that each pay `reward`."""
    returns = Returns(100)
    for part in np.split(np.isin(np.arange(100), last_steps), [26, 60]):
        returns.add(np.full(len(part), reward), part)
    assert (returns.learned().episodes, returns.learned().rewarded_steps) == (len(last_steps), 100)
    return returns.learned().curve


def test_a_tenth_has_the_mean_return_of_its_episodes_or_of_the_one_that_spans_it():
    """The returns are 26, 2 and 43. The last 29 steps are no sign of a longer episode."""
    assert curve_of([25, 27, 70]) == (26, 26, 14) + (43,) * 7


@pytest.mark.parametrize("reward", [1, -1])
def test_an_episode_that_outlasts_the_others_counts_before_it_ends(reward):
    assert curve_of([1, 5], reward) == (3 * reward,) + (94 * reward,) * 9
    assert curve_of([], reward) == (100 * reward,) * 10


@given(st.integers(1, 100))
def test_episodes_of_one_length_are_not_diluted_by_the_one_that_is_cut(length):
    assert curve_of(range(length - 1, 100, length)) == (length,) * 10


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=2), st.integers(1, 20))
def test_a_curve_does_not_depend_on_how_steps_are_handed_in(steps, size):
    whole, parts = Returns(len(steps)), Returns(len(steps))
    whole.add(*np.transpose(steps))
    for start in range(0, len(steps), size):
        parts.add(*np.transpose(steps[start : start + size]))
    assert whole.learned() == parts.learned()


@pytest.mark.parametrize("mixes_rows", [False, True])
def test_a_live_run_does_not_depend_on_its_company(mixes_rows):
    task = find_task("CartPole-v1+max_episode_steps=30")
    network = frozen_features(agent_for(task, nn.Linear(4, 300), nn.Tanh(), nn.Linear(300, 40)), "output")
    runs = dqn(task, (lambda x: network(x - x.mean(axis=0) / 2)) if mixes_rows else network, lanes=4)
    together = dict(runs.learn([1, 2, 6]))
    assert together[6] == dict(runs.learn([6]))[6] != together[2]
    assert runs.settings.lanes == (1 if mixes_rows else 4)


@pytest.mark.parametrize("env", ["CartPole-v1", "MiniGrid-Empty-5x5-v0@0"])
def test_the_size_of_the_features_does_not_matter(env):
    task = find_task(env)
    small, large = (dqn(task, lambda x, size=size: flat(x) * size) for size in (2**-10, 2**12))
    assert small.scaling.factor == large.scaling.factor * 2**22
    assert dict(small.learn([0]))[0].curve == dict(large.learn([0]))[0].curve


def test_features_are_centred_and_given_one_length_by_hand():
    features = np.array([[7, 1, 0], [7, 1, 0], [7, 10, 12]], np.float32)  # 5, 5 and 10 from their mean
    scaling = Scaling.fit(features, FeatureSettings(feature_norm=2))
    np.testing.assert_allclose(scaling(features), [[0, -0.9, -1.2], [0, -0.9, -1.2], [0, 1.8, 2.4]])
    assert np.count_nonzero(scaling.anchored(features)) == 2
    uncentred = Scaling.fit(np.array([[3, 4], [0, 15]]), FeatureSettings(centre=False))
    np.testing.assert_allclose(uncentred(np.array([10, 0])), [4, 0])


class Faulty(gymnasium.Wrapper):
    """Goes wrong at the 100th step under the seed 1."""

    def __init__(self, fault):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.fault, self.left = fault, -1

    def reset(self, *, seed=None, options=None):
        self.left = 100 if seed == 1 else self.left
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left:
            return observation, reward, *rest
        if self.fault == "raise":
            raise OSError("the simulator is gone")
        return (
            (observation, np.nan, *rest) if self.fault == "reward" else (observation * np.nan, reward, *rest)
        )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("raise", "OSError: the simulator is gone"), ("reward", "reward"), ("seen", "features")],
)
def test_an_environment_that_goes_wrong_fails_only_its_own_run(fault, cause):
    task = GivenEnv.of(lambda: Faulty(fault))
    outcomes = dict(dqn(task, flat).learn([0, 1, 2]))
    assert cause in outcomes.pop(1).error
    assert outcomes == dict(dqn(task, flat).learn([0, 2]))
    assert all(learned.curve for learned in outcomes.values())


def test_wide_features_run_fewer_at_once():
    runs = dqn(find_task("CartPole-v1"), lambda x: np.tile(flat(x), 784), steps=100_000)
    assert runs.settings.lanes == 3
    assert 3 * 100_000 * 3136 * 4 < runs.memory(range(8)) < 4e9


@pytest.mark.parametrize(
    ("groups", "file"),
    [("0::/jobs/mine", "jobs/memory.max"), ("3:cpu:/\n7:memory:/docker/a1", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_is_the_memory(tmp_path, monkeypatch, groups, file):
    for name, text in (("cgroup", groups), (file, "2000000000\n"), ("jobs/mine/memory.max", "max\n")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    memory.check_memory(1_000_000_000, "This")
    with pytest.raises(ProbeError, match=r"This needs 3\.0 GB of memory, and the limit here is 2\.0 GB"):
        memory.check_memory(2_400_000_000, "This")


def test_a_random_policy_scores_the_same_on_a_table_as_live():
    table, live = (find_task(f"MiniGrid-Empty-5x5-v0{layout}") for layout in ("@0", ""))
    [(_, quick)], [(_, slow)] = (
        random_policy(table, 200_000).learn([0]),
        random_policy(live, 10_000).learn([0]),
    )
    assert np.mean(slow.curve) == pytest.approx(np.mean(quick.curve), abs=0.07)
    assert quick.episodes == pytest.approx(20 * slow.episodes, rel=0.1)


def test_raw_features_of_each_kind_of_observation():
    spaces = gymnasium.spaces
    assert raw_features(spaces.Discrete(3, start=5))(np.array([7, 5])).tolist() == [[0, 0, 1], [1, 0, 0]]
    screens = np.arange(4 * 84 * 84).reshape(1, 4, 84, 84)
    averaged = raw_features(spaces.Box(0, 255, (4, 84, 84)))(screens)
    np.testing.assert_allclose(averaged[0], screens.reshape(4, 28, 3, 28, 3).mean(axis=(2, 4)).ravel())


def test_an_unfrozen_run_trains_a_copy_and_leaves_the_users_alone():
    task = find_task("CartPole-v1")
    agent = agent_for(task, nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    scratch = UnfrozenDqn(task, agent, "0", head_settings(task.family, 100, {}), 100)
    learner, observations = scratch.new_learner(3, scratch.settings), survey(task).observations
    encoder, users = learner.network[0], agent.run(observations, ["0"])["0"]
    before = encoder(encoder.inputs(observations)).detach()
    for _ in zip(range(60), learner.steps(task.make_env(), 3), strict=False):
        assert torch.equal(learner.target[0](encoder.inputs(observations)), before)
    assert not torch.equal(encoder(encoder.inputs(observations)), before)
    assert np.array_equal(agent.run(observations, ["0"])["0"], users)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_encoder_learns_as_its_module_does():
    task, own = find_task("CartPole-v1"), nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    learned = []
    for module in (own, torch.jit.script(own)):
        agent = load_agent(module, LoadOptions(), Example(survey(task).observations[:16]))
        runs = UnfrozenDqn(task, agent, "0", head_settings(task.family, 40, {}), 40)
        learner = runs.new_learner(3, runs.settings)
        list(zip(range(40), learner.steps(task.make_env(), 3), strict=False))
        learned.append(next(learner.network.parameters()))
    torch.testing.assert_close(*learned)
    assert not torch.equal(learned[0], own[0].weight)


def test_a_repaired_module_is_trained_through_its_change():
    task = find_task("CartPole-v1")
    agent, rows = agent_for(task, nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), survey(task).observations
    change = fit_change("whitened", agent, "0", rows, is_sample=True)
    unscaled = FeatureSettings(centre=False, feature_norm=0)
    encoder = TrainableEncoder(adapted(agent, "0", change), "output", rows, unscaled)
    encoder(encoder.inputs(rows)).sum().backward()
    own = agent.network.module()
    change(own[:2](torch.from_numpy(rows)), None).sum().backward()
    torch.testing.assert_close(next(encoder.parameters()).grad, own[0].weight.grad)


def test_ppo_leaves_the_statistics_of_a_checkpoints_batch_norm_alone(tmp_path):
    task = find_task("CartPole-v1")
    network = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    torch.save(network.state_dict(), tmp_path / "agent.pt")
    rows = survey(task).observations
    agent = load_agent(tmp_path / "agent.pt", LoadOptions(), Example(rows[:16]))
    encoder = TrainableEncoder(agent, "0", rows, FeatureSettings())
    before = encoder(encoder.inputs(rows))
    nn.Sequential(encoder).train()  # as PPO does before its updates
    assert torch.equal(encoder(encoder.inputs(rows)), before)
    assert torch.equal(encoder.eval()(encoder.inputs(rows)), before)


@pytest.mark.parametrize("scratch", [False, True])
def test_stable_baselines_repeats_under_a_seed_and_leaves_the_generators_alone(scratch):
    task = find_task("Pendulum-v1+max_episode_steps=7")
    settings = ppo_settings(70, {})
    runs = FrozenPpo(task, flat, settings, 70)
    if scratch:
        runs = UnfrozenPpo(task, agent_for(task, nn.Linear(3, 8), nn.ReLU()), "output", settings, 70)
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first, other, again = (learned for _, learned in runs.learn([0, 1, 0]))
    assert first == again != other
    assert (first.error, first.episodes, first.rewarded_steps) == (None, 10, 70)
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
