"""Estimates with 95% intervals. NaN stands for whatever the data cannot give."""

from collections.abc import Callable
from math import nan
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
_ROUNDING = 1e-10  # of a value's size
# With fewer independent groups than this, results are descriptions: no intervals, tests or predictions.
MIN_GROUPS = 5


class Estimate(NamedTuple):
    value: float = nan
    low: float = nan
    high: float = nan
    p: float = nan  # two-sided, against zero

    @property
    def significant(self) -> bool:
        return bool(self.p < ALPHA)

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high * factor, self.p)


def spread_out(name: str, estimate: Estimate) -> dict[str, float]:
    """An estimate as three columns of a table."""
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def varies(values: np.ndarray) -> bool:
    """Whether the values differ by more than rounding."""
    return len(values) > 1 and bool(np.ptp(values) > _ROUNDING * np.abs(values).max())


def with_ties(values: np.ndarray) -> np.ndarray:
    """`values`, with those that differ only by rounding made equal, so that no rank follows noise."""
    distinct, places = np.unique(values, return_inverse=True)
    is_new = ~(np.diff(distinct, prepend=-np.inf) <= _ROUNDING * np.abs(distinct))
    return distinct[is_new][np.cumsum(is_new) - 1][places]


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def count(groups: np.ndarray) -> int:
    return len(np.unique(groups))


def blocks(groups: np.ndarray, most: int) -> np.ndarray:
    """Codes 0, 1, ... for the groups, dealt at random into `most` blocks if there are more than that.

    Unions of independent groups are independent too, so this bounds the cost of resampling and stays valid.
    """
    labels, codes = np.unique(groups, return_inverse=True)
    return codes if len(labels) <= most else np.random.default_rng(0).permutation(len(labels))[codes] % most


def t_quantile(freedom: float) -> float:
    """How many standard errors an interval reaches to either side."""
    return float(stdtrit(freedom, 1 - ALPHA / 2))


def t_interval(value: float, error: float, freedom: float) -> Estimate:
    reach = t_quantile(freedom) * error
    p = float(2 * stdtr(freedom, -abs(value) / error)) if error > 0 else nan
    return Estimate(value, value - reach, value + reach, p)


def satterthwaite(*parts: tuple[Any, Any]) -> Any:
    """The degrees of freedom of a sum of independent variances, each given with its own. They may be arrays.

    They are (Σ v)² / Σ (v² / d), and at least 1.
    """
    total = sum(variance for variance, _ in parts)
    spread = sum(variance**2 / np.maximum(degrees, 1) for variance, degrees in parts)
    return np.maximum(np.square(total) / np.maximum(spread, 1e-300), 1)


def welch_interval(value: float, parts: list[tuple[float, float]]) -> Estimate:
    """A t interval for a value whose variance has independent parts, each with its degrees of freedom."""
    variance = sum(part for part, _ in parts)
    # Values that are all alike say nothing of their spread, and NaN marks a single one.
    return t_interval(value, variance**0.5, satterthwaite(*parts)) if variance > 0 else Estimate(value)


def mean_interval(values: np.ndarray) -> Estimate:
    """The mean of independent values."""
    if len(values) < 2:
        return Estimate(*values.tolist())
    return t_interval(float(values.mean()), float(values.std(ddof=1) / len(values) ** 0.5), len(values) - 1)


def jackknife_interval(statistic: Callable[[np.ndarray], float], groups: np.ndarray) -> Estimate:
    """A t interval for `statistic(rows to keep)`, from how it moves as each group is left out."""
    codes = blocks(groups, 50)
    n = count(codes)
    value = statistic(np.ones(len(codes), dtype=bool))
    if n < 2:
        return Estimate(value)
    left_out = np.array([statistic(codes != code) for code in range(n)])
    return t_interval(value, float(np.sqrt((n - 1) * left_out.var())), n - 1)


def bootstrap_counts(n_groups: int) -> np.ndarray:
    """(1000, groups): how often each group is taken when the groups are drawn with replacement."""
    return np.random.default_rng(0).multinomial(n_groups, np.full(n_groups, 1 / n_groups), 1000)
