"""Encoders that ran the same tasks under one protocol: which tasks count, and what each scored on them."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probe.stats.cases import property_columns, strata_of
from probe.stats.scores import (
    at_best_step_size,
    mean_ratio_to_scratch,
    near_and_far,
    returns_in_tests,
    scratch_scores,
    with_baselines,
)

TARGETS = ["auc", "near", "far", "relative_to_scratch", "gap"]
_FEWEST_BANDS = 4  # with fewer, goals that were picked by hand could pass for a draw


def is_even_draw(ranks: np.ndarray, n_ranks: int) -> bool:
    """Whether some u in [0, 1) makes these G sorted ranks ⌊n_ranks (i + u) / G⌋, for i from 0 to G − 1."""
    offsets = ranks * len(ranks) - np.arange(len(ranks)) * n_ranks  # the least u for each, times n_ranks
    return bool(max(offsets.max(), 0) < min(offsets.min() + len(ranks), n_ranks))


def band_count(runs: pd.DataFrame, n_ranks: int) -> int:
    """The bands of ranks that encoders share although each ran its own even draw of goals, or else 0."""
    if not n_ranks:
        return 0
    ranks = [np.unique(own) for _, own in runs.groupby("name")["rank"]]
    draws = [tuple(own) for own in ranks if len(own) < n_ranks and is_even_draw(own, n_ranks)]
    bands = math.gcd(*map(len, draws))
    if 2 * len(draws) <= len(ranks) or len(set(draws)) < 2 or bands < _FEWEST_BANDS:
        return 0
    return bands


def in_bands(runs: pd.DataFrame, n_ranks: int, bands: int) -> pd.DataFrame:
    """With each run's band as its task, and the band's middle as its rank.

    Runs that are no even draw, such as an interrupted one's, keep their goals and so meet no others.
    """
    runs = runs.copy()
    for _, own in runs.groupby(["name", "step_size"])["rank"]:
        ranks, places = np.unique(own, return_inverse=True)
        if len(ranks) >= bands and is_even_draw(ranks, n_ranks):
            band = places * bands // len(ranks)
            runs.loc[own.index, "task"] = [f"band:{one:05}" for one in band]
            runs.loc[own.index, "rank"] = np.floor((band + 0.5) * n_ranks / bands)
    return runs


def replicates(runs: pd.DataFrame) -> pd.Series:
    """A code for the independent unit within a spec: the encoder, or its repeat if there is only one.

    The checkpoints of one training run count as one encoder. A repeat is each task's first seed, or its
    second, and so on, since `probe compare` gives every run a seed of its own.
    """
    units = runs["series"].astype(object).fillna(runs["name"]) if "series" in runs else runs["name"]
    alone = units.groupby(runs["spec"]).transform("nunique") == 1
    repeats = runs["seed"].groupby([units, runs["task"]]).rank(method="dense")
    return units.groupby([units, repeats.where(alone)], dropna=False).ngroup()


def replicate_scores(runs: pd.DataFrame) -> pd.DataFrame:
    """One protocol's runs as a row for each replicate and task, at the best step size.

    Beside its `score` is that of its `scratch`, whose spec is its `rival`. `learned` is false for a baseline.
    """
    best = at_best_step_size(runs)
    rivals = best[best["kind"] == "scratch"].groupby("architecture")["spec"].first()
    best = best.assign(
        replicate=replicates(best),
        learned=best["protocol"].notna(),
        scratch=scratch_scores(best),
        rival=best["architecture"].map(rivals),
        activation=strata_of(best),
    )
    keys = ["kind", "learned", "spec", "activation", "rival", "name", "replicate", "rank", "task"]
    return best.groupby(keys, as_index=False, dropna=False)[["score", "scratch"]].mean()


def by_task(scores: pd.DataFrame, unit: str) -> pd.DataFrame:
    """Units by tasks, for the tasks that every unit has."""
    return scores.groupby([unit, "task"])["score"].mean().unstack().dropna(axis="columns")


@dataclass(frozen=True)
class Scoreboard:
    """One protocol's scores, beside the metrics of one dataset.

    Attributes:
        measured: A row of metrics for each encoder, under the name that its runs have.
        all_runs: The runs of one experiment, under all of its protocols.
        protocol: The one to score, or None if there is none.
        ranks: The ranks of all the experiment's tasks, run or not. Empty if its tasks have none.
    """

    measured: pd.DataFrame
    all_runs: pd.DataFrame
    protocol: str | None
    ranks: range

    @property
    def unit(self) -> str:
        """What to call the tasks."""
        if self.bands:
            return "bands of goals"
        return "goals" if self.ranks else "tasks"

    @cached_property
    def bands(self) -> int:
        """Where each encoder ran its own draw of goals, the number of bands of ranks that they all cover."""
        own = self.all_runs.loc[self.all_runs["protocol"] == self.protocol, ["name", "rank"]]
        return band_count(own, len(self.ranks))

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The protocol's runs, with its baselines. With `bands`, a run's task is its band.

        As in a ranking, a run that failed counts as the lowest score.
        """
        runs = with_baselines(self.all_runs, self.protocol)
        runs = runs.assign(score=runs["score"].mask(runs["error"].notna(), runs["score"].min()))
        return in_bands(runs, len(self.ranks), self.bands) if self.bands else runs

    @cached_property
    def _all_scores(self) -> pd.DataFrame:
        return replicate_scores(self.runs)

    @cached_property
    def left_out(self) -> list[str]:
        """A minority of encoders that ran other tasks, and would cost the rest over half of theirs."""
        learned = self._all_scores[self._all_scores["learned"]]
        tasks = {str(name): frozenset(own) for name, own in learned.groupby("name")["task"]}
        for usual, count in Counter(tasks.values()).most_common(1):
            if 2 * count > len(tasks) and 2 * len(usual.intersection(*tasks.values())) < len(usual):
                return [name for name, own in tasks.items() if not usual <= own]
        return []

    @cached_property
    def scores(self) -> pd.DataFrame:
        """`replicate_scores` of the encoders that are compared, and of the baselines."""
        return self._all_scores[~self._all_scores["name"].isin(self.left_out)]

    @cached_property
    def learned(self) -> pd.DataFrame:
        """`scores` without the baselines."""
        return self.scores[self.scores["learned"]]

    @cached_property
    def shared(self) -> pd.DataFrame:
        """Names by tasks, for the tasks that every encoder has."""
        return by_task(self.learned, "name")

    @cached_property
    def shared_scores(self) -> pd.DataFrame:
        """`scores` on those tasks alone. Any mean over several encoders must come from these."""
        return self.scores[self.scores["task"].isin(self.shared.columns)]

    @property
    def gaps(self) -> list[str]:
        gaps = []
        n_tasks, n_shared = self.learned["task"].nunique(), self.shared.shape[1]
        if n_shared < n_tasks:
            gaps.append(
                f"Some representation has no score on {n_tasks - n_shared} of the {n_tasks} {self.unit}, "
                f"so the means that compare them use the other {n_shared}."
            )
        if self.left_out:
            gaps.append(f"Left out, for lack of the {self.unit} that most ran: {', '.join(self.left_out)}.")
        return gaps

    @cached_property
    def reach(self) -> dict[str, set[str]]:
        """The tasks that count as near, and as far."""
        runs = (self.runs if self.bands else self.all_runs).drop_duplicates("task")
        ends = near_and_far(self.ranks)
        return {end: set(runs.loc[runs["rank"].isin(ranks), "task"]) for end, ranks in ends.items()}

    @cached_property
    def targets(self) -> pd.DataFrame:
        """Names by `TARGETS`. The gap is to the test tasks that all tested encoders took."""
        columns = {"auc": self.shared.mean(axis="columns")}
        for end, tasks in self.reach.items():
            columns[end] = self.shared.loc[:, self.shared.columns.isin(tasks)].mean(axis="columns")
        matched = self.learned.dropna(subset="scratch")
        matched = matched[matched["task"].isin(by_task(matched, "name").columns)]
        columns["relative_to_scratch"] = mean_ratio_to_scratch(matched, ["name"])
        runs = self.runs[self.runs["protocol"].notna() & self.runs["task"].isin(self.shared.columns)]
        tested = returns_in_tests(runs).dropna(how="all").dropna(axis="columns").mean(axis="columns")
        columns["gap"] = (runs.get("train_score", np.nan) - tested).groupby(runs["name"]).mean()
        return pd.DataFrame(columns, dtype=float)

    @cached_property
    def representations(self) -> pd.DataFrame:
        """A row per measured encoder, with a column for each target. Without runs, `auc` is as stored."""
        table = self.measured.reset_index(drop=True)
        table = table.assign(activation=strata_of(table), spec=table["spec"].fillna(table["name"]))
        if self.all_runs.empty and "auc" in table:
            return table.assign(**dict.fromkeys(TARGETS[1:], np.nan))
        return table.assign(
            **{name: table["name"].map(score).astype(float) for name, score in self.targets.items()}
        )

    @cached_property
    def properties(self) -> list[str]:
        return property_columns(self.representations.drop(columns=TARGETS))


