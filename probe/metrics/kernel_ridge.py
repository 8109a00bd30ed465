"""Kernel ridge regression with a free intercept, and the kernels that stand for the value head."""

import numpy as np
import scipy

from probe.constants import HIDDEN
from probe.tasks.maze import MOVES

PENALTIES = np.logspace(-8, 2, 21)  # as shares of the centred kernel's mean eigenvalue


def laplace_kernel(features: np.ndarray) -> np.ndarray:
    """On a sphere, it spans the same functions as a wide ReLU head's kernel (Chen and Xu 2021)."""
    distances = scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(features))
    return np.exp(-distances / distances.mean())


def tangent_kernel(features: np.ndarray) -> np.ndarray:
    """The neural tangent kernel of the value head, for many units and Gaussian Xavier weights."""
    products = features @ features.T
    tangent, covariance = products + 1, products * 2 / (features.shape[1] + HIDDEN)
    for gain in (1, 2 * HIDDEN / (HIDDEN + len(MOVES))):
        lengths = np.outer(*[np.sqrt(covariance.diagonal()) + 1e-12] * 2)
        angles = np.arccos((covariance / lengths).clip(-1, 1))
        both_on = (np.pi - angles) / (2 * np.pi)
        outputs = lengths * (np.sin(angles) / (2 * np.pi) + both_on * np.cos(angles))
        tangent, covariance = gain * both_on * tangent + HIDDEN * outputs + 1, gain * outputs
    return tangent


def centred_spectrum(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without the constant direction, which leaves the intercept free of the penalty."""
    contrasts = scipy.linalg.helmert(len(kernel))
    sizes, directions = np.linalg.eigh(contrasts @ kernel @ contrasts.T)
    return sizes.clip(min=0), contrasts.T @ directions


def ridge_predictions(kernel: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """`targets`, by kernel ridge regression on all of their rows.

    `penalty` is a share of the kernel's mean diagonal.
    """
    sizes, directions = centred_spectrum(kernel)
    kept = sizes / (sizes + penalty * kernel.diagonal().mean())
    return targets.mean(axis=0) + (directions * kept) @ (directions.T @ targets)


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
