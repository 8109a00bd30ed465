"""Experiments that are run in rounds, each chosen by the ranking so far.

The rounds follow from the results alone, so a repeated or resumed race takes the same ones.
"""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from probe.constants import BASELINES, RANDOM_POLICY, SCRATCH
from probe.encoders.labels import Label, told_apart
from probe.errors import ProbeError
from probe.runs.experiment import Experiment
from probe.runs.record import RunRecord
from probe.runs.results import Results
from probe.runs.run import Arm, Key, Run
from probe.runs.tables import encoders_in, runs_table
from probe.stats.race import FIRST_TRIALS, MOST_TRIALS, wanted_against
from probe.stats.ranking import MOST_ROWS, Ranking, by_test_return, with_row_names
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
    steps = options.steps or learner.needed_steps(experiment.tasks[0]) or learner.racing_steps
    usual = [name for name in learner.usual_baselines if name != SCRATCH]
    chance = [RANDOM_POLICY] if experiment.tests else []  # to tell whether the heads learned at all
    return replace(
        experiment,
        options=replace(options, steps=steps, head=learner.racing_head),
        baselines=[*experiment.baselines, *(usual if baselines is None else baselines), *chance],
    )


def table_as_asked(records: Mapping[Key, RunRecord], asked: Sequence[Arm]) -> pd.DataFrame:
    """The rows of these runs, under the names that their encoders were asked for by."""
    labels: list[Label] = [*encoders_in(records), *(arm.label for arm in asked if arm.kind not in BASELINES)]
    return runs_table(records, told_apart(labels))


def as_asked(table: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    """The rows of an experiment's runs, with just its own tests, under the user's names for them."""
    tests = [{name: own[test.id] for name, test in experiment.tests.items() if own} for own in table["tests"]]
    return table.assign(tests=tests)


@dataclass
class Race:
    """Trial i takes the next task of each experiment, and a seed that no other trial has.

    Attributes:
        experiments: One for each environment.
        against: The row that the others are set against. Without one, the race is for the best.
        seed: Another value gives fresh runs.
        rule: From a ranking, the trials that each row should have next, in place of the race's own rule.
        most_rounds: It stops after so many, even if rows want more runs.
        rounds: How many have ended.
        counts: By row, the trials that it has in the latest round.
        ranking: As of the last round that has ended.
    """

    experiments: Sequence[Experiment]
    by_spec: bool | None = None
    tolerance: float | None = None
    against: str | None = None
    seed: int = 0
    rule: Callable[[Ranking], dict[str, int]] | None = None
    most_rounds: int | None = None
    rounds: int = field(default=0, init=False)
    counts: dict[str, int] = field(default_factory=dict, init=False)
    ranking: Ranking | None = field(default=None, init=False)
    _trials: dict[tuple[str, int], list[list[Run]]] = field(default_factory=dict, init=False)

    @property
    def arms(self) -> list[Arm]:
        return [arm for experiment in self.experiments for arm in experiment.arms]

    def _runs_of(self, experiment: Experiment, arms: Sequence[Arm], trial: int) -> list[Run]:
        task = experiment.tasks[spread_order(len(experiment.tasks), self.seed)[trial % len(experiment.tasks)]]
        return list(experiment.on(task, self.seed * MOST_TRIALS + trial).runs(arms))

    def _table(self, records: Sequence[Mapping[Key, RunRecord]]) -> pd.DataFrame:
        """From each experiment's."""
        parts = [
            as_asked(table_as_asked(own, self.arms), one).assign(env=one.env, run=list(own))
            for one, own in zip(self.experiments, records, strict=True)
        ]
        return tidy_runs(pd.concat(parts, ignore_index=True))

    @cached_property
    def rows(self) -> dict[str, list[list[Arm]]]:
        """By name, the arms of each row in each experiment."""
        firsts = [{self._runs_of(one, [arm], 0)[0].key: arm for arm in one.arms} for one in self.experiments]
        planned = [
            {run.key: run.record() for run in self._runs_of(one, one.arms, 0)} for one in self.experiments
        ]
        names = with_row_names(self._table(planned), self.by_spec).set_index("run")["ranked_as"]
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

    def _runs_by_experiment(self) -> list[list[Run]]:
        trials = [(name, trial) for name, count in self.counts.items() for trial in range(count)]
        for name, trial in set(trials) - self._trials.keys():
            pairs = zip(self.experiments, self.rows[name], strict=True)
            self._trials[name, trial] = [self._runs_of(*pair, trial) for pair in pairs]
        return [
            [run for trial in trials for run in self._trials[trial][place]]
            for place in range(len(self.experiments))
        ]

    @property
    def runs(self) -> list[Run]:
        """All those of the latest round and the ones before."""
        return [run for runs in self._runs_by_experiment() for run in runs]

    def wanted(self) -> dict[str, int]:
        """The rows that should run next, each with the trials that it should then have."""
        ranking = self.ranking
        if ranking is None:
            return dict.fromkeys(self.rows, FIRST_TRIALS)
        if not ranking.telling.any():
            return {}
        if self.rule:
            return self.rule(ranking)
        if self.against is None:
            return ranking.race.wanted()
        others = [name for name in ranking.encoders if name != self.against]
        return wanted_against(ranking.standings, others, self.against, ranking.race.tolerance)

    def next_round(self, results: Results) -> list[Run]:
        """Go through every round that `results` has whole. Returns what the first unfinished one lacks."""
        while self.rounds != self.most_rounds and (wanted := self.wanted()):
            self.counts |= {name: self._in_whole_turns(count) for name, count in wanted.items()}
            if left := [run for run in self.runs if not results.ended(run)]:
                return left
            runs = self._table(
                [{run.key: results.found(run)[0] for run in own} for own in self._runs_by_experiment()]
            )
            sampled = any(len(one.tasks) > _SHORT_LIST for one in self.experiments)
            self.ranking = Ranking(
                by_test_return(runs),
                self.by_spec,
                self._in_whole_turns(FIRST_TRIALS),
                sampled,
                self.tolerance,
            )
            self.rounds += 1
        return []


class Clock:
    """Gives each next round of a race, unless it would end past the deadline at the pace of the last."""

    def __init__(self, race: Race, first_runs: int, deadline: float) -> None:
        self._race, self._runs, self._deadline, self._began = race, first_runs, deadline, time.monotonic()

    def __call__(self, results: Results) -> list[Run]:
        left, now = self._race.next_round(results), time.monotonic()
        seconds, ranking = len(left) * (now - self._began) / max(self._runs, 1), self._race.ranking
        if not (left and ranking) or any(map(results.raised, left)) or now + seconds > self._deadline:
            return []
        logger.info(
            f"{len(self._race.wanted())} of {len(ranking.rows)} rows need more runs. "
            f"Next are {len(left):,} runs, which take about {duration(seconds)}."
        )
        self._began, self._runs = now, len(left)
        return left
