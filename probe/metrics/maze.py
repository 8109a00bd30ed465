"""Metrics of a maze's whole table of features. There, every goal's optimal values are known."""

import numpy as np

from probe.metrics import kernel_ridge as ridge
from probe.metrics.sample import Sample, metric
from probe.tasks.goals import optimal_values

TANGENT_PENALTY = 0.1  # stands for a limited time to learn


def _table(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Each state's features (S, d), and its optimal values for every action and goal."""
    origin = sample.origin
    assert origin and origin.maze and origin.table is not None
    return origin.table.astype(np.float64), optimal_values(origin.maze).reshape(len(origin.table), -1)


@metric("Feature vectors are long.", "maze")
def feature_norm(sample: Sample) -> float:
    """The mean of ‖φ‖ over the states."""
    return float(np.linalg.norm(_table(sample)[0], axis=1).mean())


@metric("A state's values can be told from those of states with similar features.", "maze")
def value_fit(sample: Sample) -> float:
    """The R² of kernel ridge regression with a Laplace kernel, on each state left out."""
    features, targets = _table(sample)
    return ridge.r_squared(ridge.held_out_predictions(ridge.laplace_kernel(features), targets), targets)


@metric("A new value head would soon fit every goal's values.", "maze")
def tangent_fit(sample: Sample) -> float:
    """The R² of kernel ridge regression with the head's tangent kernel, on the states it was fitted to."""
    features, targets = _table(sample)
    return ridge.r_squared(
        ridge.ridge_predictions(ridge.tangent_kernel(features), targets, TANGENT_PENALTY), targets
    )
