"""How often `probe compare` and `probe explain` are right, and what they cost, in simulated races."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from probe.runs.results import Results
from probe.stats import diagnosis
from probe.stats.diagnosis import MOST_SLOW_TRIALS, Diagnosis
from probe.stats.race import FIRST_TRIALS, MOST_TRIALS, Race, Standings, usual_tolerance, wanted_against

HERE = Path(__file__).parent
ENCODERS, TOLERANCE = 20, 0.25
FEW = 5  # encoders, in the races with made-up scores
LONGEST = 256  # trials, after which such a race is out of time

Draw = Callable[[np.random.Generator, np.ndarray], tuple[np.ndarray, np.ndarray]]


def published_scores() -> np.ndarray:
    """(agents, 12): each agent's score on the goals that all of them ran."""
    runs = Results(HERE.parent / "thesis").runs.query("kind == 'representation' and head == 'nonlinear'")
    return runs.pivot_table("score", "name", "rank").dropna(axis=1, thresh=100).dropna().to_numpy()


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


def _holds(interval: tuple[float, float], truth: float) -> bool:
    return bool(interval[0] <= truth <= interval[1])


def sparse(generator: np.random.Generator, qualities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores and their true means. As in DoorKey, a run scores about 0.7 or nothing."""
    chances, shape = 0.05 + 0.85 * qualities, (len(qualities), MOST_TRIALS)
    return (generator.random(shape) < chances[:, None]) * generator.uniform(0.5, 0.9, shape), 0.7 * chances


def cliff(generator: np.random.Generator, qualities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As in CliffWalking, scores are negative, and a few runs are far worse than the rest."""
    means, skew = -2000 * 4 ** (1 - qualities), 0.6
    return means[:, None] * generator.lognormal(-(skew**2) / 2, skew, (len(qualities), MOST_TRIALS)), means


def _raced(draws: np.ndarray, tolerance: float | None, equal: bool = False) -> Race:
    """Without a `tolerance`, the race finds its own, and has a limited time."""
    most = MOST_TRIALS if tolerance else LONGEST
    rows, tolerance = list(map(str, range(len(draws)))), tolerance or usual_tolerance(draws[:, :FIRST_TRIALS])

    def wanted(standings: Standings) -> dict[str, int]:
        asked = Race(standings, rows, tolerance).wanted()
        return asked if max(asked.values(), default=0) <= most else {}

    return Race(finish(draws, wanted, equal), rows, tolerance)


def is_given_a_remedy(copies: np.ndarray) -> bool:
    """By `probe explain`, where the first row is the encoder, and no other differs from it but by chance."""
    causes = {str(row): diagnosis.CAUSES[row % 3] for row in range(1, len(copies))}
    tolerance, most = diagnosis.usual_tolerance(copies[:, :FIRST_TRIALS].mean(axis=1).max()), MOST_SLOW_TRIALS
    ended = finish(copies, lambda standings: Diagnosis(standings, "0", causes, tolerance).wanted(most))
    for remedy in Diagnosis(ended, "0", causes, tolerance).remedies():
        trials = diagnosis.confirming_trials(ended.count(remedy), most)
        fresh = Standings({name: copies[None, int(name), -trials:] for name in ("0", remedy)})
        if diagnosis.is_confirmed(fresh.difference(remedy, "0")):
            return True
    return False


def _rates(
    draws: np.ndarray, truth: np.ndarray, copies: np.ndarray, tolerance: float | None
) -> dict[str, float]:
    """Of one race among different encoders, and one among `copies` of an encoder."""
    race, alike = _raced(draws, tolerance), _raced(copies, tolerance)
    ended, ranks = race.standings, 1 + (truth[:, None] < truth).sum(axis=1)
    pair = finish(copies[:3], lambda standings: wanted_against(standings, ["0"], "1", alike.tolerance))
    return {
        "the race ends with a pick": not race.rivals,
        "the pick is within the tolerance": np.nan
        if race.rivals
        else truth[int(race.leader)] >= truth.max() - race.tolerance,
        "score intervals hold": np.mean(
            [_holds(ended.score_interval(n), truth[int(n)]) for n in ended.trials]
        ),
        "rank intervals hold": np.mean([_holds(ended.rank_interval(n), ranks[int(n)]) for n in ended.trials]),
        "of copies, one is a clear leader": alike.standings.rank_interval(alike.leader) == (1, 1),
        "of copies, a planned difference is clear": pair.difference("0", "1").excludes_zero(),
        "a sound encoder is given a remedy": is_given_a_remedy(copies[:FEW]),
        "runs": sum(map(ended.count, ended.trials)),
    }


def in_the_maze(scores: np.ndarray, generator: np.random.Generator) -> dict[str, float]:
    field = generator.permutation(scores)[:ENCODERS]
    draws = field[:, generator.integers(field.shape[1], size=MOST_TRIALS)]
    copies = generator.choice(generator.choice(scores), (ENCODERS, MOST_TRIALS))
    shared = _raced(draws, TOLERANCE, equal=True).standings
    rates = _rates(draws, field.mean(axis=1), copies, TOLERANCE)
    return rates | {"runs with equal shares": sum(map(shared.count, shared.trials))}


def made_up(draw: Draw, generator: np.random.Generator) -> dict[str, float]:
    copies, _ = draw(generator, np.full(FEW, generator.random()))
    return _rates(*draw(generator, generator.random(FEW)), copies, None)


def simulate(races: int, seed: int = 0) -> pd.DataFrame:
    """A column of rates for each kind of score."""
    scores, generator = published_scores(), np.random.default_rng(seed)
    kinds = {
        "maze": lambda: in_the_maze(scores, generator),
        "sparse": lambda: made_up(sparse, generator),
        "cliff": lambda: made_up(cliff, generator),
    }
    return pd.DataFrame(
        {
            name: pd.DataFrame([race() for _ in range(races)], dtype=float).mean()
            for name, race in kinds.items()
        }
    )


if __name__ == "__main__":
    rates = simulate(1000, seed=1).round(3)  # the levels were chosen with seed 0
    rates.to_csv(HERE / "rates.csv", index_label="outcome")
    print(rates.to_string())
