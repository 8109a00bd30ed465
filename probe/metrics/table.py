"""Properties of a whole table of features, for a maze, where every goal's optimal values are known."""

import numpy as np

from probe.metrics.kernel_ridge import (
    held_out_predictions,
    laplace_kernel,
    r_squared,
    ridge_predictions,
    tangent_kernel,
)
from probe.metrics.threads import one_blas_thread

TANGENT_PENALTY = 0.1  # stands for a limited time to learn


def table_properties(table: np.ndarray, optimal_values: np.ndarray) -> dict[str, float | None]:
    """Both have a row per state. A collapsed table has no properties."""
    if (table == table[0]).all():
        return dict.fromkeys(["feature_norm", "value_fit", "tangent_fit"])
    features, targets = table.astype(np.float64), optimal_values.reshape(len(table), -1)
    with one_blas_thread():
        generalised = held_out_predictions(laplace_kernel(features), targets)
        learned = ridge_predictions(tangent_kernel(features), targets, TANGENT_PENALTY)
    return {
        "feature_norm": float(np.linalg.norm(features, axis=1).mean()),
        "value_fit": r_squared(generalised, targets),
        "tangent_fit": r_squared(learned, targets),
    }
