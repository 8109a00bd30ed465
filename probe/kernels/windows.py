"""A state's image as its difference from the background, which is one pixel.

That pixel reaches a window of 4 × 4 cells, four of each class, and through them at most 4 × 4 spots. Only
these are computed; the rest is the background's scene, which is computed once per update.
"""

from typing import NamedTuple

import numpy as np

from probe.kernels import kernel
from probe.kernels.products import (
    SparseRow,
    add_sparse_transposed,
    product,
    sparse_backward,
    sparse_forward,
    sparse_product,
)
from probe.kernels.scene import CELL, SPOT, EncoderWeights, Scene
from probe.kernels.vectors import add_to, load, nonzero_bits, pop_bit, relu, store, where_positive, zeros

FLOOR, AGENT = 1, 2  # colours: the agent's pixel turns the first from 1 to −1, and the second from −1 to 1


class Windows(NamedTuple):
    """Where each state's window lies, and then room for the windows of one update."""

    cells: np.ndarray  # (state, class, 4): the background's cell
    taps: np.ndarray  # (state, class, 4): the first convolution's tap that falls on the agent
    corners: np.ndarray  # (state, class, 4, 4): which of the window's spots the cell feeds
    spots: np.ndarray  # (state, 16): the background's spot
    change1: np.ndarray  # (class, 4 × slot, 32): the first layer's output less the background's
    spread: np.ndarray  # (class, 4 × slot, 64)
    act2: np.ndarray  # (slot, 16, 16)
    d_pre2: np.ndarray  # (16, 16)


@kernel
def list_changes(background: Scene, spots: np.ndarray, act2: np.ndarray, entries: SparseRow) -> int:
    """Put in `entries` the second layer's output less the background's, wherever either is positive."""
    count = 0
    for place, spot in enumerate(spots):
        before = relu(load(background.pre2, (spot, 0), SPOT))
        active = nonzero_bits(load(act2, (place, 0), SPOT) + before)
        while active:
            channel, active = pop_bit(active)
            entries.columns[count] = spot * SPOT + channel
            entries.values[count] = act2[place, channel] - max(background.pre2[spot, channel], np.float32(0))
            count += 1
    return count


@kernel
def windows_forward(
    weights: EncoderWeights,
    background: Scene,
    windows: Windows,
    states: np.ndarray,
    slots: range,
    z: np.ndarray,
) -> None:
    """The linear layer's output for each of `slots`. Those that hold a shifted image are passed over."""
    n_states = len(windows.spots)
    rows = slice(4 * slots.start, 4 * slots.stop)
    for parity in range(4):
        for slot in slots:
            for i in range(4):
                change = zeros(CELL)
                if states[slot] < n_states:
                    pre = load(background.pre1, (parity, windows.cells[states[slot], parity, i], 0), CELL)
                    tap = 3 * windows.taps[states[slot], parity, i]
                    pixel = load(weights.conv1, (tap + AGENT, 0), CELL) - load(
                        weights.conv1, (tap + FLOOR, 0), CELL
                    )
                    change = relu(pre + pixel * 2) - relu(pre)
                store(windows.change1, (parity, 4 * slot + i, 0), change)
        sparse_product(windows.change1[parity][rows], weights.conv2[parity], windows.spread[parity][rows])
    for slot in slots:
        state, act2 = states[slot], windows.act2[slot]
        if state >= n_states:
            continue
        for place in range(16):
            store(act2, (place, 0), load(background.pre2, (windows.spots[state, place], 0), SPOT))
        for parity in range(4):
            for i in range(4):
                for corner in range(4):
                    share = load(windows.spread, (parity, 4 * slot + i, corner * SPOT), SPOT)
                    add_to(act2, (windows.corners[state, parity, i, corner], 0), share)
        for place in range(16):
            store(act2, (place, 0), relu(load(act2, (place, 0), SPOT)))
        count = list_changes(background, windows.spots[state], act2, background.entries)
        sparse_forward(background.entries, count, weights.linear, background.z, z[slot])


@kernel
def spots_backward(background: Scene, spots: np.ndarray, act2: np.ndarray, d_pre2: np.ndarray) -> None:
    """From the gradients of `list_changes`'s entries to those of the window's and the background's spots."""
    count = 0
    for place, spot in enumerate(spots):
        active = nonzero_bits(load(act2, (place, 0), SPOT) + relu(load(background.pre2, (spot, 0), SPOT)))
        while active:
            channel, active = pop_bit(active)
            d_pre2[place, channel] = background.entries.gradients[count]
            count += 1
    for place, spot in enumerate(spots):
        d_change = load(d_pre2, (place, 0), SPOT)
        d_pre = where_positive(load(act2, (place, 0), SPOT), d_change)
        store(d_pre2, (place, 0), d_pre)
        add_to(
            background.d_pre2,
            (spot, 0),
            d_pre - where_positive(load(background.pre2, (spot, 0), SPOT), d_change),
        )


@kernel
def windows_backward(
    weights: EncoderWeights,
    conv2_transposed: np.ndarray,
    gradient: EncoderWeights,
    background: Scene,
    windows: Windows,
    states: np.ndarray,
    d_z: np.ndarray,
) -> None:
    """Add the windows' own share to `gradient`, and leave the background's in its `d_` arrays."""
    n_states, rows = len(windows.spots), 4 * len(states)
    for slot, state in enumerate(states):
        if state >= n_states:
            continue
        count = list_changes(background, windows.spots[state], windows.act2[slot], background.entries)
        sparse_backward(background.entries, count, weights.linear, gradient.linear, d_z[slot])
        spots_backward(background, windows.spots[state], windows.act2[slot], windows.d_pre2)
        for parity in range(4):
            for i in range(4):
                for corner in range(4):
                    share = load(windows.d_pre2, (windows.corners[state, parity, i, corner], 0), SPOT)
                    store(windows.spread, (parity, 4 * slot + i, corner * SPOT), share)
    for parity in range(4):
        changes, d_spread = windows.change1[parity][:rows], windows.spread[parity][:rows]
        add_sparse_transposed(changes, d_spread, gradient.conv2[parity], background.entries.users)
        product(d_spread, conv2_transposed[parity], changes, np.bool_(False))  # now the changes' gradients
        for slot, state in enumerate(states):
            for i in range(4 if state < n_states else 0):
                at, tap = (parity, windows.cells[state, parity, i], 0), 3 * windows.taps[state, parity, i]
                pre, d_change = load(background.pre1, at, CELL), load(changes, (4 * slot + i, 0), CELL)
                pixel = load(weights.conv1, (tap + AGENT, 0), CELL) - load(
                    weights.conv1, (tap + FLOOR, 0), CELL
                )
                d_pre = where_positive(pre + pixel * 2, d_change)
                add_to(background.d_pre1, at, d_pre - where_positive(pre, d_change))
                add_to(gradient.conv1, (tap + AGENT, 0), d_pre * 2)
                add_to(gradient.conv1, (tap + FLOOR, 0), d_pre * -2)
