"""Properties of a whole table of features, for a maze, where every goal's optimal values are known."""

import numpy as np
from scipy.linalg import helmert
from scipy.spatial.distance import pdist, squareform

from probe.properties.threads import one_blas_thread

PENALTIES = np.logspace(-8, 2, 21)  # as shares of the centred kernel's mean eigenvalue


def laplace_kernel(features: np.ndarray) -> np.ndarray:
    """On a sphere, it spans the same functions as a wide ReLU head's kernel (Chen and Xu 2021)."""
    distances = squareform(pdist(features))
    return np.exp(-distances / distances.mean())


def centred_spectrum(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without the constant direction, which leaves the intercept free of the penalty."""
    contrasts = helmert(len(kernel))
    sizes, directions = np.linalg.eigh(contrasts @ kernel @ contrasts.T)
    return sizes.clip(min=0), contrasts.T @ directions


def held_out_predictions(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row of `targets`, by kernel ridge regression on the other rows, at the best penalty."""
    sizes, directions = centred_spectrum(kernel)
    components = directions.T @ targets

    def errors(penalty: float) -> np.ndarray:
        # The usual residual / (1 − leverage) is a ratio of rounding errors at small penalties.
        inverse = 1 / (sizes + penalty * sizes.mean())
        return (directions * inverse) @ components / (directions**2 @ inverse)[:, None]

    return targets - min(map(errors, PENALTIES), key=lambda error: np.vdot(error, error))


def r_squared(predicted: np.ndarray, targets: np.ndarray) -> float:
    return float(1 - np.square(predicted - targets).sum() / np.square(targets - targets.mean(axis=0)).sum())


def table_properties(table: np.ndarray, optimal_values: np.ndarray) -> dict[str, float | None]:
    """Both have a row per state. A collapsed table has no properties."""
    if (table == table[0]).all():
        return {"feature_norm": None, "value_fit": None}
    features, targets = table.astype(np.float64), optimal_values.reshape(len(table), -1)
    with one_blas_thread():
        fit = r_squared(held_out_predictions(laplace_kernel(features), targets), targets)
    return {"feature_norm": float(np.linalg.norm(features, axis=1).mean()), "value_fit": fit}
