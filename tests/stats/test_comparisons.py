from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from stats.runs import board, runs

from probe.stats.comparisons import (
    against_scratch,
    clearly_worse,
    compare_protocols,
    on_more_goals,
    probability_of_beating,
    step_size_choices,
    summarise_specs,
)
from probe.stats.profiles import rank_profiles, transfer_curves

SEEDS = runs("relu-a-s0", [0, 1, 6, 9]), runs("relu-a-s1", [2, 3, 9, 10])


def test_mean_and_interquartile_mean_with_an_interval_over_seeds():
    row = summarise_specs(board(*SEEDS, n_goals=4)).iloc[0]
    assert (row["seeds"], row["goals"], row["near"], row["far"]) == (2, 4, 1, 9.5)
    assert (row["mean"], row["mean_high"]) == pytest.approx((5, 5 + 12.7062), abs=1e-4)
    skewed = summarise_specs(board(runs("relu-a-s0", [0, 1, 2, 9]), runs("relu-a-s1", [0, 3, 8, 10])))
    assert skewed.loc[0, "iqm"] == (1 + 2 + 3 + 8) / 4


@given(*(arrays(int, (seeds, 3), elements=st.integers(0, 4)) for seeds in (4, 2)))
def test_the_probability_of_beating_is_mann_whitneys_averaged_over_goals(ours, theirs):
    expected = stats.mannwhitneyu(ours, theirs, method="asymptotic").statistic.mean() / 8
    assert probability_of_beating(ours, theirs) == pytest.approx(expected)


def test_against_scratch_on_the_goals_both_ran():
    scratch = runs("scratch-relu-s0", [2, 1, 1]), runs("scratch-relu-s1", [4, 1, 1])
    row = against_scratch(board(*SEEDS, *scratch, runs("scratch-fta-s0", [10, 10, 10]))).iloc[0]
    assert (row["against"], row["goals"]) == ("scratch-relu", 3)
    assert (row["ratio"], row["difference"]) == pytest.approx((21 / 10, 11 / 6))
    assert row["share_of_goals"] == pytest.approx(2 / 3)
    assert row["probability_of_beating"] == pytest.approx((0.5 + 3 + 4) / 12)


def test_an_outside_encoder_meets_scratch_with_relu():
    scratch = runs("scratch-relu-s0", [4, 10]), runs("scratch-fta-s0", [5])
    joined = board(runs("mine-s0", [7], activation=None), *scratch)
    row = against_scratch(joined).iloc[0]
    assert (row["against"], row["difference"]) == ("scratch-relu", 3)
    assert joined.targets.loc["mine-s0", "relative_to_scratch"] == 7 / 4


def test_choosing_the_step_size_on_other_seeds_removes_the_flattery():
    sweep = {1e-2: [0, 0], 1e-3: [9, 5], 1e-4: [4, 8]}
    parts = [
        runs(f"relu-a-s{n}", [scores[n]], step_size=size) for size, scores in sweep.items() for n in (0, 1)
    ]
    row = step_size_choices(board(*parts)).iloc[0]
    assert (row["chosen_on_same_seeds"], row["chosen_on_other_seeds"]) == (7, 4.5)
    assert (row["commonest_step_size"], row["share_at_grid_edge"]) == (1e-3, 0)
    assert step_size_choices(board(*parts[2:])).loc[0, "share_at_grid_edge"] == 1
    assert step_size_choices(board(*SEEDS)).empty


def test_a_tie_is_no_win_for_the_edge_of_the_grid():
    tied = (runs("relu-a-s0", [10], step_size=size) for size in (1e-2, 1e-3, 1e-4))
    assert step_size_choices(board(*tied)).loc[0, "share_at_grid_edge"] == 0


def test_the_best_is_ahead_only_of_specs_beyond_the_spread_of_seeds():
    levels = {"relu-best": 9, "relu-close": 8.9, "relu-poor": 4}
    parts = [runs(f"{spec}-s{n}", [level + n / 5]) for spec, level in levels.items() for n in range(3)]
    assert clearly_worse(board(*parts), "relu-best") == ["relu-poor"]


def test_heads_are_compared_on_common_goals_each_with_its_own_scratch():
    linear = runs("relu-a-s0", [3, 5], head="linear"), runs("scratch-relu-s0", [1, 2, 9], head="linear")
    found = compare_protocols(board(*SEEDS, *linear)).set_index("head")
    assert found["mean"].to_dict() == {"linear": 4, "nonlinear": 1.5}
    assert found.loc["linear", "scratch"] == 1.5 and np.isnan(found.loc["nonlinear", "scratch"])


def test_many_ranks_are_averaged_in_bins():
    profiles, width = rank_profiles(board(runs("relu-a-s0", np.arange(173) / 20)))
    assert width == 5 and profiles.iloc[1][["rank", "score"]].tolist() == pytest.approx([7, 0.35])


def test_learning_curves_are_means_over_the_goals_that_scratch_also_ran():
    found = board(
        runs("relu-a-s0", [1, 2], curve=["0 1", "1 1"]),
        runs("relu-a-s1", [0.5, 2], curve=["0.5 0", "1 1"]),
        runs("scratch-relu-s0", [0.1], curve=["0 0.1"]),
        n_goals=6,
    )
    assert transfer_curves(found)["near"]["representation", "relu"].to_dict() == {50_000: 0.25, 100_000: 0.5}


def test_the_shared_goals_are_set_against_all_that_a_representation_ran():
    table = on_more_goals(board(runs("relu-a-s0", [1, 3, 5, 11]), runs("relu-b-s0", [4, 4]), n_goals=4))
    [row] = table.to_dict("records")
    assert (row["name"], row["goals"], row["mean"]) == ("relu-a-s0", 4, 5)
    assert (row["shared_goals"], row["shared_mean"]) == (2, 2)
    every_draw = [np.mean(pair) for pair in combinations([1, 3, 5, 11], 2)]
    assert row["sd_of_shared_mean"] == pytest.approx(np.std(every_draw))
    assert on_more_goals(board(*SEEDS, n_goals=4)).empty


def test_goals_that_only_one_agent_ran_stay_out_of_the_means_by_rank():
    found = board(runs("relu-a-s0", np.arange(173) / 20), runs("relu-a-s1", [4, 8], ranks=[0, 100]))
    profiles, width = rank_profiles(found)
    assert width == 1 and profiles[["rank", "score"]].to_numpy().tolist() == [[0, 2], [100, 6.5]]
