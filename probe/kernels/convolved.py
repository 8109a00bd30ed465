"""The second convolution's output, for losses that act on it. `scene.py` explains the words.

A shifted observation holds no slot here, so its entry of `slots` is not read.
"""

import numpy as np

from probe.kernels import kernel
from probe.kernels.network import Gradient, Network, draw_shifted, transpose_conv2
from probe.kernels.scene import CORNERS, PARITIES, SPOT, Scene, gather_slopes, scene_backward, scene_forward
from probe.kernels.vectors import add_to, load, relu, store, where_positive, zeros
from probe.kernels.windows import CELLS_PER_PARITY, cells_backward


@kernel
def _copy_spots(scene: Scene, outputs: np.ndarray) -> None:
    for spot in range(len(outputs)):
        store(outputs, (spot, 0), relu(load(scene.pre2, (spot, 0), SPOT)))


@kernel
def convolved_forward(
    network: Network, observations: np.ndarray, slots: np.ndarray, outputs: np.ndarray
) -> None:
    """Fill `outputs`, (observation, spot, SPOT) with the spare spot, after `forward` has given the slots."""
    windows = network.windows
    for row, observation in enumerate(observations):
        if observation >= len(network.canvas.images):
            draw_shifted(network.canvas, observation)
            scene_forward(network.encoder, network.canvas.scene)
            _copy_spots(network.canvas.scene, outputs[row])
            continue
        _copy_spots(network.background, outputs[row])
        for place, spot in enumerate(windows.spots[observation]):
            store(outputs, (row, spot, 0), relu(load(windows.pre2, (slots[row], place, 0), SPOT)))


@kernel
def _state_backward(network: Network, state: int, slot: int, slopes: np.ndarray) -> None:
    """A spot in the window is the background's plus the window's change, so both get its gradient."""
    windows, background = network.windows, network.background
    for place, spot in enumerate(windows.spots[state]):
        d_pre = where_positive(load(windows.pre2, (slot, place, 0), SPOT), load(slopes, (spot, 0), SPOT))
        store(windows.d_pre2, (place, 0), d_pre)
        add_to(background.d_pre2, (spot, 0), d_pre)
        store(slopes, (spot, 0), zeros(SPOT))
    gather_slopes(background, slopes)
    for parity in range(PARITIES):
        for i in range(CELLS_PER_PARITY):
            for corner in range(CORNERS):
                share = load(windows.d_pre2, (windows.corners[state, parity, i, corner], 0), SPOT)
                add_to(windows.d_spread, (parity, CELLS_PER_PARITY * slot + i, corner * SPOT), share)


@kernel
def convolved_backward(
    network: Network, d: Gradient, observations: np.ndarray, slots: np.ndarray, slopes: np.ndarray
) -> None:
    """Add to `d.flat` what `slopes` ask for, spoiling them. The background's share waits for `backward`."""
    encoder, windows, canvas = network.encoder, network.windows, network.canvas
    held = network.slots.observations[: network.slots.used[0]]
    transpose_conv2(encoder, d)
    for unit in range(len(d.z_total)):  # the linear layer gets no gradient
        d.z_total[unit] = 0
    for parity in range(PARITIES):
        for cell in range(CELLS_PER_PARITY * len(held)):
            for corner in range(CORNERS):
                store(windows.d_spread, (parity, cell, corner * SPOT), zeros(SPOT))
    for row, observation in enumerate(observations):
        if observation < len(canvas.images):
            _state_backward(network, observation, slots[row], slopes[row])
            continue
        draw_shifted(canvas, observation)
        scene_forward(encoder, canvas.scene)
        gather_slopes(canvas.scene, slopes[row])
        scene_backward(encoder, d.conv2_transposed, d.encoder, canvas.scene, d.z_total)
    cells_backward(encoder, d.conv2_transposed, d.encoder, network.background, windows, held)
