"""Noticing what a file leaves unmarked: environments in turn, steps spent on resets, and jumps across one."""

import math
from collections.abc import Mapping

import numpy as np
import scipy

from probe.store.columns import Column, row_bytes, take

_MOST_ROWS, _MOST_BYTES, _MOST_VALUES = 1 << 15, 1 << 22, 256
_FEWEST_ROWS, _COMPARED_ROWS, _MOST_ENDS = 16, 256, 64
_FEWEST_ENDS, _ENDS_FOR_SIGNS = 3, 8
_FEWEST_PAIRS, _FEWEST_JUMPS = 50, 3
_TIMES_A_STEP = 5
_SHARE_OF_STRANGERS = 0.3


def head_rows(observations: Column) -> int:
    """How many of the first rows are examined."""
    return min(observations.shape[0], _MOST_ROWS, max(_COMPARED_ROWS, _MOST_BYTES // row_bytes(observations)))


def _flat(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows).reshape(len(rows), math.prod(rows.shape[1:]))


def matching_lag(rows: np.ndarray, successors: np.ndarray) -> int | None:
    """The least k for which most of `successors` are found k places further on in `rows`."""
    if len(rows) < _FEWEST_ROWS:
        return None
    own, following = (np.array([hash(one.tobytes()) for one in _flat(array)]) for array in (rows, successors))
    count = min(_COMPARED_ROWS, len(rows) // 2)
    shares = (np.lib.stride_tricks.sliding_window_view(own[1:], count) == following[:count]).mean(axis=1)
    if shares[0] > 0.5 and shares[0] > 0.9 * shares.max():
        return 1
    return int(np.argmax(shares > 0.9 * shares.max())) + 1 if shares.max() > 0.7 else None


def _standardised(rows: np.ndarray) -> np.ndarray:
    """Some of the values that vary, (rows, values)."""
    values = _flat(rows)
    varying = np.flatnonzero((values != values[0]).any(axis=0))
    values = np.nan_to_num(
        values[:, varying[:: len(varying) // _MOST_VALUES + 1]].astype(float), False, 0, 0, 0
    )
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-30)


def _distances(values: np.ndarray, lag: int) -> np.ndarray:
    return np.square(values[lag:] - values[:-lag]).mean(axis=1)


def nearest_lag(rows: np.ndarray, ends: np.ndarray) -> tuple[int, bool]:
    """The k for which a row is most like the one k further on, and whether the episodes' `ends` confirm it.

    One environment that swings with period k looks much like k that take turns. But there, the row before an
    episode's last is of the same episode, and so is far from the row k further on.
    """
    if len(rows) < _FEWEST_ROWS or not (values := _standardised(rows)).size:
        return 1, True
    count, size = len(values), scipy.fft.next_fast_len(2 * len(values))
    power = sum(np.abs(scipy.fft.rfft(one, size)) ** 2 for one in values.T)
    lags = np.arange(1, count // 4)
    likeness = scipy.fft.irfft(power, size)[lags] / (count - lags) / values.shape[1]
    unlike = np.maximum(1 - likeness, 0)
    falls = (unlike[1:] < 0.85 * np.minimum.accumulate(unlike)[:-1]) & (likeness[1:] > 5 / math.sqrt(count))
    if not falls.any():
        return 1, True
    lag = int(np.flatnonzero(falls)[-1]) + 2
    steps = _distances(values, lag)
    # An environment drifts further in two steps than in one, which repeated episodes do not.
    if (
        _distances(values, 2 * lag).mean() <= 1.02 * steps.mean()
        or steps.mean() >= _distances(values, 1).mean()
    ):
        return 1, True
    last = np.flatnonzero(ends[: len(steps) - lag])
    before = last[(last > 0) & ~ends[last - 1]] - 1
    if not len(before):
        return lag, False
    return lag, bool(np.median(np.maximum(steps[last], steps[last + lag])) > 3 * np.median(steps[before]))


def spends_steps_on_resets(known: Mapping[str, Column], ends: np.ndarray, lag: int) -> bool | None:
    """Whether the row after each of `ends` holds the final observation, and its step only resets.

    Gymnasium's vector environments do that since release 1.0. None says that the data leave it open.

    Args:
        known: The columns `observations`, and perhaps `next` and `rewards`.
        ends: Rows that end an episode of several steps, and that two more of the same environment follow.
        lag: How many rows further on an environment's next row lies.
    """
    ends = np.sort(ends)[:_MOST_ENDS]
    observations = known["observations"]
    if not len(ends):
        return False
    if "rewards" in known and take(known["rewards"], ends + lag).any():
        return False
    rows = _flat(take(observations, np.concatenate([ends - lag, ends, ends + lag, ends + 2 * lag, [0]])))
    (_, _, after, then), first = np.split(rows[:-1], 4), rows[-1]
    if "next" in known and not np.array_equal(_flat(take(known["next"], ends)), after):
        return False
    if len(ends) >= _FEWEST_ENDS:
        # Where there are few starting states, the file's first comes again at each reset's true place.
        early, late = (int((one == first).all(axis=1).sum()) for one in (after, then))
        if not min(early, late) and max(early, late) >= max(_FEWEST_ENDS, len(ends) / 4):
            return late > early
        if "rewards" in known and take(known["rewards"], np.r_[0, ends, ends + 2 * lag]).all():
            return True
    if (values := _standardised(rows[:-1])).size:
        before, last, after, then = np.split(values, 4)
        usual = np.abs(last - before).mean(axis=0) + 0.05  # each value's step, with a floor for those at rest
        into, out_of = (np.square((one - after) / usual).mean(axis=1) for one in (last, then))
        small, large = sorted(map(np.median, (into, out_of)))
        share = np.mean(out_of > into)
        if large > 4 * small or (len(ends) >= _ENDS_FOR_SIGNS and share > 0.9):
            return bool(share > 0.5)
        if len(ends) >= _FEWEST_ENDS and share == 1:
            return None
    return None if "next" in known else False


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
