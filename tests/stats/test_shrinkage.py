import numpy as np
import pytest
from stats.planted import seeds_of_specs
from stats.runs import board, runs

from probe.stats.comparisons import against_scratch, behind, contenders, planned_differences, summarise_specs
from probe.stats.shrinkage import Mean, shrunk_means


@pytest.mark.parametrize("spread", [0, 1])
def test_equal_specs_are_covered_and_seldom_told_apart(spread):
    random = np.random.default_rng(1)
    studies = [shrunk_means(seeds_of_specs(random, spread, specs=10)) for _ in range(60)]
    estimates = [mean.estimate for study in studies for mean in study.values()]
    assert 0.925 < np.mean([one.low <= 0 <= one.high for one in estimates]) < 0.985
    pairs = [study[f"s{n}"].minus(study[f"s{n + 1}"]) for study in studies for n in range(0, 10, 2)]
    assert np.mean([one.significant for one in pairs]) < 0.08
    assert np.mean([len(contenders(study)) for study in studies]) > 9.5
    assert sum(bool(behind(one, max(one, key=lambda spec: one[spec].value))) for one in studies) <= 5


def test_alike_specs_lend_freedom_but_not_to_a_noisy_one_or_a_single_seed():
    samples = {f"s{n}": np.array([-1, 0, 1]) * (1 + n / 50) for n in range(12)}
    means = shrunk_means(samples | {"noisy": np.array([-6.0, 0, 6]), "lone": np.array([2.0])})
    assert means["s0"].freedom == 6 and means["s0"].estimate.high < 0.8 * Mean.of(samples["s0"]).estimate.high
    assert means["noisy"] == Mean(0, 12, 2)
    assert np.isnan(means["lone"].estimate.low)
    few = dict(list(samples.items())[:4])
    assert shrunk_means(few) == {spec: Mean.of(values) for spec, values in few.items()}


def test_a_spec_can_drop_out_of_contention_before_any_pair_is_clear():
    means = {f"s{n}": Mean(9, 0.5, 50) for n in range(19)} | {"poor": Mean(5.6, 0.5, 50)}  # p = 0.001
    assert behind(means, "s0") == [] and contenders(means) == list(means)[:-1]


def test_each_goal_of_scratch_adds_freedom():
    assert Mean.of_independent(np.array([[0.0, 4], [2, 6]]))[:3] == pytest.approx((3, 0.5, 2))
    ours = runs("relu-a-s0", [9, 9]), runs("relu-a-s1", [9, 9])
    found = against_scratch(board(*ours, runs("scratch-relu-s0", [0, 4]), runs("scratch-relu-s1", [2, 6])))
    assert found.loc[0, "difference_high"] == pytest.approx(6 + 4.30265 * 0.5**0.5)


def test_a_planned_difference_is_not_corrected_for_pairs_that_nobody_asked_about():
    levels = {"relu-none": 5, "relu-mine": 8, "relu-other": 7.5}
    found = board(*(runs(f"{spec}-s{n}", [level + n]) for spec, level in levels.items() for n in range(3)))
    usual = planned_differences(found)
    assert usual[["spec", "against", "difference"]].iloc[0].tolist() == ["relu-mine", "relu-none", 3]
    (asked,) = planned_differences(found, ["relu-none", "relu-mine"]).to_dict("records")
    assert asked["p_holm"] == asked["p_value"] == pytest.approx(0.02131, abs=1e-5)  # t = 3.674 on 4
    assert usual.loc[0, "p_holm"] == pytest.approx(2 * asked["p_value"])


def test_the_checkpoints_of_one_run_are_one_seed():
    parts = [runs(f"relu-a-s{n}", [n // 3 + n / 100], series=f"run{n // 3}") for n in range(6)]
    row = summarise_specs(board(*parts)).iloc[0]
    assert (row["seeds"], row["mean_high"]) == (2, pytest.approx(0.525 + 12.7062 * 0.515, abs=1e-3))
