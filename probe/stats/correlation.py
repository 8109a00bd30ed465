"""Correlations with the target, and among the properties."""

from collections.abc import Callable
from math import nan

import numpy as np
import pandas as pd
import scipy

from probe.stats.intervals import MIN_GROUPS, Estimate, count, jackknife_interval, varies, with_ties

# Two points always lie on a line, so their correlation of ±1 says nothing.
MIN_POINTS = 3


def _pearson(x: np.ndarray, y: np.ndarray) -> float:
    return np.corrcoef(x, y)[0, 1]


COEFFICIENTS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "pearson": _pearson,
    "spearman": lambda x, y: _pearson(scipy.stats.rankdata(x), scipy.stats.rankdata(y)),
    "kendall": lambda x, y: scipy.stats.kendalltau(x, y, method="asymptotic").statistic,
}


def correlation(kind: str, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Estimate:
    """The coefficient over all rows. Its interval is a jackknife over groups, on Fisher's z scale."""
    x, y = with_ties(x), with_ties(y)

    def coefficient(keep: np.ndarray) -> float:
        defined = keep.sum() >= MIN_POINTS and varies(x[keep]) and varies(y[keep])
        return float(COEFFICIENTS[kind](x[keep], y[keep])) if defined else nan

    value = coefficient(np.ones(len(x), dtype=bool))
    if count(groups) < MIN_GROUPS or not abs(value) < 1 - 1e-9:
        return Estimate(value)
    z = jackknife_interval(lambda keep: np.arctanh(np.clip(coefficient(keep), -0.999999, 0.999999)), groups)
    return Estimate(value, float(np.tanh(z.low)), float(np.tanh(z.high)))


def correlation_matrix(properties: pd.DataFrame) -> pd.DataFrame:
    """Pearson's r for each pair, over the rows that have both. NaN for a property that is constant."""
    moving = [name for name in properties if varies(properties[name].dropna().to_numpy())]
    matrix = properties[moving].corr(min_periods=MIN_POINTS)
    return matrix.reindex(index=properties.columns, columns=properties.columns)


def variance_inflation(properties: pd.DataFrame) -> pd.Series:
    """1 / (1 − R²) of each column on the others. Empty unless rows outnumber columns by two.

    It is infinite for a column that the others determine.
    """
    if len(properties) < properties.shape[1] + 2:
        return pd.Series(dtype=float)
    matrix = properties.corr().to_numpy()
    inflation = []
    for column in range(len(matrix)):
        others = np.arange(len(matrix)) != column
        weights = np.linalg.pinv(matrix[others][:, others], 1e-12, hermitian=True) @ matrix[others, column]
        unexplained = 1 - weights @ matrix[others, column]
        inflation.append(1 / unexplained if unexplained > 1e-9 else np.inf)
    return pd.Series(inflation, index=properties.columns, dtype=float)
