from math import nan

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stats.runs import board, cases, runs, table

from probe.errors import ProbeError
from probe.stats.ranking import Ranking
from probe.stats.scoreboard import step_size_choices
from probe.stats.scores import near_and_far, own_scores, ranked_protocols, relative_to_scratch

# Over both seeds, 1e-3 wins the first goal (7 to 6) and 1e-4 the second (5 to 3).
SWEPT = (
    runs("relu-none-s0", [9, 2]),
    runs("relu-none-s1", [5, 4]),
    runs("relu-none-s0", [4, 7], step_size=1e-4),
    runs("relu-none-s1", [8, 3], step_size=1e-4),
)
SEEDS = ["relu-none-s0", "relu-none-s1"]


def scores(*parts):
    return board(*parts).targets["auc"]


@settings(max_examples=5)
@given(st.permutations(range(8)))
def test_the_step_size_is_chosen_per_spec_and_goal_in_any_row_order(order):
    shuffled = pd.concat(SWEPT).iloc[order]
    expected = {"relu-none-s0": 8, "relu-none-s1": 4}
    assert scores(shuffled).to_dict() == own_scores(table(shuffled), SEEDS).to_dict() == expected


def test_one_lucky_seed_does_not_carry_a_step_size():
    lucky = runs("relu-none-s0", [10, 10], step_size=1e-2), runs("relu-none-s1", [None, None], step_size=1e-2)
    assert scores(*SWEPT, *lucky).tolist() == [8, 4]


def test_only_goals_that_all_share_count_and_that_is_said():
    uneven = runs("relu-none-s0", [9, 1, 5, 0]), runs("fta-none-s0", [6, None, 4])
    assert scores(*uneven).to_dict() == {"fta-none-s0": 5, "relu-none-s0": 7}
    assert "no score on 2 of the 4 goals" in cases(*uneven).notes[0]


def test_encoders_that_share_no_goal_are_not_compared():
    with pytest.raises(ProbeError, match="share no finished task"):
        cases(runs("relu-none-s0", [9]), runs("fta-none-s0", [6], ranks=[1]))


@pytest.mark.parametrize("rank", [0, 7])
def test_one_encoder_on_other_goals_does_not_cost_the_rest_theirs(rank):
    five = [runs(f"relu-{n}-s0", [n, n, n, n + 4]) for n in range(5)]
    found = cases(*five, runs("relu-late-s0", [9], ranks=[rank]))
    assert found.y.tolist() == [1, 2, 3, 4, 5] and "that most ran: relu-late-s0." in found.notes[0]


@pytest.mark.parametrize("other", [{"head": "linear"}, {"adapter": "fine-tuned"}, {"steps": 500}])
def test_other_protocols_and_baselines_are_not_mixed_in(other):
    decoys = [runs(name, [0, 0], **other) for name in SEEDS] + [runs("scratch-relu-s0", [1])]
    assert scores(*SWEPT, *decoys).tolist() == own_scores(table(*SWEPT, *decoys), SEEDS).tolist() == [8, 4]


def test_a_stored_score_is_from_the_encoders_own_best_step_sizes():
    assert own_scores(table(*SWEPT)).tolist() == [(9 + 7) / 2, (8 + 4) / 2]
    assert own_scores(table(runs("relu-none-s0", [None]))).empty


@settings(max_examples=15)
@given(
    name=st.sampled_from(["relu-none-s2", "fta-none-s0", "scratch-relu-s0"]),
    ranks=st.lists(st.integers(0, 3), min_size=1, unique=True),
    steps=st.sampled_from([500, 100_000, 900_000]),
    step_size=st.sampled_from([1e-3, 1e-4]),
    study=st.sampled_from([[], SEEDS]),
)
def test_no_other_encoders_runs_change_a_stored_score(name, ranks, steps, step_size, study):
    other = runs(name, [10] * len(ranks), ranks=ranks, steps=steps, step_size=step_size)
    before = own_scores(table(*SWEPT), study)
    assert own_scores(table(*SWEPT, other), study)[SEEDS].to_dict() == before.to_dict()


def test_a_studys_seeds_are_scored_on_the_goals_that_they_share_if_there_are_any():
    first = runs("relu-none-s0", [9, 5, 1])
    assert own_scores(table(first, runs("relu-none-s1", [2, 4])), SEEDS).tolist() == [7, 3]
    assert own_scores(table(first, runs("relu-none-s1", [2], ranks=[5])), SEEDS).tolist() == [5, 2]


@pytest.mark.parametrize("begun", [{"relu-a-s0": 8}, {"relu-a-s0": 4, "relu-b-s0": 4}])
def test_an_interrupted_protocol_does_not_displace_the_finished_one(begun):
    finished = [runs(name, [2] * 173, steps=3000) for name in ("relu-a-s0", "relu-b-s0")]
    all_runs = table(*finished, *(runs(name, [9] * count) for name, count in begun.items()))
    assert ranked_protocols(all_runs) == ["maze-frozen-nonlinear-3000", "maze-frozen-nonlinear-100000"]
    assert own_scores(all_runs).tolist() == [2, 2]


