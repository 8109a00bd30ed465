"""One row per step, all episodes end to end: D4RL, d3rlpy 1 and plain `.npz` files."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from probe.data.dataset import (
    MAX_EPISODES,
    MAX_ROWS,
    Dataset,
    ReadOptions,
    check_count,
    observation_paths,
    side_by_side,
)
from probe.data.transitions import ACTIONS, REWARDS, TERMINATED
from probe.data.vectorised import head_rows, matching_lag, nearest_lag, spends_steps_on_resets
from probe.errors import ProbeError
from probe.store.columns import Column, LazyColumn, joined, listing, take

logger = logging.getLogger(__name__)
_NAMES = {
    "observations": ("observations", "obs", "observation", "states", "state"),
    "next": ("next_observations", "next_obs", "obs_next", "next_observation", "next_states", "next_state"),
    ACTIONS: ("actions", "acts", "act", "action"),
    REWARDS: ("rewards", "rews", "rew", "reward"),
    TERMINATED: ("terminals", "terminated", "terminations", "terminal"),
    "truncated": ("timeouts", "truncated", "truncations", "timeout"),
    "ended": ("episode_terminals", "dones", "done"),
    "started": ("episode_starts", "is_first"),
    "episodes": ("episodes", "episode", "episode_ids", "episode_id"),
}
_MARKS = (TERMINATED, "truncated", "ended", "started", "episodes")
_END_FLAGS = {TERMINATED, "truncated", "ended"}
_SCAN_ROWS = 1 << 20
_FEWEST_REPEATS = 20


def _flags(column: Column, start: int, stop: int) -> np.ndarray:
    return np.asarray(column[start:stop]).ravel() != 0


def _ends_in(marks: Mapping[str, Column], start: int, stop: int) -> Iterator[np.ndarray]:
    """Rows from `start` after which an episode ends."""
    for role in marks.keys() & _END_FLAGS:
        yield np.flatnonzero(_flags(marks[role], start, stop))
    if "started" in marks:
        yield np.flatnonzero(_flags(marks["started"], start + 1, stop + 1))
    if "episodes" in marks:
        episodes = np.asarray(marks["episodes"][start : stop + 1]).ravel()
        yield np.flatnonzero(episodes[1:] != episodes[:-1])


def _episode_starts(marks: Mapping[str, Column], rows: int, cap: int | None) -> np.ndarray:
    found, count = [np.array([0])], 0
    for start in range(0, rows - 1, _SCAN_ROWS):
        if ends := list(_ends_in(marks, start, min(start + _SCAN_ROWS, rows - 1))):
            found.append(np.unique(np.concatenate(ends)) + start + 1)
            check_count("episodes or more", count := count + len(found[-1]), MAX_EPISODES)
    starts = np.concatenate(found)
    if not cap:
        return starts
    pieces = -(-np.diff(starts, append=rows) // cap)
    check_count("episodes", pieces.sum(), MAX_EPISODES)
    return np.repeat(starts, pieces) + cap * (
        np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
    )


def _environments(known: Mapping[str, Column], marks: Mapping[str, Column]) -> tuple[int, dict[str, str]]:
    """How many environments take turns in the rows, and a doubt if the data only hint at several."""
    count = head_rows(known["observations"])
    if count < 2:
        return 1, {}
    rows = np.asarray(known["observations"][:count])
    if "next" in known:
        lag = matching_lag(rows, np.asarray(known["next"][:count])) or 1
    else:
        ends = np.zeros(count, bool)
        for role in marks.keys() & _END_FLAGS:
            ends |= _flags(marks[role], 0, count)
        lag, is_settled = nearest_lag(rows, ends)
        if not is_settled and "started" in marks:
            is_settled = nearest_lag(rows, np.roll(_flags(marks["started"], 0, count), -lag))[1]
        if not is_settled and "episodes" in marks:
            episodes = np.asarray(marks["episodes"][:count])
            is_settled = matching_lag(episodes, episodes) == lag
        if not is_settled:
            return 1, {
                "interleaved": f"each row is most like the one {lag} rows on, as if {lag} environments were "
                "interleaved. If so, dynamics awareness is too low: save `next_observations` too"
            }
    if lag > 1:
        logger.info(f"The rows are of {lag} environments in turn, and are read so.")
    return lag, {}


def _episodes(
    marks: Mapping[str, Column], rows: int, lag: int, cap: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's first row and its number of rows, one environment after another."""
    if lag == 1:
        starts = _episode_starts(marks, rows, cap)
        return starts, np.diff(starts, append=rows)
    order = np.concatenate([np.arange(first, rows, lag) for first in range(lag)])
    in_order = {role: np.asarray(column[:rows]).ravel()[order] for role, column in marks.items()}
    in_order["started"] = (in_order.get("started", 0) != 0) | (order < lag)
    starts = _episode_starts(in_order, rows, cap)
    return order[starts], np.diff(starts, append=rows)


def _goes_on_after_terminals(marks: Mapping[str, Column], options: ReadOptions) -> bool:
    """D4RL's AntMaze sets `terminals` on every step near the goal, and resets only at the time limit."""
    if TERMINATED not in marks or not ("truncated" in marks or options.episode_cap):
        return False
    flags = _flags(marks[TERMINATED], 0, min(marks[TERMINATED].shape[0], _SCAN_ROWS))
    repeats = np.count_nonzero(flags[1:] & flags[:-1])
    return bool(repeats >= _FEWEST_REPEATS and repeats > np.count_nonzero(flags) / 2)


