"""Recorded episodes, whatever their format, and drawing transitions from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from probe.data.returns import discounted_returns, time_limit_of
from probe.data.transitions import ACTIONS, REWARDS, TERMINATED, Past, Transitions, read_rows
from probe.errors import ProbeError
from probe.networks.example import check_observations
from probe.store.columns import Column, LazyColumn, is_label, starts_of
from probe.store.containers import reading

MAX_ROWS = 100_000_000
MAX_EPISODES = 5_000_000


@dataclass(frozen=True)
class ReadOptions:
    """What some files leave unsaid. A cap of 0 says that no episode was cut."""

    episode_cap: int | None = None
    observation_key: str | None = None
    frame_stack: int | None = None


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ProbeError(
            f"It claims {count:,} {what}, and the limit is {limit:,}. Split it into smaller files."
        )


@dataclass(frozen=True)
class Dataset:
    """Episode e has `steps[e]` transitions, from row `starts[e]` of `observations` and of `per_observation`.

    An episode's rows are `stride` apart, which is more than 1 where environments take turns.
    A state's successor lies `successor` rows further on; None if there is no telling. `per_step` columns have
    one row per transition, and no row for an episode's final observation.

    `unfinished` marks the episodes whose terminal transition is kept though the file lacks its successor. Its
    state is paired with the one before, which is as near: no value is bootstrapped from there.
    """

    format: str
    observations: Column
    starts: np.ndarray
    steps: np.ndarray
    successor: int | None = 1
    per_step: Mapping[str, Column] = field(default_factory=dict)
    per_observation: Mapping[str, Column] = field(default_factory=dict)
    action_count: int | None = None
    env: str | None = None  # a name only, which is never imported
    unfinished: np.ndarray | None = None
    may_jump: bool = False
    random_policy: bool | None = None
    stride: int = 1
    doubts: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_observations(self.observations.shape[1:], self.observations.dtype)
        paired = self.steps if self.unfinished is None else self.steps - self.unfinished
        if (self.steps < 0).any() or (self.starts + self.stride * (paired - 1))[paired > 0].max(
            initial=-1
        ) >= max(self.rows, 0):
            raise ProbeError(
                f"Its episodes do not add up to its {self.observations.shape[0]:,} observations."
            )
        for name, column in self.per_step.items():
            if column.shape[:1] != (self.size,):
                raise ProbeError(f"`{name}` has shape {column.shape}, but there are {self.size:,} steps.")

    @property
    def rows(self) -> int:
        """The observations that can start a transition."""
        return self.observations.shape[0] - (self.successor or 0)

    @cached_property
    def size(self) -> int:
        return int(self.steps.sum())

    @property
    def labels(self) -> dict[str, Column]:
        return {name: one for name, one in {**self.per_step, **self.per_observation}.items() if is_label(one)}

    def _returns(self, source: str, episodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        """After step `times` of each of `episodes`, from every step that followed, drawn or not."""
        drawn, own = np.unique(episodes, return_inverse=True)
        lengths = self.steps[drawn]

        def starts(name: str) -> np.ndarray:
            return (starts_of(self.steps) if name in self.per_step else self.starts)[drawn]

        ends = np.zeros(len(drawn), bool)
        if TERMINATED in self.labels:
            ends = (
                read_rows(
                    source, self.labels[TERMINATED], starts(TERMINATED) + self.stride * (lengths - 1)
                ).ravel()
                != 0
            )
        read, limit = partial(read_rows, source, self.labels[REWARDS]), time_limit_of(lengths, ends)
        positions = starts(REWARDS)[own] + self.stride * times
        return discounted_returns(read, positions, times, lengths[own], ends[own], limit, self.stride)

    def _actions(self, source: str, read: Callable[[], np.ndarray]) -> np.ndarray:
        """Discrete actions are counted from 0, where the data show that they start elsewhere."""
        actions, count = read(), self.action_count
        if actions.dtype.kind not in "iu" or (actions.min() >= 0 and (not count or actions.max() < count)):
            return actions
        with reading(Path(source)):
            every = np.asarray(self.labels[ACTIONS][:], np.int64)
        first = every.min(axis=0)
        if count:
            return actions - first if every.max() - first.min() + 1 == count else actions
        return actions - np.minimum(first, 0)

    def draw(self, source: str, count: int, seed: int = 0) -> Transitions:
        """Up to `count` transitions, uniformly without replacement, in the order of their episodes."""
        if self.size < 2:
            raise ProbeError(f"{source} holds {self.size} transition(s), and measuring takes two or more.")
        steps = np.random.default_rng(seed).choice(self.size, min(count, self.size), replace=False)
        return self.at(source, np.sort(steps))

    def at(self, source: str, steps: np.ndarray) -> Transitions:
        """The transitions with these numbers, which count through one episode after another."""
        first_steps = starts_of(self.steps)
        episodes = np.searchsorted(first_steps, steps, "right") - 1
        times = steps - first_steps[episodes]
        rows = self.starts[episodes] + self.stride * times
        columns = {
            name: partial(read_rows, source, column, steps if name in self.per_step else rows)
            for name, column in self.labels.items()
        }
        if ACTIONS in columns:
            columns[ACTIONS] = partial(self._actions, source, columns[ACTIONS])
        next_rows = None if self.successor is None else rows + self.successor
        if next_rows is not None and self.unfinished is not None:
            starts = self.starts[episodes]
            is_last = self.unfinished[episodes] & (times == self.steps[episodes] - 1)
            next_rows[is_last] = np.maximum(rows - self.stride, starts)[is_last]
        returns = cache(partial(self._returns, source, episodes, times))
        return Transitions(
            source,
            self.observations,
            rows,
            next_rows,
            episodes,
            columns,
            self.action_count,
            env=self.env,
            may_jump=self.may_jump,
            random_policy=self.random_policy,
            returns=returns if REWARDS in columns else None,
            reading_doubts=self.doubts,
            past=Past(times, self.stride, None if self.successor == self.stride else self.successor),
        )


def whole_episodes(
    format: str,
    observations: Column,
    steps: np.ndarray,
    columns: Mapping[str, Column],
    action_count: int | None = None,
) -> Dataset:
    """Episodes end to end, each with one observation more than it has steps."""
    check_count("observations", rows := observations.shape[0], MAX_ROWS)
    if steps.sum() + len(steps) != rows:
        raise ProbeError(
            f"{len(steps):,} episodes of {steps.sum():,} steps do not fit {rows:,} observations."
        )
    per_observation = {name: column for name, column in columns.items() if column.shape[:1] == (rows,)}
    per_step = {
        name: column
        for name, column in columns.items()
        if name not in per_observation and (column.shape[:1] == (steps.sum(),) or name in (ACTIONS, REWARDS))
    }
    return Dataset(
        format, observations, starts_of(steps + 1), steps, 1, per_step, per_observation, action_count
    )


def observation_paths(name: str, names: Mapping[str, object], options: ReadOptions) -> list[str]:
    """`name`, or the chosen arrays below it if observations are dicts."""
    parts = [path.removeprefix(f"{name}/") for path in names if path.startswith(f"{name}/")]
    if name in names or not parts:
        return [name]
    chosen = (options.observation_key or (parts[0] if len(parts) == 1 else "")).split(",")
    if not set(chosen) <= set(parts):
        raise ProbeError(
            f"Its observations have several parts. Name one with --observation-key: {', '.join(parts)}. "
            "Several, with commas between, are joined."
        )
    return [f"{name}/{key}" for key in chosen]


def side_by_side(parts: Sequence[Column]) -> Column:
    """The parts of a dict observation, flattened and joined. A single part keeps its shape."""
    if len(parts) == 1:
        return parts[0]
    if len({part.shape[0] for part in parts}) > 1:
        raise ProbeError("The parts of its observations differ in their number of rows.")

    def read(start: int, stop: int) -> np.ndarray:
        rows = [np.asarray(part[start:stop]).reshape(stop - start, -1) for part in parts]
        return np.concatenate(rows, axis=1, dtype=np.float32)

    width = sum(math.prod(part.shape[1:]) for part in parts)
    return LazyColumn((parts[0].shape[0], width), np.dtype(np.float32), read)
