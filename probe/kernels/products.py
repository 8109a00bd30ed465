"""Matrix products for the encoder. Every width is a multiple of 32."""

from typing import NamedTuple

import numpy as np

from probe.kernels import kernel
from probe.kernels.vectors import add_to, load, multiply_add, store, total, zeros

WIDTH = 32


class SparseRow(NamedTuple):
    """Scratch space for the entries of one row vector that matter, and for their gradients."""

    columns: np.ndarray
    values: np.ndarray
    gradients: np.ndarray


@kernel
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, add: bool) -> None:
    """out = a @ b, or out += a @ b; four rows at a time, so that the sums stay in registers."""
    for i in range(0, a.shape[0], 4):
        for j in range(0, b.shape[1], WIDTH):
            row0 = row1 = row2 = row3 = zeros(WIDTH)
            if add:
                row0, row1 = load(out, (i, j), WIDTH), load(out, (i + 1, j), WIDTH)
                row2, row3 = load(out, (i + 2, j), WIDTH), load(out, (i + 3, j), WIDTH)
            for k in range(a.shape[1]):
                across = load(b, (k, j), WIDTH)
                row0 = multiply_add(a[i, k], across, row0)
                row1 = multiply_add(a[i + 1, k], across, row1)
                row2 = multiply_add(a[i + 2, k], across, row2)
                row3 = multiply_add(a[i + 3, k], across, row3)
            store(out, (i, j), row0)
            store(out, (i + 1, j), row1)
            store(out, (i + 2, j), row2)
            store(out, (i + 3, j), row3)


@kernel
def sparse_forward(x: SparseRow, count: int, weights: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
    """out = start + x @ weights, over the first `count` entries of x."""
    if len(out) % 128:
        for j in range(0, len(out), WIDTH):
            row = zeros(WIDTH)
            for i in range(count):
                row = multiply_add(x.values[i], load(weights, (x.columns[i], j), WIDTH), row)
            store(out, (j,), row + load(start, (j,), WIDTH))
        return
    for j in range(0, len(out), 128):  # wide layers are bound by memory, which likes long reads
        wide = zeros(128)
        for i in range(count):
            wide = multiply_add(x.values[i], load(weights, (x.columns[i], j), 128), wide)
        store(out, (j,), wide + load(start, (j,), 128))


@kernel
def sparse_backward(
    x: SparseRow, count: int, weights: np.ndarray, d_weights: np.ndarray, d_out: np.ndarray
) -> None:
    """d_weights += xᵀ d_out, and x.gradients = weights @ d_out."""
    for i in range(count):
        column, value, dot = x.columns[i], x.values[i], zeros(WIDTH)
        for j in range(0, len(d_out), WIDTH):
            delta = load(d_out, (j,), WIDTH)
            dot = multiply_add(load(weights, (column, j), WIDTH), delta, dot)
            add_to(d_weights, (column, j), delta * value)
        x.gradients[i] = total(dot)


@kernel
def add_rows(rows: np.ndarray, places: np.ndarray, into: np.ndarray) -> None:
    """into[places] += rows, where places may repeat."""
    for i, place in enumerate(places):
        source, target = rows[i], into[place]
        for j in range(len(source)):
            target[j] += source[j]
