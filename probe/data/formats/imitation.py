"""The `imitation` library's npz: episodes with their final observations, split at `indices`."""

from collections.abc import Mapping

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
from probe.store.columns import Column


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
