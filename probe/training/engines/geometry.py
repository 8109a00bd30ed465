"""The index tables that tell the encoder's kernels where everything lies in a given maze."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from probe.kernels.products import ROWS_AT_ONCE
from probe.kernels.scene import COLOURS, CORNERS, KERNEL_SIDE, PARITIES
from probe.kernels.windows import CELLS_PER_PARITY, WINDOW_SIDE, WINDOW_SPOTS
from probe.tasks.maze import Maze, network_input


class Geometry(NamedTuple):
    """`Scene` and `Windows` give the shapes. The last cell of each parity, and the last spot, are spare."""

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
    per_parity = ((height // 2) * (width // 2) // ROWS_AT_ONCE + 1) * ROWS_AT_ONCE
    corners = list(product(range(2), repeat=2))

    def spot_at(row: int, col: int) -> int:
        return row * spot_cols + col if 0 <= row < spot_rows and 0 <= col < spot_cols else n_spots

    def cell_at(row: int, col: int) -> tuple[int, int]:
        inside = 0 <= row < height - 1 and 0 <= col < width - 1
        return 2 * (row % 2) + col % 2, row // 2 * (width // 2) + col // 2 if inside else per_parity - 1

    real = np.zeros((PARITIES, per_parity), bool)
    spots = np.full((PARITIES, per_parity, CORNERS), n_spots, np.uint16)
    patches = np.zeros((PARITIES, per_parity, KERNEL_SIDE**2 * COLOURS), np.float32)
    background = np.pad(network_input(maze.background).transpose(1, 2, 0), ((1, 1), (1, 1), (0, 0)))
    for row, col in product(range(height - 1), range(width - 1)):
        cell = cell_at(row, col)
        real[cell] = True
        spots[cell] = [spot_at(row // 2 + down, col // 2 + right) for down, right in corners]
        patches[cell] = background[row : row + KERNEL_SIDE, col : col + KERNEL_SIDE].ravel()

    cells, taps = np.zeros((2, maze.n_states, PARITIES, CELLS_PER_PARITY), np.uint16)
    fed = np.zeros((maze.n_states, PARITIES, CELLS_PER_PARITY, CORNERS), np.uint8)
    window_spots = np.zeros((maze.n_states, WINDOW_SPOTS), np.uint16)
    for state, (agent_row, agent_col) in enumerate(maze.cells.tolist()):
        top, left = (agent_row - 2) // 2, (agent_col - 2) // 2
        window_spots[state] = [
            spot_at(top + down, left + right) for down, right in product(range(WINDOW_SIDE), repeat=2)
        ]
        for i, j in product(range(KERNEL_SIDE), repeat=2):
            row, col = agent_row - 2 + i, agent_col - 2 + j
            parity, place = cell_at(row, col)
            at = (state, parity, 2 * (i // 2) + j // 2)
            cells[at], taps[at] = place, KERNEL_SIDE**2 - 1 - (KERNEL_SIDE * i + j)
            fed[at] = [
                WINDOW_SIDE * (row // 2 + down - top) + col // 2 + right - left for down, right in corners
            ]

    images = np.ascontiguousarray(network_input(maze.images).transpose(0, 2, 3, 1))
    return Geometry(real, spots, n_spots, patches, images, cells, taps, fed, window_spots)
