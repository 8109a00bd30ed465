"""Minari's HDF5 storage: a group per episode, with images as JPEG."""

import io
import json
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from probe.data.dataset import (
    ACTIONS,
    MAX_EPISODES,
    TERMINATED,
    Dataset,
    ReadOptions,
    check_count,
    observation_paths,
    side_by_side,
    whole_episodes,
)
from probe.errors import ProbeError
from probe.store.arrays import checked_dataset, hdf5_columns
from probe.store.columns import Column, LazyColumn, joined
from probe.store.containers import reading

_JPEG_START = b"\xff\xd8\xff"


def data_file(folder: Path) -> Path:
    """The HDF5 file of a dataset's folder."""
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
    names = [name for name in file if name.startswith("episode_") and name[8:].isdecimal()]
    if not names or not isinstance(file[names[0]], h5py.Group):
        return None
    check_count("episodes", len(names), MAX_EPISODES)
    names.sort(key=lambda name: int(name[8:]))
    steps = np.array([len(file[name]["rewards"]) for name in names])
    first = hdf5_columns(file[names[0]])

    def part(path: str, episode: int) -> Column:
        if path not in (group := file[names[episode]]):
            raise ProbeError(f"{names[episode]} has no `{path}`.")
        return _decoded(checked_dataset(group[path]))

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
