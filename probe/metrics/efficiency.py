"""Efficiency: how redundant are the features? (Section 3.2 of the thesis.)"""

from collections.abc import Iterator

import numpy as np

from probe.metrics.pairs import BLOCK, Block
from probe.metrics.sample import Sample, metric

DORMANT_SHARE = 0.025
_SHORT = 1e-3


def _directions(features: np.ndarray) -> np.ndarray:
    rows = features.astype(np.float64)
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.divide(rows, norms, out=rows, where=norms > 0)


def _cosines(sample: Sample) -> Iterator[tuple[Block, np.ndarray]]:
    """A large sample reuses its distances, by the law of cosines, unless a short vector would lose digits."""
    features, pairs = sample.features, sample.pairs
    norms = np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float64))
    if len(pairs.distinct) <= BLOCK or norms[norms > 0].min() < _SHORT * norms.max():
        for block in pairs.blocks():
            left, right = block.both(lambda rows: _directions(features[rows]))
            yield block, left @ right.T
        return
    for block, distances in pairs.distances():
        a, b = norms[block.left, None], norms[block.right]
        yield (
            block,
            np.divide(a**2 + b**2 - distances**2, 2 * a * b, out=np.zeros_like(distances), where=a * b > 0),
        )


@metric("The features of different states point in different directions.", spread="mean", passes=1)
def orthogonality(sample: Sample) -> float:
    """1 − the mean over pairs i < j of |cos(φᵢ, φⱼ)| (Eq. 3.8). A zero vector has cosine 0 with all."""
    features, pairs, n = sample.features, sample.pairs, len(sample.features)
    repeats = pairs.counts[np.count_nonzero(features, axis=1)[pairs.distinct] > 0]
    total = (repeats * (repeats - 1) / 2).sum()
    for block, cosines in _cosines(sample):
        total += np.vdot(block.weights, np.minimum(np.abs(cosines, out=cosines), 1, out=cosines))
    return float(1 - total / (n * (n - 1) / 2))


@metric("Few features are active at once.", spread="mean")
def sparsity(sample: Sample) -> float:
    """The share of features that are exactly 0 (Eq. 3.9)."""
    return float(1 - np.count_nonzero(sample.features) / sample.features.size)


@metric("Many units are almost never active.", spread="mean", threshold=f"≤ {DORMANT_SHARE} of the mean")
def dormant_ratio(sample: Sample) -> float:
    """The share of units whose mean |activation| is at most 0.025 of the layer's mean (Sokar et al. 2023)."""
    activity = np.abs(sample.features).mean(axis=0, dtype=np.float64)
    return float(np.mean(activity <= DORMANT_SHARE * activity.mean()))
