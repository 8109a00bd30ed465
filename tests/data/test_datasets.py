"""Each observation here is (episode, time), so a pair that crosses an episode's end shows at once."""

import io
import json
import tracemalloc
import warnings
import zipfile
from itertools import islice
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pyarrow
import pytest
from encoders.references import SAMPLES, mlp, needs_samples, saved
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from minari import create_dataset_from_buffers
from minari.data_collector import EpisodeBuffer
from PIL import Image

from probe import ProbeError
from probe.data.collecting import Step, save_transitions
from probe.data.dataset import ReadOptions
from probe.data.formats import open_dataset
from probe.encoders.playing import walk
from probe.store.columns import LazyColumn, take


def observed(episode, steps):
    return np.stack([np.full(steps, episode), np.arange(steps)], axis=1).astype(np.float32)


def flat(episodes):
    """`episodes` are (steps, terminated). An action is its step's time, and a reward its episode."""
    observations = np.concatenate([observed(index, steps) for index, (steps, _) in enumerate(episodes)])
    last = np.concatenate([np.arange(steps) == steps - 1 for steps, _ in episodes])
    terminals = last & np.repeat([ended for _, ended in episodes], [steps for steps, _ in episodes])
    arrays = {
        "observations": observations,
        "actions": observations[:, 1].astype(int),
        "rewards": observations[:, 0],
    }
    return arrays, terminals, last


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_npz(path, arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def d4rl(path, episodes, **more):
    arrays, terminals, last = flat(episodes)
    write_hdf5(path, arrays | {"terminals": terminals, "timeouts": last & ~terminals} | more)


def d4rl_with_next(path, episodes):
    d4rl(path, episodes, next_observations=flat(episodes)[0]["observations"] + np.float32([0, 1]))


def d3rlpy_1(path, episodes):
    arrays, terminals, last = flat([(steps + 1, ended) for steps, ended in episodes])
    write_hdf5(
        path,
        arrays | {"terminals": (terminals | np.roll(terminals, -1)) * 1.0, "episode_terminals": last * 1.0},
    )


def d3rlpy_2(path, episodes):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": len(episodes)}
    for index, (steps, ended) in enumerate(episodes):
        arrays |= {f"observations_{index}": observed(index, steps), f"terminated_{index}": ended}
        arrays |= {
            f"actions_{index}": np.arange(steps)[:, None],
            f"rewards_{index}": np.full((steps, 1), index),
        }
    write_hdf5(path, arrays)


def minari(path, episodes, encode=lambda observations: observations):
    with h5py.File(path, "w") as file:
        for index, (steps, ended) in enumerate(episodes):
            last = np.arange(steps) == steps - 1
            group = file.create_group(f"episode_{index}")
            group.update(actions=np.arange(steps), rewards=np.full(steps, index), terminations=last & ended)
            group.update({"truncations": last & np.logical_not(ended), "infos/time": np.arange(steps + 1)})
            group["observations"] = encode(observed(index, steps + 1))


def imitation(path, episodes):
    arrays, _, last = flat(episodes)
    observations = flat([(steps + 1, ended) for steps, ended in episodes])[0]["observations"]
    ends = {"indices": np.flatnonzero(last)[:-1] + 1, "terminal": [ended for _, ended in episodes]}
    write_npz(
        path,
        {
            "obs": observations,
            "acts": arrays["actions"],
            "rews": arrays["rewards"],
            "infos": [{}] * len(last),
            **ends,
        },
    )


def imitation_folder(path, episodes):
    """As the `datasets` library saves a table."""
    rows = [
        {
            "obs": observed(index, steps + 1).tolist(),
            "acts": list(range(steps)),
            "rews": [index] * steps,
            "terminal": ended,
        }
        for index, (steps, ended) in enumerate(episodes)
    ]
    path.mkdir(exist_ok=True)
    table = pyarrow.Table.from_pylist(rows)
    with pyarrow.ipc.new_stream(path / "data.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=2)
    (path / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
    (path / "dataset_info.json").write_text("{}")


def numbered(path, episodes):
    arrays = flat(episodes)[0]
    write_npz(path, arrays | {"episode": arrays["rewards"] % 2})


def sb3_buffer(path, episodes):
    arrays, terminals, last = flat(episodes)
    write_npz(
        path,
        arrays
        | {
            "next_obs": arrays["observations"] + np.float32([0, 1]),
            "dones": last,
            "timeouts": last & ~terminals,
        },
    )


def collected(path, episodes):
    arrays, terminals, last = flat(episodes)
    steps = (
        Step(
            one, {"time": int(one[1])}, one[1] == 0, int(one[1]), one[0], one + np.float32([0, 1]), ended, cut
        )
        for one, ended, cut in zip(arrays["observations"], terminals, last & ~terminals, strict=True)
    )
    save_transitions(path, steps, {"action_count": None})


WITHOUT_FINAL_OBSERVATION = (d4rl, d3rlpy_2, numbered)


@pytest.mark.parametrize(
    "write",
    [
        *WITHOUT_FINAL_OBSERVATION,
        d4rl_with_next,
        d3rlpy_1,
        minari,
        imitation,
        imitation_folder,
        sb3_buffer,
        collected,
    ],
)
@settings(max_examples=20)
@given(episodes=st.lists(st.tuples(st.integers(1, 5), st.booleans()), max_size=11), count=st.integers(2, 60))
def test_every_pair_stays_in_its_episode(tmp_path_factory, write, episodes, count):
    episodes = [*episodes, (3, True)]
    write(path := tmp_path_factory.getbasetemp() / write.__name__, episodes)
    unpaired = write in WITHOUT_FINAL_OBSERVATION
    keeps_terminals = write in (d4rl, d3rlpy_2)
    usable = sum(steps - (unpaired and not (ended and keeps_terminals)) for steps, ended in episodes)
    with open_dataset(path) as dataset:
        assert (len(dataset.steps), dataset.size) == (len(episodes), usable)
        drawn = dataset.draw("data", count)
        states, next_states = drawn.read(drawn.rows), drawn.read(drawn.next_rows)
        columns = {name: read().ravel() for name, read in drawn.columns.items()}
    assert len(np.unique(states, axis=0)) == min(count, usable)
    episode, time = states.astype(int).T
    assert (drawn.episodes == episode).all()
    assert (columns["rewards"] == episode).all()
    assert (columns["actions"] == time).all()
    assert (columns.get("infos/time", time) == time).all()
    ends = [episodes[e][1] and t == episodes[e][0] - 1 for e, t in zip(episode, time, strict=True)]
    assert (columns.get("terminated", np.zeros(len(time))) == ends).all()
    # A terminal state whose successor is not stored is paired with the state before it.
    later = np.where(np.array(ends) & keeps_terminals, np.maximum(time - 1, 0), time + 1)
    assert np.array_equal(next_states, np.stack([episode, later], axis=1))


def test_a_missing_time_limit_must_be_given(tmp_path):
    episodes = [(4, False), (2, True), (4, False), (4, True), (3, False)]
    arrays, terminals, _ = flat(episodes)
    write_hdf5(path := tmp_path / "d4rl.hdf5", arrays | {"terminals": terminals})
    with pytest.raises(ProbeError, match="--episode-cap"), open_dataset(path):
        pass
    with open_dataset(path, ReadOptions(episode_cap=4)) as dataset:
        assert dataset.steps.tolist() == [3, 2, 3, 4, 2]


def test_ends_are_found_across_the_blocks_that_are_scanned(tmp_path):
    starts = np.zeros(2**20 + 9, bool)
    starts[[0, 2**20, 2**20 + 1]] = True
    np.savez(path := tmp_path / "long.npz", obs=np.zeros(len(starts), np.uint8), episode_starts=starts)
    with open_dataset(path) as dataset:
        assert dataset.starts.tolist() == [0, 2**20, 2**20 + 1]


def jpeg_frames(observations, padded):
    frames = np.empty(len(observations), h5py.vlen_dtype(np.uint8))
    for index, (episode, time) in enumerate(observations):
        Image.new("RGB", (40, 32), (int(episode) * 100, int(time) * 50, 0)).save(file := io.BytesIO(), "JPEG")
        frames[index] = np.frombuffer(file.getvalue().ljust(900 * padded, b"\0"), np.uint8)
    return np.stack(frames) if padded else frames


def test_minari_jpeg_frames_in_both_storages(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "metadata.json").write_text(
        json.dumps({"action_space": '{"type": "Discrete", "n": 6}'})
    )
    minari(
        tmp_path / "data" / "main_data.hdf5",
        [(3, True), (2, False)],
        lambda one: jpeg_frames(one, padded=one[0, 0] == 0),
    )
    with open_dataset(tmp_path) as dataset:
        drawn = dataset.draw("minari", 10)
        frames = drawn.read(drawn.next_rows)
    assert (frames.shape, drawn.action_count) == ((5, 32, 40, 3), 6)
    expected = [[0, 50, 0], [0, 100, 0], [0, 150, 0], [100, 50, 0], [100, 100, 0]]
    np.testing.assert_allclose(frames[:, 9, 9], expected, atol=3)


def test_a_part_of_dict_observations_is_chosen(tmp_path):
    arrays = {
        "observations/goal": np.zeros((4, 3)),
        "observations/arm": observed(0, 4),
        "rewards": np.zeros(3),
    }
    write_hdf5(path := tmp_path / "dict.hdf5", {f"episode_0/{name}": array for name, array in arrays.items()})
    with pytest.raises(ProbeError, match="--observation-key: arm, goal"), open_dataset(path):
        pass
    with open_dataset(path, ReadOptions(observation_key="arm")) as dataset:
        assert dataset.observations[2:4].tolist() == [[0, 2], [0, 3]]
    with open_dataset(path, ReadOptions(observation_key="goal,arm")) as dataset:
        assert dataset.observations[2:3].tolist() == [[0, 0, 0, 0, 2]]


def test_terminals_on_every_step_near_a_goal_end_no_episode(tmp_path):
    arrays, _, last = flat([(50, False)] * 3)
    near_goal = arrays["actions"] >= 30
    write_hdf5(path := tmp_path / "antmaze.hdf5", arrays | {"terminals": near_goal, "timeouts": last})
    with open_dataset(path) as dataset:
        drawn = dataset.draw("antmaze", 1000)
        assert dataset.starts.tolist() == [0, 50, 100]
        assert drawn.columns["terminated"]().sum() == near_goal.sum()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "MountainCar-v0"])
@pytest.mark.parametrize("late", [False, True])
def test_pairs_that_jump_across_a_reset_are_noticed(tmp_path, env_id, late):
    with gymnasium.make(env_id, max_episode_steps=40) as env:
        steps = list(islice(walk(env, None, 1, 0), 1000))
    ends = np.array([step.terminated or step.truncated for step in steps])
    observations = np.array([step.observation for step in steps])
    np.savez(path := tmp_path / "data.npz", observations=observations, dones=np.roll(ends, int(late)))
    with open_dataset(path) as dataset:
        assert ("jumps" in dataset.draw("data", 1000).doubts) == late


def test_jumps_are_named_beside_the_numbers(probe):
    walks = np.random.default_rng(0).normal(size=(20, 20, 4)) * np.where(np.arange(20), 0.05, 5)[:, None]
    np.savez("late.npz", observations=walks.cumsum(1).reshape(-1, 4), timeouts=np.arange(400) % 20 == 0)
    measured = probe("measure", saved(Path(), mlp(4, 8, 2).state_dict()), "--data", "late.npz", "--json")
    note = measured.json[0]["notes"]["jumps"]
    assert int(note.split()[0]) in range(17, 20)  # of the 19 resets, one or two land nearby
    assert f"late.npz: {note}" in measured.err
    assert "jumps" in probe("inspect", "late.npz", "--json").json["notes"]


@pytest.mark.parametrize("jpeg", [False, True])
def test_minari_itself(tmp_path, monkeypatch, jpeg):
    pytest.importorskip("minari", "0.5.4", reason="it has no choice of encoding before 0.5.4")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = spaces.Dict(camera=spaces.Box(0, 255, (32, 40, 3), np.uint8), arm=spaces.Box(-1, 1, (2,)), seed=0)
    episodes = []
    for steps in (3, 1, 4) * 4:
        seen = [space.sample() for _ in range(steps + 1)]
        last = np.arange(steps) == steps - 1
        episodes.append(
            EpisodeBuffer(
                observations={key: np.stack([one[key] for one in seen]) for key in space},
                actions=np.arange(steps),
                rewards=np.linspace(0, 1, steps),
                terminations=last & (steps == 3),
                truncations=last & (steps != 3),
            )
        )
    with warnings.catch_warnings(action="ignore"):
        theirs = create_dataset_from_buffers(
            "mine-v0", episodes, observation_space=space, action_space=spaces.Discrete(5), jpeg_encoding=jpeg
        )
    theirs = list(theirs)
    for key in space:
        with open_dataset(tmp_path / "mine-v0", ReadOptions(observation_key=key)) as dataset:
            drawn = dataset.draw("minari", 100)
            for rows, part in ((drawn.rows, slice(-1)), (drawn.next_rows, slice(1, None))):
                assert np.array_equal(
                    drawn.read(rows), np.concatenate([one.observations[key][part] for one in theirs])
                )
            for ours, name in (
                ("actions", "actions"),
                ("rewards", "rewards"),
                ("terminated", "terminations"),
            ):
                assert np.array_equal(
                    drawn.columns[ours](), np.concatenate([getattr(one, name) for one in theirs])
                )
            assert drawn.action_count == 5


@given(st.lists(st.integers(0, 4999), min_size=1, max_size=50), st.sampled_from([1, 3000]))
def test_take_is_indexing(rows, width):
    array = np.broadcast_to(np.arange(5000)[:, None], (5000, width))
    column = LazyColumn(array.shape, array.dtype, lambda start, stop: array[start:stop])
    assert np.array_equal(take(column, np.array(rows)), array[rows])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_npz_is_sampled_without_being_loaded(tmp_path, save):
    observations = np.repeat(np.arange(6000, dtype=np.float32)[:, None], 4000, axis=1)
    save(path := tmp_path / "large.npz", observations=observations, dones=np.arange(6000) % 100 == 99)
    tracemalloc.start()
    with open_dataset(path) as dataset:
        drawn = dataset.draw("large", 50)
        states = drawn.read(drawn.rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(states, observations[drawn.rows])
    assert peak < observations.nbytes / 2


def test_a_dataset_larger_than_memory_is_sampled(tmp_path):
    with h5py.File(path := tmp_path / "replay.h5", "w") as file:  # 1.4 TB, of which none is written
        file.create_dataset(
            "observations", (50_000_000, 4, 84, 84), np.uint8, chunks=(1, 4, 84, 84), fillvalue=7
        )
        file.create_dataset("timeouts", (50_000_000,), bool, chunks=(1 << 20,))[30_000_000] = True
    with open_dataset(path) as dataset:
        drawn = dataset.draw("replay", 100)
        assert dataset.steps.tolist() == [30_000_000, 19_999_998]
        assert (drawn.read(drawn.rows) == 7).all()
        assert np.ptp(drawn.rows) > 40_000_000


def absurd_hdf5(shape):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("observations", shape, np.uint8, chunks=(1, 1))

    return write


def absurd_npz(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("observations.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (10**7, 4)}
        )


def virtual(path):
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout((9, 2), "f")
        layout[:] = h5py.VirtualSource("missing.h5", "observations", (9, 2))
        file.create_virtual_dataset("observations", layout)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (absurd_hdf5((10**12, 4)), "claims 1,000,000,000,000 observations"),
        (absurd_hdf5((9, 10**10)), "limit is 1 to 4,000,000 values"),
        (absurd_npz, "claims shape"),
        (virtual, "refers to other files"),
        (
            lambda path: write_npz(path, {"pixels": np.zeros(3)}),
            "no array named `observations`. It holds: pixels",
        ),
        (
            lambda path: write_npz(path, {"obs": np.zeros((9, 2)), "dones": np.zeros(8)}),
            r"`dones` has shape \(8,\)",
        ),
        (
            lambda path: write_npz(path, {"obs": np.zeros((9, 2, 4)), "dones": np.zeros((9, 2))}),
            "one after another",
        ),
        (lambda path: write_npz(path, {"obs": np.array([{}, {}])}), "real numbers"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS pointer"),
    ],
)
def test_refusals(tmp_path, write, message):
    write(path := tmp_path / "data")
    with pytest.raises(ProbeError, match=message), open_dataset(path):
        pass


@needs_samples
@pytest.mark.parametrize(
    ("name", "episodes", "steps"),
    [
        ("cartpole_v1.1.0.h5", 1582, 99_866 - 1582),
        ("minari_door_human-v2", 25, 6729),
        ("minari_door_human-v2/data/main_data.hdf5", 25, 6729),
        ("imitation_cartpole_final.npz", 57, 26_964),
    ],
)
def test_sample_counts(probe, name, episodes, steps):
    found = probe("inspect", SAMPLES / "datasets" / name, "--json").json
    assert (found["episodes"], found["steps"]) == (episodes, steps)


@needs_samples
@pytest.mark.parametrize("name", ["cartpole_v1.1.0.h5", "imitation_cartpole_final.npz"])
def test_every_sample_pair_obeys_cartpoles_physics(name):
    with open_dataset(SAMPLES / "datasets" / name) as dataset:
        drawn = dataset.draw(name, 100_000)
        states, next_states = drawn.read(drawn.rows), drawn.read(drawn.next_rows)
        assert not drawn.doubts
    np.testing.assert_allclose(next_states[:, 0], states[:, 0] + 0.02 * states[:, 1], atol=1e-5)
