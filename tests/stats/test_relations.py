from math import isnan

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from stats.planted import cases_of, inverted_u, planted_table
from statsmodels.stats.outliers_influence import variance_inflation_factor

from probe.stats.correlation import correlation, variance_inflation
from probe.stats.relations import relate

TABLE = planted_table(1, lambda x: x + inverted_u(x), n_specs=12, n_seeds=3).iloc[1:]


def relation_in(table):
    return relate(cases_of(table), "p0")


@pytest.fixture(scope="module")
def relation():
    return relation_in(TABLE)


def test_correlations_match_scipy_with_ties():
    tied = TABLE.round(1)
    found = relation_in(tied).correlations
    for kind, test in {
        "pearson": stats.pearsonr,
        "spearman": stats.spearmanr,
        "kendall": stats.kendalltau,
    }.items():
        assert found[kind].value == pytest.approx(test(tied["p0"], tied["auc"]).statistic)
        assert -1 < found[kind].low < found[kind].value < found[kind].high < 1


@pytest.mark.parametrize(
    ("fit", "formula", "term"),
    [
        ("linear", "auc ~ p0", "p0"),
        ("quadratic", "auc ~ p0 + I(p0 ** 2)", "I(p0 ** 2)"),
        ("within_stratum", "auc ~ p0 + activation", "p0"),
    ],
)
def test_errors_equal_those_from_refitting_without_each_spec(relation, fit, formula, term):
    whole = smf.ols(formula, TABLE).fit()
    value = whole.params[term]
    refits = np.array([smf.ols(formula, TABLE[TABLE["spec"] != n]).fit().params[term] for n in range(12)])
    error = np.sqrt(11 / 12 * np.square(refits - value).sum())
    expected = (value, *stats.t.interval(0.95, 11, value, error), 2 * stats.t.sf(abs(value) / error, 11))
    assert getattr(relation, fit).term == pytest.approx(expected)
    assert getattr(relation, fit).r2 == pytest.approx(whole.rsquared)


def test_the_slope_within_specs_is_that_of_one_intercept_per_spec(relation):
    expected = smf.ols("auc ~ p0 + C(spec)", TABLE).fit().params["p0"]
    assert relation.within_group.value == pytest.approx(expected)


def test_copies_of_the_seeds_add_no_certainty(relation):
    copied = relation_in(pd.concat([TABLE] * 5))
    assert copied.linear.term == pytest.approx(relation.linear.term)
    assert copied.correlations["pearson"][:3] == pytest.approx(relation.correlations["pearson"][:3])


@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(-12, 12), st.integers(-12, 12))
def test_row_order_and_units_do_not_matter(relation, seed, x_power, y_power):
    x_unit, y_unit = 10.0**x_power, 10.0**y_power
    table = TABLE.assign(p0=(TABLE["p0"] + 5) * x_unit, auc=TABLE["auc"] * y_unit)
    changed = relation_in(table.sample(frac=1, random_state=seed))
    assert changed.linear.term.scaled(x_unit / y_unit) == pytest.approx(relation.linear.term)
    assert changed.quadratic.term.p == pytest.approx(relation.quadratic.term.p)
    assert changed.correlations["kendall"][:3] == pytest.approx(relation.correlations["kendall"][:3])
    assert changed.curve.y / y_unit == pytest.approx(relation.curve.y)
    assert changed.curve.margin / y_unit == pytest.approx(relation.curve.margin)


def test_four_specs_are_described_but_not_tested():
    found = relation_in(TABLE[TABLE["spec"] < 4])
    assert -1 < found.correlations["pearson"].value < 1
    assert isnan(found.correlations["pearson"].low) and isnan(found.linear.term.p)
    assert found.notes == ["Intervals and tests need 5 specs or more."]


def test_a_slope_that_one_spec_decides_is_not_tested():
    found = relation_in(TABLE.assign(p0=1.0 * (TABLE["spec"] == 3)))
    assert isnan(found.linear.term.p) and "all specs but one" in found.notes[0]


def test_variance_inflation_matches_statsmodels():
    x = planted_table(0, n_properties=3)[["p0", "p1", "p2"]].eval("p2 = p0 + p1 + p2 / 5")
    expected = [variance_inflation_factor(x.assign(one=1).to_numpy(), column) for column in range(3)]
    assert variance_inflation(x).tolist() == pytest.approx(expected)
    assert np.isinf(variance_inflation(x.eval("p2 = p0 - p1"))).all()


@pytest.mark.parametrize("kind", ["spearman", "kendall"])
def test_rounding_breaks_no_tie(kind):
    """In each half, the property is the same but for its last digits, and those rise with the score."""
    scores = np.arange(8.0)
    noisy = np.repeat([1000 / 56, 1e-14], 4) * (1 + 1e-15 * scores)
    worked = {"spearman": -8 / np.sqrt(84), "kendall": -16 / np.sqrt(16 * 28)}
    assert correlation(kind, noisy, scores, np.arange(8)).value == pytest.approx(worked[kind])