def _terminations(marks: Mapping[str, Column]) -> dict[str, Column]:
    """Where only ends are marked, those that are not time-outs."""
    if TERMINATED in marks or "ended" not in marks:
        return {TERMINATED: marks[TERMINATED]} if TERMINATED in marks else {}

    def read(start: int, stop: int) -> np.ndarray:
        cut = _flags(marks["truncated"], start, stop) if "truncated" in marks else np.False_
        return _flags(marks["ended"], start, stop) & ~cut

    return {TERMINATED: LazyColumn(marks["ended"].shape[:1], np.dtype(bool), read)}


def _roles(columns: Mapping[str, Column], options: ReadOptions) -> dict[str, list[str]]:
    """The name that each known array has in this file, or the names of its parts."""
    roles = {}
    for role, names in _NAMES.items():
        for name in names:
            paths = observation_paths(name, columns, options) if role in ("observations", "next") else [name]
            if paths[0] in columns:
                roles[role] = paths
                break
    if "observations" not in roles:
        raise ProbeError(f"There is no array named `observations`. It holds: {listing(columns)}.")
    return roles


def read_flat(columns: Mapping[str, Column], options: ReadOptions) -> Dataset:
    paths = _roles(columns, options)
    known = {role: side_by_side([columns[name] for name in names]) for role, names in paths.items()}
    roles = {role: names[0] for role, names in paths.items()}
    observations = known["observations"]
    check_count("observations", rows := (observations.shape or (0,))[0], MAX_ROWS)
    for role, column in known.items():
        fits = {"next": [observations.shape], **dict.fromkeys(_MARKS, ((rows,), (rows, 1)))}.get(role)
        if column.shape[:1] != (rows,) or (fits and column.shape not in fits):
            raise ProbeError(
                f"`{roles[role]}` has shape {column.shape}, but `{roles['observations']}` has "
                f"{observations.shape}. Each needs one row per step, with the episodes or environments one "
                "after another. If x is (episodes, steps, ...), that is x.reshape(-1, *x.shape[2:])."
            )
    marks = {role: known[role] for role in _MARKS if role in known}
    if set(marks) == {TERMINATED} and "next" not in known and options.episode_cap is None:
        raise ProbeError(
            f"It has `{roles[TERMINATED]}` but no `timeouts`, so the ends at a time limit are unknown. "
            "Give the limit with --episode-cap N, or 0 if no episode was cut."
        )
    # d3rlpy sets `terminals` on an episode's last two rows.
    ends = {"ended": known["ended"]} if "episode_terminals" in columns else marks
    if "next" not in known and _goes_on_after_terminals(ends, options):
        ends = {role: column for role, column in ends.items() if role != TERMINATED}
    is_paired = "next" in known or bool(marks) or options.episode_cap is not None
    lag, doubts = _environments(known, ends) if is_paired else (1, {})
    starts, steps = _episodes(ends, rows, lag, options.episode_cap)
    last = starts + lag * (steps - 1)
    # The episodes whose final observation has a row of its own, which is then no part of the next episode.
    has_final = np.zeros(len(starts), bool)
    if ends and not options.episode_cap and ends.keys() <= _END_FLAGS:
        resets = spends_steps_on_resets(known, last[(last + 2 * lag < rows) & (steps > 1)], lag)
        # No episode ends on a step that only resets.
        if resets and (steps[(starts >= lag) & (last + lag < rows)] > 1).all():
            logger.info("The row after each episode's end only resets the environment, and is left out.")
            has_final = last + lag < rows
            follows = np.r_[False, has_final[:-1]]
            starts, steps = starts + lag * follows, steps - follows
        elif resets is None:
            doubts["resets"] = (
                "the row after an episode's end may still show that episode. If a vector environment spent "
                "that step on a reset, leave those rows out, or dynamics awareness is too low"
            )
    labels = {
        name: column
        for name, column in columns.items()
        if name not in roles.values() and column.shape[:1] == (rows,)
    }
    labels |= {role: known[role] for role in (ACTIONS, REWARDS) if role in known} | _terminations(marks)
    successor, unfinished = None, None
    if "next" in known:
        both = [observations, known["next"]]
        observations, successor = joined("observations", both.__getitem__, [rows, rows]), rows
    elif is_paired:
        if TERMINATED in marks and "episode_terminals" not in columns and rows:
            unfinished = (take(marks[TERMINATED], last).ravel() != 0) & ~has_final
        # The row after an episode's last is another episode's.
        keeps_last = has_final if unfinished is None else has_final | unfinished
        steps, successor = np.maximum(steps - ~keeps_last, 0), lag
    names = {"episode_terminals": "d3rlpy 1", "terminals": "D4RL"}
    format = next((format for name, format in names.items() if name in columns), "arrays")
    return Dataset(
        format,
        observations,
        starts,
        steps,
        successor,
        per_observation=labels,
        unfinished=unfinished,
        may_jump=True,
        stride=lag,
        doubts=doubts,
    )
