"""One whole image through the encoder's three layers, forward and backward.

A *cell* is a position of the first convolution's output, and a *spot* one of the second's. The second has
kernel 4 and stride 2, so each cell feeds 2 × 2 spots, through weights that depend only on the parity of its
row and column. Cells are therefore kept in four classes, and the layer is one matrix product per class.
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
from probe.kernels.vectors import add_to, load, nonzero_bits, pop_bit, relu, store, where_positive, zeros

CELL, SPOT = 32, 16  # channels
OFF = -1e30  # the pre-activation of the spare cells and spot that stand for "outside the image"


class EncoderWeights(NamedTuple):
    conv1: np.ndarray  # (tap × colour, 32)
    bias1: np.ndarray
    conv2: np.ndarray  # (class, 32, 2 × 2 × 16)
    bias2: np.ndarray
    linear: np.ndarray  # (spot × 16, units)
    bias3: np.ndarray


class Scene(NamedTuple):
    """Cell arrays are (class, cell, ...). The `d_` arrays gather gradients until `scene_backward`."""

    real: np.ndarray  # False for spare cells
    spots: np.ndarray  # the four that each cell feeds
    patches: np.ndarray
    pre1: np.ndarray
    act1: np.ndarray
    spread: np.ndarray  # what each cell adds to its spots; later, the gradient of that
    pre2: np.ndarray
    z: np.ndarray
    d_act1: np.ndarray
    d_pre1: np.ndarray
    d_pre2: np.ndarray
    entries: SparseRow


@kernel
def list_active(scene: Scene) -> int:
    """Put the second layer's positive outputs in `scene.entries`."""
    count = 0
    for spot in range(len(scene.pre2) - 1):
        active = nonzero_bits(relu(load(scene.pre2, (spot, 0), SPOT)))
        while active:
            channel, active = pop_bit(active)
            scene.entries.columns[count] = spot * SPOT + channel
            scene.entries.values[count] = scene.pre2[spot, channel]
            count += 1
    return count


@kernel
def scene_forward(weights: EncoderWeights, scene: Scene) -> None:
    """From `scene.patches` to `scene.z`, the linear layer's output."""
    for spot in range(len(scene.pre2) - 1):
        store(scene.pre2, (spot, 0), load(weights.bias2, (0,), SPOT))
    store(scene.pre2, (len(scene.pre2) - 1, 0), zeros(SPOT) + OFF)
    for parity in range(4):
        product(scene.patches[parity], weights.conv1, scene.pre1[parity], np.bool_(False))
        for cell in range(scene.pre1.shape[1]):
            at = (parity, cell, 0)
            pre = load(scene.pre1, at, CELL) + load(weights.bias1, (0,), CELL)
            pre = pre if scene.real[parity, cell] else zeros(CELL) + OFF
            store(scene.pre1, at, pre)
            store(scene.act1, at, relu(pre))
        sparse_product(scene.act1[parity], weights.conv2[parity], scene.spread[parity])
        for cell in range(scene.pre1.shape[1]):
            for corner in range(4):
                share = load(scene.spread, (parity, cell, corner * SPOT), SPOT)
                add_to(scene.pre2, (scene.spots[parity, cell, corner], 0), share)
    sparse_forward(scene.entries, list_active(scene), weights.linear, weights.bias3, scene.z)


@kernel
def scene_backward(
    weights: EncoderWeights,
    conv2_transposed: np.ndarray,
    gradient: EncoderWeights,
    scene: Scene,
    d_z: np.ndarray,
) -> None:
    """Add to `gradient` what `d_z` and the scene's `d_` arrays ask for, and clear those arrays."""
    for unit in range(len(d_z)):
        gradient.bias3[unit] += d_z[unit]
    count = list_active(scene)
    sparse_backward(scene.entries, count, weights.linear, gradient.linear, d_z)
    for i in range(count):
        column = scene.entries.columns[i]
        scene.d_pre2[column // SPOT, column % SPOT] += scene.entries.gradients[i]
    for parity in range(4):
        for cell in range(scene.pre1.shape[1]):
            for corner in range(4):
                share = load(scene.d_pre2, (scene.spots[parity, cell, corner], 0), SPOT)
                store(scene.spread, (parity, cell, corner * SPOT), share)
        add_sparse_transposed(
            scene.act1[parity], scene.spread[parity], gradient.conv2[parity], scene.entries.users
        )
        product(scene.spread[parity], conv2_transposed[parity], scene.d_act1, np.bool_(False))
        d_bias = zeros(CELL)
        for cell in range(scene.pre1.shape[1]):
            at = (parity, cell, 0)
            d_pre = where_positive(load(scene.pre1, at, CELL), load(scene.d_act1, (cell, 0), CELL))
            d_pre = d_pre + load(scene.d_pre1, at, CELL)
            store(scene.d_act1, (cell, 0), d_pre)
            store(scene.d_pre1, at, zeros(CELL))
            d_bias = d_bias + d_pre
        add_to(gradient.bias1, (0,), d_bias)
        product(scene.patches[parity].T, scene.d_act1, gradient.conv1, np.bool_(True))
    for spot in range(len(scene.d_pre2)):
        add_to(gradient.bias2, (0,), load(scene.d_pre2, (spot, 0), SPOT))
        store(scene.d_pre2, (spot, 0), zeros(SPOT))
