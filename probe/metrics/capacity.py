"""Capacity: does the representation keep what a value function needs? (Section 3.1 of the thesis.)"""

import numpy as np
import scipy

from probe.metrics.pairs import BLOCK
from probe.metrics.sample import Sample, Undefined, metric


@metric(
    "Action values change sharply between states with similar features.", "q_values", spread="mean", passes=1
)
def lipschitz(sample: Sample) -> float:
    """The mean over pairs i < j of maxₐ|Qᵢₐ − Qⱼₐ| / ‖φᵢ − φⱼ‖ (Eq. 3.4). A pair at distance 0 adds 0."""
    assert sample.q_values is not None
    q, n = sample.q_values, len(sample.features)
    total = 0.0
    for block, distances in sample.pairs.distances():
        gaps = scipy.spatial.distance.cdist(q[block.left], q[block.right], "chebyshev")
        total += np.vdot(
            block.weights, np.divide(gaps, distances, out=np.zeros_like(gaps), where=distances > 0)
        )
    return float(total / (n * (n - 1) / 2))


@metric(
    "A state is much nearer to its successor than to other states.", "next_features", spread="mean", passes=1
)
def dynamics_awareness(sample: Sample) -> float:
    """1 − mean ‖φᵢ − φ′ᵢ‖ / the mean of ‖φᵢ − φⱼ‖ over all N² pairs (Eq. 3.6)."""
    assert sample.next_features is not None
    n = len(sample.features)
    to_successor = 0.0
    for rows in (slice(start, start + BLOCK) for start in range(0, n, BLOCK)):
        steps = sample.features[rows].astype(np.float64) - sample.next_features[rows]
        to_successor += np.linalg.norm(steps, axis=1).sum() / n
    to_any = (
        2 * sum(np.vdot(block.weights, distances) for block, distances in sample.pairs.distances()) / n**2
    )
    return float(1 - to_successor / to_any)


@metric("The features tell apart states that have the same value.", "q_values", spread="mean", passes=2)
def diversity(sample: Sample) -> float:
    """1 − the mean over all N² pairs of min(dᵥ / (dₛ + 0.01), 1) (Eq. 3.7).

    dᵥ = |max Qᵢ − max Qⱼ| and dₛ = ‖φᵢ − φⱼ‖, each divided by its largest value.
    """
    assert sample.q_values is not None
    values = sample.q_values.max(axis=1).astype(np.float64)
    spread = np.ptp(values)
    if spread == 0:
        raise Undefined("every state has the same value, so value distances cannot be normalised")
    furthest = max(distances.max() for _, distances in sample.pairs.distances())
    specialisation = 0.0
    for block, distances in sample.pairs.distances():
        gaps = np.abs(values[block.left, None] - values[block.right]) / spread
        specialisation += np.vdot(block.weights, np.minimum(gaps / (distances / furthest + 0.01), 1))
    return float(1 - 2 * specialisation / len(values) ** 2)
