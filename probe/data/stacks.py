"""Recorded frames, stacked as an environment stacks them."""

from dataclasses import replace

import numpy as np

from probe.data.transitions import Transitions
from probe.errors import ProbeError
from probe.networks.example import check_observations
from probe.store.columns import LazyColumn, take

_CHECKED_ROWS = 64


def stacked(single: Transitions, count: int) -> Transitions:
    """The same transitions, with each observation joined to the `count` − 1 before it in its episode."""
    if count == 1:
        return single
    from probe.tasks.wrappers import checked_frame_count, stack_layout  # here, as data need no Gymnasium

    checked_frame_count(count)
    if single.next_rows is None or single.past is None:
        raise ProbeError(
            f"{single.source} does not mark its episodes, so its frames cannot be stacked. "
            "Add an array `episodes` with each row's episode, or give their length with --episode-cap N."
        )
    times, stride, paired = single.past
    frames, (shape, axis) = single.observations, stack_layout(single.observations.shape[1:])
    whole = np.concatenate([np.empty(shape, bool)] * count, axis).shape
    check_observations(whole, frames.dtype)

    def go_on(rows: np.ndarray) -> np.ndarray:
        """Whether each row's step led to the next row. Where successors are stored, it need not."""
        if not paired or not len(rows):
            return np.ones(len(rows), bool)
        ends, nexts = np.split(take(frames, np.r_[rows + paired, rows + stride]), 2)
        return (ends == nexts).reshape(len(rows), -1).all(axis=1)

    checked = go_on(single.rows[times > 0][:_CHECKED_ROWS] - stride)
    if 2 * checked.sum() < len(checked):
        raise ProbeError(
            f"The rows of {single.source} do not follow one another, so its frames cannot be stacked. "
            "Save the steps in the order in which they happened."
        )
    has_successor = single.next_rows > single.rows

    def read(start: int, stop: int) -> np.ndarray:
        """A transition has three rows: its state in the middle, and on each side what that is paired with."""
        transitions, places = np.divmod(np.arange(start, stop), 3)
        back = np.arange(count + 1)  # one more, for a state that is paired with the one before it
        rows = single.rows[transitions, None] - stride * back
        known = back <= times[transitions, None]
        known[:, 1:][known[:, 1:]] = go_on(rows[:, 1:][known[:, 1:]])
        rows = np.where(np.logical_and.accumulate(known, axis=1), rows, -1)
        assert single.next_rows is not None
        rows = np.c_[single.next_rows[transitions], rows]
        newest = np.where(places == 1, 1, np.where(has_successor[transitions], 0, 1 + (rows[:, 2] >= 0)))
        rows = np.take_along_axis(rows, newest[:, None] + np.arange(count)[::-1], axis=1)
        stacks = np.zeros((*rows.shape, *shape), frames.dtype)
        stacks[rows >= 0] = take(frames, rows[rows >= 0]).reshape(-1, *shape)
        return np.concatenate(list(stacks.swapaxes(0, 1)), axis if axis < 0 else 1)

    rows = 3 * np.arange(len(times)) + 1
    return replace(
        single,
        source=f"{single.source}, {count} frames stacked",
        observations=LazyColumn((3 * len(times), *whole), frames.dtype, read),
        rows=rows,
        next_rows=np.where(has_successor, rows + 1, rows - 1),
        may_jump=False,
        reading_doubts=single.doubts,
        past=None,
    )
