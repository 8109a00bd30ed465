"""Each refusal of a dataset gives advice, and following it gives the right transitions."""

import pickle
import re
import sys
import warnings
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
from minari import create_dataset_from_buffers
from minari.data_collector import EpisodeBuffer
from stable_baselines3 import DQN, PPO

import probe as api
from probe.data.dataset import ReadOptions
from probe.encoders.sampling import Sampling, sampled
from probe.errors import ProbeError

ROWS = np.arange(24.0).reshape(12, 2)  # three episodes of four rows
EPISODES = np.arange(12) // 4
LAST = np.arange(12) % 4 == 3


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def count(path, **reading):
    """Of the transitions, each of which must go from one of `ROWS` to the next."""
    with sampled(Sampling(Path(path), reading=ReadOptions(**reading))) as found:
        assert (found.read(found.next_rows)[:, -1] - found.read(found.rows)[:, -1] == 2).all()
        return len(found.rows)


def advice(path, pattern, **reading):
    with pytest.raises(ProbeError, match=pattern) as refusal:
        count(path, **reading)
    return re.search(pattern, str(refusal.value))


def npz(name="a.npz", **arrays):
    np.savez(name, **arrays)
    return name


def hdf5(arrays):
    with h5py.File("a.h5", "w") as file:
        file.update(arrays)
    return "a.h5"


def saved_as_advised(call, **arrays):
    return npz("advised.npz", **{name: arrays[name] for name in re.findall(r"(\w+)=\.\.\.", call)})


@pytest.mark.parametrize("content", [pickle.dumps(ROWS), b"0,1\n2,3\n"])
def test_another_kind_of_file(content):
    Path("a").write_bytes(content)
    call = advice("a", r"np.savez\(.*\)")[0]
    assert count(saved_as_advised(call, observations=ROWS, next_observations=ROWS + 2)) == 12


def test_a_lerobot_folder():
    Path("robot/meta").mkdir(parents=True)
    Path("robot/meta/info.json").write_text("{}")
    frames = pd.DataFrame({"observation.state": list(ROWS), "action": list(ROWS), "episode_index": EPISODES})
    call, column = advice("robot", r"(np.savez\(.*\)), with `(\w+)`").groups()
    states, actions = np.stack(frames["observation.state"]), np.stack(frames["action"])
    assert count(saved_as_advised(call, observations=states, actions=actions, episodes=frames[column])) == 9


def test_a_folder_of_files():
    npz(observations=ROWS, episodes=EPISODES)
    advice(".", "Name the file")
    assert count("a.npz") == 9


def test_too_many_rows(monkeypatch):
    monkeypatch.setattr("probe.data.formats.flat.MAX_ROWS", 8)
    advice(npz(observations=ROWS, episodes=EPISODES), "Split it into smaller files")
    assert count(npz(observations=ROWS[:8], episodes=EPISODES[:8])) == 6


def test_an_array_under_another_name():
    name = advice(npz(pixels=ROWS, episodes=EPISODES), r"no array named `(\w+)`")[1]
    assert count(npz(**{name: ROWS}, episodes=EPISODES)) == 9


def test_an_unknown_time_limit():
    advice(npz(observations=ROWS, terminals=np.zeros(12)), "--episode-cap N, or 0")
    assert (count("a.npz", episode_cap=4), count("a.npz", episode_cap=0)) == (9, 11)


def test_an_axis_of_environments():
    by_step = {"observations": ROWS.reshape(3, 4, 2).swapaxes(0, 1), "dones": LAST.reshape(3, 4).T}
    advice(npz(**by_step), "environments one after another")
    assert count(npz(**{name: np.concatenate(one.swapaxes(0, 1)) for name, one in by_step.items()})) == 9


@pytest.mark.parametrize("prefix", ["", "data/demo_0/"])
def test_observations_with_parts(prefix):
    path = hdf5({f"{prefix}obs/a": ROWS, f"{prefix}obs/b": ROWS + 1, f"{prefix}dones": np.zeros(12)})
    parts = advice(path, r"--observation-key: (.*)\. Several")[1].split(", ")
    assert [count(path, observation_key=key) for key in [*parts, ",".join(parts)]] == [11] * 3


def test_d3rlpys_tuples():
    episode = {
        "observations_0_0": -ROWS,
        "observations_0_1": ROWS,
        "actions_0": ROWS,
        "rewards_0": ROWS[:, :1],
    }
    path = hdf5(episode | {"terminated_0": False, "num_episodes": 1, "columns": [b"observations"]})
    advice(path, "the part's number with --observation-key")
    assert count(path, observation_key="1") == 11


def test_robomimics_raw_states():
    path = hdf5({"data/demo_0/states": ROWS, "data/demo_0/actions": ROWS})
    assert count(path, observation_key=advice(path, r"--observation-key (\w+)")[1]) == 11


def test_minaris_other_storage(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    flags = {"terminations": np.arange(11) == 10, "truncations": np.zeros(11, bool)}
    episode = EpisodeBuffer(observations=ROWS, actions=ROWS[1:], rewards=np.zeros(11), **flags)
    spaces = dict.fromkeys(["observation_space", "action_space"], gymnasium.spaces.Box(0, 24, (2,), float))

    def saved(storage):
        with warnings.catch_warnings(action="ignore"):
            create_dataset_from_buffers(f"{storage}-v0", [episode], data_format=storage, **spaces)
        return f"{storage}-v0"

    assert count(saved(advice(saved("arrow"), r'data_format="(\w+)"')[1])) == 11


def test_the_extra_that_arrow_needs(monkeypatch):
    for name in ("state.json", "dataset_info.json"):
        Path(name).write_text("{}")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    extra = advice(".", r'pip install "\.\[(\w+)\]"')[1]
    assert f'\n{extra} = ["pyarrow' in (Path(__file__).parents[2] / "pyproject.toml").read_text()


def test_stacking_rows_without_marks():
    advice(npz(observations=ROWS), "Add an array `episodes`.*--episode-cap N", frame_stack=2)
    assert count("a.npz", frame_stack=2, episode_cap=4) == 9
    assert count(npz(observations=ROWS, episodes=EPISODES), frame_stack=2) == 9


def test_stacking_shuffled_rows():
    advice(npz(observations=ROWS[::-1], next_observations=ROWS[::-1] + 2), "in the order", frame_stack=2)
    assert count(npz(observations=ROWS, next_observations=ROWS + 2), frame_stack=2) == 12


def test_stable_baselines_buffers():
    def measured(transitions):
        return api.measure(lambda x: x, transitions, count=20, resamples=0)["transitions"]

    dqn = DQN("MlpPolicy", "CartPole-v1", buffer_size=100)
    with pytest.raises(ProbeError, match="Pass a replay buffer, or the environment"):
        measured(PPO("MlpPolicy", "CartPole-v1").rollout_buffer)
    with pytest.raises(ProbeError, match="Train first, or pass the environment"):
        measured(dqn.replay_buffer)
    assert measured(dqn.learn(30).replay_buffer) == measured(gymnasium.make("CartPole-v1")) == 20


def test_an_axis_of_episodes():
    arrays = {"observations": ROWS.reshape(3, 4, 2), "dones": LAST.reshape(3, 4)}
    code = advice(npz(**arrays), r"\(episodes, steps, ...\), that is (.*)\.")[1]
    assert count(npz(**{name: eval(code, {"x": one}) for name, one in arrays.items()})) == 9
