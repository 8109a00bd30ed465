"""How far a comparison has come. It follows from the folder alone, so a repeated command goes on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probe.runs.contest import TENTHS, Contest, Curves
from probe.runs.results import Results
from probe.runs.run import ENCODER_KIND, Run
from probe.stats.race import FIRST_TRIALS, MOST_TRIALS, Race, Standings, wanted_against

MAZE_TOLERANCE = 0.25  # of a score that runs to 10
_SHORT_LIST = 16  # tasks
TOLERATED_SHARE = 0.05  # elsewhere, of the gap between the best row and the worst


class Question(NamedTuple):
    """What the user asked.

    Attributes:
        envs: The environments' IDs. In the maze there are none.
        against: The row, or with `is_published` the published spec, that the others are set against.
    """

    contest: Contest
    envs: Sequence[str]
    tolerance: float | None
    against: str | None
    is_published: bool


@dataclass(frozen=True)
class Comparison:
    question: Question
    results: Results

    def given(self, results: Results) -> "Comparison":
        return Comparison(self.question, results)

    @cached_property
    def task_counts(self) -> list[int]:
        """In each environment."""
        (row, *_) = self.question.contest.rows.values()
        return [len(encoders[0]) for encoders in row.runs]

    def _in_whole_turns(self, trials: int) -> int:
        """Of a short list of tasks, none is left out. A long one is sampled."""
        turn = max((count for count in self.task_counts if count <= _SHORT_LIST), default=1)
        return min(-(-trials // turn) * turn, MOST_TRIALS)

    @cached_property
    def _first_trials(self) -> int:
        return self._in_whole_turns(FIRST_TRIALS)

    @cached_property
    def curves(self) -> dict[str, Curves]:
        contest, most = self.question.contest, self._first_trials if self.question.is_published else None
        return {name: contest.curves(name, self.results, most) for name in contest.rows}

    @cached_property
    def counts(self) -> dict[str, int]:
        return {name: curves.returns.shape[2] for name, curves in self.curves.items()}

    @property
    def records(self) -> set[str]:
        """The keys of those that hold its finished trials."""
        return {run.key.record for run in self.question.contest.runs(self.counts)}

    @property
    def has_begun(self) -> bool:
        return min(self.counts.values()) >= self._first_trials

    @property
    def saw_reward(self) -> bool:
        return any(curves.rewarded for curves in self.curves.values())

    @property
    def rewarded_share(self) -> float:
        """Of the leader's runs, those with any return other than 0."""
        return float(self._returns[self.race.leader].any(axis=3).mean())

    @property
    def telling(self) -> np.ndarray:
        """For each environment, whether the scores of its first round differ at all."""
        return self._ranges[1] > 0

    @cached_property
    def _returns(self) -> dict[str, np.ndarray]:
        """As in `Curves`. A run that diverged takes the lowest score of its environment's first round."""
        firsts = [curves.returns[:, :, : self._first_trials].mean(axis=3) for curves in self.curves.values()]
        lowest = np.fmin.reduce(np.concatenate(firsts, axis=1), axis=(1, 2))
        return {
            name: np.where(
                np.isnan(curves.returns), np.nan_to_num(lowest)[:, None, None, None], curves.returns
            )
            for name, curves in self.curves.items()
        }

    @cached_property
    def _ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """For each environment, the worst row's mean in the first round, and the gap from there to the best.

        The gap is at least the spread of single runs, so that noise alone is not stretched to a full scale.
        """
        firsts = [returns[:, :, : self._first_trials].mean(axis=(1, 3)) for returns in self._returns.values()]
        means, spreads = np.mean(firsts, axis=2), np.sqrt(np.var(firsts, axis=2, ddof=1).mean(axis=0))
        return means.min(axis=0), np.maximum(np.ptp(means, axis=0), spreads)

    @cached_property
    def tolerance(self) -> float:
        if self.question.tolerance is not None:
            return self.question.tolerance
        if not self.question.envs:
            return MAZE_TOLERANCE
        gap = 1 if len(self.question.envs) > 1 else self._ranges[1][0]
        return float(f"{TOLERATED_SHARE * gap:.2g}")

    def by_env(self, name: str) -> list[float]:
        """The row's mean score in each environment, in that environment's own units."""
        return self._returns[name].mean(axis=(1, 2, 3)).tolist()

    def scaled(self, name: str) -> np.ndarray:
        """(encoders, trials, points). Several environments are averaged, each on the scale of its range."""
        returns = self._returns[name]
        if len(returns) > 1:
            low, gap = (one[:, None, None, None] for one in self._ranges)
            returns = (returns - low) / np.where(gap > 0, gap, 1)
            returns = returns[self.telling] if self.telling.any() else returns
        return returns.mean(axis=0)

    @cached_property
    def encoders(self) -> list[str]:
        return [name for name, row in self.question.contest.rows.items() if row.kind == ENCODER_KIND]

    @cached_property
    def specs(self) -> list[str]:
        has_seeds = any(len(row.cuts) > 1 for row in self.question.contest.rows.values())
        return self.encoders if has_seeds else []

    def standings_by(self, weights: np.ndarray) -> Standings:
        """Of a weighted sum of each curve's points."""
        return Standings({name: self.scaled(name) @ weights for name in self.curves}, self.specs)

    @cached_property
    def race(self) -> Race:
        """A lone encoder races the baselines."""
        candidates = self.encoders if len(self.encoders) > 1 else list(self.curves)
        return Race(self.standings_by(np.full(TENTHS, 1 / TENTHS)), candidates, self.tolerance)

    @cached_property
    def wanted(self) -> dict[str, int]:
        against = self.question.against
        if not self.has_begun:
            return dict.fromkeys(self.curves, self._first_trials)
        if self.question.is_published or not self.telling.any():
            return {}
        if against is None:
            return self.race.wanted()
        others = [name for name in self.encoders if name != against]
        return wanted_against(self.race.standings, others, against, self.tolerance)

    @cached_property
    def next_round(self) -> list[Run]:
        """The runs that are wanted now. There are none once more runs would not help."""
        counts = {name: self._in_whole_turns(count) for name, count in self.wanted.items()}
        return [run for run in self.question.contest.runs(counts) if not self.results.ended(run)]

    @property
    def error(self) -> str | None:
        """Of a wanted run that met an error which may pass."""
        failed = ((run, self.results.result(run)) for run in self.next_round)
        return next((f"{run.name} failed: {result['error']}" for run, result in failed if result), None)

    def progress(self) -> str:
        return f"{self.race.leader} leads, and {len(self.wanted)} of {len(self.curves)} rows need more runs."
