"""Transfer tasks: every free cell as a goal, ranked by similarity to the training goal."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from probe.constants import GAMMA
from probe.envs.maze import Maze
from probe.errors import ProbeError

MOST_VALUE_GOALS = 173


class Task(NamedTuple):
    row: int
    col: int
    rank: int
    similarity: float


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


@cache
def ranked_tasks(maze: Maze) -> tuple[Task, ...]:
    """Tasks by falling ⟨SR, SR of the training goal⟩ (Eq. 4.2), after the training goal itself."""
    trained = successor_representation(maze, maze.goal)
    similarity = [float(np.vdot(trained, successor_representation(maze, g))) for g in range(maze.n_states)]
    # Rounded, so that mirror-image goals fall in reading order on every machine.
    similarity = [round(value, 6) for value in similarity]
    order = sorted(range(maze.n_states), key=lambda goal: (goal != maze.goal, -similarity[goal]))
    cells = maze.cells.tolist()
    return tuple(Task(cells[g][0], cells[g][1], rank, similarity[g]) for rank, g in enumerate(order))


def select_tasks(maze: Maze, selectors: Sequence[str]) -> list[Task]:
    """The tasks named by any of `all`, `rank:A-B`, `rank:A`, `spread:N` and `ROW,COL`, in rank order."""
    ranks = {rank for selector in selectors for rank in _select_ranks(maze, selector)}
    return [ranked_tasks(maze)[rank] for rank in sorted(ranks)]


def _select_ranks(maze: Maze, selector: str) -> Sequence[int]:
    text = re.sub(r"[\s()\[\]]", "", selector).lower()
    last = maze.n_states - 1
    if text == "all":
        return range(last + 1)
    if match := re.fullmatch(r"rank:(\d{1,9})(?:-(\d{1,9}))?", text):
        low, high = int(match[1]), int(match[2] or match[1])
        if not low <= high <= last:
            raise ProbeError(f"Goals {selector!r}: ranks run upward from 0 to {last}.")
        return range(low, high + 1)
    if match := re.fullmatch(r"spread:(\d{1,9})", text):
        if not 1 <= int(match[1]) <= last + 1:
            raise ProbeError(f"Goals {selector!r}: a spread takes from 1 to {last + 1} goals.")
        return np.rint(np.linspace(0, last, int(match[1]))).astype(int).tolist()
    if match := re.fullmatch(r"(-?\d{1,9}),(-?\d{1,9})", text):
        cell = int(match[1]), int(match[2])
        maze.state_at(*cell)
        return [task.rank for task in ranked_tasks(maze) if (task.row, task.col) == cell]
    raise ProbeError(f"Cannot read the goals {selector!r}. Use all, rank:0-20, spread:12 or ROW,COL.")