def step_size_choices(board: Scoreboard) -> pd.DataFrame:
    """Each swept spec's score at the best step sizes, and at those that its other seeds would choose."""
    goal, setting = ["spec", "task"], ["spec", "task", "step_size"]
    runs = board.runs.filter([*setting, "name", "series", "seed", "score"]).dropna(subset="score")
    runs = runs.assign(seed=replicates(runs).groupby(runs["spec"]).rank(method="dense"))
    runs = runs[runs.groupby(goal)["step_size"].transform("nunique") > 1]
    if runs.empty:
        return pd.DataFrame()
    held_out = pd.concat(
        own.merge(at_best_step_size(runs.drop(own.index))[setting].drop_duplicates())
        for _, own in runs.groupby("seed")
    )
    best, merit = at_best_step_size(runs), runs.groupby(setting)["score"].mean()
    sizes, grid = best.groupby(goal)["step_size"].first(), runs.groupby(goal)["step_size"]
    # On easy goals several step sizes score alike, and then the grid is wide enough.
    is_outright = (merit == merit.groupby(goal).transform("max")).groupby(goal).sum() == 1
    at_edge = is_outright & ((sizes == grid.min()) | (sizes == grid.max()))
    columns = {
        "goals": sizes.groupby("spec").size(),
        "chosen_on_same_seeds": best.groupby("spec")["score"].mean(),
        "chosen_on_other_seeds": held_out.groupby("spec")["score"].mean(),
        "commonest_step_size": sizes.groupby("spec").agg(lambda own: own.mode().iloc[0]),
        "share_at_grid_edge": at_edge.groupby("spec").mean(),
    }
    return pd.DataFrame(columns).reset_index(names="spec")
