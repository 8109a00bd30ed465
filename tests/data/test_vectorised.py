"""Rows as Gymnasium's vector environments give them, against the steps that really happened."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from minari import create_dataset_from_buffers
from minari.data_collector import EpisodeBuffer

from probe.data.dataset import ReadOptions
from probe.data.formats import dataset_in, open_dataset
from probe.tasks.registry import make_env

ENVS = ["CartPole-v1", "Pendulum-v1+max_episode_steps=40", "Acrobot-v1+max_episode_steps=70"]


def recorded(env_id, copies, steps=300):
    """The arrays, as (steps, copies, ...), and which rows are real steps."""
    envs = gymnasium.vector.SyncVectorEnv([lambda: make_env(env_id)] * copies)
    envs.action_space.seed(0)
    state, rows = envs.reset(seed=0)[0], []
    for _ in range(steps):
        following, *outcome, _ = envs.step(action := envs.action_space.sample())
        rows.append((state, following, action, *outcome))
        state = following
    names = "observations", "next_observations", "actions", "rewards", "terminals", "timeouts"
    arrays = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    ended = arrays["terminals"] | arrays["timeouts"]
    return arrays, ~np.vstack([np.zeros(copies, bool), ended[:-1]])


def drawn(arrays, without=(), **options):
    flat = {name: one.reshape(-1, *one.shape[2:]) for name, one in arrays.items() if name not in without}
    return dataset_in(flat, ReadOptions(**options)).draw("data", 10**6)


@pytest.mark.parametrize("env_id", [*ENVS, "MiniGrid-FourRooms-v0+max_steps=40", "FrozenLake-v1"])
@pytest.mark.parametrize("copies", [1, 2, 7])
@pytest.mark.parametrize("without", [(), ("next_observations",), ("next_observations", "rewards")])
def test_only_real_steps_are_read(env_id, copies, without):
    arrays, real = recorded(env_id, copies)
    found = drawn(arrays, without)
    real[-1] &= arrays["terminals"][-1] | (not without)  # the last row's successor is not in the file
    if (
        without and env_id.startswith(("MiniGrid", "Acrobot")) and found.doubts
    ):  # their resets are no long way
        assert found.doubts.keys() <= {"interleaved", "resets"}
        return
    assert not found.doubts
    assert sorted(found.rows) == np.flatnonzero(real).tolist()
    known = found.next_rows > found.rows
    following = arrays["next_observations"].reshape(real.size, -1)[found.rows[known]]
    assert np.array_equal(found.read(found.next_rows[known]).reshape(following.shape), following)


def test_returns_follow_each_environments_own_rewards():
    arrays, _ = recorded("CartPole-v1", 3)
    found = drawn(arrays)
    for row, value in zip(found.rows, found.returns(), strict=True):
        ends = np.flatnonzero(arrays["terminals"][row // 3 :, row % 3])
        if len(ends):
            assert value == pytest.approx((1 - 0.95 ** min(ends[0] + 1, 60)) / 0.05)


def walks(episodes, copies):
    """Episodes of 30 steps, as (steps, copies, 3), with no final observations."""
    moves = np.random.default_rng(0).normal(size=(episodes, 30, copies, 3))
    moves[:, 1:] *= 0.05
    return moves.cumsum(1).reshape(-1, copies, 3), np.tile(np.arange(30 * episodes)[:, None], copies)


@pytest.mark.parametrize("copies", [1, 4, 100])
@pytest.mark.parametrize("mark", ["dones", "episode_starts", "episodes"])
def test_any_mark_of_the_episodes_settles_the_turns(mark, copies):
    states, time = walks(5, copies)
    marks = {"dones": time % 30 == 29, "episode_starts": time % 30 == 0}
    marks["episodes"] = time // 30 * copies + np.arange(copies)
    found = drawn({"observations": states, mark: marks[mark]})
    assert (len(found.rows), set(found.next_rows - found.rows), found.doubts) == (145 * copies, {copies}, {})


def test_turns_that_nothing_confirms_bring_a_warning_whose_advice_works():
    states, _ = walks(1, 8)
    found = drawn({"observations": states}, episode_cap=0)
    assert "8 environments" in found.doubts["interleaved"] and set(found.next_rows - found.rows) == {1}
    assert not drawn({"observations": states[:-1], "next_observations": states[1:]}).doubts


@pytest.mark.parametrize("period", [2, 3, 12])
def test_one_environment_that_swings_keeps_its_order(period):
    states, time = walks(10, 1)
    states += 3 * np.sin(2 * np.pi * time[..., None] / period + np.arange(3))
    found = drawn({"observations": states, "dones": time % 30 == 29})
    assert (len(found.rows), set(found.next_rows - found.rows)) == (290, {1})


def test_a_reset_within_the_last_step_loses_no_row():
    states, time = walks(10, 1)
    arrays = {"observations": states[:-1], "next_observations": states[1:], "dones": time[:-1] % 30 == 29}
    assert len(drawn(arrays).rows) == 299


@pytest.mark.parametrize(
    ("stored", "read"), [([-1, 0, 1, 1], [0, 1, 2, 2]), ([1, 2, 1, 2],) * 2, ([-1.0, 1, 1, 0],) * 2]
)
def test_actions_below_zero_are_counted_from_zero(stored, read):
    columns = {"observations": np.eye(4), "next_observations": np.eye(4), "actions": np.array(stored)}
    assert dataset_in(columns, ReadOptions()).draw("data", 4).columns["actions"]().tolist() == read


def test_minari_says_where_its_spaces_start(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    flags = {"terminations": [False, True], "truncations": [False, False]}
    episode = EpisodeBuffer(observations=[6, 7, 8], actions=[3, 4], rewards=[0, 1], **flags)
    shifted = {"observation_space": spaces.Discrete(4, start=5), "action_space": spaces.Discrete(9, start=2)}
    with warnings.catch_warnings(action="ignore"):
        create_dataset_from_buffers("mine-v0", [episode], **shifted)
    with open_dataset(tmp_path / "mine-v0") as dataset:
        found = dataset.draw("minari", 2)
        assert (found.read(found.rows).tolist(), found.columns["actions"]().tolist()) == ([1, 2], [1, 2])
