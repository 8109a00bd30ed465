import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probe.metrics import THESIS_METRICS, Sample, compute_metrics
from probe.metrics.interference import floored, update_interference, worst_periods
from probe.metrics.normalization import normalized, population_maxima

# Distances: 3 between rows 0 and 1, 5 between 0 and 2, and 4 between 1 and 2.
FEATURES = np.array([[3.0, 0], [6, 0], [6, 4]])
NEXT = np.array([[3.0, 1], [6, 0], [6, 6]])
Q = np.array([[1.0, -5], [0, 1], [9, 0]])


def measured(features, next_features=None, q=None):
    return compute_metrics(Sample(features, next_features, q), THESIS_METRICS)[0]


def test_values_worked_by_hand():
    values = measured(FEATURES, NEXT, Q)
    assert values["lipschitz"] == pytest.approx((6 / 3 + 8 / 5 + 9 / 4) / 3)
    assert values["dynamics_awareness"] == pytest.approx(1 - ((1 + 0 + 2) / 3) / (2 * 12 / 9))
    # The states' values are 1, 1 and 9, so the pairs give 0, 1 / 1.01 and min(1 / 0.81, 1).
    assert values["diversity"] == pytest.approx(1 - 2 * (0 + 1 / 1.01 + 1) / 9)
    assert values["orthogonality"] == pytest.approx(1 - (1 + 2 * 6 / 52**0.5) / 3)
    assert values["sparsity"] == pytest.approx(2 / 6)


def test_interference_worked_by_hand():
    targets, before, after = np.array([1.0, 0]), np.array([0.0, 1]), np.array([3.0, 0])
    assert update_interference(targets, before, after) == ((4 - 1) + (0 - 1)) / 2
    assert worst_periods([-50, *range(1, 19), 100]) == (18 + 100) / 2
    assert worst_periods([]) is None
    assert floored(worst_periods([-3, -2, -1])) == 0


def test_scores_relative_to_a_maximum():
    population = [{"lipschitz": value, "interference": None} for value in (0.1, 0.4, 0.2)]
    scores = normalized(population[0], population_maxima(population))
    assert (scores["complexity_reduction"], scores["non_interference"]) == (0.75, None)
    assert population_maxima(population[:2]) == {}


def test_a_collapsed_representation_has_no_properties():
    values, notes = compute_metrics(Sample(np.ones((4, 3)), np.ones((4, 3)), np.ones((4, 2))), THESIS_METRICS)
    assert set(values.values()) == {None}
    assert "collapsed" in notes["diversity"]


def test_zero_vectors_count_as_orthogonal_and_are_noted():
    values, notes = compute_metrics(Sample(np.array([[0.0, 0], [1, 0], [2, 0]]), None, None), THESIS_METRICS)
    assert values["orthogonality"] == pytest.approx(2 / 3)
    assert "1 of 3" in notes["orthogonality"]


@st.composite
def transitions(draw):
    """Rows drawn from a few states, so that many repeat; far from 0, where a Gram matrix loses its digits."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    states, width = draw(st.integers(2, 8)), draw(st.integers(1, 40))
    table = (random.normal(size=(states, width)) + draw(st.sampled_from([0, 100]))).astype(np.float32)
    table[:, 1:] *= random.random((states, width - 1)) < 0.7
    rows = np.concatenate([[0, 1], random.integers(states, size=draw(st.integers(0, 20)))])
    return table[rows], table[random.integers(states, size=len(rows))], random.normal(size=(states, 4))[rows]


def by_the_equations(features, next_features, q):
    features, n = features.astype(float), len(features)
    distance = np.linalg.norm(features[:, None] - features, axis=2)
    gap = np.abs(q.max(1)[:, None] - q.max(1))
    pairs, unit = (
        list(itertools.combinations(range(n), 2)),
        features / np.linalg.norm(features, axis=1)[:, None],
    )
    return {
        "lipschitz": np.mean(
            [np.abs(q[i] - q[j]).max() / distance[i, j] if distance[i, j] else 0 for i, j in pairs]
        ),
        "dynamics_awareness": 1 - np.linalg.norm(features - next_features, axis=1).mean() / distance.mean(),
        "diversity": 1 - np.minimum(gap / gap.max() / (distance / distance.max() + 0.01), 1).mean(),
        "orthogonality": 1 - np.mean([abs(unit[i] @ unit[j]) for i, j in pairs]),
        "sparsity": np.mean(features == 0),
    }


@given(transitions())
def test_repeated_states_follow_the_equations(arrays):
    assert measured(*arrays) == pytest.approx(by_the_equations(*arrays), rel=1e-6, abs=1e-9)


@given(transitions(), st.integers(0, 99))
def test_row_order_does_not_matter(arrays, seed):
    order = np.random.default_rng(seed).permutation(len(arrays[0]))
    assert measured(*(array[order] for array in arrays)) == pytest.approx(
        measured(*arrays), rel=1e-6, abs=1e-9
    )


@given(transitions(), st.sampled_from([2.0**-10, 0.5, 1024.0]))
def test_only_lipschitz_depends_on_the_scale(arrays, scale):
    features, next_features, q = arrays
    expected = measured(*arrays)
    expected["lipschitz"] /= scale
    assert measured(features * scale, next_features * scale, q) == pytest.approx(expected, rel=1e-6, abs=1e-9)
