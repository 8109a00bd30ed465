"""Scores, intervals and paired differences from a table of runs. Every command and the page show these."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.constants import BASELINES, FROZEN, MAZE, RAINBOW, RANDOM_POLICY
from probe.errors import ProbeError
from probe.stats.race import NO_LIMITS, Race, Standings, usual_tolerance
from probe.stats.scores import at_best_step_size, score_limits

MAZE_TOLERANCE = 0.25  # of a score that runs to 10
MOST_ROWS = 1000


class Row(NamedTuple):
    """An encoder, a spec or a baseline.

    Attributes:
        kind: `representation`, or the baseline's.
        runs: Its rows of the table.
        cells: (environments, encoders, trials), places among the ranking's cells, or −1 for none.
    """

    kind: str
    runs: pd.DataFrame
    cells: np.ndarray

    @property
    def encoders(self) -> list[str]:
        return list(self.runs.loc[self.runs["env"] == self.runs["env"].iloc[0], "unit"].unique())


def _encoder_names(encoders: pd.DataFrame, by_spec: bool | None) -> pd.Series:
    """Specs are rows only if one has several seeds, and with `by_spec` None only if there are two specs."""
    adapters = encoders["adapter"]
    is_unsaid = (adapters != FROZEN) & (encoders["learner"] != RAINBOW)  # Rainbow's specs spell it out
    marks = (" (" + adapters + ")").where(is_unsaid & (adapters.nunique() > 1), "")
    units, specs = encoders["unit"] + marks, encoders["spec"] + marks
    trainings = encoders["series"].astype(object).fillna(units)
    # Where a seed has several checkpoints, those of each step are a spec of their own.
    in_series = trainings.groupby(specs).transform(lambda some: some.duplicated().any()).astype(bool)
    if in_series.any():
        specs = specs.mask(in_series, specs + encoders["step"].astype(float).map(" at step {:.0f}".format))
    specs = specs.mask(pd.concat([specs, trainings], axis="columns").duplicated(keep=False), units)
    if by_spec is False or specs.is_unique or (by_spec is None and specs.nunique() == 1):
        return units
    return specs


def _baseline_names(baselines: pd.DataFrame, like: pd.Series) -> pd.Series:
    """By kind. Several of a kind also get their activation, or the encoder that they are `like`."""
    kinds, after = (
        baselines["kind"],
        baselines["architecture"].map(like).astype(object).fillna(baselines["spec"]),
    )
    marks = baselines["activation"].astype(object).fillna("like " + after)
    names = kinds.mask(kinds.duplicated(keep=False), kinds + " (" + marks + ")")
    names = names.mask(names.duplicated(keep=False), baselines["spec"])
    return names.mask(names.isin(like), names + " (baseline)")


def with_row_names(runs: pd.DataFrame, by_spec: bool | None) -> pd.DataFrame:
    """`runs`, with the row that each is `ranked_as`, and the `unit` that ran."""
    is_named_by_seed = runs["kind"].isin(BASELINES) | (runs["learner"] == RAINBOW)
    runs = runs.assign(unit=runs["name"].mask(is_named_by_seed, runs["spec"]))
    keys, parts = ["env", "unit", "kind", "adapter"], []
    for _, arms in runs.drop_duplicates(keys).astype(dict.fromkeys([*keys, "spec"], object)).groupby("env"):
        encoders, baselines = arms[~arms["kind"].isin(BASELINES)], arms[arms["kind"].isin(BASELINES)]
        names = _encoder_names(encoders, by_spec) if len(encoders) else encoders["unit"]
        like = names.groupby(encoders["architecture"].astype(object).fillna("")).first()
        parts.append(arms[keys].assign(ranked_as=pd.concat([names, _baseline_names(baselines, like)])))
    rows = pd.concat(parts)
    rows = rows[rows.groupby("ranked_as")["env"].transform("nunique") == len(parts)]
    return runs.join(rows.set_index(keys)["ranked_as"], on=keys, how="inner")


def by_test_return(runs: pd.DataFrame) -> pd.DataFrame:
    """If the runs have `tests`, their mean is the score, and the `gap` is how far that is below training."""
    if not any(runs.get("tests", ())):
        return runs.drop(columns="tests", errors="ignore")
    score = pd.DataFrame(list(runs["tests"]), runs.index, dtype=float).mean(axis="columns")
    train_score = runs.reindex(columns=["train_score"])["train_score"].astype(float)
    return runs.assign(score=score, train_score=train_score, gap=train_score - score)


@dataclass(frozen=True)
class Ranking:
    """The rows of one learner's runs, in one environment or several. Runs have the columns of `tidy_runs`.

    A run that failed counts as the lowest score of its environment's first round.

    Attributes:
        by_spec: Whether the seeds of a spec share a row. With None, they do if there are several specs.
        first: In a race, the trials of its first round.
        sampled: Whether the tasks that were run stand for further ones.
        given_tolerance: The difference that its user calls too small to matter.
    """

    runs: pd.DataFrame
    by_spec: bool | None = True
    first: int | None = None
    sampled: bool = False
    given_tolerance: float | None = None

    @cached_property
    def envs(self) -> list[str]:
        return list(self.runs["env"].unique())

    @property
    def in_maze(self) -> bool:
        return bool(self.runs["experiment"].iloc[0] == MAZE)

    @cached_property
    def _placed(self) -> pd.DataFrame:
        """The runs that count, each with its `trial` and `cell`, and a score even if it `failed`."""
        runs = with_row_names(self.runs, self.by_spec)
        seeds = runs.groupby(["env", "ranked_as", "unit", "task"])["seed"]
        runs = runs.assign(repeat=seeds.rank(method="dense").fillna(1) - 1)
        if self.first is None:  # the baselines' further tasks are left out, and their further seeds averaged
            most = runs[~runs["kind"].isin(BASELINES)].groupby(["env", "task"])["repeat"].max() + 1
            if len(most):
                most = runs[["env", "task"]].join(most, on=["env", "task"])["repeat"]
                runs = runs.assign(repeat=runs["repeat"] % most).dropna(subset="repeat")
        trials = runs.groupby(["env", "task", "repeat"])["seed"].min().sort_values(kind="stable")
        runs = runs.join(trials.groupby("env").cumcount().rename("trial"), on=["env", "task", "repeat"])
        lowest = (
            runs["score"].where(runs["trial"] < (self.first or np.inf)).groupby(runs["env"]).transform("min")
        )
        runs = runs.assign(failed=runs["score"].isna(), score=runs["score"].fillna(lowest.fillna(0)))
        if runs["step_size"].nunique() > 1:
            runs = at_best_step_size(runs.assign(name=runs["ranked_as"] + runs["name"]), among="ranked_as")
        return runs.assign(cell=runs.groupby(["env", "ranked_as", "unit", "trial"]).ngroup())

    @cached_property
    def rows(self) -> dict[str, Row]:
        """A spec has the trials that all of its encoders have."""
        rows, trials = {}, self._placed["trial"].max() + 1
        for name, runs in self._placed.groupby("ranked_as", sort=False):
            envs, units = (
                pd.Index(self.envs).get_indexer(runs["env"]),
                runs.groupby("env")["unit"].transform(_codes),
            )
            cells = np.full((len(self.envs), int(units.max()) + 1, trials), -1)
            cells[envs, units.to_numpy(int), runs["trial"]] = runs["cell"]
            cells[..., (cells < 0).any(axis=(0, 1))] = -1
            if cells.max() >= 0:
                rows[str(name)] = Row(runs["kind"].iloc[0], runs[runs["cell"].isin(cells.ravel())], cells)
        if len(rows) > MOST_ROWS:
            raise ProbeError(f"That is {len(rows):,} rows to rank, and the limit is {MOST_ROWS:,}.")
        return rows

    def _values(self, column: pd.Series) -> dict[str, np.ndarray]:
        """For each row (environments, encoders, trials), from a value for each run."""
        cells = np.append(column.reindex(self._placed.index).groupby(self._placed["cell"]).mean(), np.nan)
        return {name: cells[row.cells] for name, row in self.rows.items()}

    @cached_property
    def _scores(self) -> dict[str, np.ndarray]:
        return self._values(self._placed["score"])

    @cached_property
    def _ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """For each environment, the worst first score of a row that learns, and the gap to the best.

        The gap is at least the spread of single runs, so that noise alone is not stretched to a full scale.
        """
        names = [name for name, row in self.rows.items() if row.kind != RANDOM_POLICY]
        firsts = np.ma.masked_invalid([self._scores[name][..., : self.first].mean(axis=1) for name in names])
        means, spreads = firsts.mean(axis=2), np.sqrt(firsts.var(axis=2).mean(axis=0))
        return means.min(axis=0).data, np.maximum(means.max(axis=0) - means.min(axis=0), spreads).data

    @cached_property
    def telling(self) -> np.ndarray:
        """For each environment, whether its scores differ at all."""
        scores = self._placed[["score", *["train_score"] * self.is_tested]].groupby(self._placed["env"])
        return (scores.max() > scores.min()).any(axis="columns").reindex(self.envs).to_numpy()

    def by_env(self, name: str) -> list[float]:
        """The row's mean score in each environment, in that environment's own units."""
        return np.nanmean(self._scores[name], axis=(1, 2)).tolist()

    @cached_property
    def encoders(self) -> list[str]:
        return [name for name, row in self.rows.items() if row.kind not in BASELINES]

    @cached_property
    def specs(self) -> list[str]:
        return self.encoders if any(row.cells.shape[1] > 1 for row in self.rows.values()) else []

    @cached_property
    def _limits(self) -> np.ndarray:
        """(environments, 2): the ends of each one's scale."""
        runs = self._placed.filter(["env", "score", "train_score", "ceiling"])
        return np.array([score_limits(runs[runs["env"] == env]) for env in self.envs], float)

    def _over_envs(self, values: np.ndarray, is_difference: bool) -> np.ndarray:
        """The mean along the first of three axes. Of several environments, each is rescaled first."""
        if len(self.envs) == 1:
            return values[0]
        low, gap = (one[:, None, None] for one in self._ranges)
        scaled = (values - low * (not is_difference)) / np.where(gap > 0, gap, 1)
        return scaled[self.telling | ~self.telling.any()].mean(axis=0)

    def standings_of(
        self, column: pd.Series, is_difference: bool = False, limits: np.ndarray | None = None
    ) -> Standings:
        """By any value for each run, which in each environment lies within its `limits`."""
        means = {name: self._over_envs(one, is_difference) for name, one in self._values(column).items()}
        low, high = (
            NO_LIMITS if limits is None else self._over_envs(limits[:, None], is_difference)[0].tolist()
        )
        trials = self._placed.drop_duplicates("trial").sort_values("trial")
        kept = np.isfinite([one[0] for one in means.values()]).any(axis=0) | (self.first is not None)
        tasks = None if self.sampled or len(self.envs) > 1 else _codes(trials["task"])[kept]
        each_once = self.first is None and tasks is not None and len(set(tasks)) == len(tasks)
        scores = {name: one[:, kept] for name, one in means.items()}
        return Standings(scores, self.specs, tasks, each_once, (low, high))

    @cached_property
    def standings(self) -> Standings:
        return self.standings_of(self._placed["score"], limits=self._limits)

    @property
    def is_tested(self) -> bool:
        return "tests" in self.runs

    @cached_property
    def gaps(self) -> Standings:
        """Of each run's return on its training task less that on its tests. A failed run has none to lose."""
        return self.standings_of(self.runs["gap"].fillna(0), True, self._limits - self._limits[:, ::-1])

    @cached_property
    def training(self) -> Standings:
        """By the return on the training task after learning."""
        return self.standings_of(self._placed["score"] + self.runs["gap"].fillna(0))

    def interval(self, name: str) -> list[float] | None:
        """Of the row's score, or None if its runs give none."""
        ends = self.standings.score_interval(name)
        return list(map(float, ends)) if np.isfinite(ends).all() else None

    @cached_property
    def race(self) -> Race:
        """A lone encoder races the baselines."""
        candidates = self.encoders if len(self.encoders) > 1 else list(self.rows)
        tolerance = self.given_tolerance or MAZE_TOLERANCE
        if not (self.given_tolerance or self.in_maze):
            learners = [name for name in candidates if self.rows[name].kind != RANDOM_POLICY]
            firsts = [self.standings.trials[name][:, : self.first].mean(axis=0) for name in learners]
            tolerance = usual_tolerance(np.array(firsts)) if self.first else 0
        return Race(self.standings, candidates, tolerance)


def _codes(values: pd.Series) -> np.ndarray:
    return np.asarray(pd.factorize(values)[0])
