"""A state's image as its difference from the background, which is one pixel.

That pixel reaches a window of 4 × 4 cells, and through them at most 4 × 4 spots. Only these are computed; the
rest is the background's scene, which is computed once per update. `scene.py` explains the words.

    the agent's pixel         its window of cells, by parity          its window of spots
        · · · ·                        0 1 0 1                              o o o o
        · · · ·       conv1            2 3 2 3              conv2           o o o o       linear
        · · A ·     ─────────►         0 1 0 1            ─────────►        o o o o     ─────────►  z
        · · · ·                        2 3 2 3                              o o o o
                                      (change1)           (spread)          (pre2)

Each parity has four of the window's cells. A slot's cells are rows `CELLS_PER_PARITY · slot` onward.
"""

from typing import Any, NamedTuple

import numpy as np

from probe.kernels import inlined, kernel
from probe.kernels.products import (
    add_sparse_transposed,
    hold_group,
    sparse_backward,
    sparse_forward,
    sparse_narrow_product,
    sparse_product,
)
from probe.kernels.scene import CELL, COLOURS, CORNERS, KERNEL_SIDE, PARITIES, SPOT, EncoderWeights, Scene
from probe.kernels.vectors import add_to, load, relu, store, where_positive, zeros

FLOOR, AGENT = 1, 2  # colours: the agent's pixel turns the first from 1 to −1, and the second from −1 to 1
PIXEL_CHANGE = 2
CELLS_PER_PARITY = KERNEL_SIDE**2 // PARITIES
WINDOW_SIDE = 4  # in spots
WINDOW_SPOTS = WINDOW_SIDE**2


class Windows(NamedTuple):
    """Where each state's window lies, and then room for the windows of one update."""

    cells: np.ndarray  # (state, parity, CELLS_PER_PARITY): the background's cell
    taps: np.ndarray  # (state, parity, CELLS_PER_PARITY): the first convolution's tap that falls on the agent
    corners: np.ndarray  # (state, parity, CELLS_PER_PARITY, corner): the window's spot that the cell feeds
    spots: np.ndarray  # (state, WINDOW_SPOTS): the background's spot
    change1: np.ndarray  # (parity, row, CELL): the first layer's output less the background's
    spread: np.ndarray  # (parity, row, corner × SPOT): what that change adds to each of the cell's spots
    pre2: np.ndarray  # (slot, WINDOW_SPOTS, SPOT): the second layer's, before ReLU
    d_pre2: np.ndarray  # (WINDOW_SPOTS, SPOT): for one slot at a time
    d_spread: np.ndarray  # as `spread`
    d_change1: np.ndarray  # (row, CELL): for one parity at a time


@inlined
def with_agent(pre: Any, conv1: np.ndarray, tap: int) -> Any:
    """A cell's value before ReLU, from the background's `pre`, when the agent stands under `tap`."""
    agent, floor = (
        load(conv1, (COLOURS * tap + AGENT, 0), CELL),
        load(conv1, (COLOURS * tap + FLOOR, 0), CELL),
    )
    return pre + (agent - floor) * PIXEL_CHANGE


