"""Curves of evaluation games against Scratch's: the measures of Taylor and Stone (2009), with intervals."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import ceil, nan

import numpy as np
import pandas as pd

from probe.stats.intervals import Estimate, welch_interval
from probe.stats.scores import ratio_to_scratch

_NOT_REACHED = "the child never reached Scratch's final level, or Scratch ended no better than random"
# Each with the reason why it may be undefined although there is a baseline.
OUTCOMES = {
    "jump_start": "",
    "final_gain": "",
    "auc_ratio": "Scratch scored 0, or no more than a random policy's negative score",
    "relative_gain": "Scratch's curve is not clearly above a random policy's score",
    "steps_to_baseline": _NOT_REACHED,
    "samples_saved": f"the parent is from another game, or {_NOT_REACHED}",
}
ESTIMATES = ("jump_start", "final_gain", "auc_ratio", "relative_gain")
CONDITION = ["source", "env", "treatment", "family", "setup", "steps"]
FINAL_SHARE = 0.2
Terms = list[tuple[float, float]]  # the independent parts of a variance, with their degrees of freedom


def final_points(count: int) -> slice:
    return slice(count - ceil(FINAL_SHARE * count), count)


def _seed_means(runs: pd.DataFrame, points: slice) -> np.ndarray:
    return np.array([curve[points].mean() for curve in runs["curve"]])


def _variance(runs: pd.DataFrame, points: slice) -> Terms:
    """Of the mean score: over seeds, or over the evaluation games of a single one."""
    means = _seed_means(runs, points)
    if len(means) > 1:
        return [(means.var(ddof=1) / len(means), len(means) - 1)]
    spreads, games = runs["curve_sd"].iloc[0][points], runs["episodes"].iloc[0]
    return [(spread**2 / games / len(spreads) ** 2, games - 1) for spread in spreads]


def _joint_variance(first: pd.DataFrame, second: pd.DataFrame, points: slice, weight: float = 1) -> Terms:
    """Of first - weight * second. A lone seed is taken to vary as the other side's seeds do."""
    if (len(first) == 1) == (len(second) == 1):
        weighted = [(weight**2 * part, freedom) for part, freedom in _variance(second, points)]
        return _variance(first, points) + weighted
    means = _seed_means(max(first, second, key=len), points)
    return [(means.var(ddof=1) * (1 / len(first) + weight**2 / len(second)), len(means) - 1)]


def _random_variance(scratch: pd.DataFrame, weight: float = 1) -> Terms:
    run = scratch.iloc[0]
    return [((weight * run["random_sd"]) ** 2 / run["random_games"], run["random_games"] - 1)]


def _mean(runs: pd.DataFrame, points: slice) -> float:
    return float(_seed_means(runs, points).mean())


def final_score(runs: pd.DataFrame) -> Estimate:
    points = final_points(len(runs["curve"].iloc[0]))
    return welch_interval(_mean(runs, points), _variance(runs, points))


def difference(first: pd.DataFrame, second: pd.DataFrame, points: slice) -> Estimate:
    value = _mean(first, points) - _mean(second, points)
    return welch_interval(value, _joint_variance(first, second, points))


def random_score(scratch: pd.DataFrame) -> Estimate:
    return welch_interval(scratch["random"].iloc[0], _random_variance(scratch))


