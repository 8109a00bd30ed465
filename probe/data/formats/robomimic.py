"""robomimic's HDF5: a group `data/demo_N` for each episode, with the observation's parts in its `obs`."""

from functools import partial

import h5py
import numpy as np

from probe.data.dataset import (
    ACTIONS,
    MAX_EPISODES,
    MAX_ROWS,
    REWARDS,
    TERMINATED,
    Dataset,
    ReadOptions,
    check_count,
    observation_paths,
    side_by_side,
)
from probe.errors import ProbeError
from probe.store.arrays import checked_dataset, hdf5_columns
from probe.store.columns import Column, joined, starts_of

_LABELS = {"actions": ACTIONS, "rewards": REWARDS, "dones": TERMINATED}


def read_robomimic(file: h5py.File, options: ReadOptions) -> Dataset | None:
    """The groups alone end the episodes: `dones` may be set on every step at which the task is solved."""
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

    def part(path: str, episode: int) -> Column:
        if path not in (group := demos[names[episode]]):
            raise ProbeError(f"{names[episode]} has no `{path}`.")
        return checked_dataset(group[path])

    lengths = np.array([part(paths[0], episode).shape[0] for episode in range(len(names))])
    check_count("observations", rows := int(lengths.sum()), MAX_ROWS)

    def column(*paths: str) -> Column:
        return side_by_side([joined(path, partial(part, path), lengths) for path in paths])

    labels = {label: column(name) for name, label in _LABELS.items() if name in first}
    observations, following = column(*paths), [f"next_{path}" for path in paths]
    if not set(following) <= set(first):
        steps = np.maximum(lengths - 1, 0)
        return Dataset("robomimic", observations, starts_of(lengths), steps, per_observation=labels)
    both = joined("obs", [observations, column(*following)].__getitem__, [rows, rows])
    return Dataset("robomimic", both, starts_of(lengths), lengths, rows, per_observation=labels)