def test_neither_a_quick_trial_nor_one_encoders_longer_runs_displace_the_main_protocol():
    five = [runs(f"relu-{n}-s0", [9, 9], ranks=[0, 172], steps=10_000) for n in range(5)]
    trial = [runs(f"relu-{n}-s0", [1] * 173, steps=500) for n in range(5)]
    assert ranked_protocols(table(*five, *trial, runs("relu-late-s0", [9])))[0].endswith("-10000")


def test_near_and_far_are_thirds():
    assert near_and_far(range(173)) == {"near": list(range(57)), "far": list(range(116, 173))}
    assert near_and_far([3]) == {"near": [3], "far": []}


def test_the_ratio_is_to_scratch_with_the_same_activation_and_head_at_its_best_step_size():
    ratios = relative_to_scratch(
        table(
            runs("relu-none-s0", [6, 3, 5]),
            runs("fta-none-s0", [6]),
            runs("scratch-relu-s0", [3, 0]),
            runs("scratch-relu-s1", [5, 0]),
            runs("scratch-relu-s0", [1], step_size=1e-5),
            runs("scratch-relu-s1", [2], step_size=1e-5),
            runs("scratch-relu-s0", [9, 9, 9], head="linear"),
        )
    )
    assert ratios[:4].tolist() == pytest.approx([1.5, nan, nan, nan], nan_ok=True)


@pytest.mark.parametrize(
    ("target", "expected"),
    [("all", [5, 7]), ("near", [9, 7]), ("far", [1, 6]), ("relative_to_scratch", [1.4, 1.5])],
)
def test_each_target(target, expected):
    made = runs("relu-a-s0", [9, 5, 1]), runs("relu-b-s0", [7, 8, 6]), runs("scratch-relu-s0", [8, 2])
    assert cases(*made, target=target).y.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "way_out"),
    [
        ("far", "--goals spread"),
        ("relative_to_scratch", "--baseline scratch"),
        ("nera", "Did you mean 'near'"),
    ],
)
def test_a_target_without_data_says_how_to_get_it(target, way_out):
    with pytest.raises(ProbeError, match=way_out):
        cases(runs("relu-none-s0", [9]), target=target)


def test_outside_encoders_are_not_silently_taken_as_independent():
    encoders = [runs(f"mine-s{n}", [n], spec=f"mine-s{n}", activation=None) for n in range(5)]
    assert "5 outside encoders count as independent" in cases(*encoders).notes[0]


def test_scratch_that_scored_nothing_is_named_as_the_cause():
    with pytest.raises(ProbeError, match="Scratch scored 0"):
        cases(runs("relu-none-s0", [9]), runs("scratch-relu-s0", [0]), target="relative_to_scratch")


def test_a_failed_run_counts_as_the_lowest_score_as_it_does_in_a_ranking():
    fragile = runs("relu-a-s0", [9, None], error=[None, "diverged"])
    assert scores(fragile, runs("relu-b-s0", [7, 3])).tolist() == [6, 5]


def test_choosing_the_step_size_on_other_seeds_removes_the_flattery():
    sweep = {1e-2: [0, 0], 1e-3: [9, 5], 1e-4: [4, 8]}
    parts = [runs(f"relu-a-s{n}", [both[n]], step_size=size) for size, both in sweep.items() for n in (0, 1)]
    row = step_size_choices(board(*parts)).iloc[0]
    assert (row["chosen_on_same_seeds"], row["chosen_on_other_seeds"]) == (7, 4.5)
    assert (row["commonest_step_size"], row["share_at_grid_edge"]) == (1e-3, 0)
    assert step_size_choices(board(*parts[2:])).loc[0, "share_at_grid_edge"] == 1
    assert step_size_choices(board(*parts[:2])).empty


def test_a_tie_is_no_win_for_the_edge_of_the_grid():
    tied = (runs("relu-a-s0", [10], step_size=size) for size in (1e-2, 1e-3, 1e-4))
    assert step_size_choices(board(*tied)).loc[0, "share_at_grid_edge"] == 0


def test_a_rainbow_row_says_once_that_it_is_fine_tuned():
    def names(learner, *specs):
        parts = (
            runs(f"{spec}-s0", [1], adapter=one)
            for spec, one in zip(specs, ("frozen", "fine-tuned"), strict=True)
        )
        return list(Ranking(table(*parts).assign(learner=learner)).rows)

    assert names("rainbow", "k3-frozen", "k3-fine-tuned") == ["k3-frozen", "k3-fine-tuned"]
    assert names("dqn", "a", "b") == ["a-s0", "b-s0 (fine-tuned)"]
