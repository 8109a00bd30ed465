"""Several checkpoints of each run, and the user's own scores for them."""

import numpy as np
import pandas as pd
import pytest
from stats.planted import drifting_runs

from probe.errors import ProbeError
from probe.report.figures.series import band_over_runs
from probe.stats.cases import Columns, choose_cases, series_of
from probe.stats.relations import relate_all
from probe.stats.user_scores import join_scores

MEASURED = pd.DataFrame(
    [
        (f"{spec}/s{seed}/m_{step}", f"/logs/{spec}/s{seed}/m_{step}.zip", spec, seed, step, step / 100)
        for spec in ("a", "b")
        for seed in (0.0, 1.0)
        for step in (10, 20)
    ],
    columns=["name", "path", "spec", "seed", "step", "sparsity"],
).assign(encoder_id=list("01234567"))


def test_a_shared_drift_is_no_finding_once_the_step_is_held_fixed():
    cases = [choose_cases(drifting_runs(seed), Columns("score")) for seed in range(20)]
    assert (cases[0].group_column, cases[0].stratum_column, len(set(cases[0].groups))) == (
        "series",
        "step",
        6,
    )
    relations = [relate_all(one)["p0"] for one in cases]
    assert sum(one.linear.term.value > 0 for one in relations) >= 17
    assert sum(one.within_stratum.term.significant for one in relations) <= 2


def test_many_checkpoints_of_few_runs_get_no_test():
    cases = choose_cases(drifting_runs(0, effect=5, runs=2, steps=30), Columns("score"))
    assert np.isnan(relate_all(cases)["p0"].linear.term.p)


def test_a_bare_table_has_runs_where_one_seed_has_several_steps():
    table = pd.DataFrame({"spec": list("aaaabb"), "seed": [0, 0, 1, 1, 0, 0], "step": [1, 2] * 3})
    assert series_of(table).tolist() == [0, 0, 1, 1, 2, 2]
    assert len(set(series_of(table.drop(columns="seed").assign(step=range(6))))) == 6


def test_a_run_is_interpolated_only_within_its_own_range():
    rows = pd.DataFrame({"series": [0, 0, 1, 1], "step": [0, 40, 10, 50], "x": [0.0, 4, 5, 9]})
    band = band_over_runs(rows, "step", "x")
    assert band.to_numpy().tolist() == [[0, 0, 0], [3, 1, 5], [6, 4, 8], [9, 9, 9]]


def joined(**columns):
    return join_scores(MEASURED, pd.DataFrame(columns), None, {})


@pytest.mark.parametrize(
    "keys",
    [
        {"spec": ["B"], "seed": [1], "step": [10]},
        {"name": [None], "spec": ["ｂ"], "seed": [1], "step": [10]},
        {"method": ["b"], "seed": [1], "timesteps": [10.0]},
        {"name": ["b"], "seed": [1], "step": [10]},
        {"name": ["b/s1.0/m_10"]},
        {"checkpoint": [".\\logs\\b\\s1.0\\m_10.zip"]},
    ],
)
def test_a_score_finds_its_checkpoint(keys):
    assert joined(**keys, reward=[7]).rows["reward"].dropna().to_dict() == {6: 7}


def test_what_is_left_over_is_counted_and_named():
    found = joined(spec=list("aaacb"), seed=[0] * 5, step=[10, 10, 30, 10, 20], reward=[1, 2, 3, 4, None])
    assert found.rows["reward"].dropna().to_dict() == {0: 1.5}
    assert found.unmatched == ["spec=a seed=0 step=30", "spec=c seed=0 step=10"]
    for part in ("2 of 4 scores match no", "7 of 8 representations", "1 row(s)", "their mean"):
        assert part in " ".join(found.notes)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (
            {"spec": ["a"], "seed": [0], "reward": [1]},
            "fits 2 representations. Give the scores the column.s. step",
        ),
        ({"name": ["m_10"], "reward": [1]}, "fits 4"),
        ({"spec": ["z"], "seed": [0], "step": [10], "reward": [1]}, "spec=z seed=0 step=10.*spec=a"),
        ({"name": [], "reward": []}, "no rows"),
        ({"who": ["a"], "reward": [1]}, "need a column `name`"),
        ({"name": ["x"], "reward": [1], "length": [2]}, "--target"),
        ({"name": ["x"], "sparsity": [1]}, "Rename"),
        ({"spec": ["a"], "seed": ["s0"], "reward": [1]}, "plain numbers"),
    ],
)
def test_scores_that_cannot_be_placed_are_refused(columns, cause):
    with pytest.raises(ProbeError, match=cause):
        joined(**columns)


def scores_of(names, **columns):
    measured = pd.DataFrame({"name": names, "encoder_id": names, "seed": range(len(names)), "step": 10})
    rows = join_scores(measured.assign(sparsity=0.5), pd.DataFrame(columns), "reward", {}).rows
    return rows.set_index("name")["reward"].dropna().to_dict()


@pytest.mark.parametrize(
    ("columns", "right"),
    [
        ({"name": ["p0", "q0", "p1", "q1"], "seed": [0, 0, 1, 1]}, {"p0": 1, "p1": 3}),
        ({"name": ["p0", "q1", "q2", "q3"], "seed": [0, 1, 2, 3]}, {"p0": 1}),
        ({"name": ["p0", "p0", "p1", "p1"], "step": [10, 20, 20, 10]}, {"p0": 1, "p1": 4}),
        ({"name": ["p0", "p0", "p1", "p1"], "seed": [70, 71, 70, 71]}, {"p0": 1.5, "p1": 3.5}),
        ({"name": ["calm-sky", "red-fox", "old-oak", "icy-bay"], "seed": [1, 0, 2, 3]}, {"p0": 2, "p1": 1}),
    ],
)
def test_no_score_of_another_method_or_step_is_taken_in(columns, right):
    assert scores_of(["p0", "p1"], **columns, reward=[1, 2, 3, 4]) == right


def test_names_that_fit_nothing_are_not_averaged_by_seed():
    with pytest.raises(ProbeError, match="No score matches"):
        scores_of(["p0", "p1"], name=["x", "y"], seed=[0, 0], reward=[1, 2])


def test_letter_case_counts_where_it_tells_names_apart():
    both = {"name": ["vit-L", "vit-l", "CNN"], "reward": [9, 1, 5]}
    assert scores_of(["vit-l", "vit-L", "cnn"], **both) == {"vit-L": 9, "vit-l": 1, "cnn": 5}
    assert scores_of(["vit-l", "cnn"], **both) == {"vit-l": 1, "cnn": 5}
    with pytest.raises(ProbeError, match="fits 2 representations"):
        scores_of(["vit-l", "vit-L"], name=["VIT-L"], reward=[1])
