"""The transitions that encoders are measured on, and the maze's fixed set of them."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probe.data.vectorised import count_jumps
from probe.errors import ProbeError
from probe.networks.example import EXAMPLE_ROWS, Contest, Example
from probe.store.columns import Column, take
from probe.store.containers import reading
from probe.store.provenance import digest
from probe.tasks.maze import MOVES, Maze, thesis_maze
from probe.tasks.names import MAZE_ID

_MOST_DEMONSTRATIONS = 1000
_MOST_CHECKED_VALUES = 4_000_000
ACTIONS, REWARDS, TERMINATED = "actions", "rewards", "terminated"
_HELD_OUT = 1000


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


def read_rows(source: str, column: Column, rows: np.ndarray) -> np.ndarray:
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
        observations = read_rows(self.source, self.observations, rows)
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
