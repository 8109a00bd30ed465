"""Dense products for Rainbow. Its matrices are thin, and BLAS spends half of its time packing them."""

import numpy as np

from probe.kernels import inlined, kernel
from probe.kernels.products import TILE
from probe.kernels.vectors import load, multiply_add, relu, store

ROWS, COLUMNS = 8, 32 if TILE == 32 else 8  # whose sums fill half of the registers
_DEPTH = 256  # rows of b that stay in the cache while every row of a passes


@inlined
def _add_block(a: np.ndarray, b: np.ndarray, out: np.ndarray, i: int, j: int, first: int, last: int) -> None:
    row0, row1 = load(out, (i, j), COLUMNS), load(out, (i + 1, j), COLUMNS)
    row2, row3 = load(out, (i + 2, j), COLUMNS), load(out, (i + 3, j), COLUMNS)
    row4, row5 = load(out, (i + 4, j), COLUMNS), load(out, (i + 5, j), COLUMNS)
    row6, row7 = load(out, (i + 6, j), COLUMNS), load(out, (i + 7, j), COLUMNS)
    end = len(a) - 1
    a0, a1, a2, a3 = a[i], a[min(i + 1, end)], a[min(i + 2, end)], a[min(i + 3, end)]
    a4, a5, a6, a7 = a[min(i + 4, end)], a[min(i + 5, end)], a[min(i + 6, end)], a[min(i + 7, end)]
    for k in range(np.uint64(first), np.uint64(last)):
        across = load(b, (k, j), COLUMNS)
        row0, row1 = multiply_add(a0[k], across, row0), multiply_add(a1[k], across, row1)
        row2, row3 = multiply_add(a2[k], across, row2), multiply_add(a3[k], across, row3)
        row4, row5 = multiply_add(a4[k], across, row4), multiply_add(a5[k], across, row5)
        row6, row7 = multiply_add(a6[k], across, row6), multiply_add(a7[k], across, row7)
    store(out, (i, j), row0)
    store(out, (i + 1, j), row1)
    store(out, (i + 2, j), row2)
    store(out, (i + 3, j), row3)
    store(out, (i + 4, j), row4)
    store(out, (i + 5, j), row5)
    store(out, (i + 6, j), row6)
    store(out, (i + 7, j), row7)


@kernel
def affine_product(a: np.ndarray, b: np.ndarray, start: np.ndarray, rectify: bool, out: np.ndarray) -> None:
    """out = start + a @ b, perhaps through ReLU. `start` is one row.

    The width must be a multiple of `COLUMNS`, and `out` must have spare rows up to a multiple of `ROWS`.
    """
    for first in range(0, len(b), _DEPTH):
        last = min(first + _DEPTH, len(b))
        for j in range(0, b.shape[1], COLUMNS):
            for i in range(0, len(a), ROWS):
                for row in range(i, i + ROWS * (first == 0)):
                    store(out, (row, j), load(start, (0, j), COLUMNS))
                _add_block(a, b, out, i, j, first, last)
                for row in range(i, i + ROWS * (rectify and last == len(b))):
                    store(out, (row, j), relu(load(out, (row, j), COLUMNS)))
