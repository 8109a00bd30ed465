"""Seeded studies with a known truth. analysis/calibration measures the same rates more finely."""

import numpy as np
import pytest
from scipy import stats
from stats.planted import PEAK, inverted_u, nothing, planted, plateau, saturating, simpson

from probe.stats.correlation import correlation
from probe.stats.curves import find_peak, fit_curve
from probe.stats.regression import polynomial, slope_within_groups
from probe.stats.relations import relate_all


def studies(effect, n):
    """(x, y, groups) for n independent studies."""
    samples = (planted(seed, effect) for seed in range(n))
    return [(sample.properties["p0"].to_numpy(), sample.y, sample.groups) for sample in samples]


def coverage(estimates, truth):
    return np.mean([estimate.low <= truth <= estimate.high for estimate in estimates])


@pytest.fixture(scope="module")
def null_studies():
    return studies(nothing, 200)


def test_ignoring_the_specs_would_find_effects_that_are_not_there(null_studies):
    assert np.mean([stats.pearsonr(x, y).pvalue < 0.05 for x, y, _ in null_studies]) > 0.2


@pytest.mark.parametrize(
    "term",
    [
        lambda *data: polynomial(*data).term,
        lambda *data: polynomial(*data, degree=2).term,
        slope_within_groups,
    ],
    ids=["linear", "quadratic", "within spec"],
)
def test_false_positives_are_near_five_percent(null_studies, term):
    assert 0.02 <= np.mean([term(*data).significant for data in null_studies]) <= 0.09


def test_correlation_intervals_cover(null_studies):
    assert 0.92 <= coverage([correlation("pearson", *data) for data in null_studies], 0) <= 0.98


def test_slope_intervals_cover_a_real_slope():
    assert 0.91 <= coverage([polynomial(*data).term for data in studies(lambda x: 2 * x, 100)], 2) <= 0.99


def test_an_inverted_u_is_found_where_pearson_sees_nothing():
    first, *others = relate_all(planted(0, inverted_u, n_properties=3)).values()
    assert first.correlations["pearson"].low < 0 < first.correlations["pearson"].high and not first.trends
    assert first.optimum.value == pytest.approx(PEAK, abs=0.05)
    assert 0.2 < first.optimum.low < PEAK < first.optimum.high < 0.6
    assert not any(other.optimum for other in others)


def test_peaks_are_found_and_covered():
    fits = [(data, fit_curve(*data)) for data in studies(inverted_u, 60)]
    peaks = list(filter(None, (find_peak(*data, curve) for data, curve in fits)))
    assert len(peaks) >= 54 and coverage(peaks, PEAK) >= 0.9
    assert 0.9 <= np.mean([abs(c.y - 8 - inverted_u(c.x)) < c.margin for _, c in fits]) <= 0.98


@pytest.mark.parametrize("effect", [saturating, plateau])
def test_a_curve_that_only_levels_off_has_no_peak(effect):
    data = studies(effect, 40)
    assert np.mean([polynomial(*one, degree=2).term.high < 0 for one in data]) > 0.9
    assert sum(bool(find_peak(*one, fit_curve(*one))) for one in data) <= 2


def test_a_simpson_reversal_is_flagged_and_a_plain_trend_is_not():
    reversed_ = relate_all(simpson(0))["p0"]
    assert reversed_.linear.term.low > 0 and "stratum" in reversed_.reversals
    assert reversed_.within_stratum.term.low < -2 < reversed_.within_stratum.term.high
    plain = relate_all(planted(0, lambda x: -2 * x))["p0"]
    assert plain.trends and plain.trends_within_stratum and not plain.reversals
