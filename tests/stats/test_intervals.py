from math import isnan, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from probe.stats.intervals import blocks, jackknife_interval, mean_interval, varies, welch_interval
from probe.stats.relations import holm

FIRST, SECOND = np.array([7.0, 9.5, 8.0, 3.0]), np.array([1.0, 2.0, 4.5])


def test_a_mean_has_scipys_t_interval():
    test = stats.ttest_1samp(FIRST, 0)
    assert mean_interval(FIRST) == pytest.approx((6.875, *test.confidence_interval(), test.pvalue))


def test_one_value_has_no_interval():
    for estimate in mean_interval(FIRST[:1]), welch_interval(7, [(nan, 0), (1, 2)]):
        assert estimate.value == 7 and isnan(estimate.low) and not estimate.significant


def test_the_jackknife_of_a_mean_counts_groups_not_rows():
    copies = np.repeat(FIRST, 10)
    estimate = jackknife_interval(lambda keep: copies[keep].mean(), np.repeat(range(4), 10))
    assert estimate == pytest.approx(mean_interval(FIRST))


def test_holm_skips_tests_not_made():
    assert holm([nan, 0.04, 0.01, 0.03]) == pytest.approx([nan, 0.06, 0.03, 0.06], nan_ok=True)


def test_a_sum_of_variances_gets_scipys_welch_interval():
    one, other = FIRST, SECOND
    parts = [(values.var(ddof=1) / len(values), len(values) - 1) for values in (one, other)]
    found, expected = (
        welch_interval(one.mean() - other.mean(), parts),
        stats.ttest_ind(one, other, equal_var=False),
    )
    assert found[1:] == pytest.approx([*expected.confidence_interval(), expected.pvalue])


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(1, 8))
def test_blocks_never_split_a_group(groups, most):
    codes = blocks(np.array(groups), most)
    assert len(set(zip(groups, codes, strict=True))) == len(set(groups))
    assert set(codes) == set(range(min(most, len(set(groups)))))


def test_rounding_is_not_variation_but_small_units_are():
    assert not varies(np.array([0.3, 0.1 + 0.2]))
    assert varies(np.array([1e-20, 2e-20]))