def above_random(scratch: pd.DataFrame, points: slice | None = None) -> Estimate:
    """How far the score, by default the final one, is above a random policy's."""
    points = points or final_points(len(scratch["curve"].iloc[0]))
    lead = _mean(scratch, points) - scratch["random"].iloc[0]
    return welch_interval(lead, _random_variance(scratch) + _variance(scratch, points))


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

    @cached_property
    def run(self) -> pd.Series:
        """The first seed, for what they all share."""
        return self.runs.iloc[0]

    @property
    def size(self) -> tuple[float, int]:
        """Its steps and its seeds."""
        return self.run["steps"], len(self.runs)

    @property
    def points(self) -> slice:
        return slice(len(self.run["curve"]))

    def as_share(self, gain: Estimate) -> Estimate:
        """Of Scratch's mean score, counted from 0, or from a random policy's score if that is negative."""
        usual = mean_curve(self.scratch)[self.points].mean() - min(self.scratch["random"].iloc[0], 0)
        return gain.scaled(float(ratio_to_scratch(1.0, usual)))

    @cached_property
    def gain(self) -> Estimate:
        """In the mean score over the child's steps."""
        return difference(self.runs, self.scratch, self.points)

    @property
    def auc_ratio(self) -> Estimate:
        value, low, high, p = self.as_share(self.gain)
        return Estimate(1 + value, 1 + low, 1 + high, p)

    @cached_property
    def relative_gain(self) -> Estimate:
        """The gain in area over Scratch, as a share of Scratch's over a random policy, by the delta method.

        Unlike the AUC ratio, it does not depend on the points that a game gives away, so it compares games.
        """
        lead = above_random(self.scratch, self.points)
        if not lead.low > 0:
            return Estimate()
        share = self.gain.value / lead.value
        terms = _joint_variance(self.runs, self.scratch, self.points, 1 + share)
        interval = welch_interval(self.gain.value, terms + _random_variance(self.scratch, share))
        return interval.scaled(1 / lead.value)

    @property
    def jump_start(self) -> Estimate:
        """A child's output layer is new, so an evaluation before its first update would show nothing."""
        first = min(int(self.run["learning_starts"] // self.run["evaluate_every"]), self.points.stop - 1)
        return difference(self.runs, self.scratch, slice(first, first + 1))

    @property
    def final_gain(self) -> Estimate:
        return difference(self.runs, self.scratch, final_points(self.points.stop))

    def savings(self) -> dict[str, float]:
        """The level is where Scratch's whole run ends. To mean anything, it must be clearly above random."""
        run, usual = self.run, mean_curve(self.scratch)
        level = usual[final_points(len(usual))].mean() if above_random(self.scratch).low > 0 else nan
        needed = _first_reaching(mean_curve(self.runs), level)
        saved = 1 - needed / _first_reaching(usual, level) if run["source"] == run["env"] else nan
        return {"steps_to_baseline": needed * run["evaluate_every"], "samples_saved": saved}


def is_asymmetric(there: Comparison, back: Comparison) -> bool:
    """Help one way and harm the other needs no common scale."""
    return any(
        one.gain.low > 0 > other.gain.high or one.relative_gain.low > other.relative_gain.high
        for one, other in ((there, back), (back, there))
    )


def _treatment(run: pd.Series) -> str:
    if run["kind"] == "transfer":
        return f"{run['head']} head on {run['layer']}"
    noise = " with noise" if run["adapter"] == "frozen" and run["frozen_noise"] else ""
    return f"k = {run['layers']:.0f}, {run['adapter']}{noise}"


def _told_apart(names: pd.Series, identities: pd.Series, marks: pd.Series) -> pd.Series:
    """A name that stands for several identities gets a mark."""
    shared = identities.groupby(names).transform("nunique") > 1
    return names.where(~shared, names + "@" + marks.str[:8])


@dataclass(frozen=True)
class RainbowRuns:
    """Parents, their children, and the Scratch of each. `table` has Rainbow runs, with curves as arrays."""

    table: pd.DataFrame

    @cached_property
    def finished(self) -> pd.DataFrame:
        return self.table[self.table["error"].isna()]

    @cached_property
    def scratch(self) -> pd.DataFrame:
        """The runs from scratch, by seed. Those that differ only in what is exported are one run."""
        rows = self.finished[self.finished["kind"] == "scratch"]
        return rows.drop_duplicates(["env", "setup", "steps", "seed"]).sort_values("seed", kind="stable")

    @property
    def scratch_groups(self) -> list[pd.DataFrame]:
        """The seeds of each."""
        return [runs for _, runs in self.scratch.groupby(["env", "setup", "steps"])]

    def parents(self, runs: pd.DataFrame) -> pd.DataFrame:
        rows = self.finished[self.finished["fingerprint"].isin(runs["parent_fingerprint"])]
        return rows.drop_duplicates("fingerprint")

    @cached_property
    def children(self) -> pd.DataFrame:
        """A `family` is the parents that differ by their seed alone.

        Of an imported parent, whose game is unknown, the `source` is its name.
        """
        rows = self.finished[self.finished["kind"] != "scratch"]
        if rows.empty:
            return rows
        training = {one.fingerprint: f"{one.steps} {one.setup}" for one in self.parents(rows).itertuples()}
        own = rows["parent_fingerprint"]
        trained = own.map(lambda fingerprint: training.get(fingerprint, fingerprint))
        first = own.groupby([rows["parent_spec"], trained]).transform("min")
        parent = _told_apart(rows["parent"], own, own)
        return rows.assign(
            parent=parent,
            family=_told_apart(rows["parent_spec"], trained, first),
            source=rows["source"].where(rows["source"].notna(), parent),
            treatment=[_treatment(run) for _, run in rows.iterrows()],
        )

    @cached_property
    def distinct(self) -> pd.DataFrame:
        """The children, without those that differ only in how their parent was measured."""
        rows = self.children
        return rows if rows.empty else rows.drop_duplicates([*CONDITION, "parent", "seed"])

    def compare(self, runs: pd.DataFrame) -> Comparison | None:
        """With the shortest Scratch runs that are at least as long."""
        run, scratch = runs.iloc[0], self.scratch
        alike = scratch[(scratch["env"] == run["env"]) & (scratch["setup"] == run["setup"])]
        long_enough = alike[alike["steps"] >= run["steps"]]
        shortest = long_enough[long_enough["steps"] == long_enough["steps"].min()]
        return Comparison(runs, shortest) if len(shortest) else None

    @cached_property
    def conditions(self) -> list[pd.DataFrame]:
        return [runs for _, runs in self.distinct.groupby(CONDITION)] if len(self.children) else []

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return list(filter(None, map(self.compare, self.conditions)))

    @cached_property
    def reversed_pairs(self) -> list[tuple[Comparison, Comparison]]:
        """From one game to another and back, under one treatment."""
        alike: dict[object, list[Comparison]] = {}
        for one in self.comparisons:
            ends = frozenset(one.run[["source", "env"]])
            alike.setdefault((ends, *one.run[["treatment", "setup", "steps"]]), []).append(one)
        pairs = (pair for some in alike.values() for pair in combinations(some, 2))
        return [(there, back) for there, back in pairs if there.run["env"] != back.run["env"]]


def outcomes_of(runs: pd.DataFrame) -> pd.DataFrame:
    """For each Rainbow run by itself, its `auc` and `final` score, and for a child the `OUTCOMES`."""
    rainbow_runs = RainbowRuns(runs)
    rows = {
        index: {"auc": curve.sum(), "final": curve[final_points(len(curve))].mean()}
        for index, curve in rainbow_runs.finished["curve"].items()
    }
    for index in rainbow_runs.children.index:
        if one := rainbow_runs.compare(rainbow_runs.children.loc[[index]]):
            rows[index] |= {name: getattr(one, name).value for name in ESTIMATES} | one.savings()
    table = pd.DataFrame.from_dict(rows, orient="index", dtype=float)
    return table.reindex(index=runs.index, columns=["auc", "final", *OUTCOMES])
