"""Adam with PyTorch's defaults, over one flat vector whose length is a multiple of 64."""

from typing import NamedTuple

import numpy as np

from probe.constants import TARGET_PERIOD
from probe.kernels import kernel
from probe.kernels.vectors import load, multiply_add, nonzero_bits, square_root, store, where_positive, zeros

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8
_NEGLIGIBLE = 1e-25


class Adam(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    step_size: float


@kernel
def flush_moments(adam: Adam) -> None:
    """Zero the moments of dead units before they decay into denormals, which are very slow."""
    for at in range(0, len(adam.first), 16):
        first, second = load(adam.first, (at,), 16), load(adam.second, (at,), 16)
        flushed = where_positive(first - _NEGLIGIBLE, first) + where_positive(-_NEGLIGIBLE - first, first)
        store(adam.first, (at,), flushed)
        store(adam.second, (at,), where_positive(second - 1e-32, second))


@kernel
def adam_step(adam: Adam, weights: np.ndarray, gradient: np.ndarray, step: int) -> None:
    """Apply update number `step`, counted from 1, and clear `gradient` for the next."""
    rate = np.float32(-adam.step_size / (1 - BETA1 ** float(step)))
    unbias = np.float32((1 - BETA2 ** float(step)) ** -0.5)
    for at in range(0, len(weights), 32):
        slope, first = load(gradient, (at,), 32), load(adam.first, (at,), 32)
        second = multiply_add(slope * (1 - BETA2), slope, load(adam.second, (at,), 32) * BETA2)
        store(adam.second, (at,), second)
        if nonzero_bits(slope) | nonzero_bits(first):  # else the step is 0, and the costly division is spared
            first = multiply_add(slope - first, 1 - BETA1, first)
            direction = first / multiply_add(square_root(second), unbias, EPS)
            store(weights, (at,), multiply_add(direction, rate, load(weights, (at,), 32)))
            store(adam.first, (at,), first)
            store(gradient, (at,), zeros(32))
    if step % TARGET_PERIOD == 0:
        flush_moments(adam)
