"""A smooth curve of the target on one property, and the test for a peak inside its range."""

from dataclasses import dataclass

import numpy as np
from sklearn.preprocessing import SplineTransformer

from probe.stats.intervals import ALPHA, Estimate, blocks, bootstrap_counts, count, t_quantile, varies
from probe.stats.regression import polynomial

MIN_POINTS = 8
MIN_DISTINCT = 4
MIN_GROUPS_PER_SIDE = 4
MIN_GROUPS_FOR_SHAPE = 2 * MIN_GROUPS_PER_SIDE
KNOTS = 7
PENALTIES = np.logspace(1, -3.5, 10)  # per row; the first is all but a straight line
DEFAULT_PENALTY = 0.2  # for too few groups to choose one: stiff enough not to chase each of them
# Smoothing biases a curve, which no resample can see. Less of it in the resamples restores coverage.
UNDERSMOOTHING = 10
# Stricter than 5%, because the point between the two lines is chosen from the data.
SIDE_ALPHA = 0.025


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    y: np.ndarray
    r2: float
    # With too few groups to resample, these two are None.
    margin: np.ndarray | None = None  # half the width of the interval around each y
    resampled_peaks: np.ndarray | None = None


def fit_curve(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Curve | None:
    """A cubic spline whose bending is penalised as much as best predicts a left-out group.

    Everything works on each group's normal equations, so a thousand refits are one batched solve.
    """
    if len(x) < MIN_POINTS or count(x) < MIN_DISTINCT or not (varies(x) and varies(y)):
        return None
    unit = np.linspace(0, 1, 201)[:, None]
    splines = SplineTransformer(n_knots=KNOTS).fit(unit)
    basis = splines.transform((x[:, None] - x.min()) / np.ptp(x))
    centred = y - y.mean()
    codes = blocks(groups, 200)
    members = [codes == code for code in range(count(codes))]
    grams = np.array([basis[rows].T @ basis[rows] for rows in members])
    moments = np.array([basis[rows].T @ centred[rows] for rows in members])
    bending = np.diff(np.eye(basis.shape[1]), 2, axis=0)
    # The small ridge keeps a resample solvable when it holds a single value of x.
    roughness = len(x) * (bending.T @ bending + 1e-7 * np.eye(basis.shape[1]))

    def solve(weights: np.ndarray, penalty: float) -> np.ndarray:
        systems = np.tensordot(weights, grams, 1) + penalty * roughness
        return np.linalg.solve(systems, (weights @ moments)[..., None])[..., 0]

    def heldout_error(penalty: float) -> float:
        without_own_group = solve(1 - np.eye(len(members)), penalty)[codes]
        return float(np.square((basis * without_own_group).sum(axis=1) - centred).sum())

    n_groups = len(members)
    enough = n_groups >= MIN_GROUPS_FOR_SHAPE
    penalty = min(PENALTIES, key=heldout_error) if enough else DEFAULT_PENALTY
    coefficients = solve(np.ones(n_groups), penalty)
    grid, on_grid = x.min() + np.ptp(x) * unit[:, 0], splines.transform(unit)
    fitted = on_grid @ coefficients + y.mean()
    r2 = float(1 - np.square(basis @ coefficients - centred).sum() / (centred @ centred))
    if not enough:
        return Curve(grid, fitted, r2)
    draws = solve(bootstrap_counts(n_groups), penalty / UNDERSMOOTHING) @ on_grid.T
    error = draws.std(axis=0) * np.sqrt(n_groups / (n_groups - 1))
    return Curve(grid, fitted, r2, t_quantile(n_groups - 1) * error, grid[draws.argmax(axis=1)])


def find_peak(x: np.ndarray, y: np.ndarray, groups: np.ndarray, curve: Curve) -> Estimate | None:
    """The curve's highest point, if separate lines rise to it and fall from it, each beyond chance.

    A quadratic alone will not do: it bends down to fit a curve that only levels off.
    """
    if curve.resampled_peaks is None:
        return None
    peak = float(curve.x[curve.y.argmax()])
    rise, fall = (
        polynomial(x[side], y[side], groups[side], min_groups=MIN_GROUPS_PER_SIDE).term
        for side in (x <= peak, x >= peak)
    )
    if not (rise.value > 0 > fall.value and rise.p < SIDE_ALPHA and fall.p < SIDE_ALPHA):
        return None
    # Symmetric about the peak: plain percentiles of the resampled peaks cover too seldom.
    reach = float(np.quantile(np.abs(curve.resampled_peaks - peak), 1 - ALPHA))
    return Estimate(peak, max(peak - reach, float(x.min())), min(peak + reach, float(x.max())))
