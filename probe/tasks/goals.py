"""The maze's tasks: every free cell as a goal, ranked by similarity to the training goal."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from probe.constants import GAMMA
from probe.errors import ProbeError
from probe.tasks.maze import Maze, thesis_maze
from probe.tasks.names import MAZE_ID, split_options
from probe.tasks.task import Task, TaskTable

if TYPE_CHECKING:
    import gymnasium

MOST_VALUE_GOALS = 173
_QUICK_STATES = 400  # up to here, ranking by the definition takes less time than loading Numba
_GOALS_AT_ONCE = 64  # their policies stay in the processor's cache


@dataclass(frozen=True)
class Goal(Task):
    """Reaching the cell at `row` and `col`. The goal of `rank` 0 is the maze's training goal."""

    maze: Maze
    row: int
    col: int
    rank: int
    similarity: float = field(compare=False)
    family = "maze"

    @classmethod
    def parse(cls, text: str) -> "Goal | None":
        """`probe/Maze-v0@ROW,COL`, in the thesis's maze. With no cell, it is the training goal."""
        plain, options = split_options(text)
        name, _, cell = plain.partition("@")
        if name != MAZE_ID:
            return None
        if options:
            raise ProbeError(f"{MAZE_ID} takes no options, such as {min(options)}.")
        if not cell:
            return ranked_goals(thesis_maze())[0]
        if "," not in cell:
            raise ProbeError(f"Cannot read {text!r}. A goal is written as in {MAZE_ID}@3,4.")
        return select_goals(thesis_maze(), [cell])[0]

    @property
    def id(self) -> str:
        return f"{MAZE_ID}@{self.row},{self.col}" if self.rank else MAZE_ID

    @property
    def base(self) -> "Goal":
        return ranked_goals(self.maze)[0]

    @property
    def distance(self) -> int:
        return self.rank

    def make_env(self) -> "gymnasium.Env":
        from probe.tasks.maze_env import MazeEnv  # here, as the kernels need no Gymnasium

        return MazeEnv((self.row, self.col), self.maze)

    def table_or_reason(self) -> TaskTable:
        maze = self.maze
        goal = maze.state_at(self.row, self.col)
        moves = maze.next_state[..., None]  # each has one outcome
        reached, starts = moves == goal, (np.arange(maze.n_states) != goal) / (maze.n_states - 1)
        return TaskTable(
            maze.images, moves, reached.astype(float), reached, np.ones(moves.shape), starts, maze.episode_cap
        )


def successor_representation(maze: Maze, goal: int) -> np.ndarray:
    """SR = (I − γP)⁻¹ (states, states), for the policy that is uniform over all optimal actions.

    Optimal moves only ever come nearer, so SR = I + γ·P·SR is solved outward from the goal.
    """
    distances = maze.distances_to(goal)
    optimal = distances[maze.next_state] < distances[:, None]
    discounted_policy = GAMMA * optimal / np.maximum(optimal.sum(axis=1, keepdims=True), 1)
    successors = np.eye(maze.n_states)
    for distance in range(1, distances.max() + 1):
        ring = np.flatnonzero(distances == distance)
        successors[ring] += (discounted_policy[ring, None] @ successors[maze.next_state[ring]])[:, 0]
    return successors


@cache
def optimal_values(maze: Maze) -> np.ndarray:
    """Q* (states, actions, goals). A maze with more cells than the thesis's has that many spread over it."""
    goals = np.linspace(0, maze.n_states - 1, min(maze.n_states, MOST_VALUE_GOALS)).round().astype(int)
    return GAMMA ** np.column_stack([maze.distances_to(goal) for goal in goals])[maze.next_state]


def plain_similarities(maze: Maze) -> np.ndarray:
    """(states,): ⟨SR of the training goal, SR of each goal⟩ (Eq. 4.2)."""
    trained = successor_representation(maze, maze.goal)
    return np.array([(trained * successor_representation(maze, g)).sum() for g in range(maze.n_states)])


