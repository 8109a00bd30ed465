"""The whole network, on the observations that hold a slot."""

from typing import NamedTuple

import numpy as np

from probe.constants import MAX_SHIFT, SHIFT_SIDE
from probe.kernels import kernel
from probe.kernels.experience import Slots, claim_slots
from probe.kernels.head import HeadWeights, Layers, head_backward, head_forward
from probe.kernels.scene import (
    CELL,
    COLOURS,
    CORNERS,
    KERNEL_SIDE,
    PARITIES,
    SPOT,
    EncoderWeights,
    Scene,
    scene_backward,
    scene_forward,
)
from probe.kernels.vectors import add_to, load, nonzero_bits, relu, store, total, where_positive, zeros
from probe.kernels.windows import Windows, windows_backward, windows_forward

BINS = 20
PATCH_LINE = KERNEL_SIDE * COLOURS  # the values in one row of a cell's patch


class Canvas(NamedTuple):
    """For shifted images, which share nothing with the background."""

    images: np.ndarray  # (state, height, width, 3)
    padded: np.ndarray  # one image, in a border of zeros, with each row's colours flattened
    scene: Scene


class Network(NamedTuple):
    """`encoder` and `head` are views of the flat `weights`. `bin_edges` is empty for ReLU."""

    weights: np.ndarray
    encoder: EncoderWeights
    head: HeadWeights
    bin_edges: np.ndarray
    eta: float
    background: Scene
    windows: Windows
    canvas: Canvas
    slots: Slots
    z: np.ndarray
    layers: Layers


class Gradient(NamedTuple):
    """`encoder` and `head` are views of `flat`. Auxiliary losses add to `outside` and to `layers.q`."""

    flat: np.ndarray
    encoder: EncoderWeights
    head: HeadWeights
    layers: Layers
    outside: np.ndarray
    z: np.ndarray
    z_total: np.ndarray
    conv2_transposed: np.ndarray


@kernel
def draw_shifted(canvas: Canvas, observation: int) -> None:
    """Cut the patches of a shifted image, whose edge pixels repeat."""
    n_states, height, width, _ = canvas.images.shape
    image, shift = canvas.images[observation % n_states], observation // n_states
    down = (shift // SHIFT_SIDE + MAX_SHIFT) % SHIFT_SIDE - MAX_SHIFT
    right = (shift + MAX_SHIFT) % SHIFT_SIDE - MAX_SHIFT
    for row in range(height):
        for col in range(width):
            pixel = image[min(max(row - down, 0), height - 1), min(max(col - right, 0), width - 1)]
            for colour in range(COLOURS):
                canvas.padded[row + 1, COLOURS * (col + 1) + colour] = pixel[colour]
    for row in range(height - 1):
        for col in range(width - 1):
            parity, cell = 2 * (row % 2) + col % 2, row // 2 * (width // 2) + col // 2
            for line in range(KERNEL_SIDE):
                store(
                    canvas.scene.patches,
                    (parity, cell, PATCH_LINE * line),
                    load(canvas.padded, (row + line, COLOURS * col), PATCH_LINE),
                )


@kernel
def activate(z: np.ndarray, edges: np.ndarray, eta: float, features: np.ndarray) -> None:
    if not len(edges):
        for unit in range(0, len(z), 32):
            store(features, (unit,), relu(load(z, (unit,), 32)))
        return
    for unit in range(len(z)):
        distance = relu(load(edges, (0,), BINS) - z[unit]) + relu(z[unit] - load(edges, (1,), BINS))
        store(features, (unit * BINS,), 1 - distance - where_positive(distance - eta, 1 - distance))


@kernel
def activate_backward(
    z: np.ndarray, edges: np.ndarray, features: np.ndarray, d_features: np.ndarray, d_z: np.ndarray
) -> None:
    if not len(edges):
        for unit in range(0, len(z), 32):
            store(d_z, (unit,), where_positive(load(z, (unit,), 32), load(d_features, (unit,), 32)))
        return
    for unit in range(len(z)):
        d_bins = where_positive(load(features, (unit * BINS,), BINS), load(d_features, (unit * BINS,), BINS))
        rising = where_positive(load(edges, (0,), BINS) - z[unit], d_bins)
        d_z[unit] = total(rising - where_positive(z[unit] - load(edges, (1,), BINS), d_bins))


@kernel
def restart(network: Network) -> None:
    """Forget what was computed with the old weights."""
    network.slots.used[0] = 0
    scene_forward(network.encoder, network.background)


@kernel
def forward(network: Network, observations: np.ndarray, slots: np.ndarray) -> None:
    """Put each observation's slot in `slots`. Its features and values are then in `network.layers`."""
    first = network.slots.used[0]
    claim_slots(network.slots, observations, slots)
    held, stop = network.slots.observations, network.slots.used[0]
    windows_forward(network.encoder, network.background, network.windows, held, range(first, stop), network.z)
    for slot in range(first, stop):
        if held[slot] >= len(network.canvas.images):
            draw_shifted(network.canvas, held[slot])
            scene_forward(network.encoder, network.canvas.scene)
            for unit in range(network.z.shape[1]):
                network.z[slot, unit] = network.canvas.scene.z[unit]
        activate(network.z[slot], network.bin_edges, network.eta, network.layers.features[slot])
    head_forward(network.head, network.layers, first, stop)


@kernel
def transpose_conv2(encoder: EncoderWeights, d: Gradient) -> None:
    for parity in range(PARITIES):
        for j in range(CORNERS * SPOT):
            for i in range(CELL):  # constant bounds, which the compiler unrolls
                d.conv2_transposed[parity, j, i] = encoder.conv2[parity, i, j]


@kernel
def backward(network: Network, d: Gradient) -> None:
    """Add to `d.flat` what `d.layers.q` and `d.outside` ask for, and clear those two."""
    encoder, held = network.encoder, network.slots.observations[: network.slots.used[0]]
    transpose_conv2(encoder, d)
    for unit in range(len(d.z_total)):
        d.z_total[unit] = 0
    head_backward(network.head, d.head, network.layers, d.layers, len(held))
    for slot, observation in enumerate(held):
        for k in range(0, d.outside.shape[1], 32):
            if nonzero_bits(load(d.outside, (slot, k), 32)):
                add_to(d.layers.features, (slot, k), load(d.outside, (slot, k), 32))
                store(d.outside, (slot, k), zeros(32))
        features, d_features = network.layers.features[slot], d.layers.features[slot]
        activate_backward(network.z[slot], network.bin_edges, features, d_features, d.z[slot])
        if observation >= len(network.canvas.images):  # its scene was not kept, so it is computed again
            draw_shifted(network.canvas, observation)
            scene_forward(encoder, network.canvas.scene)
            scene_backward(encoder, d.conv2_transposed, d.encoder, network.canvas.scene, d.z[slot])
        else:
            for unit in range(0, len(d.z_total), 32):
                add_to(d.z_total, (unit,), load(d.z, (slot, unit), 32))
    windows_backward(encoder, d.conv2_transposed, d.encoder, network.background, network.windows, held, d.z)
    scene_backward(encoder, d.conv2_transposed, d.encoder, network.background, d.z_total)
