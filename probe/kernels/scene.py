"""One whole image through the encoder's three layers, forward and backward.

            conv1: 4 × 4, stride 1           conv2: 4 × 4, stride 2             linear
    pixels ────────────────────────► cells ────────────────────────► spots ──────────────► z
    (patches)                     (pre1, act1)       (spread)        (pre2)

A *cell* is a position of the first convolution's output, and a *spot* one of the second's. Each cell feeds a
square of 2 × 2 spots, its *corners*. The weights that it uses depend only on whether its row and its column
are even or odd, which gives four *parities*:

    cells, by parity        the corners of those cells
      0 1 │ 0 1                 a b │ b c
      2 3 │ 2 3                 d e │ e f          The four cells of a block feed the same four spots,
      ────┼────                 ────┼────          and neighbouring blocks share two of them.
      0 1 │ 0 1                 d e │ e f
      2 3 │ 2 3                 g h │ h i

So cells are stored by parity, and the second convolution is one matrix product for each.
"""

from typing import NamedTuple

import numpy as np

from probe.kernels import kernel
from probe.kernels.products import (
    GROUP,
    SparseRow,
    add_sparse_transposed,
    hold_group,
    product,
    sparse_backward,
    sparse_forward,
    sparse_narrow_product,
    sparse_product,
)
from probe.kernels.vectors import add_to, load, relu, store, where_positive, zeros

CELL = 32  # the channels of a cell
SPOT = GROUP  # the channels of a spot, which a `SparseRow` holds together
COLOURS = 3  # the channels of a pixel
KERNEL_SIDE = 4  # of both convolutions; each of its 4 × 4 positions is a *tap*
PARITIES = 4
CORNERS = 4
OFF = -1e30  # the pre-activation of the spare cells and spot that stand for "outside the image"


class EncoderWeights(NamedTuple):
    conv1: np.ndarray  # (tap × colour, CELL)
    bias1: np.ndarray
    conv2: np.ndarray  # (parity, CELL, corner × SPOT)
    bias2: np.ndarray
    linear: np.ndarray  # (spot × SPOT, units)
    bias3: np.ndarray


class Scene(NamedTuple):
    """One image's values. A name that starts with `d_` is the gradient of what follows it."""

    real: np.ndarray  # (parity, cell): False for spare cells
    spots: np.ndarray  # (parity, cell, corner): the spot that it feeds
    patches: np.ndarray  # (parity, cell, tap × colour): the pixels that it sees
    pre1: np.ndarray  # (parity, cell, CELL): before ReLU
    act1: np.ndarray  # (parity, cell, CELL): after it
    spread: np.ndarray  # (parity, cell, corner × SPOT): what it adds to each of its spots
    pre2: np.ndarray  # (spot, SPOT): before ReLU
    z: np.ndarray  # (units,)
    d_pre2: np.ndarray  # gathers until `scene_backward`
    d_pre1_of_windows: np.ndarray  # the share that comes through `windows_backward`; it gathers too
    d_spread: np.ndarray  # this and the next two hold one parity at a time
    d_act1: np.ndarray
    d_pre1: np.ndarray
    entries: SparseRow


@kernel
def hold_outputs(scene: Scene) -> int:
    """Put the second layer's outputs in `scene.entries`, and say how many spots that is."""
    for spot in range(len(scene.pre2) - 1):
        outputs = relu(load(scene.pre2, (spot, 0), SPOT))
        hold_group(scene.entries, spot, spot, outputs, outputs)
    return len(scene.pre2) - 1


@kernel
def gather_slopes(scene: Scene, slopes: np.ndarray) -> None:
    """Add to `scene.d_pre2` what the gradients of the second layer's outputs, (spot, SPOT), ask for."""
    for spot in range(len(scene.pre2) - 1):
        d_pre = where_positive(load(scene.pre2, (spot, 0), SPOT), load(slopes, (spot, 0), SPOT))
        add_to(scene.d_pre2, (spot, 0), d_pre)


@kernel
def scene_forward(weights: EncoderWeights, scene: Scene) -> None:
    """From `scene.patches` to `scene.z`, the linear layer's output."""
    for spot in range(len(scene.pre2) - 1):
        store(scene.pre2, (spot, 0), load(weights.bias2, (0,), SPOT))
    store(scene.pre2, (len(scene.pre2) - 1, 0), zeros(SPOT) + OFF)
    for parity in range(PARITIES):
        product(scene.patches[parity], weights.conv1, scene.pre1[parity], np.bool_(False))
        for cell in range(scene.pre1.shape[1]):
            at = (parity, cell, 0)
            pre = load(scene.pre1, at, CELL) + load(weights.bias1, (0,), CELL)
            pre = pre if scene.real[parity, cell] else zeros(CELL) + OFF
            store(scene.pre1, at, pre)
            store(scene.act1, at, relu(pre))
        sparse_product(scene.act1[parity], weights.conv2[parity], scene.spread[parity])
        for cell in range(scene.pre1.shape[1]):
            for corner in range(CORNERS):
                share = load(scene.spread, (parity, cell, corner * SPOT), SPOT)
                add_to(scene.pre2, (scene.spots[parity, cell, corner], 0), share)
    sparse_forward(scene.entries, hold_outputs(scene), weights.linear, weights.bias3, scene.z)


@kernel
def scene_backward(
    weights: EncoderWeights,
    conv2_transposed: np.ndarray,
    gradient: EncoderWeights,
    scene: Scene,
    d_z: np.ndarray,
) -> None:
    """Add to `gradient` what `d_z` and the gathered gradients ask for, and clear the latter."""
    for unit in range(len(d_z)):
        gradient.bias3[unit] += d_z[unit]
    sparse_backward(scene.entries, hold_outputs(scene), weights.linear, gradient.linear, d_z)
    gather_slopes(scene, scene.entries.gradients)
    for parity in range(PARITIES):
        for cell in range(scene.pre1.shape[1]):
            for corner in range(CORNERS):
                share = load(scene.d_pre2, (scene.spots[parity, cell, corner], 0), SPOT)
                store(scene.d_spread, (cell, corner * SPOT), share)
        add_sparse_transposed(scene.act1[parity], scene.d_spread, gradient.conv2[parity], scene.entries.users)
        sparse_narrow_product(scene.d_spread, conv2_transposed[parity], scene.d_act1)
        d_bias = zeros(CELL)
        for cell in range(scene.pre1.shape[1]):
            at = (parity, cell, 0)
            d_pre = where_positive(load(scene.pre1, at, CELL), load(scene.d_act1, (cell, 0), CELL))
            d_pre = d_pre + load(scene.d_pre1_of_windows, at, CELL)
            store(scene.d_pre1, (cell, 0), d_pre)
            store(scene.d_pre1_of_windows, at, zeros(CELL))
            d_bias = d_bias + d_pre
        add_to(gradient.bias1, (0,), d_bias)
        product(scene.patches[parity].T, scene.d_pre1, gradient.conv1, np.bool_(True))
    for spot in range(len(scene.d_pre2)):
        add_to(gradient.bias2, (0,), load(scene.d_pre2, (spot, 0), SPOT))
        store(scene.d_pre2, (spot, 0), zeros(SPOT))
