"""The sentences say what the numbers allow, and no more."""

import pytest
from scipy.stats import spearmanr
from stats.planted import cases_of, inverted_u, one_apart, planted, planted_table, saturating, simpson

from probe.report.measure_findings import measure_findings
from probe.report.measured import PropertyEvidence
from probe.report.property_findings import property_findings
from probe.stats.analysis import Analysis
from probe.stats.models import JointFit, fit_jointly
from probe.stats.relations import relate_all


def about_properties(sample, jointly=False):
    joint = fit_jointly(sample) if jointly else JointFit([], sample.groups[:0])
    analysis = Analysis(sample, relate_all(sample), joint)
    return " ".join(property_findings(analysis))


def driven_by_activation(n_specs=33):
    table = planted_table(0, n_specs=n_specs)
    level = table["spec"] % 3
    return cases_of(table.assign(p0=table["p0"] + level, auc=table["auc"] + 2 * level))


@pytest.mark.parametrize(
    ("sample", "said", "unsaid"),
    [
        (planted(0), "No clear relation to transfer was found for p0", "goes with"),
        (planted(0, lambda x: -2 * x), "Higher p0 goes with lower transfer", "curved"),
        (planted(0, inverted_u), "Middling p0 does best: transfer rises to a peak near 0.", "Higher"),
        (planted(0, saturating), "curved, with no clear peak", "Middling"),
        (simpson(0), "reverses (Simpson's paradox)", "This holds"),
        (driven_by_activation(), "it may reflect the activation", "This holds"),
        (planted(0, lambda x: 9 * x, n_specs=4), "20 encoders of 4 specs cannot show", "Higher"),
    ],
    ids=["no effect", "trend", "peak", "saturation", "reversal", "confounded", "four specs"],
)
def test_property_findings(sample, said, unsaid):
    text = about_properties(sample)
    assert said in text and unsaid not in text


def test_a_property_that_only_reveals_the_activation_does_not_beat_it():
    text = about_properties(driven_by_activation(9), jointly=True)
    assert "the properties predict transfer" in text and "do not clearly beat that" in text


def test_near_duplicates_are_named():
    sample = cases_of(planted_table(0, n_specs=6).eval("twin = 1 - p0"))
    assert "p0 with twin (r = -1.00)" in about_properties(sample)


def test_a_reversal_inside_one_activation_is_stated():
    cases = one_apart(0, -2)
    text, fta = about_properties(cases), cases.strata == "fta"
    rho = spearmanr(cases.properties["p0"][fta], cases.y[fta]).statistic
    assert "reverses" not in about_properties(one_apart(0, 2))
    assert "Higher p0 goes with higher" in text and "This holds" not in text
    assert f"it reverses within fta (Spearman {rho:.2f})" in text


def test_a_reversal_among_the_seeds_of_one_group_is_stated():
    table = planted_table(0, lambda x: 8 * x, n_specs=8, n_seeds=12).drop(columns="activation")
    own = table["spec"] == 3
    table.loc[own, "auc"] -= 40 * (table.loc[own, "p0"] - table.loc[own, "p0"].mean())
    assert "it reverses within method3 (" in about_properties(
        cases_of(table.assign(spec="method" + table["spec"].astype(str)))
    )


def test_only_what_stands_out_is_named():
    def about(*documents):
        return " ".join(measure_findings(PropertyEvidence.of_documents(documents)))

    first = {"name": "a", "sparsity": 0.2, "srank": 10, "srank_sd": 3, "dormant_ratio": 0.01}
    assert about(first).startswith("Nothing stands out")
    assert about(first, first | {"name": "b", "sparsity": 0.21, "srank": 15}) == "No property stands out."
    text = about(first, first | {"name": "b", "sparsity": 0.8, "dormant_ratio": 0.5})
    assert "In b, 50% of the units" in text and "sparsity (from 0.200 in a to 0.800 in b)" in text
    assert "srank (10.0 against 30.0)" in about(first | {"untrained": {"srank": 30, "sparsity": 0.2}})
