"""How often `probe compare` is right, and what it costs, in races that resample the published maze runs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from probe.stats.race import FIRST_TRIALS, MOST_TRIALS, Race, Standings, wanted_against

RUNS = Path(__file__).parents[1] / "analysis" / "thesis" / "transfer.csv"
ENCODERS, TOLERANCE = 20, 0.25


def published_scores() -> np.ndarray:
    """(agents, 12): each agent's score on the goals that all of them ran."""
    runs = pd.read_csv(RUNS).query("kind == 'representation' and head == 'nonlinear'")
    return runs.pivot_table("auc", "name", "rank").dropna(axis=1, thresh=100).dropna().to_numpy()


def finish(
    draws: np.ndarray, wanted_by: Callable[[Standings], dict[str, int]], equal: bool = False
) -> Standings:
    """`draws` is (rows, trials). With `equal`, no row is dropped, and the same rule stops the race."""
    counts = dict.fromkeys(map(str, range(len(draws))), FIRST_TRIALS)
    while True:
        standings = Standings({name: draws[None, int(name), :count] for name, count in counts.items()})
        wanted = wanted_by(standings)
        if not wanted:
            return standings
        counts |= dict.fromkeys(counts, max(wanted.values())) if equal else wanted


def race_of(standings: Standings) -> Race:
    return Race(standings, list(standings.trials), TOLERANCE)


def _wanted(standings: Standings) -> dict[str, int]:
    return race_of(standings).wanted()


def _holds(interval: tuple[float, float], truth: float) -> bool:
    return bool(interval[0] <= truth <= interval[1])


def different_encoders(scores: np.ndarray, generator: np.random.Generator) -> dict[str, float]:
    field = generator.permutation(scores)[:ENCODERS]
    draws, truth = field[:, generator.integers(field.shape[1], size=MOST_TRIALS)], field.mean(axis=1)
    ended, shared = finish(draws, _wanted), finish(draws, _wanted, equal=True)
    pick, ranks = race_of(ended).leader, 1 + (truth[:, None] < truth).sum(axis=1)
    return {
        "the pick is within the tolerance": truth[int(pick)] >= truth.max() - TOLERANCE,
        "runs": sum(map(ended.count, ended.trials)),
        "runs with equal shares": sum(map(shared.count, shared.trials)),
        "score intervals hold": np.mean(
            [_holds(ended.score_interval(n), truth[int(n)]) for n in ended.trials]
        ),
        "the pick's score interval holds": _holds(ended.score_interval(pick), truth[int(pick)]),
        "rank intervals hold": np.mean([_holds(ended.rank_interval(n), ranks[int(n)]) for n in ended.trials]),
    }


def copies(scores: np.ndarray, generator: np.random.Generator) -> dict[str, float]:
    draws = generator.choice(generator.choice(scores), (ENCODERS, MOST_TRIALS))
    ended = finish(draws, _wanted)
    pair = finish(draws[:3], lambda standings: wanted_against(standings, ["0"], "1", TOLERANCE))
    return {
        "of copies, one is a clear leader": ended.rank_interval(ended.order[0]) == (1, 1),
        "of copies, rank intervals hold": np.mean(
            [_holds(ended.rank_interval(name), int(name) + 1) for name in ended.trials]
        ),
        "of copies, a planned difference is clear": pair.difference("0", "1").excludes_zero(),
    }


def two_copies(generator: np.random.Generator) -> dict[str, float]:
    """Runs that either succeed or fail, beside three baselines that hardly vary."""
    draws = np.abs(generator.normal(0, 0.05, (5, MOST_TRIALS)))
    draws[:2] = (generator.random((2, MOST_TRIALS)) < 0.4) * generator.normal(7, 0.5, (2, MOST_TRIALS))
    ended = finish(draws, lambda standings: Race(standings, ["0", "1"], 2 * TOLERANCE).wanted())
    return {
        "of two copies, one is a clear leader": ended.is_ahead(*ended.order[:2]) and ended.order[1] in "01"
    }


def simulate(races: int, seed: int = 0) -> pd.Series:
    scores, generator = published_scores(), np.random.default_rng(seed)
    return pd.DataFrame(
        [
            different_encoders(scores, generator) | copies(scores, generator) | two_copies(generator)
            for _ in range(races)
        ]
    ).mean()


def run() -> None:
    print(simulate(1000).to_string(float_format="{:.3f}".format))
