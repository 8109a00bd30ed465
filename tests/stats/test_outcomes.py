import numpy as np
import pandas as pd
import pytest
from scipy import stats

from probe.papers.tyo_lipton import paper_table
from probe.report.rainbow import rainbow_section
from probe.stats.outcomes import Comparison, RainbowRuns, difference, is_asymmetric, outcomes_of
from probe.store.run_tables import NUMBERS, RAINBOW_NUMBERS, TEXT

KRULL, BERZERK = "ALE/Krull-v5", "ALE/Berzerk-v5"
SCRATCH = [10, 20, 30, 40, 50]


def run(curve, env=KRULL, source=None, sd=1.0, **others):
    row = dict.fromkeys([*TEXT, *NUMBERS, *RAINBOW_NUMBERS]) | {
        "env": env,
        "setup": "a",
        "steps": 100 * len(curve),
        "seed": 0,
    }
    row |= {"evaluate_every": 100, "episodes": 10, "hidden_layers": 3, "kind": "scratch"}
    row |= {"learning_starts": 50, "frozen_noise": 0, "fingerprint": None if source else env}
    row |= {"curve": np.array(curve, float), "curve_sd": np.zeros(len(curve)) + sd}
    if source:
        row |= {"kind": "transplant", "source": source, "parent_spec": source, "layers": 3}
        return row | {"adapter": "frozen", "parent": source, "parent_fingerprint": source} | others
    return row | {"random": 5, "random_sd": 1, "random_games": 40} | others


def outcomes(*runs):
    return outcomes_of(pd.DataFrame(runs)).iloc[-1]


