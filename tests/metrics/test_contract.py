"""What every metric must do."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from probe.encoders.encoder import on_maze, open_encoder
from probe.encoders.features import Features
from probe.encoders.sources import Source
from probe.metrics import METRICS, Sample, Undefined, compute_metrics

ROOT = Path(__file__).parents[2]
each_metric = pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)


@pytest.fixture(scope="module")
def agent():
    """It has all that a metric can need."""
    return next(on_maze(open_encoder(Source("example", ROOT / "checkpoints" / "example-fta.pt"))))


def test_names_are_unique():
    assert len({metric.name for metric in METRICS}) == len(METRICS)


@each_metric
def test_it_is_a_finite_number_that_leaves_its_input_alone(agent, metric):
    before = {name: array.copy() for name, array in agent.features.arrays().items()}
    value = metric(Sample.of(agent))
    assert math.isfinite(value)
    assert metric(Sample.of(agent)) == value
    np.testing.assert_equal(agent.features.arrays(), before)


@each_metric
def test_it_needs_what_it_says_and_nothing_else(agent, metric):
    bare = Sample(agent.features.features)
    if metric.needs:
        with pytest.raises(Undefined, match=r"needs|recorded"):
            metric(bare)
    else:
        assert metric(bare) == metric(Sample.of(agent))


@each_metric
def test_the_order_of_the_features_does_not_matter(agent, metric):
    order, (features, following, values) = np.arange(640)[::-1], agent.features.arrays().values()
    turned = replace(
        agent, features=Features(features[:, order], following[:, order], values), table=agent.table[:, order]
    )
    assert metric(Sample.of(turned)) == pytest.approx(metric(Sample.of(agent)), rel=1e-4)


def test_every_missing_value_has_a_reason():
    for features in (np.ones((5, 3)), np.eye(2), np.arange(4.0)[:, None]):
        values, notes = compute_metrics(Sample(features), METRICS)
        assert all(name in notes if value is None else math.isfinite(value) for name, value in values.items())


@each_metric
def test_it_is_explained(metric):
    assert metric.meaning.endswith(".")
    assert f"`{metric.name}`" in (ROOT / "docs" / "properties.md").read_text()
