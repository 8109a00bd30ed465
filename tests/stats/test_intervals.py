from math import isnan, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from probe.stats.intervals import blocks, holm, jackknife_interval, mean_interval, varies
from probe.stats.shrinkage import Mean

FIRST, SECOND = np.array([7.0, 9.5, 8.0, 3.0]), np.array([1.0, 2.0, 4.5])


def test_a_mean_has_scipys_t_interval():
    test = stats.ttest_1samp(FIRST, 0)
    assert mean_interval(FIRST) == pytest.approx((6.875, *test.confidence_interval(), test.pvalue))


def test_a_difference_has_scipys_welch_interval():
    test = stats.ttest_ind(FIRST, SECOND, equal_var=False)
    expected = (4.375, *test.confidence_interval(), test.pvalue)
    assert Mean.of(FIRST).minus(Mean.of(SECOND)) == pytest.approx(expected)


def test_one_value_has_no_interval():
    for estimate in mean_interval(FIRST[:1]), Mean.of(FIRST[:1]).minus(Mean.of(np.zeros(3))):
        assert estimate.value == 7 and isnan(estimate.low) and not estimate.significant


def test_the_jackknife_of_a_mean_counts_groups_not_rows():
    copies = np.repeat(FIRST, 10)
    estimate = jackknife_interval(lambda keep: copies[keep].mean(), np.repeat(range(4), 10))
    assert estimate == pytest.approx(mean_interval(FIRST))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_bounds_each_p_value_and_keeps_their_order(p_values):
    raw, corrected = np.array(p_values), np.array(holm(p_values))
    assert (raw <= corrected).all() and (corrected <= np.minimum(raw * len(raw), 1)).all()
    assert (np.diff(corrected[raw.argsort()]) >= 0).all()


def test_holm_matches_statsmodels_and_skips_tests_not_made():
    made = [0.04, 0.01, 0.6, 0.03, 0.01, 0.7]
    corrected = holm([nan, *made])
    assert isnan(corrected[0]) and corrected[1:] == pytest.approx(multipletests(made, method="holm")[1])


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(1, 8))
def test_blocks_never_split_a_group(groups, most):
    codes = blocks(np.array(groups), most)
    assert len(set(zip(groups, codes, strict=True))) == len(set(groups))
    assert set(codes) == set(range(min(most, len(set(groups)))))


def test_rounding_is_not_variation_but_small_units_are():
    assert not varies(np.array([0.3, 0.1 + 0.2]))
    assert varies(np.array([1e-20, 2e-20]))
