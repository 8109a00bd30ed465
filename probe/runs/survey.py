"""A plan set against a results folder: what is done, what failed and what is left."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from probe.runs.learner import trainer_of
from probe.runs.learners.maze_training import Choice, sweep
from probe.runs.plan import Lineage, Plan
from probe.runs.record import DONE, FAILED, LEFT, STATES, RunRecord
from probe.runs.results import Results
from probe.runs.run import Arm, Run
from probe.runs.run_set import RunsBySlot, RunSet, first_run
from probe.store.containers import looks_whole

logger = logging.getLogger(__name__)


class Training(NamedTuple):
    """Where one of a lineage's parents stands.

    Attributes:
        requested: The run as it was asked for.
        run: The run with the settings that a sweep chose. None until it has.
        record: Of a run that has ended with an agent.
        state: That is `LEFT` too while the agent's measurement is missing.
    """

    lineage: Lineage
    requested: Run
    run: Run | None
    state: str = LEFT
    error: str | None = None
    record: RunRecord | None = None

    @property
    def name(self) -> str:
        return (self.run or self.requested).name


@dataclass
class Survey:
    """As the folder stood when `results` first read it."""

    plan: Plan
    results: Results

    def choice(self, lineage: Lineage) -> Choice:
        if lineage.sweep:
            return sweep(lineage.sweep, lineage.parents, self.results.ended)
        return Choice(lineage.parents)

    def trainings(self, lineage: Lineage) -> list[Training]:
        """One for each parent, or more where a merge brought different weights together."""
        chosen, trials, _ = self.choice(lineage)
        if chosen is None and trials:
            raised = [record.error for record in map(self.results.record, trials) if record]
            return [
                Training(lineage, run, None, LEFT, raised[0] if raised else None) for run in lineage.parents
            ]
        if chosen is None:
            error = "no setting that selection tried solved the task on every seed"
            return [Training(lineage, run, None, FAILED, error) for run in lineage.parents]
        pairs = zip(lineage.parents, chosen, strict=True)
        return [one for pair in pairs for one in self._trainings(lineage, *pair)]

    def _trainings(self, lineage: Lineage, requested: Run, run: Run) -> list[Training]:
        found = self.results.found(run)
        finished = {record.label.fingerprint: record for record in found if record.state == DONE}
        if not finished:
            record = found[0] if found else None
            return [Training(lineage, requested, run, *((record.state, record.error) if record else ()))]
        is_left = partial(self.results.lacks_measurement, run)
        return [
            Training(lineage, requested, run, LEFT if is_left(one) else DONE, None, one)
            for one in finished.values()
        ]

    def arm(self, training: Training) -> Arm:
        """Its agent, or a stand-in for it."""
        run, record = training.run or training.requested, training.record
        path = self.results.agent_path(run, record) if record else None
        return trainer_of(run).trained_arm(run, record, path)

    def children(self, training: Training) -> RunSet:
        if training.state == FAILED:
            return RunSet()
        return training.lineage.children(training.requested.seed, self.arm(training))

    def left(self, runs: Iterable[Run]) -> RunSet:
        """A run whose agent should be kept, and is gone, is left too."""
        left = RunSet()
        for key, own in RunSet(runs).records.items():
            done, found = self._found(key, own)
            ended = done | {slot for slot, record in found.items() if self._has_ended(own, record)}
            if ended:
                own = {slot: own[slot] for slot in own if slot not in ended}
            left.add_record(key, own)
        return left

    def _found(self, key: str, runs: RunsBySlot) -> tuple[set[str], dict[str, RunRecord]]:
        """Of one record's runs, the slots that are plainly done, and the results of any others."""
        if "" in runs:
            record = self.results.record(runs[""])
            return set(), {"": record} if record else {}
        if not (stored := self.results.records.get(key)):
            return set(), {}
        slots = set(stored).intersection(runs)
        done = set() if first_run(runs).tests else slots & stored.done
        return done, {slot: stored[slot] for slot in slots - done}

    def _has_ended(self, runs: RunsBySlot, record: RunRecord) -> bool:
        """A run that keeps its agent has a record to itself."""
        if "" in runs and runs[""].keeps_agent and record.state == DONE:
            return bool(self.results.usable_agent(runs[""], record))
        return first_run(runs).is_ended_by(record)

    @cached_property
    def all_trainings(self) -> list[Training]:
        return [one for lineage in self.plan for one in self.trainings(lineage)]

    @cached_property
    def runs(self) -> RunSet:
        """All but the parents."""
        runs = RunSet()
        for training in self.all_trainings:
            runs.update(self.children(training))
        for lineage in self.plan:
            runs.update(lineage.others)
        return runs

    @cached_property
    def _tally(self) -> tuple[Counter[tuple[str, str]], list[tuple[str, str]]]:
        """The count of each stage and state; and each error as a sentence, with its run's state."""
        counts = Counter(("training", one.state) for one in self.all_trainings)
        errors = [(f"{one.name}: {one.error}", one.state) for one in self.all_trainings if one.error]
        later = []
        for key, runs in self.runs.records.items():
            stage = "training" if first_run(runs).is_training else "transfer"
            done, found = self._found(key, runs)
            counts += Counter({(stage, DONE): len(done), (stage, LEFT): len(runs) - len(done) - len(found)})
            for slot, record in found.items():
                state = record.state
                counts[stage, state] += 1
                if state != DONE:
                    later.append((f"{runs[slot].name}: {record.error}", state))
        return counts, errors + sorted(later)

    @property
    def damaged(self) -> list[Path]:
        """Records, and the files of agents that are there but are cut short."""
        trained = [(one.run, one.record) for one in self.all_trainings if one.run and one.record]
        files = (path for pair in trained for path in self.results.agent_files(*pair))
        return self.results.damaged + [path for path in files if path.exists() and not looks_whole(path)]

    def status(self) -> dict[str, Any]:
        counts, errors = self._tally
        return {
            **{
                stage: {state: counts[stage, state] for state in STATES} for stage in ("training", "transfer")
            },
            "errors": [sentence for sentence, _ in errors],
            "damaged": [str(path) for path in self.damaged],
        }

    @property
    def raised(self) -> bool:
        """Whether any run met an error that may pass."""
        return any(state == LEFT for _, state in self._tally[1])

    @property
    def finished(self) -> bool:
        return not any(state == LEFT for _, state in self._tally[0])

    def needs_training(self, training: Training) -> bool:
        """It mends an agent's files and measurement on the way. Lost weights matter only if needed."""
        run, record = training.run, training.record
        if run is None or record is None:
            return training.state == LEFT
        files = self.results.agent_files(run, record)
        is_needed = training.state == LEFT or bool(self.left(self.children(training)))
        if not is_needed and all(looks_whole(path) == files[0].exists() == path.exists() for path in files):
            return False
        agent = self.results.usable_agent(run, record)
        if agent and training.state == LEFT:
            self.results.measure_agent(run, agent)
        if agent is None and is_needed:
            logger.warning(f"{files[0]} is missing or damaged, so its agent has to be trained again.")
        return agent is None and is_needed
