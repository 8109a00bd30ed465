import numpy as np
import pandas as pd
import pytest
from scipy import stats

from probe.report.games.paper import paper_table
from probe.stats.games import Games, difference
from probe.store.games_table import RUN_COLUMNS

KRULL, BERZERK = "ALE/Krull-v5", "ALE/Berzerk-v5"
SCRATCH = [10, 20, 30, 40, 50]


def run(curve, env=KRULL, source=None, sd=1.0, **others):
    row = dict.fromkeys(RUN_COLUMNS) | {"env": env, "setup": "a", "steps": 100 * len(curve), "seed": 0}
    row |= {"evaluate_every": 100, "episodes": 10, "hidden_layers": 3, "kind": "scratch"}
    row |= {"curve": np.array(curve, float), "curve_sd": np.zeros(len(curve)) + sd}
    if source:
        row |= {"kind": "transplant", "source": source, "parent_spec": source, "layers": 3}
        return row | {"encoder": "frozen"} | others
    return row | {"random": 5, "random_sd": 1, "random_games": 40} | others


def outcomes(*runs):
    return Games(pd.DataFrame(runs)).outcomes.iloc[-1]


def test_outcomes_by_hand():
    found = outcomes(run(SCRATCH), run([25, 50, 55, 60, 65], source=KRULL))
    assert dict(found) == pytest.approx(
        {"auc": 255, "final": 65, "jump_start": 15, "final_gain": 15, "auc_ratio": 255 / 150}
        | {"steps_to_baseline": 200, "samples_saved": 1 - 200 / 500}
    )


def test_a_shorter_child_meets_the_same_steps_of_scratch():
    found = outcomes(run(SCRATCH), run([5, 10], source=BERZERK))
    assert found["auc_ratio"] == pytest.approx(15 / 30)
    assert found[["steps_to_baseline", "samples_saved"]].isna().all()


def test_negative_scores_count_from_the_random_policy():
    found = outcomes(run([-20, -10], random=-20), run([-10, -10], source=KRULL))
    assert found["auc_ratio"] == pytest.approx(20 / 10)


def test_no_samples_are_saved_on_a_game_that_scratch_did_not_learn():
    assert np.isnan(outcomes(run([5, 5.1]), run([6, 6], source=KRULL))["samples_saved"])


def test_other_settings_are_no_baseline():
    assert np.isnan(outcomes(run(SCRATCH, setup="b"), run(SCRATCH, source=KRULL))["auc_ratio"])


@pytest.mark.parametrize("seeds", [1, 3])
def test_intervals_are_those_of_the_t_test(seeds):
    """Over seeds where there are several, and else Welch's over the games."""
    first, second = np.random.default_rng(0).normal([[[3]], [[0]]], [[[1]], [[4]]], (2, seeds, 10))
    tables = [
        pd.DataFrame([run([games.mean()], sd=games.std(ddof=1)) for games in side])
        for side in (first, second)
    ]
    units = [side.mean(axis=1) if seeds > 1 else side[0] for side in (first, second)]
    expected, found = stats.ttest_ind(*units, equal_var=seeds > 1), difference(*tables, slice(1))
    assert (found.low, found.high, found.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


@pytest.mark.parametrize(
    ("parent", "child", "verdict"),
    [
        (SCRATCH, [30, 40, 50, 60, 70], "seen"),
        (SCRATCH, [5, 10, 15, 20, 25], "not seen"),
        (SCRATCH, [10, 20, 30, 40, 50.1], "undecidable"),
        ([5] * 5, [30, 40, 50, 60, 70], "undecidable"),
    ],
)
def test_a_finding_of_the_paper_follows_its_intervals(parent, child, verdict):
    table = paper_table(Games(pd.DataFrame([run(parent), run(child, source=KRULL)]))).data
    tested = table["finding"].str.startswith("On Krull, its own frozen")
    assert list(table.loc[tested, "verdict"]) == [verdict]
    assert set(table.loc[~tested, "verdict"]) == {"undecidable"}
