"""Adam with PyTorch's defaults, over one flat vector whose length is a multiple of 64."""

from typing import Any, NamedTuple

import numpy as np

from probe.constants import TARGET_PERIOD
from probe.kernels import inlined, kernel
from probe.kernels.vectors import (
    load,
    load_like,
    multiply_add,
    nonzero_bits,
    square_root,
    store,
    where_positive,
    zeros,
)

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


@inlined
def bias_corrections(adam: Adam, step: int) -> tuple[np.float32, np.float32]:
    """For update number `step`, counted from 1: the factors on the step, and on the second moment's root."""
    # Past these steps a power is below rounding, and one that underflows is slow.
    first = 1 - BETA1 ** float(step) if step < 400 else 1.0
    second = 1 - BETA2 ** float(step) if step < 20_000 else 1.0
    return np.float32(-adam.step_size / first), np.float32(1 / np.sqrt(second))


@inlined
def update_moments(adam: Adam, at: int, slope: Any) -> tuple[Any, Any]:
    """Of the weights from `at` on that `slope` is for. Returns the first moment, and the second's root."""
    first = load_like(adam.first, (at,), slope)
    first = multiply_add(slope - first, 1 - BETA1, first)
    second = multiply_add(slope * (1 - BETA2), slope, load_like(adam.second, (at,), slope) * BETA2)
    store(adam.first, (at,), first)
    store(adam.second, (at,), second)
    return first, square_root(second)


@inlined
def adam_direction(first: Any, root: Any, unbias: float) -> Any:
    return first / multiply_add(root, unbias, EPS)


@inlined
def take_step(weights: np.ndarray, at: int, direction: Any, rate: float) -> None:
    store(weights, (at,), multiply_add(direction, rate, load_like(weights, (at,), direction)))


@inlined
def decay_second(adam: Adam, at: int) -> None:
    """The whole update where the gradient and the first moment are 0, which spares the costly division."""
    store(adam.second, (at,), load(adam.second, (at,), 64) * BETA2)


@kernel
def adam_step(adam: Adam, weights: np.ndarray, gradient: np.ndarray, step: int, start: int) -> None:
    """Update the weights from `start` on, and clear `gradient` for the next update."""
    rate, unbias = bias_corrections(adam, step)
    for row in range(start, len(weights), 64):
        if nonzero_bits(load(gradient, (row,), 64)) or nonzero_bits(load(adam.first, (row,), 64)):
            for at in range(row, row + 64, 16):  # a whole row's moments do not fit in AVX2's registers
                first, root = update_moments(adam, at, load(gradient, (at,), 16))
                take_step(weights, at, adam_direction(first, root, unbias), rate)
            store(gradient, (row,), zeros(64))
        else:
            decay_second(adam, row)
    if step % TARGET_PERIOD == 0:
        flush_moments(adam)
