"""The formats that keep each episode apart: Minari, robomimic, d3rlpy 2 and `imitation`."""

import io
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from probe.data.dataset import (
    MAX_EPISODES,
    MAX_ROWS,
    Dataset,
    ReadOptions,
    check_count,
    observation_paths,
    side_by_side,
    whole_episodes,
)
from probe.data.transitions import ACTIONS, REWARDS, TERMINATED
from probe.errors import ProbeError
from probe.store.arrays import checked_dataset, hdf5_columns
from probe.store.columns import Column, LazyColumn, joined, starts_of
from probe.store.containers import reading

_JPEG_START = b"\xff\xd8\xff"
_ROBOMIMIC_LABELS = {"actions": ACTIONS, "rewards": REWARDS, "dones": TERMINATED}


def _at_ends(lengths: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """A flag for each row, which is set on the last of each episode that is `terminated`."""
    flags = np.zeros(lengths.sum(), bool)
    flags[lengths.cumsum()[terminated != 0] - 1] = True
    return flags


def _part(home: h5py.Group, names: list[str], path: str, episode: int) -> Column:
    """An array in the group of one episode."""
    if path not in (group := home[names[episode]]):
        raise ProbeError(f"{names[episode]} has no `{path}`.")
    return checked_dataset(group[path])


def data_file(folder: Path) -> Path:
    """The HDF5 file of a Minari dataset's folder."""
    for data in (folder / "data", folder):
        if (data / "main_data.hdf5").exists():
            return data / "main_data.hdf5"
        if (data / "metadata.json").exists():
            raise ProbeError(
                f'{folder} has no main_data.hdf5. Save the Minari dataset with data_format="hdf5".'
            )
    raise ProbeError(f"{folder} is a folder, and not a Minari dataset's. Name the file.")


def _space(file: h5py.File, name: str) -> dict[str, object]:
    """From metadata.json, or from the attributes where older releases kept it."""
    beside = Path(file.filename).with_name("metadata.json")
    with reading(beside):
        metadata = json.loads(beside.read_text(encoding="utf-8-sig")) if beside.exists() else file.attrs
    return dict(json.loads(metadata.get(name, "{}")))


def _from_zero(column: Column, space: dict[str, object]) -> Column:
    """The values of a discrete space, counted from 0 as in an environment."""
    first = np.asarray(space.get("start", 0))
    if not first.any():
        return column
    return LazyColumn(
        column.shape, column.dtype, lambda start, stop: (column[start:stop] - first).astype(column.dtype)
    )


def _decoded(frames: Column) -> Column:
    """JPEG frames of equal length look just like vectors of bytes, so only their first bytes tell."""
    is_bytes = h5py.check_vlen_dtype(frames.dtype) == np.uint8 or (frames.dtype, len(frames.shape)) == (
        np.uint8,
        2,
    )
    if not is_bytes or not frames[:1][0].tobytes().startswith(_JPEG_START):
        return frames

    def read(start: int, stop: int) -> np.ndarray:
        return np.stack(
            [
                np.asarray(Image.open(io.BytesIO(one.tobytes()), formats=["JPEG"]))
                for one in frames[start:stop]
            ]
        )

    return LazyColumn((frames.shape[0], *read(0, 1).shape[1:]), np.dtype(np.uint8), read)


def read_minari(file: h5py.File, options: ReadOptions) -> Dataset | None:
    """A group for each episode, with images as JPEG."""
    names = [name for name in file if name.startswith("episode_") and name[8:].isdecimal()]
    if not names or not isinstance(file[names[0]], h5py.Group):
        return None
    check_count("episodes", len(names), MAX_EPISODES)
    names.sort(key=lambda name: int(name[8:]))
    steps = np.array([len(file[name]["rewards"]) for name in names])
    first = hdf5_columns(file[names[0]])

    def part(path: str, episode: int) -> Column:
        return _decoded(_part(file, names, path, episode))

    paths = observation_paths("observations", first, options)
    observations = side_by_side([joined(path, partial(part, path), steps + 1) for path in paths])
    columns: dict[str, Column] = {
        TERMINATED if name == "terminations" else name: joined(name, partial(part, name), steps)
        for name, column in first.items()
        if not name.startswith(("observations", "truncations")) and column.shape[0] - steps[0] in (0, 1)
    }
    space = _space(file, "action_space")
    if ACTIONS in columns:
        columns[ACTIONS] = _from_zero(columns[ACTIONS], space)
    if paths == ["observations"]:
        observations = _from_zero(observations, _space(file, "observation_space"))
    actions = space.get("n") if space.get("type") != "MultiBinary" else None
    return whole_episodes(
        "Minari", observations, steps, columns, actions if isinstance(actions, int) else None
    )


def read_robomimic(file: h5py.File, options: ReadOptions) -> Dataset | None:
    """A group `data/demo_N` for each episode, with the observation's parts in its `obs`.

    The groups alone end the episodes: `dones` may be set on every step at which the task is solved.
    """
    demos = file.get("data")
    names = [one for one in demos if one.startswith("demo_")] if isinstance(demos, h5py.Group) else []
    if not names:
        return None
    check_count("episodes", len(names), MAX_EPISODES)
    names.sort(key=lambda name: (len(name), name))
    first = hdf5_columns(demos[names[0]])
    if options.observation_key == "states" and "obs/states" not in first:
        paths = ["states"]
    elif (paths := observation_paths("obs", first, options))[0] not in first:
        raise ProbeError(
            "Its demonstrations have no `obs`. Make them with robomimic's dataset_states_to_obs.py, "
            "or use the simulator's states with --observation-key states."
        )

    part = partial(_part, demos, names)
    lengths = np.array([part(paths[0], episode).shape[0] for episode in range(len(names))])
    check_count("observations", rows := int(lengths.sum()), MAX_ROWS)

    def column(*paths: str) -> Column:
        return side_by_side([joined(path, partial(part, path), lengths) for path in paths])

    labels = {label: column(name) for name, label in _ROBOMIMIC_LABELS.items() if name in first}
    observations, following = column(*paths), [f"next_{path}" for path in paths]
    if not set(following) <= set(first):
        steps = np.maximum(lengths - 1, 0)
        return Dataset("robomimic", observations, starts_of(lengths), steps, per_observation=labels)
    both = joined("obs", [observations, column(*following)].__getitem__, [rows, rows])
    return Dataset("robomimic", both, starts_of(lengths), lengths, rows, per_observation=labels)


def read_d3rlpy(file: h5py.File, options: ReadOptions) -> Dataset | None:
    """`observations_0`, `actions_0`, ... for each episode, without its final observation."""
    if "num_episodes" not in file or "columns" not in file:
        return None
    check_count("episodes", episodes := int(file["num_episodes"][()]), MAX_EPISODES)
    key = ""
    if "observations_0" not in file and f"observations_0{(key := f'_{options.observation_key}')}" not in file:
        raise ProbeError("Its observations are tuples. Give the part's number with --observation-key.")

    def part(name: str, episode: int) -> Column:
        return checked_dataset(file[f"{name}_{episode}{key if name == 'observations' else ''}"])

    rows = np.array([part(REWARDS, episode).shape[0] for episode in range(episodes)])
    check_count("observations", rows.sum(), MAX_ROWS)
    observations, *others = (
        joined(name, partial(part, name), rows) for name in ("observations", ACTIONS, REWARDS)
    )
    labels = dict(zip((ACTIONS, REWARDS), others, strict=True))
    terminated = np.array([file[f"terminated_{episode}"][()] for episode in range(episodes)], bool)
    steps = rows - ~terminated  # as d3rlpy counts them
    return Dataset(
        "d3rlpy 2",
        observations,
        starts_of(rows),
        steps,
        per_observation={**labels, TERMINATED: _at_ends(rows, terminated)},
        unfinished=terminated,
    )


def read_imitation(columns: Mapping[str, Column]) -> Dataset | None:
    """The npz of its trajectories, as they were saved before release 0.4."""
    if not {"obs", "acts", "indices", "terminal"} <= set(columns):
        return None
    check_count("episodes", columns["indices"].shape[0], MAX_EPISODES)
    check_count("steps", total := columns["acts"].shape[0], MAX_ROWS)
    ends = np.append(columns["indices"][:], total).astype(np.int64)
    steps = np.diff(ends, prepend=0)
    labels = {ACTIONS: columns["acts"], TERMINATED: _at_ends(steps, columns["terminal"][:])}
    if "rews" in columns:
        labels[REWARDS] = columns["rews"]
    return whole_episodes("imitation", columns["obs"], steps, labels)


def is_arrow_folder(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def _as_array(rows: Any) -> np.ndarray:
    """An Arrow array of nested lists, as one array."""
    shape = [len(rows)]
    while hasattr(rows.type, "value_type"):
        shape.append(len(rows[0]))
        rows = rows.flatten()
    return rows.to_numpy(zero_copy_only=False).reshape(shape)


def _episode_rows(column: Any, episode: int) -> Column:
    rows = column[episode].values
    first = _as_array(rows.slice(0, 1))
    shape = (len(rows), *first.shape[1:])
    return LazyColumn(shape, first.dtype, lambda start, stop: _as_array(rows.slice(start, stop - start)))


def read_arrow_folder(folder: Path) -> Dataset:
    """`imitation`'s trajectories: one row per episode, in files that are mapped into memory."""
    try:
        import pyarrow
    except ImportError as error:
        raise ProbeError(
            'Reading Arrow needs an extra. In the probe folder, run: pip install ".[arrow]"'
        ) from error
    listed = json.loads((folder / "state.json").read_text(encoding="utf-8-sig"))["_data_files"]
    files = [pyarrow.memory_map(str(folder / Path(one["filename"]).name)) for one in listed]
    table = pyarrow.concat_tables([pyarrow.ipc.open_stream(file).read_all() for file in files])
    if not {"obs", "acts", "terminal"} <= set(table.column_names):
        raise ProbeError(f"It is not `imitation`'s, as its columns are {', '.join(table.column_names)}.")
    check_count("episodes", len(table), MAX_EPISODES)
    steps = np.array([len(actions) for actions in table["acts"]])
    check_count("steps", steps.sum(), MAX_ROWS)
    labels: dict[str, Column] = {TERMINATED: _at_ends(steps, table["terminal"].to_numpy())}
    for label, name in ((ACTIONS, "acts"), (REWARDS, "rews")):
        if name in table.column_names:
            labels[label] = joined(name, partial(_episode_rows, table[name]), steps)
    observations = joined("obs", partial(_episode_rows, table["obs"]), steps + 1)
    return whole_episodes("imitation", observations, steps, labels)
