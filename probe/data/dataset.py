"""Recorded episodes, whatever their format, and the transitions drawn from them."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probe.data.returns import discounted_returns, time_limit_of
from probe.data.vectorised import count_jumps
from probe.errors import ProbeError
from probe.networks.inputs import EXAMPLE_ROWS, Contest, Example, check_observations
from probe.store.columns import Column, LazyColumn, is_label, starts_of, take
from probe.store.containers import reading
from probe.store.provenance import digest
from probe.tasks.maze import MOVES, Maze, thesis_maze
from probe.tasks.names import MAZE_ID

MAX_ROWS = 100_000_000
MAX_EPISODES = 5_000_000
_MOST_DEMONSTRATIONS = 1000
_MOST_CHECKED_VALUES = 4_000_000
ACTIONS, REWARDS, TERMINATED = "actions", "rewards", "terminated"
_HELD_OUT = 1000


@dataclass(frozen=True)
class ReadOptions:
    """What some files leave unsaid. A cap of 0 says that no episode was cut."""

    episode_cap: int | None = None
    observation_key: str | None = None
    frame_stack: int | None = None


class Past(NamedTuple):
    """Where the observations before some transitions lie.

    Attributes:
        times: (N,), how many steps of its episode came before each.
        stride: How many rows apart those steps are.
        paired: How many rows after a state its successor is, if successors are stored apart from the states.
    """

    times: np.ndarray
    stride: int
    paired: int | None


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ProbeError(
            f"It claims {count:,} {what}, and the limit is {limit:,}. Split it into smaller files."
        )


def _read(source: str, column: Column, rows: np.ndarray) -> np.ndarray:
    with reading(Path(source)):
        return take(column, rows)


@dataclass(frozen=True)
class Transitions:
    """The N transitions that encoders are measured on. Their observations may stay on disk.

    Attributes:
        source: Where they are from, in words.
        observations: (M, ...), all that are stored.
        rows: (N,), each transition's state, as a row of `observations`.
        next_rows: (N,), its successor; None if there is no telling.
        episodes: (N,), which episode it is from.
        columns: By name, functions that read each transition's action, reward or other label, (N, ...).
        action_count: The number of discrete actions, if it is known.
        maze: The maze, if these are its fixed transitions. Then `observations` has every state once.
        env: The ID of the environment, if it is known.
        may_jump: Whether the pairs rest on marks of the episodes' ends, which could be wrong.
        reading_doubts: By topic, what the file left open.
        past: Where each one's earlier observations lie, if they are from a dataset.
        random_policy: Whether the actions are random, if that is known.
        returns: Reads the discounted return after each, (N,), with NaN where that is cut short. It is None
            without whole episodes of rewards.
        contest: As in an `Example`. An environment that a file names is never started.
    """

    source: str
    observations: Column
    rows: np.ndarray
    next_rows: np.ndarray | None
    episodes: np.ndarray
    columns: Mapping[str, Callable[[], np.ndarray]]
    action_count: int | None = None
    maze: Maze | None = None
    env: str | None = None
    may_jump: bool = False
    random_policy: bool | None = None
    returns: Callable[[], np.ndarray] | None = None
    reading_doubts: Mapping[str, str] = field(default_factory=dict)
    past: Past | None = None
    contest: Contest | None = None
    _digests: dict[int, bytes] = field(default_factory=dict, init=False, repr=False, compare=False)

    def read(self, rows: np.ndarray) -> np.ndarray:
        observations = _read(self.source, self.observations, rows)
        if observations.dtype.kind == "f" and not np.isfinite(observations).all():
            raise ProbeError(f"{self.source} has NaN or infinite observations.")
        return observations

    def digests(self, rows: np.ndarray, observations: np.ndarray) -> list[bytes]:
        """Of the `observations` that `read` gave for `rows`. They are kept, to spare `identity` a pass."""
        for row, observation in zip(rows.tolist(), observations, strict=True):
            if row not in self._digests:
                self._digests[row] = hashlib.sha1(observation.tobytes()).digest()
        return [self._digests[row] for row in rows.tolist()]

    @cached_property
    def identity(self) -> str:
        """A digest of the states and their successors. It is empty for the thesis's maze."""
        if self.maze:
            return maze_identity(self.maze)
        rows = self.rows if self.next_rows is None else np.concatenate([self.rows, self.next_rows])
        unread = np.setdiff1d(rows, list(self._digests))
        for start in range(0, len(unread), EXAMPLE_ROWS):
            some = unread[start : start + EXAMPLE_ROWS]
            self.digests(some, self.read(some))
        return hashlib.sha256(b"".join(self._digests[row] for row in rows.tolist())).hexdigest()[:16]

    @cached_property
    def doubts(self) -> dict[str, str]:
        """What may be wrong with them, by topic."""
        shape = self.observations.shape[1:]
        if self.reading_doubts:
            return dict(self.reading_doubts)
        if (
            not self.may_jump
            or self.next_rows is None
            or len(shape) != 1
            or self.observations.dtype.kind != "f"
        ):
            return {}
        count = min(len(self.rows), _MOST_CHECKED_VALUES // shape[0])
        jumps = count_jumps(*(self.read(rows[:count]).astype(float) for rows in (self.rows, self.next_rows)))
        if not jumps:
            return {}
        return {
            "jumps": f"{jumps:,} of {count:,} pairs of states jump far more than a usual step. If they "
            "cross a reset, the marks of the episodes' ends are missing or a row out, and dynamics awareness "
            "is too low"
        }

    @cached_property
    def labels_identity(self) -> str:
        """A digest of the actions, rewards, episodes and other labels. A maze's follow from its states."""
        if self.maze:
            return ""
        arrays = {name: read() for name, read in self.columns.items()} | {"": self.episodes}
        return digest(
            "labels", {name: one.astype(str) if one.dtype == object else one for name, one in arrays.items()}
        )

    @cached_property
    def example(self) -> Example:
        # From the first rows, as a compressed file is read from its start.
        rows = np.unique(self.rows)[: 8 * EXAMPLE_ROWS]
        actions = self.columns[ACTIONS]() if ACTIONS in self.columns else None
        continuous = actions is not None and actions.dtype.kind == "f" and (actions % 1).any()
        width = math.prod(actions.shape[1:]) if actions is not None and continuous else None
        observations = self.read(rows[:: math.ceil(len(rows) / EXAMPLE_ROWS)])
        may_imitate = actions is not None and not (self.random_policy or self.maze)
        demonstrations = self._demonstrations if may_imitate else None
        return Example(observations, self.action_count, width, self.contest, demonstrations)

    def _demonstrations(self) -> tuple[np.ndarray, np.ndarray]:
        return self.read(self.rows[:_MOST_DEMONSTRATIONS]), self.columns[ACTIONS]()[:_MOST_DEMONSTRATIONS]


class StateTransitions(NamedTuple):
    """A reward of 1 is paid exactly where `terminated` is set."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray


@cache
def held_out_transitions(maze: Maze) -> StateTransitions:
    """1,000 transitions drawn from 1,000 random-policy episodes of the training task."""
    random = np.random.RandomState(0)  # the generator whose stream NumPy promises never to change
    states = random.choice(np.delete(np.arange(maze.n_states), maze.goal), _HELD_OUT)
    steps = []
    for _ in range(maze.episode_cap):
        actions = random.randint(4, size=len(states))
        next_states = maze.next_state[states, actions]
        steps.append(np.stack([states, actions, next_states]))
        states = next_states[next_states != maze.goal]
    walked = np.concatenate(steps, axis=1)
    states, actions, next_states = walked[:, random.choice(walked.shape[1], _HELD_OUT, replace=False)]
    return StateTransitions(states, actions, next_states, next_states == maze.goal)


def maze_identity(maze: Maze) -> str:
    return "" if maze == thesis_maze() else digest(maze.text)


@cache
def maze_transitions(maze: Maze) -> Transitions:
    """The fixed set that every representation of a maze is measured on. Each counts as an episode."""
    states, actions, next_states, terminated = held_out_transitions(maze)
    arrays = {ACTIONS: actions, REWARDS: terminated * 1.0, TERMINATED: terminated}
    arrays |= {"row": maze.cells[states, 0] * 1.0, "col": maze.cells[states, 1] * 1.0}
    columns = {name: array.copy for name, array in arrays.items()}
    episodes = np.arange(len(states))
    return Transitions(
        "maze",
        maze.images,
        states,
        next_states,
        episodes,
        columns,
        len(MOVES),
        maze,
        MAZE_ID,
        random_policy=True,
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
                _read(
                    source, self.labels[TERMINATED], starts(TERMINATED) + self.stride * (lengths - 1)
                ).ravel()
                != 0
            )
        read, limit = partial(_read, source, self.labels[REWARDS]), time_limit_of(lengths, ends)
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
            name: partial(_read, source, column, steps if name in self.per_step else rows)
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
