"""The index tables that tell the encoder's kernels where everything lies in a given maze."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from probe.tasks.maze import Maze, network_input


class Geometry(NamedTuple):
    """See `Scene` and `Windows` for the shapes. The last cell of each class, and the last spot, are spare."""

    real: np.ndarray
    spots: np.ndarray
    n_spots: int
    background_patches: np.ndarray
    images: np.ndarray
    window_cells: np.ndarray
    window_taps: np.ndarray
    window_corners: np.ndarray
    window_spots: np.ndarray


@cache
def geometry(maze: Maze) -> Geometry:
    height, width = maze.shape
    spot_rows, spot_cols = (height + 1) // 2, (width + 1) // 2
    n_spots = spot_rows * spot_cols
    per_class = ((height // 2) * (width // 2) // 4 + 1) * 4
    corners = list(product(range(2), repeat=2))

    def spot_at(row: int, col: int) -> int:
        return row * spot_cols + col if 0 <= row < spot_rows and 0 <= col < spot_cols else n_spots

    def cell_at(row: int, col: int) -> tuple[int, int]:
        inside = 0 <= row < height - 1 and 0 <= col < width - 1
        return 2 * (row % 2) + col % 2, row // 2 * (width // 2) + col // 2 if inside else per_class - 1

    real = np.zeros((4, per_class), bool)
    spots = np.full((4, per_class, 4), n_spots, np.uint16)
    patches = np.zeros((4, per_class, 48), np.float32)
    background = np.pad(network_input(maze.background).transpose(1, 2, 0), ((1, 1), (1, 1), (0, 0)))
    for row, col in product(range(height - 1), range(width - 1)):
        cell = cell_at(row, col)
        real[cell] = True
        spots[cell] = [spot_at(row // 2 + down, col // 2 + right) for down, right in corners]
        patches[cell] = background[row : row + 4, col : col + 4].ravel()

    cells, taps = np.zeros((2, maze.n_states, 4, 4), np.uint16)
    fed = np.zeros((maze.n_states, 4, 4, 4), np.uint8)
    window_spots = np.zeros((maze.n_states, 16), np.uint16)
    for state, (agent_row, agent_col) in enumerate(maze.cells.tolist()):
        top, left = (agent_row - 2) // 2, (agent_col - 2) // 2
        window_spots[state] = [
            spot_at(top + down, left + right) for down, right in product(range(4), repeat=2)
        ]
        for i, j in product(range(4), repeat=2):
            row, col = agent_row - 2 + i, agent_col - 2 + j
            parity, place = cell_at(row, col)
            at = (state, parity, 2 * (i // 2) + j // 2)
            cells[at], taps[at] = place, 4 * (3 - i) + 3 - j
            fed[at] = [4 * (row // 2 + down - top) + col // 2 + right - left for down, right in corners]

    images = np.ascontiguousarray(network_input(maze.images).transpose(0, 2, 3, 1))
    return Geometry(real, spots, n_spots, patches, images, cells, taps, fed, window_spots)