def test_outcomes_by_hand():
    found = outcomes(run(SCRATCH), run([25, 50, 55, 60, 65], source=KRULL))
    assert dict(found) == pytest.approx(
        {"auc": 255, "final": 65, "jump_start": 15, "final_gain": 15, "auc_ratio": 255 / 150}
        | {
            "relative_gain": (255 - 150) / (150 - 25),
            "steps_to_baseline": 200,
            "samples_saved": 1 - 200 / 500,
        }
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


def test_the_jump_start_waits_for_the_first_update():
    child = run([0, 27, 0, 0, 0], source=KRULL, learning_starts=100)
    assert outcomes(run(SCRATCH), child)["jump_start"] == 7


@pytest.mark.parametrize(
    ("other", "seeds"),
    [
        ({"seed": 1}, [2]),
        ({"parent_fingerprint": "sibling"}, [2]),
        ({}, [1]),
        ({"frozen_noise": 1}, [1, 1]),
        ({"parent_fingerprint": "longer"}, [1, 1]),
        ({"parent_fingerprint": "imported"}, [1, 1]),
    ],
)
def test_only_other_seeds_of_one_experiment_count_as_its_seeds(other, seeds):
    parents = (
        run(SCRATCH),
        run(SCRATCH, seed=1, fingerprint="sibling"),
        run(SCRATCH * 2, fingerprint="longer"),
    )
    games = RainbowRuns(
        pd.DataFrame([*parents, run(SCRATCH, source=KRULL), run(SCRATCH, source=KRULL, **other)])
    )
    assert [len(runs) for runs in games.conditions] == seeds
    assert games.children["parent"].nunique() == 1 + ("parent_fingerprint" in other)


@pytest.mark.parametrize(("back", "asymmetric"), [(15, False), (25, True)])
def test_points_that_a_game_gives_away_make_no_asymmetry(back, asymmetric):
    """With 15, each child makes half of Scratch's progress, although the AUC ratios are 0.6 and 0.99."""
    there = run([1025] * 5, random=1005), run([1015] * 5, source=BERZERK)
    games = RainbowRuns(pd.DataFrame([*there, run([25] * 5, BERZERK), run([back] * 5, BERZERK, KRULL)]))
    (pair,) = games.reversed_pairs
    assert is_asymmetric(*pair) == asymmetric


def test_help_one_way_and_harm_the_other_is_asymmetric_where_scratch_learned_nothing():
    there = run([5] * 5), run([15] * 5, source=BERZERK)
    games = RainbowRuns(pd.DataFrame([*there, run([25] * 5, BERZERK), run([15] * 5, BERZERK, KRULL)]))
    assert is_asymmetric(*games.reversed_pairs[0])
    named = f"1 of 1 pair of directions: {BERZERK} to krull (k = 3, frozen)."
    assert any(named in sentence for sentence in rainbow_section(games).findings)


def test_the_relative_gain_is_covered_as_often_as_claimed():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        chance, scratch, child = (random.normal(mean, 4, n) for mean, n in ((10, 40), (20, 10), (40, 10)))
        sides = [run([games.mean()], sd=games.std(ddof=1), random_sd=4) for games in (child, scratch)]
        tables = [pd.DataFrame([side | {"random": chance.mean()}]) for side in sides]
        gain = Comparison(*tables).relative_gain
        covered.append(gain.low < 2 < gain.high)
    assert 0.92 < np.mean(covered) < 0.985


def test_a_lone_seed_borrows_the_other_sides_spread():
    several, lone = [3.0, 5, 10], [1.0]
    found = difference(*(pd.DataFrame([run([x]) for x in side]) for side in (several, lone)), slice(1))
    assert found.p == pytest.approx(stats.ttest_ind(several, lone).pvalue)


def test_a_finding_needs_the_childs_own_parent_to_play_well():
    weak = run([5] * 2, fingerprint="weak")
    child = run([30, 40, 50, 60, 70], source=KRULL, parent_fingerprint="weak")
    assert set(paper_table(RainbowRuns(pd.DataFrame([run(SCRATCH), weak, child]))).data["verdict"]) == {
        "undecidable"
    }


@pytest.mark.parametrize("seeds", [1, 3])
def test_intervals_are_those_of_the_t_test(seeds):
    """Welch's, over seeds where there are several, and else over the games."""
    first, second = np.random.default_rng(0).normal([[[3]], [[0]]], [[[1]], [[4]]], (2, seeds, 10))
    tables = [
        pd.DataFrame([run([games.mean()], sd=games.std(ddof=1)) for games in side])
        for side in (first, second)
    ]
    units = [side.mean(axis=1) if seeds > 1 else side[0] for side in (first, second)]
    expected, found = stats.ttest_ind(*units, equal_var=False), difference(*tables, slice(1))
    assert (found.low, found.high, found.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


@pytest.mark.parametrize(
    ("parent", "child", "verdict"),
    [
        (SCRATCH, [30, 40, 50, 60, 70], "seen (descriptive)"),
        (SCRATCH, [5, 10, 15, 20, 25], "not seen (descriptive)"),
        (SCRATCH, [10, 20, 30, 40, 50.1], "undecidable"),
        ([5] * 5, [30, 40, 50, 60, 70], "undecidable"),
    ],
)
def test_a_finding_of_the_paper_follows_its_intervals(parent, child, verdict):
    table = paper_table(RainbowRuns(pd.DataFrame([run(parent), run(child, source=KRULL)]))).data
    tested = table["finding"].str.startswith("On Krull, its own frozen")
    assert list(table.loc[tested, "verdict"]) == [verdict]
    assert set(table.loc[~tested, "verdict"]) == {"undecidable"}


def test_only_several_seeds_make_a_verdict_more_than_descriptive():
    scratch = [run(np.add(SCRATCH, seed), seed=seed) for seed in range(3)]
    children = [run(np.add(SCRATCH, 20 + seed), source=KRULL, seed=seed) for seed in range(3)]
    assert set(paper_table(RainbowRuns(pd.DataFrame(scratch + children))).data["verdict"]) == {
        "seen",
        "undecidable",
    }


def test_the_order_of_the_rows_changes_no_outcome():
    scratch, child = [run(SCRATCH), run(SCRATCH, seed=1, random=9)], run([25, 50], source=KRULL)
    assert outcomes(*scratch, child)["relative_gain"] == outcomes(*scratch[::-1], child)["relative_gain"]
