"""Noticing pairs of states that lie on either side of a reset which the file does not mark."""

import numpy as np

_FEWEST_PAIRS, _FEWEST_JUMPS = 50, 3
_TIMES_A_STEP = 5
_SHARE_OF_STRANGERS = 0.3


def count_jumps(states: np.ndarray, next_states: np.ndarray) -> int:
    """Pairs that are far longer than a usual step, and nearly as far apart as unrelated states are.

    Both are (pairs, values). Each value is measured in its own usual step, and the median is taken over the
    values, as a contact or a bounce changes only some of them. Under `_FEWEST_JUMPS` count as none.
    """
    changes = np.abs(next_states - states)
    usual = np.quantile(changes, 0.75, axis=0)
    moving = usual > 0
    if len(states) < _FEWEST_PAIRS or not moving.any():
        return 0
    strangers = np.abs(np.random.default_rng(0).permutation(states) - states)
    step, apart = (np.median(one[:, moving] / usual[moving], axis=1) for one in (changes, strangers))
    threshold = max(_TIMES_A_STEP * np.quantile(step, 0.75), _SHARE_OF_STRANGERS * np.median(apart))
    jumps = int((step > threshold).sum())
    return jumps if jumps >= _FEWEST_JUMPS else 0
