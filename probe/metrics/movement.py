"""How far the features move when the same states look different."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from probe.data.transitions import Transitions
from probe.encoders.encoding import encode
from probe.metrics.sample import Metric, Sample, Undefined

PREFIX = "movement:"
MEANING = "The features move far under this shift. At 1, they move as far as they lie from their mean."


def movement(features: np.ndarray, shifted: np.ndarray) -> float:
    """√(Σ‖shifted − features‖² / Σ‖features − mean‖²), for two arrays (N, d) of the same N states."""
    if (features == features[0]).all():
        raise Undefined("needs features that differ between the states")
    moved = np.square(shifted - features).sum(dtype=float) / len(features)
    return float(np.sqrt(moved / features.var(axis=0, dtype=float).sum()))


def movements(usual: Transitions, shifted: Mapping[str, Transitions]) -> list[Metric]:
    """A metric for each other way to see the `usual` states."""

    def features_of(sample: Sample, states: Transitions) -> np.ndarray:
        assert sample.origin and sample.origin.agent
        return next(encode(sample.origin.agent, states, [sample.origin.layer])).features.features

    latest: list[tuple[Sample, np.ndarray]] = []  # so that the usual states are encoded once for all shifts

    def compute(states: Transitions, sample: Sample) -> float:
        if not latest or latest[0][0] is not sample:
            latest[:] = [(sample, features_of(sample, usual))]
        return movement(latest[0][1], features_of(sample, states))

    return [
        Metric(PREFIX + name, MEANING, partial(compute, one), ("network",)) for name, one in shifted.items()
    ]
