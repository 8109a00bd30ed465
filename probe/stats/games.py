"""Rainbow runs set against Scratch: the measures of Taylor and Stone (2009), and their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, nan

import numpy as np
import pandas as pd

from probe.errors import ProbeError
from probe.properties import ALL_PROPERTIES
from probe.stats.intervals import Estimate, mean_interval, t_interval
from probe.stats.sample import Sample, choose_sample

_NOT_REACHED = "the child never reached Scratch's final level, or Scratch ended no better than random"
# Each with the reason why it may be undefined although there is a baseline.
OUTCOMES = {
    "jump_start": "",
    "final_gain": "",
    "auc_ratio": "Scratch's curve has no area",
    "steps_to_baseline": _NOT_REACHED,
    "samples_saved": f"the parent is from another game, or {_NOT_REACHED}",
}
CONDITION = ["source", "env", "treatment", "parent_spec", "setup", "steps"]
FINAL_SHARE = 0.2


def final_points(count: int) -> slice:
    return slice(count - ceil(FINAL_SHARE * count), count)


def _seed_means(runs: pd.DataFrame, points: slice) -> np.ndarray:
    return np.array([curve[points].mean() for curve in runs["curve"]])


def _game_variances(runs: pd.DataFrame, points: slice) -> list[tuple[float, float]]:
    """The terms of the game-to-game variance of one run's mean score, with their degrees of freedom."""
    spreads, games = runs["curve_sd"].iloc[0][points], runs["episodes"].iloc[0]
    return [(spread**2 / games / len(spreads) ** 2, games - 1) for spread in spreads]


def _satterthwaite(value: float, terms: Sequence[tuple[float, float]]) -> Estimate:
    variance = sum(part for part, _ in terms)
    # Games that all score alike say nothing of their spread, and NaN marks a single game.
    if not variance > 0:
        return Estimate(value)
    return t_interval(value, variance**0.5, variance**2 / sum(part**2 / freedom for part, freedom in terms))


def mean_score(runs: pd.DataFrame, points: slice) -> Estimate:
    means = _seed_means(runs, points)
    return mean_interval(means) if len(means) > 1 else _satterthwaite(means[0], _game_variances(runs, points))


def difference(first: pd.DataFrame, second: pd.DataFrame, points: slice) -> Estimate:
    """Of the mean score. Seeds are the units; with one on each side, only the evaluation games can be."""
    sides = _seed_means(first, points), _seed_means(second, points)
    value, freedom = float(sides[0].mean() - sides[1].mean()), len(first) + len(second) - 2
    if not freedom:
        return _satterthwaite(value, _game_variances(first, points) + _game_variances(second, points))
    pooled = sum(len(side) * side.var() for side in sides) / freedom
    return _satterthwaite(value, [(pooled * (1 / len(first) + 1 / len(second)), freedom)])


def _random_variance(run: pd.Series) -> tuple[float, float]:
    return run["random_sd"] ** 2 / run["random_games"], run["random_games"] - 1


def random_score(scratch: pd.DataFrame) -> Estimate:
    run = scratch.iloc[0]
    return _satterthwaite(run["random"], [_random_variance(run)])


def above_random(scratch: pd.DataFrame) -> Estimate:
    """How far the final score is above a random policy's."""
    run, points = scratch.iloc[0], final_points(len(scratch["curve"].iloc[0]))
    means, terms = _seed_means(scratch, points), [_random_variance(run)]
    terms += (
        _game_variances(scratch, points)
        if len(means) == 1
        else [(means.var(ddof=1) / len(means), len(means) - 1)]
    )
    return _satterthwaite(means.mean() - run["random"], terms)


def mean_curve(runs: pd.DataFrame) -> np.ndarray:
    return np.mean(list(runs["curve"]), axis=0)


def _first_reaching(curve: np.ndarray, level: float) -> float:
    """The number of the first evaluation at which the running final score is at `level`."""
    reached = (
        n for n in range(1, len(curve) + 1) if curve[final_points(n)].mean() >= level - 1e-9 * abs(level)
    )
    return next(reached, nan)


