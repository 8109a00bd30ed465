"""One row per step, all episodes end to end: D4RL, d3rlpy 1 and plain `.npz` files."""

from collections.abc import Iterator, Mapping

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
from probe.store.columns import Column, LazyColumn, joined, listing, take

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
_SCAN_ROWS = 1 << 20
_FEWEST_REPEATS = 20


def _flags(column: Column, start: int, stop: int) -> np.ndarray:
    return np.asarray(column[start:stop]).ravel() != 0


def _ends_in(marks: Mapping[str, Column], start: int, stop: int) -> Iterator[np.ndarray]:
    """Rows from `start` after which an episode ends."""
    for role in marks.keys() & {TERMINATED, "truncated", "ended"}:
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
                f"{observations.shape}. Each needs one row per step, with the environments one after another."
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
    starts = _episode_starts(ends, rows, options.episode_cap)
    steps = np.diff(starts, append=rows)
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
    elif marks or options.episode_cap is not None:
        if TERMINATED in marks and "episode_terminals" not in columns and rows:
            unfinished = take(marks[TERMINATED], starts + steps - 1).ravel() != 0
        # The row after an episode's last is another episode's.
        steps, successor = np.maximum(steps - (1 if unfinished is None else ~unfinished), 0), 1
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
    )
