"""The singular values of the feature matrix, and its rows' leverages."""

from functools import cached_property

import numpy as np
from scipy import linalg

from probe.properties.pairs import BLOCK

RANK_CUT = 1e-5
# Below this share of the largest singular value lies only the rounding of float32 features.
RESOLUTION = float(np.finfo(np.float32).eps)


class Spectrum:
    """One SVD, through the smaller Gram matrix in float64. Row `distinct[i]` occurs `counts[i]` times."""

    def __init__(self, features: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> None:
        self.counts = counts
        rows = features[np.ix_(distinct, features.any(axis=0))] * np.sqrt(counts)[:, None]
        tall = rows.shape[0] > rows.shape[1]
        squares, vectors = linalg.eigh(
            rows.T @ rows if tall else rows @ rows.T, driver="evd", overwrite_a=True, check_finite=False
        )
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

    @cached_property
    def centred_eigenvalues(self) -> np.ndarray:
        """The nonzero eigenvalues of the features' covariance, falling."""
        scatter = -np.outer(self._mean, self._mean)
        scatter[np.diag_indices_from(scatter)] += self.values**2
        eigenvalues = linalg.eigvalsh(scatter, overwrite_a=True, check_finite=False)[::-1]
        return eigenvalues[eigenvalues > (self.values[0] * RESOLUTION) ** 2] / self.counts.sum()
