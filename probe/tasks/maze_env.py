"""The maze as a Gymnasium environment."""

from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from probe.tasks.maze import MOVES, Maze, load_maze
from probe.tasks.names import MAZE_ID


class MazeEnv(gymnasium.Env[np.ndarray, Any]):
    """`goal` is (row, column), and `maze` a text map's path. The defaults are the thesis's."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(
        self,
        goal: tuple[int, int] | None = None,
        maze: Maze | str | PathLike[str] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.maze = maze if isinstance(maze, Maze) else load_maze(None if maze is None else Path(maze))
        self.goal = self.maze.goal if goal is None else self.maze.state_at(*goal)
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, self.maze.images.shape[1:], np.uint8)
        self.action_space = spaces.Discrete(len(MOVES))
        self._state = self._steps = 0

    def _info(self) -> dict[str, Any]:
        row, col = self.maze.cells[self._state].tolist()
        return {"row": row, "col": col}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start = int(self.np_random.integers(self.maze.n_states - 1))
        self._state, self._steps = start + (start >= self.goal), 0
        return self.maze.images[self._state].copy(), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._state, self._steps = int(self.maze.next_state[self._state, action]), self._steps + 1
        reached = self._state == self.goal
        cut = not reached and self._steps >= self.maze.episode_cap
        return self.maze.images[self._state].copy(), float(reached), reached, cut, self._info()

    def render(self) -> Any:
        return self.maze.images[self._state].copy() if self.render_mode else None


def register_maze() -> None:
    if MAZE_ID not in gymnasium.registry:
        gymnasium.register(MAZE_ID, entry_point=f"{__name__}:MazeEnv")
