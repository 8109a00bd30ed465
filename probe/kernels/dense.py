"""Dense products whose matrices are thin and half zeros, which suits BLAS badly."""

from typing import Any

import numpy as np

from probe.kernels import inlined, kernel
from probe.kernels.products import TILE
from probe.kernels.vectors import load, multiply_add, prefetch, relu, store

ROWS, COLUMNS = 8, 32 if TILE == 32 else 8  # whose sums fill half of the registers
DEPTH = 256  # rows of b that stay in the cache while every row of a passes


@inlined
def _rows(a: np.ndarray, i: int) -> tuple[np.ndarray, ...]:
    """`ROWS` of them, with the last repeated if it must be."""
    end = len(a) - 1
    first = a[i], a[min(i + 1, end)], a[min(i + 2, end)], a[min(i + 3, end)]
    return (*first, a[min(i + 4, end)], a[min(i + 5, end)], a[min(i + 6, end)], a[min(i + 7, end)])


@kernel
def _list_live(a: np.ndarray, i: int, first: int, last: int, live: np.ndarray) -> int:
    """The columns from `first` to `last` in which one of the rows is not 0."""
    a0, a1, a2, a3, a4, a5, a6, a7 = _rows(a, i)
    for at in range(np.uint64(last - first)):
        k = at + np.uint64(first)
        sizes = (abs(a0[k]) + abs(a1[k])) + (abs(a2[k]) + abs(a3[k]))
        live[at] = sizes + ((abs(a4[k]) + abs(a5[k])) + (abs(a6[k]) + abs(a7[k]))) != 0
    count = 0
    for at in range(last - first):
        is_live, live[np.uint64(count)] = live[np.uint64(at)], first + at
        count += is_live
    return count


@inlined
def _sums_so_far(start: np.ndarray, out: np.ndarray, i: int, j: int, fresh: bool) -> tuple[Any, ...]:
    if fresh:
        row = load(start, (0, j), COLUMNS)
        return row, row, row, row
    upper = load(out, (i, j), COLUMNS), load(out, (i + 1, j), COLUMNS)
    return (*upper, load(out, (i + 2, j), COLUMNS), load(out, (i + 3, j), COLUMNS))


@inlined
def _keep(out: np.ndarray, i: int, j: int, rectify: bool, sums: tuple[Any, ...]) -> None:
    row0, row1, row2, row3 = sums
    if rectify:
        row0, row1, row2, row3 = relu(row0), relu(row1), relu(row2), relu(row3)
    store(out, (i, j), row0)
    store(out, (i + 1, j), row1)
    store(out, (i + 2, j), row2)
    store(out, (i + 3, j), row3)


@kernel
def affine_product(
    a: np.ndarray, b: np.ndarray, start: np.ndarray, rectify: bool, out: np.ndarray, live: np.ndarray
) -> None:
    """out = start + a @ b, perhaps through ReLU. `start` is one row, and `live` has room for `DEPTH` indices.

    The width must be a multiple of `COLUMNS`, and `out` must have spare rows up to a multiple of `ROWS`.
    """
    # Looking for zeros is slow in a transposed matrix, and does not pay for a single block of columns.
    skips_zeros = a.strides[1] == a.itemsize and b.shape[1] > COLUMNS
    for first in range(0, len(b), DEPTH):
        last = min(first + DEPTH, len(b))
        count = last - first
        for at in range(count):
            live[at] = first + at
        for i in range(0, len(a), ROWS):
            a0, a1, a2, a3, a4, a5, a6, a7 = _rows(a, i)
            if skips_zeros:
                count = _list_live(a, i, first, last, live)
            for j in range(0, b.shape[1], COLUMNS):
                row0, row1, row2, row3 = _sums_so_far(start, out, i, j, first == 0)
                row4, row5, row6, row7 = _sums_so_far(start, out, i + 4, j, first == 0)
                for at in range(count):
                    k = np.uint64(live[at])
                    across = load(b, (k, j), COLUMNS)
                    prefetch(b, (k, j + COLUMNS))  # the processor does not foresee a walk down a column
                    prefetch(b, (k, j + COLUMNS + 16))
                    row0, row1 = multiply_add(a0[k], across, row0), multiply_add(a1[k], across, row1)
                    row2, row3 = multiply_add(a2[k], across, row2), multiply_add(a3[k], across, row3)
                    row4, row5 = multiply_add(a4[k], across, row4), multiply_add(a5[k], across, row5)
                    row6, row7 = multiply_add(a6[k], across, row6), multiply_add(a7[k], across, row7)
                _keep(out, i, j, rectify and last == len(b), (row0, row1, row2, row3))
                _keep(out, i + 4, j, rectify and last == len(b), (row4, row5, row6, row7))
