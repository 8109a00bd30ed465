"""The maze: a text map, its states, its moves and its images."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from probe.errors import ProbeError

MAX_SIDE = 40
MOVES = ((0, 1), (0, -1), (1, 0), (-1, 0))  # right, left, down, up
WALL_CHANNEL, FLOOR_CHANNEL, AGENT_CHANNEL = 0, 1, 2
_MAX_FILE_BYTES = 64_000


@dataclass(frozen=True)
class Maze:
    """A checked map. States are its free cells, numbered in reading order."""

    text: str

    def __getstate__(self) -> dict[str, str]:
        return {"text": self.text}  # the cached arrays are cheaper to rebuild than to send

    @cached_property
    def grid(self) -> np.ndarray:
        return np.array([list(line) for line in self.text.split("\n")])

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.shape[0], self.grid.shape[1]

    @cached_property
    def cells(self) -> np.ndarray:
        """(states, 2): the row and column of each state."""
        return np.argwhere(self.grid != "#")

    @property
    def n_states(self) -> int:
        return len(self.cells)

    @cached_property
    def _states(self) -> dict[tuple[int, int], int]:
        return {(row, col): state for state, (row, col) in enumerate(self.cells.tolist())}

    @cached_property
    def goal(self) -> int:
        """The state that is the training goal."""
        return self.state_at(*np.argwhere(self.grid == "G")[0].tolist())

    def state_at(self, row: int, col: int) -> int:
        if (row, col) in self._states:
            return self._states[row, col]
        height, width = self.shape
        inside = 0 <= row < height and 0 <= col < width
        cause = "is in a wall" if inside else f"is outside the {height} × {width} maze"
        raise ProbeError(f"The goal {row},{col} {cause}. `probe tasks` lists the free cells.")

    @cached_property
    def next_state(self) -> np.ndarray:
        """(states, 4): where each action leads. A wall or the border leaves the agent in place."""
        return np.array(
            [
                [self._states.get((row + down, col + right), state) for down, right in MOVES]
                for (row, col), state in self._states.items()
            ]
        )

    def distances_to(self, goal: int) -> np.ndarray:
        """(states,): the fewest steps to `goal`, or -1 where it cannot be reached."""
        neighbours, distances = self.next_state.tolist(), [-1] * self.n_states
        distances[goal], queue = 0, deque([goal])
        while queue:
            state = queue.popleft()
            for neighbour in neighbours[state]:
                if distances[neighbour] < 0:
                    distances[neighbour] = distances[state] + 1
                    queue.append(neighbour)
        return np.array(distances)

    @cached_property
    def episode_cap(self) -> int:
        """The thesis's 100 steps per 173 cells, and at least three times the way to the training goal.

        No two cells are further apart than twice that way, so every goal stays within reach.
        """
        return max(math.ceil(100 * self.n_states / 173), 3 * int(self.distances_to(self.goal).max()))

    @cached_property
    def background(self) -> np.ndarray:
        """(height, width, 3) uint8: the image without the agent."""
        image = np.zeros((*self.shape, 3), np.uint8)
        image[self.grid == "#", WALL_CHANNEL] = 255
        image[self.grid != "#", FLOOR_CHANNEL] = 255
        return image

    @cached_property
    def images(self) -> np.ndarray:
        """(states, height, width, 3) uint8: what the agent sees in each state."""
        images = np.repeat(self.background[None], self.n_states, axis=0)
        agent = (np.arange(self.n_states), *self.cells.T)
        images[(*agent, FLOOR_CHANNEL)] = 0
        images[(*agent, AGENT_CHANNEL)] = 255
        return images


def network_input(images: np.ndarray) -> np.ndarray:
    """(..., height, width, 3) uint8 to (..., 3, height, width) float32 in [-1, 1]."""
    return np.ascontiguousarray(np.moveaxis(images, -1, -3), dtype=np.float32) * 2 / 255 - 1


def parse_maze(text: str, source: str = "The maze") -> Maze:
    """Check a map. Blank lines around it, and spaces around or between its cells, do not count."""
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip()}
    rows = {number: "".join(line.split()).upper() for number, line in lines.items()}
    if not rows:
        raise ProbeError(f"{source} is empty. Draw it with # for walls, . for floor and G for the goal.")
    width = len(next(iter(rows.values())))
    for number, row in rows.items():
        if strange := [character for character in row if character not in "#.G"]:
            raise ProbeError(
                f"{source} has {strange[0]!r} on line {number}. "
                "Use # for walls, . for floor and G for the goal."
            )
    for number, row in rows.items():
        if len(row) != width:
            raise ProbeError(
                f"{source} is ragged: line {number} has {len(row)} cells and the first row has {width}. "
                "Draw floor as a dot; spaces do not count."
            )
    if not (2 <= len(rows) <= MAX_SIDE and 2 <= width <= MAX_SIDE):
        raise ProbeError(f"{source} is {len(rows)} × {width}; each side must be from 2 to {MAX_SIDE}.")
    maze = Maze("\n".join(rows.values()))
    if (goals := maze.text.count("G")) != 1:
        raise ProbeError(f"{source} has {goals} training goals. Mark exactly one cell with G.")
    if maze.n_states < 2:
        raise ProbeError(f"{source} has no floor to start from. Draw floor as a dot.")
    if len(cut_off := maze.cells[maze.distances_to(maze.goal) < 0]):
        raise ProbeError(
            f"{source} is disconnected: {len(cut_off)} free cell(s) cannot reach the goal, the first at "
            f"row {cut_off[0][0]}, column {cut_off[0][1]} (counting from 0). Open a way, or wall them in."
        )
    return maze


@cache
def thesis_maze() -> Maze:
    return load_maze(Path(__file__).with_name("thesis_maze.txt"))


def load_maze(path: Path | None) -> Maze:
    """The map in `path`, or the thesis's."""
    if path is None:
        return thesis_maze()
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ProbeError(f"{path} is too large for a maze: the limit is {MAX_SIDE} × {MAX_SIDE} cells.")
        return parse_maze(path.read_text(encoding="utf-8-sig"), f"The maze in {path}")
    except OSError as error:
        raise ProbeError(f"Cannot read the maze {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ProbeError(f"The maze {path} is not UTF-8 text. Save it as plain UTF-8.") from error
