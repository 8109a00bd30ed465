"""Every rule that was tried for `probe compare --offline`, on the populations that are not held out.

All take a random policy's data, and leave out a metric that is undefined in the population. One kind sums
the signed z-scores of one or two metrics. The other takes the mean of one or two metrics that need rewards,
and falls back on another metric where rewards are too rare.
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
    also_elsewhere, maze = sorted({name for values, _ in found.values() for name in values}), first_study()
    return {MAZE: (_values(maze).filter(also_elsewhere), Truth.of(maze).encoders["score"])} | found


def _pair_of_z_scores(weights: dict[str, int], values: pd.DataFrame) -> pd.Series:
    signs = pd.Series({name: sign for name, sign in weights.items() if name in values}, dtype=float)
    used = values[signs.index]
    return (used - used.mean()) / used.std() @ signs


def _with_fallback(first: tuple[str, ...], fallback: str, values: pd.DataFrame) -> pd.Series:
    used = [name for name in first if name in values] or [fallback]
    return values.reindex(columns=used).mean(axis=1, skipna=False)


def _rules(names: list[str]) -> Iterator[tuple[str, Callable[[pd.DataFrame], pd.Series]]]:
    for metrics in [*combinations(names, 1), *combinations(names, 2)]:
        for signs in product((1, -1), repeat=len(metrics)):
            weights = dict(zip(metrics, signs, strict=True))
            told = (f"{'high' if sign > 0 else 'low'} {name}" for name, sign in weights.items())
            yield " with ".join(told), partial(_pair_of_z_scores, weights)
    for first in [*combinations(ON_ONE_SCALE, 1), *combinations(ON_ONE_SCALE, 2)]:
        for fallback in sorted(set(names) - set(ON_ONE_SCALE)):
            yield f"{' + '.join(first)}, or else {fallback}", partial(_with_fallback, first, fallback)


def tried_rules() -> pd.DataFrame:
    """Spearman's ρ of each rule in each population, best mean first. A rule with no value there counts 0."""
    populations, rows = _populations(), []
    for rule, score in _rules(sorted({name for values, _ in populations.values() for name in values})):
        rhos = {
            population: spearman(*pd.concat([score(values), truth], axis=1).dropna().to_numpy(float).T)
            for population, (values, truth) in populations.items()
        }
        rows.append({"rule": rule, "mean": pd.Series(rhos).fillna(0).mean(), **rhos})
    return pd.DataFrame(rows).sort_values("mean", ascending=False, kind="stable").round(3)


if __name__ == "__main__":
    write_csv(FOLDER / "rules.csv", tried_rules())
