"""Efficiency: how redundant are the features? (Section 3.2 of the thesis.)"""

import numpy as np

from probe.properties.sample import Sample

DORMANT_SHARE = 0.025


def _directions(features: np.ndarray) -> np.ndarray:
    rows = features.astype(np.float64)
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.divide(rows, norms, out=rows, where=norms > 0)


def orthogonality(sample: Sample) -> float:
    """1 − the mean over pairs i < j of |cos(φᵢ, φⱼ)| (Eq. 3.8). A zero vector has cosine 0 with all."""
    features, pairs, n = sample.features, sample.pairs, len(sample.features)
    repeats = pairs.counts[np.count_nonzero(features, axis=1)[pairs.distinct] > 0]
    total = (repeats * (repeats - 1) / 2).sum()
    for block in pairs.blocks():
        left, right = block.both(lambda rows: _directions(features[rows]))
        cosines = left @ right.T
        total += np.vdot(block.weights, np.minimum(np.abs(cosines, out=cosines), 1, out=cosines))
    return float(1 - total / (n * (n - 1) / 2))


def sparsity(sample: Sample) -> float:
    """The share of features that are exactly 0 (Eq. 3.9)."""
    return float(1 - np.count_nonzero(sample.features) / sample.features.size)


def dormant_ratio(sample: Sample) -> float:
    """The share of units whose mean |activation| is at most 0.025 of the layer's mean (Sokar et al. 2023)."""
    activity = np.abs(sample.features).mean(axis=0, dtype=np.float64)
    return float(np.mean(activity <= DORMANT_SHARE * activity.mean()))
