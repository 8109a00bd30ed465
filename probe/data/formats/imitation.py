"""The `imitation` library's trajectories: an Arrow folder, or before release 0.4 an npz."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from probe.data.dataset import (
    ACTIONS,
    MAX_EPISODES,
    MAX_ROWS,
    REWARDS,
    TERMINATED,
    Dataset,
    check_count,
    whole_episodes,
)
from probe.errors import ProbeError
from probe.store.columns import Column, LazyColumn, joined


def read_imitation(columns: Mapping[str, Column]) -> Dataset | None:
    if not {"obs", "acts", "indices", "terminal"} <= set(columns):
        return None
    check_count("episodes", columns["indices"].shape[0], MAX_EPISODES)
    check_count("steps", total := columns["acts"].shape[0], MAX_ROWS)
    ends = np.append(columns["indices"][:], total).astype(np.int64)
    terminated = np.zeros(total, bool)
    terminated[ends - 1] = columns["terminal"][:]
    labels = {ACTIONS: columns["acts"], TERMINATED: terminated}
    if "rews" in columns:
        labels[REWARDS] = columns["rews"]
    return whole_episodes("imitation", columns["obs"], np.diff(ends, prepend=0), labels)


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
    """One row per episode, in files that are mapped into memory."""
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
    terminated = np.zeros(steps.sum(), bool)
    terminated[steps.cumsum() - 1] = table["terminal"].to_numpy()
    labels: dict[str, Column] = {TERMINATED: terminated}
    for label, name in ((ACTIONS, "acts"), (REWARDS, "rews")):
        if name in table.column_names:
            labels[label] = joined(name, partial(_episode_rows, table[name]), steps)
    observations = joined("obs", partial(_episode_rows, table["obs"]), steps + 1)
    return whole_episodes("imitation", observations, steps, labels)
