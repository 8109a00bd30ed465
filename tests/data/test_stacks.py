"""Recorded frames, against the stacks that the environment itself gives."""

from itertools import islice

import h5py
import numpy as np
import pytest
import torch

from probe.data.collecting import save_transitions
from probe.data.dataset import ReadOptions
from probe.encoders.playing import walk
from probe.encoders.sampling import Sampling, sampled
from probe.tasks.registry import make_env

STEPS = 90


def steps_of(env_id, seed=0):
    with make_env(env_id) as env:
        return list(islice(walk(env, None, 1, seed), STEPS))


def columns(steps):
    return {
        "observations": np.array([step.observation for step in steps]),
        "next_observations": np.array([step.next_observation for step in steps]),
        "terminals": np.array([step.terminated for step in steps]),
        "timeouts": np.array([step.truncated for step in steps]),
    }


def pairs(data, **reading):
    with sampled(Sampling(data, count=1000, reading=ReadOptions(**reading))) as found:
        return found.read(found.rows), found.read(found.next_rows), found.next_rows > found.rows


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MinAtar/Breakout-v1", "MiniGrid-Unlock-v0+max_steps=7"])
@pytest.mark.parametrize("form", ["collected", "paired", "unmarked", "rows", "interleaved"])
def test_stacks_are_the_environments(tmp_path, env_id, form):
    single, wanted = steps_of(env_id), columns(steps_of(f"{env_id}+frame_stack=3"))
    data, kept = columns(single), np.ones(STEPS, bool)
    if form == "collected":
        save_transitions(data := tmp_path / "a.h5", single, {"action_count": None})
    elif form == "unmarked":
        del data["terminals"], data["timeouts"]
    elif form == "rows":
        del data["next_observations"]
        kept = data["terminals"] | ~(data["timeouts"] | (np.arange(STEPS) == STEPS - 1))
    elif form == "interleaved":
        other = columns(steps_of(env_id, seed=1))
        data = {
            name: np.stack([one, other[name]], 1).reshape(-1, *one.shape[1:]) for name, one in data.items()
        }
    states, following, has_successor = (one[: kept.sum()] for one in pairs(data, frame_stack=3))
    assert np.array_equal(states, wanted["observations"][kept])
    assert np.array_equal(following[has_successor], wanted["next_observations"][kept][has_successor])
    assert np.array_equal(following[~has_successor], states[np.flatnonzero(~has_successor) - 1])


def test_grey_frames_get_a_first_axis():
    frames = np.arange(1, 6, dtype=np.uint8)[:, None, None] * np.ones((5, 8, 8), np.uint8)
    states, following, _ = pairs({"observations": frames, "episodes": np.zeros(5)}, frame_stack=2)
    assert states[:, :, 0, 0].tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]] and following.shape == (4, 2, 8, 8)


@pytest.mark.parametrize("with_next", [True, False])
def test_robomimics_demonstrations(tmp_path, with_next):
    """Eleven, so that demo_10 sorts before demo_2 as text. `dones` is set while the task stays solved."""
    with h5py.File(path := tmp_path / "demos.hdf5", "w") as file:
        file["mask/train"] = [b"demo_0"]
        for number in range(11):
            demo, time = file.create_group(f"data/demo_{number}"), np.arange(5.0)[:, None]
            for name, part in [("obs", time[:-1]), ("next_obs", time[1:])][: 1 + with_next]:
                demo[f"{name}/hand"], demo[f"{name}/object"] = part, np.full((4, 2), number)
            demo["actions"], demo["rewards"], demo["dones"] = time[:-1], [0, 0, 1, 1], [0, 0, 1, 1]
    times = range(3 + with_next)
    states, following, _ = pairs(path, observation_key="object,hand")
    assert states.tolist() == [[number, number, time] for number in range(11) for time in times]
    assert np.array_equal(following, states + np.array([0, 0, 1]))
    stacks = pairs(path, observation_key="hand", frame_stack=2)[1]
    assert stacks.tolist() == [[time, time + 1] for time in times] * 11
    with sampled(Sampling(path, reading=ReadOptions(observation_key="hand"))) as found:
        assert found.columns["terminated"]().tolist() == [0, 0, 1, 1][: len(times)] * 11
        assert found.columns["actions"]().ravel().tolist() == [*times] * 11


def test_the_commands_stack_a_file_as_they_do_an_environment(probe):
    torch.save({"a.weight": torch.randn(16, 12), "b.weight": torch.randn(2, 16)}, "q.pt")
    probe("collect", "--env", "CartPole-v1", "--steps", 500, "--out", "a.h5")
    assert probe("measure", "q.pt", "--data", "a.h5").refused("add --frame-stack 3")
    of_file, of_env = (
        probe("measure", "q.pt", *where, "--frame-stack", 3, "--transitions", 50, "--json").json[0]
        for where in (["--data", "a.h5"], ["--env", "CartPole-v1"])
    )
    assert of_file["dynamics_awareness"] == of_env["dynamics_awareness"] > 0
    for command in (["inspect", "q.pt"], ["compare", "q.pt", "--offline"]):
        assert probe(*command, "--data", "a.h5", "--frame-stack", 3).code == 0
