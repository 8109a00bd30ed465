"""Estimates with 95% intervals. NaN stands for whatever the data cannot give."""

from collections.abc import Callable, Sequence
from math import nan
from typing import NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05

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
    return len(values) > 1 and bool(np.ptp(values) > 1e-10 * np.abs(values).max())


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
    return float(stats.t.ppf(1 - ALPHA / 2, freedom))


def t_interval(value: float, error: float, freedom: float) -> Estimate:
    reach = t_quantile(freedom) * error
    p = float(2 * stats.t.sf(abs(value) / error, freedom)) if error > 0 else nan
    return Estimate(value, value - reach, value + reach, p)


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


def bootstrap_counts(n_groups: int, draws: int = 1000) -> np.ndarray:
    """(draws, groups): how often each group is taken when the groups are drawn with replacement."""
    return np.random.default_rng(0).multinomial(n_groups, np.full(n_groups, 1 / n_groups), draws)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction, over the tests that could be made.

    statsmodels' version runs the garbage collector on every call, which takes longer than a regression.
    """
    corrected = np.array(p_values, dtype=float)
    order = np.argsort(corrected)[: np.isfinite(corrected).sum()]
    corrected[order] = np.maximum.accumulate(corrected[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected.tolist()
