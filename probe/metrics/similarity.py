"""Linear centred kernel alignment (CKA): do two representations arrange the same states alike?"""

import numpy as np

from probe.metrics.threads import one_blas_thread

MOST_ROWS = 2000


def centred_gram(features: np.ndarray) -> np.ndarray:
    """XXᵀ with centred columns, at unit norm, over at most 2,000 evenly spaced rows."""
    n = len(features)
    rows = features[np.linspace(0, n - 1, min(n, MOST_ROWS)).round().astype(int)].astype(np.float64)
    rows -= rows[0].copy()  # so that a constant column becomes exactly 0
    rows -= rows.mean(axis=0)
    with one_blas_thread():
        gram = rows @ rows.T
        return (gram / (np.linalg.norm(gram) or 1)).astype(np.float32)


def _hsic(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The plain and the unbiased estimate, each up to a factor. Rows of a centred Gram sum to 0."""
    n = len(first)
    plain = np.einsum("ij,ij->", first, second, dtype=np.float64)
    if n < 4:
        return np.array([plain, 0])
    one, other = first.diagonal().astype(np.float64), second.diagonal().astype(np.float64)
    unbiased = plain - n / (n - 2) * (one * other).sum() + one.sum() * other.sum() / ((n - 1) * (n - 2))
    return np.array([plain, unbiased])


def cka(grams: list[np.ndarray]) -> np.ndarray:
    """(2, k, k): the plain and the unbiased CKA between k results of `centred_gram`. NaN where undefined."""
    hsic = np.empty((2, len(grams), len(grams)))
    for i, j in zip(*np.triu_indices(len(grams)), strict=True):
        hsic[:, i, j] = hsic[:, j, i] = _hsic(grams[i], grams[j])
    own = np.einsum("kii->ki", hsic)
    scale = np.sqrt(np.where(own > 1e-6, own, np.nan))
    return hsic / (scale[:, :, None] * scale[:, None, :])
