"""The singular values of the feature matrix, and its rows' leverages."""

import numpy as np

from probe.metrics.pairs import BLOCK

RANK_CUT = 1e-5
_BISECTIONS = 80
# Below this share of the largest singular value lies only the rounding of float32 features.
RESOLUTION = float(np.finfo(np.float32).eps)


class Spectrum:
    """One SVD, through the smaller Gram matrix in float64. Row `distinct[i]` occurs `counts[i]` times."""

    def __init__(self, features: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> None:
        self.counts = counts
        rows = features[np.ix_(distinct, features.any(axis=0))] * np.sqrt(counts)[:, None]
        tall = rows.shape[0] > rows.shape[1]
        squares, vectors = np.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
        kept = np.flatnonzero(squares > squares[-1] * RESOLUTION**2)[::-1]
        self.values: np.ndarray = np.sqrt(squares[kept])
        vectors = vectors[:, kept]

        rank = np.count_nonzero(self.values >= RANK_CUT)
        self.leverages = np.empty(len(rows))
        self._mean = np.zeros(len(kept))  # √N × the mean row, in the basis of the singular vectors
        for block in (slice(start, start + BLOCK) for start in range(0, len(rows), BLOCK)):
            left = rows[block] @ vectors / self.values if tall else vectors[block]
            self.leverages[block] = np.einsum("ij,ij->i", left[:, :rank], left[:, :rank]) / counts[block]
            self._mean += np.sqrt(counts[block] / counts.sum()) @ left * self.values

    def centred_eigenvalues(self, count: int) -> np.ndarray:
        """The largest `count` nonzero eigenvalues of the features' covariance, falling.

        Centring takes mmᵀ from diag(σ²). The i-th eigenvalue then lies between σᵢ₊₁² and σᵢ², where
        Σ mⱼ² / (σⱼ² − λ) rises through 1, so bisection finds it without a second decomposition.
        """
        squares = self.values**2
        high, low = squares[:count], np.append(squares, 0)[1 : count + 1]
        with np.errstate(divide="ignore", invalid="ignore"):  # an interval may close on one of its ends
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                above = (self._mean**2 / (squares - middle[:, None])).sum(axis=1) > 1
                low, high = np.where(above, low, middle), np.where(above, middle, high)
        return high[high > (self.values[0] * RESOLUTION) ** 2] / self.counts.sum()