@kernel
def hold_changes(background: Scene, spots: np.ndarray, pre2: np.ndarray) -> None:
    """Hold the second layer's output less the background's. It is active where either is positive."""
    for place in range(WINDOW_SPOTS):
        before = relu(load(background.pre2, (spots[place], 0), SPOT))
        after = relu(load(pre2, (place, 0), SPOT))
        hold_group(background.entries, place, spots[place], after - before, after + before)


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
    rows = slice(CELLS_PER_PARITY * slots.start, CELLS_PER_PARITY * slots.stop)
    for parity in range(PARITIES):
        for slot in slots:
            for i in range(CELLS_PER_PARITY):
                change = zeros(CELL)
                if states[slot] < n_states:
                    pre = load(background.pre1, (parity, windows.cells[states[slot], parity, i], 0), CELL)
                    tap = windows.taps[states[slot], parity, i]
                    change = relu(with_agent(pre, weights.conv1, tap)) - relu(pre)
                store(windows.change1, (parity, CELLS_PER_PARITY * slot + i, 0), change)
        sparse_product(windows.change1[parity][rows], weights.conv2[parity], windows.spread[parity][rows])
    for slot in slots:
        state, pre2 = states[slot], windows.pre2[slot]
        if state >= n_states:
            continue
        for place in range(WINDOW_SPOTS):
            store(pre2, (place, 0), load(background.pre2, (windows.spots[state, place], 0), SPOT))
        for parity in range(PARITIES):
            for i in range(CELLS_PER_PARITY):
                for corner in range(CORNERS):
                    share = load(windows.spread, (parity, CELLS_PER_PARITY * slot + i, corner * SPOT), SPOT)
                    add_to(pre2, (windows.corners[state, parity, i, corner], 0), share)
        hold_changes(background, windows.spots[state], pre2)
        sparse_forward(background.entries, WINDOW_SPOTS, weights.linear, background.z, z[slot])


@kernel
def spots_backward(background: Scene, spots: np.ndarray, pre2: np.ndarray, d_pre2: np.ndarray) -> None:
    """From the gradients of `hold_changes`'s entries to those of the window's and the background's spots."""
    for place, spot in enumerate(spots):
        d_change = load(background.entries.gradients, (place, 0), SPOT)
        d_pre = where_positive(load(pre2, (place, 0), SPOT), d_change)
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
    """Add the windows' own share to `gradient`, and leave the background's to gather in its scene."""
    for slot, state in enumerate(states):
        if state >= len(windows.spots):
            continue
        hold_changes(background, windows.spots[state], windows.pre2[slot])
        sparse_backward(background.entries, WINDOW_SPOTS, weights.linear, gradient.linear, d_z[slot])
        spots_backward(background, windows.spots[state], windows.pre2[slot], windows.d_pre2)
        for parity in range(PARITIES):
            for i in range(CELLS_PER_PARITY):
                for corner in range(CORNERS):
                    share = load(windows.d_pre2, (windows.corners[state, parity, i, corner], 0), SPOT)
                    store(windows.d_spread, (parity, CELLS_PER_PARITY * slot + i, corner * SPOT), share)
    cells_backward(weights, conv2_transposed, gradient, background, windows, states)


@kernel
def cells_backward(
    weights: EncoderWeights,
    conv2_transposed: np.ndarray,
    gradient: EncoderWeights,
    background: Scene,
    windows: Windows,
    states: np.ndarray,
) -> None:
    """The rest of the way back, from `windows.d_spread`."""
    n_states, rows = len(windows.spots), CELLS_PER_PARITY * len(states)
    for parity in range(PARITIES):
        changes, d_spread = windows.change1[parity][:rows], windows.d_spread[parity][:rows]
        add_sparse_transposed(changes, d_spread, gradient.conv2[parity], background.entries.users)
        sparse_narrow_product(d_spread, conv2_transposed[parity], windows.d_change1)
        for slot, state in enumerate(states):
            if state >= n_states:
                continue
            for i in range(CELLS_PER_PARITY):
                at, tap = (parity, windows.cells[state, parity, i], 0), windows.taps[state, parity, i]
                pre = load(background.pre1, at, CELL)
                d_change = load(windows.d_change1, (CELLS_PER_PARITY * slot + i, 0), CELL)
                d_pre = where_positive(with_agent(pre, weights.conv1, tap), d_change)
                add_to(background.d_pre1_of_windows, at, d_pre - where_positive(pre, d_change))
                add_to(gradient.conv1, (COLOURS * tap + AGENT, 0), d_pre * PIXEL_CHANGE)
                add_to(gradient.conv1, (COLOURS * tap + FLOOR, 0), d_pre * -PIXEL_CHANGE)
