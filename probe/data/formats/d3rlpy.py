"""d3rlpy 2: `observations_0`, `actions_0`, ... for each episode, without its final observation."""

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
)
from probe.errors import ProbeError
from probe.store.arrays import checked_dataset
from probe.store.columns import Column, joined, starts_of


def read_d3rlpy(file: h5py.File, options: ReadOptions) -> Dataset | None:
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
    flags = np.zeros(rows.sum(), bool)
    flags[rows.cumsum()[terminated] - 1] = True
    steps = rows - ~terminated  # as d3rlpy counts them
    return Dataset(
        "d3rlpy 2",
        observations,
        starts_of(rows),
        steps,
        per_observation={**labels, TERMINATED: flags},
        unfinished=terminated,
    )
