from math import nan

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stats.runs import runs, study, table

from probe.errors import ProbeError
from probe.stats.scores import relative_to_scratch, transfer_scores

# Over both seeds, 1e-3 wins the first goal (7 to 6) and 1e-4 the second (5 to 3).
SWEPT = table(
    runs("relu-none-s0", [9, 2]),
    runs("relu-none-s1", [5, 4]),
    runs("relu-none-s0", [4, 7], step_size=1e-4),
    runs("relu-none-s1", [8, 3], step_size=1e-4),
)


@settings(max_examples=5)
@given(st.permutations(range(len(SWEPT))))
def test_the_step_size_is_chosen_per_spec_and_goal_in_any_row_order(order):
    assert transfer_scores(SWEPT.iloc[order]).to_dict() == {"relu-none-s0": 8, "relu-none-s1": 4}


def test_one_lucky_seed_does_not_carry_a_step_size():
    lucky = runs("relu-none-s0", [10, 10], step_size=1e-2), runs("relu-none-s1", [None, None], step_size=1e-2)
    assert transfer_scores(table(SWEPT, *lucky)).tolist() == [8, 4]


def test_only_goals_that_all_share_count_and_that_is_said():
    uneven = runs("relu-none-s0", [9, 1, 5, 0]), runs("fta-none-s0", [6, None, 4])
    assert transfer_scores(table(*uneven)).to_dict() == {"fta-none-s0": 5, "relu-none-s0": 7}
    assert "no score on 2 of the 4 goals" in study(*uneven).sample().notes[0]


def test_with_no_shared_goal_or_no_run_there_is_no_score():
    apart = table(runs("relu-none-s0", [9]), runs("fta-none-s0", [6], ranks=[1]))
    assert transfer_scores(apart).isna().tolist() == [True, True]
    assert transfer_scores(pd.DataFrame()).empty and relative_to_scratch(pd.DataFrame()).empty


@pytest.mark.parametrize("other", [{"head": "linear"}, {"encoder": "fine-tuned"}, {"steps": 500}])
def test_other_protocols_and_baselines_are_not_mixed_in(other):
    decoys = runs("relu-none-s0", [0, 0], **other), runs("scratch-relu-s0", [1])
    assert transfer_scores(table(SWEPT, *decoys)).tolist() == [8, 4]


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
    found = study(runs("relu-a-s0", [9, 5, 1]), runs("relu-b-s0", [7, 8, 6]), runs("scratch-relu-s0", [8, 2]))
    assert found.sample(target).y.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "way_out"),
    [("far", "--goals spread"), ("relative_to_scratch", "--baselines"), ("nera", "Did you mean 'near'")],
)
def test_a_target_without_data_says_how_to_get_it(target, way_out):
    with pytest.raises(ProbeError, match=way_out):
        study(runs("relu-none-s0", [9])).sample(target)


def test_outside_encoders_are_not_silently_taken_as_independent():
    encoders = [runs(f"mine-s{n}", [n], spec=f"mine-s{n}", activation=None) for n in range(5)]
    assert "5 outside encoders count as independent" in study(*encoders).sample().notes[0]


def test_scratch_that_scored_nothing_is_named_as_the_cause():
    with pytest.raises(ProbeError, match="Scratch scored 0"):
        study(runs("relu-none-s0", [9]), runs("scratch-relu-s0", [0])).sample("relative_to_scratch")
