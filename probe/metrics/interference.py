"""Update robustness: how much do updates in some states raise the error in others? (Eq. 3.10.)"""

from collections.abc import Sequence

import numpy as np

from probe.metrics.sample import Sample, Undefined, metric


def update_interference(targets: np.ndarray, before: np.ndarray, after: np.ndarray) -> float:
    """The mean rise in squared TD error over one target period, both errors against the same `targets`."""
    return float(np.mean((targets - after) ** 2 - (targets - before) ** 2))


def worst_periods(per_period: Sequence[float]) -> float | None:
    """The mean of the values at or above the 90th percentile; None before the first period has ended."""
    values = np.asarray(per_period)
    return float(values[values >= np.percentile(values, 90)].mean()) if len(values) else None


def floored(interference: float | None) -> float | None:
    """Updates that only ever help count as no interference, as in the thesis's code."""
    return None if interference is None else max(interference, 0.0)


@metric("Updates in some states raised the error in others, while the agent trained.", "training")
def interference(sample: Sample) -> float:
    assert sample.origin and sample.origin.training
    recorded = floored(sample.origin.training.interference)  # a file of format 1 may hold a negative one
    if recorded is None:
        raise Undefined("needs a whole target period of training")
    return recorded
