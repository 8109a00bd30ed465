"""Experiments that are run in rounds, each chosen by the ranking so far.

The rounds follow from the results alone, so a repeated or resumed race takes the same ones.
"""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from probe.constants import BASELINES, SCRATCH
from probe.encoders.labels import Label, told_apart
from probe.errors import ProbeError
from probe.runs.experiment import Experiment
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.record import RunRecord
from probe.runs.results import Results
from probe.runs.run import Arm, Key, Run
from probe.runs.tables import encoders_in, runs_table
from probe.stats.race import FIRST_TRIALS, MOST_TRIALS, wanted_against
from probe.stats.ranking import MOST_ROWS, Ranking, with_row_names
from probe.store.run_tables import tidy_runs
from probe.tracking import duration

logger = logging.getLogger(__name__)
_SHORT_LIST = 16  # tasks
_GOLDEN = (math.sqrt(5) - 1) / 2


@lru_cache(maxsize=16)
def spread_order(count: int, seed: int) -> np.ndarray:
    """An order of `count` ranked tasks, any start of which is spread evenly over the ranks."""
    places = (np.random.default_rng(seed).random() + _GOLDEN * np.arange(count)) % 1
    return np.argsort(np.argsort(places))


def for_racing(experiment: Experiment, baselines: Sequence[str] | None = None) -> Experiment:
    """With a race's shorter runs, one kind of head, and by default the baselines that cost little."""
    learner, options = experiment.learner, experiment.options
    options = replace(options, steps=options.steps or learner.racing_steps)
    if learner is MazeTransfer:
        options = replace(options, head="nonlinear")
    usual = [name for name in learner.usual_baselines if name != SCRATCH]
    return replace(
        experiment,
        options=options,
        baselines=[*experiment.baselines, *(usual if baselines is None else baselines)],
    )


def table_as_asked(records: Mapping[Key, RunRecord], asked: Sequence[Arm]) -> pd.DataFrame:
    """The rows of these runs, under the names that their encoders were asked for by."""
    labels: list[Label] = [*encoders_in(records), *(arm.label for arm in asked if arm.kind not in BASELINES)]
    return runs_table(records, told_apart(labels))


@dataclass
class Race:
    """Trial i takes the next task of each experiment, and a seed that no other trial has.

    Attributes:
        experiments: One for each environment.
        against: The row that the others are set against. Without one, the race is for the best.
        seed: Another value gives fresh runs.
        one_round: Whether the first round is all.
        counts: By row, the trials that it has in the latest round.
        ranking: As of the last round that has ended.
    """

    experiments: Sequence[Experiment]
    by_spec: bool | None = None
    tolerance: float | None = None
    against: str | None = None
    seed: int = 0
    one_round: bool = False
    counts: dict[str, int] = field(default_factory=dict, init=False)
    ranking: Ranking | None = field(default=None, init=False)
    _trials: dict[tuple[str, int], list[Run]] = field(default_factory=dict, init=False)

    @property
    def arms(self) -> list[Arm]:
        return [arm for experiment in self.experiments for arm in experiment.arms]

    def _runs_of(self, experiment: Experiment, arms: Sequence[Arm], trial: int) -> list[Run]:
        task = experiment.tasks[spread_order(len(experiment.tasks), self.seed)[trial % len(experiment.tasks)]]
        return list(experiment.on(task, self.seed * MOST_TRIALS + trial).runs(arms))

    @cached_property
    def rows(self) -> dict[str, list[list[Arm]]]:
        """By name, the arms of each row in each experiment."""
        firsts = [{self._runs_of(one, [arm], 0)[0].key: arm for arm in one.arms} for one in self.experiments]
        runs = [run for one in self.experiments for run in self._runs_of(one, one.arms, 0)]
        planned = table_as_asked({run.key: run.record() for run in runs}, self.arms)
        names = with_row_names(tidy_runs(planned), self.by_spec)["ranked_as"]
        if names.nunique() > MOST_ROWS:
            raise ProbeError(f"That is {names.nunique():,} rows to compare, and the limit is {MOST_ROWS:,}.")
        rows: dict[str, list[list[Arm]]] = {name: [[] for _ in firsts] for name in names}
        for key, name in names.items():
            for own, arms in zip(rows[name], firsts, strict=True):
                own += [arms[key]] if key in arms else []
        return rows

    def _in_whole_turns(self, trials: int) -> int:
        """Of a short list of tasks, none is left out. A long one is sampled."""
        turn = max((len(one.tasks) for one in self.experiments if len(one.tasks) <= _SHORT_LIST), default=1)
        return min(-(-trials // turn) * turn, MOST_TRIALS)

    @property
    def runs(self) -> list[Run]:
        """All those of the latest round and the ones before."""
        trials = [(name, trial) for name, count in self.counts.items() for trial in range(count)]
        for name, trial in set(trials) - self._trials.keys():
            pairs = zip(self.experiments, self.rows[name], strict=True)
            self._trials[name, trial] = [run for pair in pairs for run in self._runs_of(*pair, trial)]
        return [run for trial in trials for run in self._trials[trial]]

    def wanted(self) -> dict[str, int]:
        """The rows that should run next, each with the trials that it should then have."""
        ranking = self.ranking
        if ranking is None:
            return dict.fromkeys(self.rows, FIRST_TRIALS)
        if self.one_round or not ranking.telling.any():
            return {}
        if self.against is None:
            return ranking.race.wanted()
        others = [name for name in ranking.encoders if name != self.against]
        return wanted_against(ranking.standings, others, self.against, ranking.race.tolerance)

    def next_round(self, results: Results) -> list[Run]:
        """Go through every round that `results` has whole. Returns what the first unfinished one lacks."""
        while wanted := self.wanted():
            self.counts |= {name: self._in_whole_turns(count) for name, count in wanted.items()}
            records = {run.key: (run, results.ended(run)) for run in self.runs}
            if left := [run for run, record in records.values() if not record]:
                return left
            table = table_as_asked({key: record for key, (_, record) in records.items() if record}, self.arms)
            order = {one.tasks[0].base.id: place for place, one in enumerate(self.experiments)}
            runs = tidy_runs(table.reset_index(drop=True)).sort_values(
                "env", key=lambda envs: envs.map(order), kind="stable"
            )
            sampled = any(len(one.tasks) > _SHORT_LIST for one in self.experiments)
            self.ranking = Ranking(
                runs, self.by_spec, self._in_whole_turns(FIRST_TRIALS), sampled, self.tolerance
            )
        return []


class Clock:
    """Gives each next round of a race, unless it would end past the deadline at the pace of the last."""

    def __init__(self, race: Race, first_runs: int, deadline: float) -> None:
        self._race, self._runs, self._deadline, self._began = race, first_runs, deadline, time.monotonic()

    def __call__(self, results: Results) -> list[Run]:
        left, now = self._race.next_round(results), time.monotonic()
        seconds, ranking = len(left) * (now - self._began) / max(self._runs, 1), self._race.ranking
        if not (left and ranking) or any(map(results.record, left)) or now + seconds > self._deadline:
            return []
        logger.info(
            f"{ranking.race.leader} leads, and {len(self._race.wanted())} of {len(ranking.rows)} rows "
            f"need more runs. Next are {len(left):,} runs, which take about {duration(seconds)}."
        )
        self._began, self._runs = now, len(left)
        return left
