"""The discounted return that followed each transition."""

from collections.abc import Callable

import numpy as np

DISCOUNT = 0.95
HORIZON = 60  # later rewards have under 5% of the weight


def discounted_returns(
    read_rewards: Callable[[np.ndarray], np.ndarray],
    positions: np.ndarray,
    times: np.ndarray,
    lengths: np.ndarray,
    terminates: np.ndarray,
    time_limit: int | None = None,
    stride: int = 1,
) -> np.ndarray:
    """Σ γᵏ rₜ₊ₖ over the next `HORIZON` steps, or NaN where the record may stop before those are over.

    Near a time limit, only the episodes that ended in time have a whole return. To keep those alone would
    select by outcome, so no episode has a return there.

    Args:
        read_rewards: From positions in the record to their rewards.
        positions: (N,), each transition's position in the record.
        times: (N,), how many steps of its episode came before it.
        lengths: (N,), how many steps of its episode are recorded.
        terminates: (N,), whether the last of those is terminal.
        time_limit: The number of steps at which episodes are cut, if there is one.
        stride: How far apart an episode's steps lie in the record.
    """
    ahead = np.arange(HORIZON)
    is_recorded = ahead < (lengths - times)[:, None]
    rewards = np.zeros(is_recorded.shape)
    rewards[is_recorded] = read_rewards((positions[:, None] + stride * ahead)[is_recorded]).ravel()
    is_whole = terminates | is_recorded[:, -1]
    if time_limit:
        is_whole &= times + HORIZON <= time_limit
    return np.where(is_whole, rewards @ DISCOUNT**ahead, np.nan)


def time_limit_of(lengths: np.ndarray, terminates: np.ndarray) -> int | None:
    """The longest length of the episodes, if several were cut at just that length."""
    longest = int(lengths.max())
    return longest if np.count_nonzero(~terminates & (lengths == longest)) > 1 else None
