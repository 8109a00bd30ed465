"""Rainbow's passes over weight matrices, its projection and its sum tree. Noise is rows[i] × columns[j]."""

import numpy as np

from probe.kernels import kernel
from probe.kernels.adam import BETA1, BETA2

_FIRST, _SECOND = np.float32(1 - BETA1), np.float32(1 - BETA2)


@kernel
def add_noise(
    mu: np.ndarray, sigma: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(rows)):
        mean, spread, noisy, row = mu[i], sigma[i], out[i], rows[i]
        for j in range(len(columns)):
            noisy[j] = mean[j] + spread[j] * (row * columns[j])


@kernel
def add_squares(gradient: np.ndarray, rows: np.ndarray, columns: np.ndarray, sums: np.ndarray) -> None:
    """To each column's sum, the squares of μ's gradient and of σ's, which is μ's times the noise."""
    for i in range(len(rows)):
        slopes, row = gradient[i], rows[i]
        for j in range(len(columns)):
            noisy = slopes[j] * (row * columns[j])
            sums[j] += slopes[j] * slopes[j] + noisy * noisy


@kernel
def scaled_adam(
    weights: np.ndarray,
    moments: np.ndarray,
    gradient: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    constants: np.ndarray,
) -> None:
    """One step along gradient[i, j] × rows[i] × columns[j] × scale. `moments` is (2, rows, columns)."""
    scale, rate, unbias, epsilon = constants[0], constants[1], constants[2], constants[3]
    for i in range(len(rows)):
        weight, firsts, seconds, slopes = weights[i], moments[0, i], moments[1, i], gradient[i]
        row = rows[i] * scale
        for j in range(len(columns)):
            slope = slopes[j] * (row * columns[j])
            first = firsts[j] = firsts[j] + (slope - firsts[j]) * _FIRST
            second = seconds[j] = seconds[j] + (slope * slope - seconds[j]) * _SECOND
            weight[j] -= rate * first / (np.sqrt(second) * unbias + epsilon)


@kernel
def project(
    probabilities: np.ndarray,
    returns: np.ndarray,
    discounts: np.ndarray,
    support: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` the distribution of return + discount × z, each atom split between its two neighbours."""
    last = len(support) - 1
    spacing = (support[last] - support[0]) / last
    for n in range(len(returns)):
        for z in range(len(support)):
            place = min(max((returns[n] + discounts[n] * support[z] - support[0]) / spacing, 0), last)
            lower = min(int(place), last - 1) if place > 0 else 0  # NaN must not become an index
            out[n, lower] += probabilities[n, z] * (lower + 1 - place)
            out[n, lower + 1] += probabilities[n, z] * (place - lower)


@kernel
def set_priority(tree: np.ndarray, slot: int, priority: float) -> None:
    """In a sum tree, node i holds the sum of nodes 2i and 2i + 1, and the second half holds the leaves."""
    node = len(tree) // 2 + slot
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def set_priorities(tree: np.ndarray, slots: np.ndarray, priorities: np.ndarray) -> None:
    for i in range(len(slots)):
        set_priority(tree, slots[i], priorities[i])


@kernel
def find_slots(tree: np.ndarray, masses: np.ndarray, slots: np.ndarray) -> None:
    """Where the running sum of priorities passes each mass. Rounding never leads to a priority of 0."""
    for i in range(len(masses)):
        node, mass = 1, masses[i]
        while node < len(tree) // 2:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:
                mass -= tree[node]
                node += 1
        slots[i] = node - len(tree) // 2
