"""Specs that each ran a fixed list of tasks once."""

import numpy as np
from stats.runs import runs, table

from probe.stats.race import Standings
from probe.stats.ranking import Ranking


def test_a_spec_that_suits_some_goals_is_no_less_sure_for_that():
    def width(slope):
        noise = np.random.default_rng(0).normal(0, 0.1, (2, 3, 8))
        flat = (runs(f"fta-a-s{n}", 6 + noise[0, n]) for n in range(3))
        sloped = (runs(f"relu-a-s{n}", 5 + slope * np.linspace(-1, 1, 8) + noise[1, n]) for n in range(3))
        ranking = Ranking(table(*flat, *sloped))
        return np.ptp(ranking.interval("relu-a")), np.ptp(
            ranking.standings.difference("fta-a", "relu-a").interval()
        )

    np.testing.assert_allclose(width(4), width(0))


def test_the_intervals_cover_although_specs_and_seeds_differ():
    random, scores, gaps = np.random.default_rng(0), [], []
    for _ in range(300):
        trials = {}
        for name in "abcd":
            suits, size = 2 * random.normal(size=12), np.exp(0.5 * random.normal())
            trials[name] = (
                suits - suits.mean() + size * (random.normal(size=(3, 1)) / 3 + random.normal(size=(3, 12)))
            )
        standings = Standings(trials, list(trials), np.arange(12), each_once=True)
        scores.append(np.prod(standings.score_interval("a")) < 0)
        gaps.append(not standings.difference("a", "b").excludes_zero())
    assert min(np.mean(scores), np.mean(gaps)) >= 0.95


def test_a_few_specs_whose_seeds_collapse_do_not_widen_the_others():
    random, spreads = np.random.default_rng(0), [0.2] * 15 + [0.6] * 3 + [2.5] * 2
    holds, reaches = [], []
    for _ in range(100):
        trials = {
            str(place): random.normal(0, spread, (12, 1)) + random.normal(0, 0.3, (12, 8))
            for place, spread in enumerate(spreads)
        }
        standings = Standings(trials, list(trials), np.arange(8), each_once=True)
        holds.append([np.prod(standings.score_interval(name)) < 0 for name in trials])
        reaches.append(np.ptp(standings.score_interval("0")) / 2)
    known = 1.96 * np.sqrt((0.2**2 + 0.3**2 / 8) / 12)  # if its variance were known
    assert np.mean(reaches) < 1.6 * known
    assert min(np.mean(holds), np.mean(np.array(holds)[:, -5:])) >= 0.95
