import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis.race.simulate import simulate
from probe.stats.race import Race, Standings, difference_of_seeds, usual_tolerance, wanted_against


def standings_of(specs=(), **trials):
    return Standings({name: np.atleast_2d(np.array(scores, float)) for name, scores in trials.items()}, specs)


def test_two_rows_differ_as_in_a_paired_t_test_on_the_trials_that_they_share():
    first, second = np.random.default_rng(0).normal(1e6, 1, (2, 9))
    gap = standings_of(a=first, b=second[:6]).difference("a", "b")
    assert gap.interval(0.05) == pytest.approx(
        tuple(stats.ttest_rel(first[:6], second[:6]).confidence_interval())
    )


def test_a_row_gains_nothing_by_easy_trials():
    standings = standings_of(a=[9, 8, 1, 2], b=[8, 7, 0, 1], c=[8.5, 7.5])
    assert [standings.scores[name].value for name in "abc"] == pytest.approx([5, 4, 4.5])
    assert standings.order == ["a", "c", "b"]
    assert [standings.rank_interval(name) for name in "abc"] == [(1, 1), (3, 3), (2, 2)]


@given(st.integers(0, 1000), st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_nothing_depends_on_the_units_or_on_the_order_of_the_rows(seed, scale, shift):
    generator = np.random.default_rng(seed)
    trials = {
        name: generator.normal(place, 1, (1, generator.integers(4, 20))) for place, name in enumerate("abcde")
    }
    plain = Race(Standings(trials), "abcd", 0.2)
    moved = Race(Standings({name: scale * trials[name] + shift for name in "edcba"}), "abcd", 0.2 * scale)
    assert (moved.leader, moved.wanted()) == (plain.leader, plain.wanted())
    for name in trials:
        assert moved.standings.rank_interval(name) == plain.standings.rank_interval(name)
        ends = (np.array(moved.standings.score_interval(name)) - shift) / scale
        assert ends == pytest.approx(plain.standings.score_interval(name), abs=1e-5)


def test_a_clear_loser_is_dropped_and_a_baseline_is_never_picked():
    noise = np.random.default_rng(0).normal(0, 0.3, (4, 4))
    standings = standings_of(a=5 + noise[0], b=5 + noise[1], loser=noise[2], raw=9 + noise[3])
    race = Race(standings, ["a", "b", "loser"], 0.05)
    assert race.leader in "ab"
    assert race.wanted() == {"a": 8, "b": 8}


def spec_scores(generator, seeds, trials, mean=0):
    return mean + generator.normal(0, 0.5, (seeds, 1)) + generator.normal(0, 1, (seeds, trials))


def test_specs_are_as_uncertain_as_their_seeds_however_many_runs_there_are():
    generator, wrong = np.random.default_rng(0), []
    for _ in range(400):
        trials = {
            "a": spec_scores(generator, 3, 100),
            "b": spec_scores(generator, 3, 100),
            "c": spec_scores(generator, 1, 100),
        }
        wrong.append(
            [
                Standings(trials, specs).difference("a", other).excludes_zero()
                for specs in ("abc", "")
                for other in "bc"
            ]
        )
    as_specs, lone_seed, as_encoders, _ = np.mean(wrong, axis=0)
    assert max(as_specs, lone_seed) < 0.08
    assert as_encoders > 0.5


def test_runs_stop_where_only_seeds_would_help():
    generator = np.random.default_rng(1)
    scores = np.array([[0.0], [1.0], [2.0]]) + generator.normal(0, 0.1, (2, 3, 8))
    standings = standings_of("ab", a=scores[0], b=scores[1])
    assert Race(standings, "ab", 0.1).rivals
    assert Race(standings, "ab", 0.1).wanted() == wanted_against(standings, "a", "b", 0.1) == {}


def test_a_difference_of_seeds_by_hand():
    gap = difference_of_seeds(np.array([8.0]), np.array([4.0, 5.0, 6.0]), usual_variance=0.25)
    assert (gap.value, gap.variance) == pytest.approx((3, 0.25 + (2 + 4 * 0.25) / 6 / 3))


def test_simulated_races_keep_to_what_is_stated():
    found = simulate(30)
    wrong = found.loc["the race ends with a pick"] * (1 - found.loc["the pick is within the tolerance"])
    assert wrong.max() <= 0.05
    assert found.loc["a sound encoder is given a remedy"].max() <= 0.05
    assert found["maze"]["runs"] <= 0.4 * found["maze"]["runs with equal shares"]
    assert found.loc[["score intervals hold", "rank intervals hold"]].min(axis=None) >= 0.94
    assert found.loc["of copies, one is a clear leader"].max() <= 0.05


@pytest.mark.parametrize(
    ("means", "tolerance"),
    [([10, 8, 6], 0.2), ([10, 10], 0.05 * 2**0.5), ([-2000, -3000, -46_000], 150)],
    ids=["a twentieth of the range", "half the spread of runs", "a twentieth of the best two"],
)
def test_the_usual_tolerance_by_hand(means, tolerance):
    scores = np.array(means)[:, None] + [-0.1, 0.1]
    assert usual_tolerance(scores) == pytest.approx(tolerance)
    assert usual_tolerance(1e-9 * scores) == pytest.approx(1e-9 * tolerance)


def test_a_row_that_ignores_the_trials_keeps_its_mean_and_one_that_follows_them_is_adjusted():
    hardness = np.array([0.0, 0.2, 0.1, 0.3, 1.0, 0.8, 0.9, 1.1])
    rows = {"a": 5 + hardness, "b": 4 + hardness, "dropped": 1 + hardness[:4], "random": np.zeros(4)}
    scores = Standings({name: row[None] for name, row in rows.items()}).scores
    assert scores["random"].value == 0
    assert scores["dropped"].value == pytest.approx(1 + hardness.mean(), abs=0.01)