def compiled_similarities(maze: Maze) -> np.ndarray:
    """The same sums, without the terms that are 0."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import shortest_path

    from probe.kernels.similarity import add_similarities

    states, moves = maze.next_state.shape
    edges = np.repeat(np.arange(states, dtype=np.int32), moves), maze.next_state.ravel().astype(np.int32)
    distances = shortest_path(csr_array((np.ones(states * moves), edges)), unweighted=True)
    trained = np.ascontiguousarray(successor_representation(maze, maze.goal).T)
    is_nearer = distances[maze.next_state, maze.goal] < distances[:, [maze.goal]]
    nearest_first, totals = np.argsort(distances[maze.goal]), np.zeros(states)
    for first in range(0, states, _GOALS_AT_ONCE):
        goals = slice(first, first + _GOALS_AT_ONCE)
        optimal = distances[maze.next_state, goals] < distances[:, None, goals]
        policies = GAMMA * optimal / np.maximum(optimal.sum(axis=1, keepdims=True), 1)
        policies, column = np.ascontiguousarray(policies), np.empty((states, policies.shape[-1]))
        add_similarities(trained, nearest_first, maze.next_state, is_nearer, policies, column, totals[goals])
    return totals


@cache
def ranked_goals(maze: Maze) -> tuple[Goal, ...]:
    """The training goal, and then the others by falling similarity to it."""
    exact = plain_similarities(maze) if maze.n_states <= _QUICK_STATES else compiled_similarities(maze)
    # Rounded, so that mirror-image goals fall in reading order on every machine.
    similarity = [round(value, 6) for value in exact.tolist()]
    order = sorted(range(maze.n_states), key=lambda goal: (goal != maze.goal, -similarity[goal]))
    cells = maze.cells.tolist()
    return tuple(Goal(maze, cells[g][0], cells[g][1], rank, similarity[g]) for rank, g in enumerate(order))


@cache
def training_goal(maze: Maze) -> Goal:
    """The first of `ranked_goals`, without the cost of ranking the rest."""
    trained, (row, col) = successor_representation(maze, maze.goal), maze.cells[maze.goal].tolist()
    return Goal(maze, row, col, 0, round(float(np.vdot(trained, trained)), 6))


def goal_rows(maze: Maze) -> list[dict[str, float]]:
    """The ranked goals, as `probe tasks --json` and `tasks.csv` give them."""
    return [
        {"row": goal.row, "col": goal.col, "rank": goal.rank, "similarity": goal.similarity}
        for goal in ranked_goals(maze)
    ]


def select_goals(maze: Maze, selectors: Sequence[str]) -> list[Goal]:
    """The goals named by any of `all`, `rank:A-B`, `rank:A`, `spread:N` and `ROW,COL`, in rank order."""
    goals = ranked_goals(maze)

    def rank_of(row: int, col: int) -> int:
        maze.state_at(row, col)
        return next(goal.rank for goal in goals if (goal.row, goal.col) == (row, col))

    return [goals[rank] for rank in select_ranks(selectors, len(goals), rank_of)]


def select_ranks(selectors: Sequence[str], count: int, rank_of: Callable[[int, int], int]) -> list[int]:
    """Among `count` ranked goals. `rank_of` takes a row and a column, and refuses a cell that is no goal."""
    return sorted({rank for selector in selectors for rank in _ranks_named(selector, count - 1, rank_of)})


def _ranks_named(selector: str, last: int, rank_of: Callable[[int, int], int]) -> Sequence[int]:
    text = re.sub(r"[\s()\[\]]", "", selector).lower()
    if text == "all":
        return range(last + 1)
    ranks = re.fullmatch(r"rank:(\d{1,9})(?:-(\d{1,9}))?", text)
    if ranks:
        low, high = int(ranks[1]), int(ranks[2] or ranks[1])
        if not low <= high <= last:
            raise ProbeError(f"Goals {selector!r}: ranks run upward from 0 to {last}.")
        return range(low, high + 1)
    spread = re.fullmatch(r"spread:(\d{1,9})", text)
    if spread:
        if not 1 <= int(spread[1]) <= last + 1:
            raise ProbeError(f"Goals {selector!r}: a spread takes from 1 to {last + 1} goals.")
        return np.rint(np.linspace(0, last, int(spread[1]))).astype(int).tolist()
    cell = re.fullmatch(r"(-?\d{1,9}),(-?\d{1,9})", text)
    if cell:
        return [rank_of(int(cell[1]), int(cell[2]))]
    raise ProbeError(f"Cannot read the goals {selector!r}. Use all, rank:0-20, spread:12 or ROW,COL.")
