"""Predicting a new representation's score from a population's, with an interval that is checked on it."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
import scipy

LEVEL = 0.9
HIGHEST_SCORE = 10
# Variances, as multiples of the Matérn kernel's. The mean's is so large that it is all but free.
MEAN_VARIANCE, NOISE_VARIANCE = 100, 0.015


class Accuracy(NamedTuple):
    """Of predictions for specs that neither the model nor its interval had seen."""

    rmse: float
    r2: float
    coverage: float


def _covariance(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Matérn's kernel of order 3/2, and a constant."""
    distances = sqrt(3) * scipy.spatial.distance.cdist(rows, columns)
    return (1 + distances) * np.exp(-distances) + MEAN_VARIANCE


def conformal_reach(errors: np.ndarray) -> float:
    """The size that a new error like these stays within, with a chance of at least `LEVEL`."""
    ranked = np.sort(np.abs(errors))
    return float(ranked[min(ceil(LEVEL * (len(ranked) + 1)), len(ranked)) - 1])


def with_bounds(scores: np.ndarray, reach: np.ndarray | float) -> np.ndarray:
    """(3, rows): the scores and the ends of their intervals, all kept among the possible scores."""
    return np.stack([scores, scores - reach, scores + reach]).clip(0, HIGHEST_SCORE)


@dataclass(frozen=True)
class Forecaster:
    """Gaussian process regression. The seeds of a spec err together, so whole specs are left out.

    Attributes:
        x: (agents, inputs), each input divided by its length scale.
        y: (agents,), their scores.
        specs: (agents,), their labels.
    """

    x: np.ndarray
    y: np.ndarray
    specs: np.ndarray

    def without(self, spec: object) -> "Forecaster":
        kept = self.specs != spec
        return Forecaster(self.x[kept], self.y[kept], self.specs[kept])

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(_covariance(self.x, self.x) + NOISE_VARIANCE * np.eye(len(self.x)))

    @cached_property
    def reach(self) -> float:
        """How many of the process's standard deviations hold a share `LEVEL` of the left-out errors."""
        weights, errors = self._precision @ self.y, []
        for spec in np.unique(self.specs):
            held = self.specs == spec
            covariance = np.linalg.inv(self._precision[np.ix_(held, held)])  # given all the other specs
            errors.append(covariance @ weights[held] / np.sqrt(covariance.diagonal()))
        return conformal_reach(np.concatenate(errors))

    def predict(self, new: np.ndarray) -> np.ndarray:
        """(3, rows): scores and their intervals, which are wider where the population is sparse."""
        covariance = _covariance(new, self.x)
        weights = covariance @ self._precision
        variances = 1 + MEAN_VARIANCE + NOISE_VARIANCE - (weights * covariance).sum(axis=1)
        return with_bounds(weights @ self.y, self.reach * np.sqrt(variances))


def accuracy(predictions: np.ndarray, y: np.ndarray) -> Accuracy:
    scores, low, high = predictions
    squared = float(np.square(scores - y).mean())
    return Accuracy(squared**0.5, 1 - squared / float(y.var()), float(((low <= y) & (y <= high)).mean()))
