"""Means over a few seeds, whose variances borrow from those of similar specs.

Three seeds alone give a variance with two degrees of freedom, and an interval of 4.3 standard errors.
"""

from collections.abc import Mapping, Sequence
from math import nan
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from probe.stats.intervals import ALPHA, MIN_GROUPS, Estimate, t_interval, varies

# However alike the variances look, the other specs count for no more than this many further seeds.
MOST_BORROWED = 4.0


class Mean(NamedTuple):
    """A mean, the variance of that mean, and the variance's degrees of freedom."""

    value: float
    variance: float = nan
    freedom: float = 0
    is_shrunk: bool = False

    @classmethod
    def of(cls, values: np.ndarray) -> "Mean":
        if len(values) < 2:
            return cls(float(values.mean()))
        variance = float(values.var(ddof=1)) if varies(values) else 0.0
        return cls(float(values.mean()), variance / len(values), len(values) - 1)

    @classmethod
    def of_independent(cls, scores: np.ndarray) -> "Mean":
        """Of runs (seeds, tasks) that share nothing but their task. Each task adds degrees of freedom."""
        seeds, tasks = scores.shape
        if seeds < 2 or not any(map(varies, scores.T)):
            return cls.of(scores.mean(axis=1))
        parts = scores.var(axis=0, ddof=1) / seeds / tasks**2
        return cls(
            float(scores.mean()), float(parts.sum()), (seeds - 1) * parts.sum() ** 2 / (parts**2).sum()
        )

    @property
    def estimate(self) -> Estimate:
        return (
            t_interval(self.value, self.variance**0.5, self.freedom) if self.freedom else Estimate(self.value)
        )

    def minus(self, other: "Mean") -> Estimate:
        """The difference from an independent mean, by Welch's method."""
        value, variance = self.value - other.value, self.variance + other.variance
        if not variance > 0:
            return Estimate(value)
        freedom = variance**2 / (self.variance**2 / self.freedom + other.variance**2 / other.freedom)
        if self.is_shrunk and other.is_shrunk:  # Welch's formula would count what both borrowed twice
            freedom = variance / (self.variance / self.freedom + other.variance / other.freedom)
        return t_interval(value, variance**0.5, freedom)


def weighted_sum(terms: Sequence[tuple[float, Mean]]) -> Estimate:
    """Of independent means, each with its weight. The degrees of freedom are Welch and Satterthwaite's."""
    value = sum(weight * mean.value for weight, mean in terms)
    parts = np.array([weight**2 * mean.variance for weight, mean in terms])
    if not parts.sum() > 0:
        return Estimate(value)
    freedom = parts.sum() ** 2 / (parts**2 / [mean.freedom for _, mean in terms]).sum()
    return t_interval(value, float(parts.sum()) ** 0.5, float(freedom))


def _prior(variances: np.ndarray, freedoms: np.ndarray) -> tuple[float, float]:
    """The typical variance, and the degrees of freedom that it is worth, by the moments of the logarithms.

    This is the empirical Bayes estimate of Smyth (2004). The more the true variances differ, the less it
    is worth.
    """
    logs = np.log(variances) - special.digamma(freedoms / 2) + np.log(freedoms / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, freedoms / 2).mean()
    worth = MOST_BORROWED
    if excess > special.polygamma(1, worth / 2):
        worth = optimize.brentq(lambda freedom: special.polygamma(1, freedom / 2) - excess, 1e-6, worth)
    return float(np.exp(logs.mean() + special.digamma(worth / 2) - np.log(worth / 2))), worth


def shrunk_means(samples: Mapping[str, np.ndarray]) -> dict[str, Mean]:
    """The mean of each spec's seeds, with its variance drawn toward the typical one.

    Nothing is borrowed among under five specs, by a single seed, or by a spec that is clearly the noisier.
    """
    means = {spec: Mean.of(values) for spec, values in samples.items()}
    variances = {spec: mean.variance * len(samples[spec]) for spec, mean in means.items() if mean.freedom}
    known = [spec for spec in variances if variances[spec] > 0]
    if len(known) < MIN_GROUPS:
        return means
    typical, worth = _prior(
        np.array([variances[spec] for spec in known]),
        np.array([means[spec].freedom for spec in known], float),
    )
    for spec, variance in variances.items():
        value, freedom = means[spec].value, means[spec].freedom
        if stats.f.sf(variance / typical, freedom, worth) > ALPHA:
            shrunk = (worth * typical + freedom * variance) / (worth + freedom)
            means[spec] = Mean(value, shrunk / len(samples[spec]), freedom + worth, is_shrunk=True)
    return means
