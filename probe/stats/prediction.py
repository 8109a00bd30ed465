"""Predicting a new representation's score from a population's, with an interval that is checked on it."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

LEVEL = 0.9
HIGHEST_SCORE = 10


class Accuracy(NamedTuple):
    """Of predictions for specs that neither the line nor its interval had seen."""

    rmse: float
    r2: float
    coverage: float


def fit_line(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    centre = x.mean(axis=0)
    slopes = np.linalg.lstsq(x - centre, y - y.mean())[0]
    return lambda new: ((new - centre) @ slopes + y.mean()).clip(0, HIGHEST_SCORE)


@dataclass(frozen=True)
class Forecaster:
    """Least squares of `y` on `x`. The seeds of a spec err together, so whole specs are left out."""

    x: np.ndarray
    y: np.ndarray
    specs: np.ndarray

    def without(self, spec: object) -> "Forecaster":
        kept = self.specs != spec
        return Forecaster(self.x[kept], self.y[kept], self.specs[kept])

    def predict(self, new: np.ndarray) -> np.ndarray:
        """(3, rows): scores, and the bounds within which a share `LEVEL` of left-out errors fall."""
        errors = []
        for spec in np.unique(self.specs):
            held, rest = self.specs == spec, self.without(spec)
            errors.append(abs(fit_line(rest.x, rest.y)(self.x[held]) - self.y[held]))
        ranked = np.sort(np.concatenate(errors))
        reach = ranked[min(ceil(LEVEL * (len(ranked) + 1)), len(ranked)) - 1]
        return (fit_line(self.x, self.y)(new) + np.array([[0], [-reach], [reach]])).clip(0, HIGHEST_SCORE)


def accuracy(predictions: np.ndarray, y: np.ndarray) -> Accuracy:
    scores, low, high = predictions
    squared = float(np.square(scores - y).mean())
    return Accuracy(squared**0.5, 1 - squared / float(y.var()), float(((low <= y) & (y <= high)).mean()))