@dataclass(frozen=True)
class Comparison:
    """The seeds of one condition, and the Scratch runs with its environment and settings."""

    runs: pd.DataFrame
    scratch: pd.DataFrame

    @property
    def points(self) -> slice:
        return slice(len(self.runs["curve"].iloc[0]))

    @property
    def usual(self) -> float:
        """Scratch's mean score, counted from 0, or from a random policy's score if that is negative."""
        score = mean_curve(self.scratch)[self.points].mean() - min(self.scratch["random"].iloc[0], 0)
        return score if score > 0 else nan

    @cached_property
    def effect(self) -> Estimate:
        """The AUC ratio, less 1."""
        return difference(self.runs, self.scratch, self.points).scaled(1 / self.usual)

    @property
    def auc_ratio(self) -> Estimate:
        value, low, high, p = self.effect
        return Estimate(1 + value, 1 + low, 1 + high, p)

    @property
    def jump_start(self) -> Estimate:
        return difference(self.runs, self.scratch, slice(1))

    @property
    def final_gain(self) -> Estimate:
        return difference(self.runs, self.scratch, final_points(self.points.stop))

    def savings(self) -> dict[str, float]:
        """The level is where Scratch's whole run ends. To mean anything, it must be clearly above random."""
        run, usual = self.runs.iloc[0], mean_curve(self.scratch)
        level = usual[final_points(len(usual))].mean() if above_random(self.scratch).low > 0 else nan
        needed = _first_reaching(mean_curve(self.runs), level)
        saved = 1 - needed / _first_reaching(usual, level) if run["source"] == run["env"] else nan
        return {"steps_to_baseline": needed * run["evaluate_every"], "samples_saved": saved}

    def outcomes(self) -> dict[str, float]:
        return {
            name: getattr(self, name).value for name in ("jump_start", "final_gain", "auc_ratio")
        } | self.savings()


def _treatment(run: pd.Series) -> str:
    if run["kind"] == "transfer":
        return f"{run['head']} head on {run['layer']}"
    return f"k = {run['layers']:.0f}, {run['encoder']}"


@dataclass(frozen=True)
class Games:
    """`table` is `games.csv`, with its curves as arrays."""

    table: pd.DataFrame

    @cached_property
    def finished(self) -> pd.DataFrame:
        return self.table[self.table["error"].isna()]

    @cached_property
    def scratch(self) -> pd.DataFrame:
        return self.finished[self.finished["kind"] == "scratch"]

    @cached_property
    def children(self) -> pd.DataFrame:
        """Of an imported parent, whose game is unknown, the `source` is its name."""
        rows = self.finished[self.finished["kind"] != "scratch"]
        treatments = [_treatment(run) for _, run in rows.iterrows()]
        return rows.assign(
            source=rows["source"].where(rows["source"].notna(), rows["parent"]), treatment=treatments
        )

    def compare(self, runs: pd.DataFrame) -> Comparison | None:
        """With the shortest Scratch runs that are at least as long."""
        run, scratch = runs.iloc[0], self.scratch
        alike = scratch[(scratch["env"] == run["env"]) & (scratch["setup"] == run["setup"])]
        long_enough = alike[alike["steps"] >= run["steps"]]
        shortest = long_enough[long_enough["steps"] == long_enough["steps"].min()]
        return Comparison(runs, shortest) if len(shortest) else None

    @cached_property
    def conditions(self) -> list[pd.DataFrame]:
        return [runs for _, runs in self.children.groupby(CONDITION)] if len(self.children) else []

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [comparison for runs in self.conditions if (comparison := self.compare(runs))]

    @cached_property
    def outcomes(self) -> pd.DataFrame:
        """Of each run by itself."""
        rows = {
            index: {"auc": curve.sum(), "final": curve[final_points(len(curve))].mean()}
            for index, curve in self.finished["curve"].items()
        }
        for index in self.children.index:
            comparison = self.compare(self.children.loc[[index]])
            rows[index] |= comparison.outcomes() if comparison else {}
        table = pd.DataFrame.from_dict(rows, orient="index", dtype=float)
        return table.reindex(index=self.table.index, columns=["auc", "final", *OUTCOMES])

    def sample(
        self,
        target: str | None = None,
        group: str | None = None,
        within: str | None = None,
        properties: Sequence[str] = (),
    ) -> Sample:
        """A row for each child, with its parent's properties at the cut. Siblings are one group."""
        table = self.children.assign(**self.outcomes.loc[self.children.index]).drop(
            columns=["curve", "curve_sd"]
        )
        if table.empty or (not target and table["auc_ratio"].isna().all()):
            raise ProbeError(
                "No child has a Scratch run to be compared with. Run `probe transplant --baselines`."
            )
        names = properties or [name for name in ALL_PROPERTIES if name in table and table[name].notna().any()]
        table = table.assign(task=table["env"] + ", " + table["encoder"])
        sample = choose_sample(table, target or "auc_ratio", group or "parent", within or "task", names)
        return replace(sample, ignored=[])
