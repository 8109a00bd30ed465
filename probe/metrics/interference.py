"""Update robustness: how much do updates in some states raise the error in others? (Eq. 3.10.)"""

from collections.abc import Sequence

import numpy as np


def update_interference(targets: np.ndarray, before: np.ndarray, after: np.ndarray) -> float:
    """The mean rise in squared TD error over one target period, both errors against the same `targets`."""
    return float(np.mean((targets - after) ** 2 - (targets - before) ** 2))


def interference(per_period: Sequence[float]) -> float | None:
    """The mean of the values at or above the 90th percentile; None before the first period has ended."""
    values = np.asarray(per_period)
    return float(values[values >= np.percentile(values, 90)].mean()) if len(values) else None
