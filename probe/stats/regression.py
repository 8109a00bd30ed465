"""Least squares with errors clustered by group."""

from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from probe.stats.intervals import MIN_GROUPS, Estimate, count, standardised, t_interval, varies

# The small-sample covariance refits once per group. Past this many, the plain one agrees with it.
MOST_JACKKNIFED = 500


class Fit(NamedTuple):
    term: Estimate = Estimate()  # the coefficient of the highest power
    r2: float = nan


def polynomial(
    x: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    degree: int = 1,
    strata: np.ndarray | None = None,
    min_groups: int = MIN_GROUPS,
) -> Fit:
    """Fit y on the powers of x, with one intercept per stratum."""
    if strata is None:
        strata = np.zeros(len(x), dtype=int)
    else:
        # A stratum of one group compares no groups, and its intercept could not be jackknifed.
        keep = pd.Series(groups).groupby(strata).transform("nunique").to_numpy() > 1
        x, y, groups, strata = x[keep], y[keep], groups[keep], strata[keep]
    if not (varies(x) and varies(y)):
        return Fit()
    powers = standardised(x)[:, None] ** np.arange(1, degree + 1)
    design = np.column_stack([strata[:, None] == np.unique(strata), powers])
    fit = _clustered(design, standardised(y), groups, min_groups)
    return fit._replace(term=fit.term.scaled(float(y.std() / x.std() ** degree)))


def slope_within_groups(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Estimate:
    """The slope among the seeds of one group, pooled over the groups in which x varies."""
    by_group = pd.DataFrame({"x": x, "y": y}).groupby(groups)
    spread = (by_group.transform("max") - by_group.transform("min")).to_numpy()
    moves = spread > 1e-10 * np.abs([x, y]).max(axis=1)
    keep = moves[:, 0]
    if not moves[keep, 1].any():
        return Estimate()
    dx, dy = (np.column_stack([x, y]) - by_group.transform("mean").to_numpy())[keep].T
    fit = _clustered(dx[:, None] / dx.std(), dy / dy.std(), groups[keep], MIN_GROUPS)
    return fit.term.scaled(float(dy.std() / dx.std()))


def _clustered(design: np.ndarray, y: np.ndarray, groups: np.ndarray, min_groups: int) -> Fit:
    """The last column's coefficient. `y` is centred."""
    n_columns = design.shape[1]
    if len(y) <= n_columns or np.linalg.cond(design) >= 1e7:
        return Fit()
    model = OLS(y, design)
    plain = model.fit()
    described = Fit(Estimate(float(plain.params[-1])), float(1 - plain.ssr / (y @ y)))
    codes = np.unique(groups, return_inverse=True)[1]
    if count(codes) < min_groups or _rests_on_one_group(design, codes):
        return described
    if described.r2 > 1 - 1e-14:  # an exact fit, whose error would be 0 / 0
        value = described.term.value
        return Fit(Estimate(value, value, value, 0.0 if abs(value) > 1e-7 else 1.0), 1.0)
    if count(codes) <= MOST_JACKKNIFED:
        error = _jackknifed_error(design, plain.resid, codes)
    else:
        error = float(model.fit(cov_type="cluster", cov_kwds={"groups": codes}).bse[-1])
    return Fit(t_interval(described.term.value, error, count(codes) - 1), described.r2)


def _jackknifed_error(design: np.ndarray, residuals: np.ndarray, codes: np.ndarray) -> float:
    """CRV3: from how the last coefficient moves as each group is left out. statsmodels 0.14 lacks it."""
    basis, triangle = np.linalg.qr(design)
    moves = []
    for code in range(count(codes)):
        own = basis[codes == code]
        move = np.linalg.solve(np.eye(len(triangle)) - own.T @ own, own.T @ residuals[codes == code])
        moves.append(move[-1] / triangle[-1, -1])
    return float(np.sqrt((len(moves) - 1) * np.square(moves).mean()))


def _rests_on_one_group(design: np.ndarray, codes: np.ndarray) -> bool:
    """Whether some group alone decides a coefficient, so that nothing shows how sure it is."""
    basis = np.linalg.qr(design)[0]
    leverage = np.bincount(codes, np.square(basis).sum(axis=1))
    return any(np.linalg.norm(basis[codes == code], 2) > 1 - 1e-9 for code in np.flatnonzero(leverage > 0.99))
