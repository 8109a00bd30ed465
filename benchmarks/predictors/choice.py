"""Every rule that was tried for `probe compare --offline`, on the populations that are not held out.

All take a random policy's data, and leave out a metric that is undefined in the population. One kind sums
the signed z-scores of one or two metrics. The other takes the mean of one or two metrics that need rewards,
and falls back on another metric where it is undefined. It may try one of the maze's own metrics in between.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, product

import pandas as pd

from benchmarks.predictors.ledger import Entries, Ledger
from benchmarks.predictors.maze import MAZE, first_study
from benchmarks.predictors.statistics import Truth, spearman
from benchmarks.predictors.study_file import FOLDER, STUDY_FILE, read_population
from benchmarks.predictors.tables import LEAST_DEFINED
from probe.stats.track_record import RANDOM
from probe.store.spreadsheet import write_csv

ON_ONE_SCALE = ["fitted_q", "return_probe", "logme"]  # chance is 0, and good features score some tenths


def _usable(values: pd.DataFrame) -> pd.DataFrame:
    return values.loc[:, (values.notna().mean() >= LEAST_DEFINED) & (values.nunique() > 1)]


def _values(entries: Entries) -> pd.DataFrame:
    scores = entries.scores[entries.scores["data"] == RANDOM]
    return _usable(scores.pivot(index="name", columns="candidate", values="value"))


def _populations() -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    """Each one's metrics and true scores. The maze's is its first study, which has the most specs."""
    found = {}
    for path in sorted(FOLDER.glob(f"*/{STUDY_FILE}")):
        if not read_population(path.parent).held_out:
            ledger = Ledger(path.parent)
            found[path.parent.name] = _values(ledger), Truth.of(ledger).encoders["score"]
    maze = first_study()
    return {MAZE: (_values(maze), Truth.of(maze).encoders["score"])} | found


def _pair_of_z_scores(weights: dict[str, int], values: pd.DataFrame) -> pd.Series:
    signs = pd.Series({name: sign for name, sign in weights.items() if name in values}, dtype=float)
    used = values[signs.index]
    return (used - used.mean()) / used.std() @ signs


def _with_fallback(first: tuple[str, ...], fallbacks: list[str], values: pd.DataFrame) -> pd.Series:
    used = [name for name in first if name in values] or [name for name in fallbacks if name in values][:1]
    return values.reindex(columns=used).mean(axis=1, skipna=False)


def _rules(
    names: list[str], maze_only: list[str]
) -> Iterator[tuple[str, Callable[[pd.DataFrame], pd.Series]]]:
    for metrics in [*combinations(names, 1), *combinations(names, 2)]:
        for signs in product((1, -1), repeat=len(metrics)):
            weights = dict(zip(metrics, signs, strict=True))
            told = (f"{'high' if sign > 0 else 'low'} {name}" for name, sign in weights.items())
            yield " with ".join(told), partial(_pair_of_z_scores, weights)
    for first in [*combinations(ON_ONE_SCALE, 1), *combinations(ON_ONE_SCALE, 2)]:
        for last in sorted(set(names) - set(ON_ONE_SCALE)):
            for fallbacks in [[last], *([own, last] for own in maze_only)]:
                told_rule = ", or else ".join([" + ".join(first), *fallbacks])
                yield told_rule, partial(_with_fallback, first, fallbacks)


def tried_rules() -> pd.DataFrame:
    """Spearman's ρ of each rule in each population, best mean first. A rule with no value there counts 0."""
    populations, rows = _populations(), []
    names = {name for key, (values, _) in populations.items() if key != MAZE for name in values}
    for rule, score in _rules(sorted(names), sorted(set(populations[MAZE][0]) - names)):
        rhos = {
            population: spearman(*pd.concat([score(values), truth], axis=1).dropna().to_numpy(float).T)
            for population, (values, truth) in populations.items()
        }
        rows.append({"rule": rule, "mean": pd.Series(rhos).fillna(0).mean(), **rhos})
    return pd.DataFrame(rows).sort_values("mean", ascending=False, kind="stable").round(3)


if __name__ == "__main__":
    write_csv(FOLDER / "rules.csv", tried_rules())
