"""Matrix products for the encoder. Every width is a multiple of 32."""

from typing import Any, NamedTuple

import numpy as np

from probe.kernels import inlined, kernel
from probe.kernels.head import row_gradients
from probe.kernels.vectors import (
    HAS_AVX512,
    add_to,
    load,
    mark_nonzero,
    multiply_add,
    nonzero_bits,
    pop_bit,
    store,
    total,
    zeros,
)

# Sums must fit in eight registers, which hold 16 numbers each with AVX-512 and otherwise at most 8.
TILE = 32 if HAS_AVX512 else 16
WIDTH, LONG = 32, 4 * TILE
GROUP = 16  # the entries of a sparse row that lie together
WORD = 64  # bits
ROWS_AT_ONCE = 4  # in `product`, whose rows must be a multiple of it


class SparseRow(NamedTuple):
    """Scratch space for one row vector, of which only some groups of `GROUP` entries are held.

    A *place* numbers the groups that are held. Of their entries, only the active ones are read or written.
    """

    groups: np.ndarray  # (place,): which of the row's groups it holds
    values: np.ndarray  # (place × GROUP,)
    gradients: np.ndarray  # (place, GROUP)
    active: np.ndarray  # a bit for each value. Long words spare the loops most of their unforeseen ends
    users: np.ndarray  # for each of 32 inputs, a bit per row


@kernel
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, add: bool) -> None:
    """out = a @ b, or out += a @ b; four rows at a time, so that the sums stay in registers."""
    for i in range(0, a.shape[0], ROWS_AT_ONCE):
        for j in range(0, b.shape[1], TILE):
            row0 = row1 = row2 = row3 = zeros(TILE)
            if add:
                row0, row1 = load(out, (i, j), TILE), load(out, (i + 1, j), TILE)
                row2, row3 = load(out, (i + 2, j), TILE), load(out, (i + 3, j), TILE)
            for k in range(a.shape[1]):
                across = load(b, (k, j), TILE)
                row0 = multiply_add(a[i, k], across, row0)
                row1 = multiply_add(a[i + 1, k], across, row1)
                row2 = multiply_add(a[i + 2, k], across, row2)
                row3 = multiply_add(a[i + 3, k], across, row3)
            store(out, (i, j), row0)
            store(out, (i + 1, j), row1)
            store(out, (i + 2, j), row2)
            store(out, (i + 3, j), row3)


@kernel
def sparse_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a @ b for a (n, 32) that is mostly 0, and b (32, 64)."""
    for i in range(len(a)):
        row, active = zeros(64), nonzero_bits(load(a, (i, 0), 32))
        while active:
            k, active = pop_bit(active)
            row = multiply_add(a[i, k], load(b, (k, 0), 64), row)
        store(out, (i, 0), row)


@kernel
def sparse_narrow_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a @ b for a (2n, 64) that is mostly 0, and b (64, 32)."""
    for i in range(0, len(a), 2):  # one row has too few sums to keep the processor busy
        upper = lower = zeros(32)
        active = nonzero_bits(load(a, (i, 0), 64)) | nonzero_bits(load(a, (i + 1, 0), 64))
        while active:
            k, active = pop_bit(active)
            across = load(b, (k, 0), 32)
            upper, lower = multiply_add(a[i, k], across, upper), multiply_add(a[i + 1, k], across, lower)
        store(out, (i, 0), upper)
        store(out, (i + 1, 0), lower)


@kernel
def add_sparse_transposed(a: np.ndarray, d_out: np.ndarray, d_b: np.ndarray, users: np.ndarray) -> None:
    """d_b += aᵀ d_out: the gradient of `sparse_product`, each row of it summed in registers."""
    for first in range(0, len(a), 32):
        marks = zeros(32)
        for i in range(first, min(first + 32, len(a))):
            marks = mark_nonzero(marks, load(a, (i, 0), 32), 1 << (i - first))
        store(users, (0,), marks)
        for k in range(32):
            if users[k]:
                add_to(d_b, (k, 0), row_gradients(a, d_out, users, first, k, k)[0])


@inlined
def hold_group(x: SparseRow, place: int, group: int, values: Any, gate: Any) -> None:
    """Places are filled in order, from 0. An entry is active where `gate` is not 0."""
    word, shift = place * GROUP // WORD, place * GROUP % WORD
    x.groups[place] = group
    store(x.values, (place * GROUP,), values)
    x.active[word] = (x.active[word] if shift else 0) | nonzero_bits(gate) << shift


@inlined
def _next_entry(x: SparseRow, first: int, active: int) -> tuple[Any, Any, int]:
    """The next entry of the word that starts at `first`: where it is held, its column, and the bits left."""
    bit, left = pop_bit(active)
    at = np.uint64(first + bit)
    return at, x.groups[at // np.uint64(GROUP)] * np.uint64(GROUP) + at % np.uint64(GROUP), left


@kernel
def sparse_forward(
    x: SparseRow, places: int, weights: np.ndarray, start: np.ndarray, out: np.ndarray
) -> None:
    """out = start + x @ weights, over the first `places` of x."""
    if len(out) % LONG:
        for j in range(0, len(out), WIDTH):
            row = zeros(WIDTH)
            for first in range(0, places * GROUP, WORD):
                active = x.active[first // WORD]
                while active:
                    at, column, active = _next_entry(x, first, active)
                    row = multiply_add(x.values[at], load(weights, (column, j), WIDTH), row)
            store(out, (j,), row + load(start, (j,), WIDTH))
        return
    for j in range(0, len(out), LONG):  # wide layers are bound by memory, which likes long reads
        wide = zeros(LONG)
        for first in range(0, places * GROUP, WORD):
            active = x.active[first // WORD]
            while active:
                at, column, active = _next_entry(x, first, active)
                wide = multiply_add(x.values[at], load(weights, (column, j), LONG), wide)
        store(out, (j,), wide + load(start, (j,), LONG))


@kernel
def sparse_backward(
    x: SparseRow, places: int, weights: np.ndarray, d_weights: np.ndarray, d_out: np.ndarray
) -> None:
    """d_weights += xᵀ d_out, and x.gradients = weights @ d_out."""
    for first in range(0, places * GROUP, WORD):
        active = x.active[first // WORD]
        while active:
            at, column, active = _next_entry(x, first, active)
            value, dot = x.values[at], zeros(WIDTH)
            for j in range(0, len(d_out), WIDTH):
                delta = load(d_out, (j,), WIDTH)
                dot = multiply_add(load(weights, (column, j), WIDTH), delta, dot)
                add_to(d_weights, (column, j), delta * value)
            x.gradients.flat[at] = total(dot)


@kernel
def add_rows(rows: np.ndarray, places: np.ndarray, into: np.ndarray) -> None:
    """into[places] += rows, where places may repeat."""
    for i, place in enumerate(places):
        source, target = rows[i], into[place]
        for j in range(len(source)):
            target[j] += source[j]
