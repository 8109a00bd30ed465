"""Doing what is left of a plan, on this machine."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from probe.memory import jobs_that_fit
from probe.runs.jobs import Pipeline, jobs_for, worker_count
from probe.runs.learners.maze_transfer import check_one_maze
from probe.runs.plan import STAGES, WHOLE, Lineage, Part, Plan
from probe.runs.progress import Workload, carry_out
from probe.runs.record import LEFT
from probe.runs.results import Results
from probe.runs.run import Run
from probe.runs.run_set import RunSet
from probe.runs.survey import Survey, Training
from probe.store.atomic import prepare_folder
from probe.tasks.goals import Goal
from probe.training.engines.choice import COMPILED, check_device

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """One part's share of what is left of a plan.

    With both stages, a part transfers the agents that it trains, and so needs nothing from the others. With
    transfer alone, it takes an even share of the runs of every agent that is in the folder.

    Attributes:
        jobs: The processes to run at once. None stands for every core.
        next_round: Makes the plan a first round. After each round, it gives the next one's runs, or none.
    """

    plan: Plan
    results: Results
    jobs: int | None = None
    device: str = COMPILED
    part: Part = WHOLE
    stages: Sequence[str] = STAGES
    next_round: Callable[[Results], Sequence[Run]] | None = None

    @cached_property
    def _before(self) -> Survey:
        return Survey(self.plan, self.results)

    @cached_property
    def _own(self) -> Sequence[Lineage]:
        """The lineages whose parents or children it takes."""
        lineages = [lineage for lineage in self.plan if lineage.parents]
        return self.part.of(lineages) if "train" in self.stages else lineages

    def _children(self, survey: Survey, training: Training) -> RunSet:
        """Its share of those that are left."""
        if "transfer" not in self.stages:
            return RunSet()
        children = survey.children(training)
        if "train" in self.stages:
            return self._before.left(children)
        parents = [run for one in self.plan for run in one.parents]
        dealt = parents.index(training.requested) * len(children)
        return self._before.left(self.part.of(list(children), before=dealt))

    @cached_property
    def _others(self) -> list[RunSet]:
        """For each lineage, its share of those that are left."""
        if "transfer" not in self.stages:
            return [RunSet() for _ in self.plan]
        if self.part == WHOLE:
            return [self._before.left(lineage.others) for lineage in self.plan]
        shares, dealt = [], 0
        for lineage in self.plan:
            lots = lineage.lots()
            shares.append(self._before.left(run for lot in self.part.of(lots, before=dealt) for run in lot))
            dealt += len(lots)
        return shares

    @cached_property
    def workload(self) -> Workload:
        """Of a sweep, only the trials under way can be counted."""
        before, trains, left = self._before, "train" in self.stages, RunSet()
        for lineage in self._own:
            if trains:
                left.update(before.choice(lineage).trials)
            for training in before.trainings(lineage):
                if trains and training.state == LEFT and not training.record:
                    left.update([training.run or training.requested])
                if trains or training.record:
                    left.update(self._children(before, training))
        for share in self._others:
            left.update(share)
        return Workload(left)

    @property
    def workers(self) -> int:
        most = min(worker_count(self.jobs, self.device), self.workload.jobs)
        if self.workload.job_memory:
            most = min(most, jobs_that_fit(self.workload.job_memory, frugal=self.jobs is None))
        return max(most, 1)

    def check(self) -> None:
        """Refuse whatever could not run, before any work and with nothing written."""
        check_device(self.device)
        examples = self.workload.examples
        mazes = {run.task.maze for run in examples if isinstance(run.task, Goal) and not run.is_training}
        check_one_maze(self.results.folder, mazes | self.results.mazes)
        kinds = {
            (
                run.arm and (run.arm.label.spec, run.arm.kind, run.arm.adapter),
                run.task,
                run.learner,
                run.steps,
            ): run
            for run in examples
        }
        for run in kinds.values():
            run.learner.check(run, self.workers)

    def estimate(self) -> dict[str, float]:
        """The runs, time and disk that are left, as `--dry-run` gives them. Nothing is written."""
        self.check()
        workload, seconds = self.workload, self.workload.seconds(self.device)
        return {
            "training_runs": workload.training_runs,
            "transfer_runs": workload.transfer_runs,
            "core_hours": round(seconds / 3600, 4),
            "disk_bytes": workload.disk_bytes,
            "processes": self.workers,
            "seconds": round(seconds / self.workers, 1),
        }

    def prepare(self) -> None:
        self.check()
        prepare_folder(self.results.folder)
        self.results.warn_of_damage()

    def _training(self, lineage: Lineage, workers: int) -> Pipeline:
        """Trials until the sweep has chosen or one of them raises an error, and then the parents."""
        survey, tried = self._before, set()
        while (trials := survey.choice(lineage).trials) and trials[0].key not in tried:
            tried |= {run.key for run in trials}
            yield jobs_for(self.results, trials, self.device)
            survey = Survey(self.plan, self.results.reread())
        untrained = filter(self._before.needs_training, survey.trainings(lineage))
        runs = RunSet(one.run for one in untrained if one.run)
        yield jobs_for(self.results, runs, self.device, workers)

    def _pipeline(self, lineages: Sequence[Lineage], workers: int) -> Pipeline:
        survey = self._before
        if "train" in self.stages:
            for lineage in lineages:
                yield from self._training(lineage, workers)
            survey = Survey(self.plan, self.results.reread())
        ready, waiting = list[Run](), 0
        for lineage in lineages:
            for training in survey.trainings(lineage):
                children = self._children(survey, training)
                if children and training.record and not self._before.needs_training(training):
                    ready += children
                else:
                    waiting += len(children)
        if waiting and "train" not in self.stages:
            logger.warning(f"{waiting:,} run(s) wait for an agent to be trained. Use --stage train first.")
        yield jobs_for(self.results, ready, self.device, workers)

    def _rounds(self, next_round: Callable[[Results], Sequence[Run]]) -> Pipeline:
        """All rounds share one set of workers, which take seconds to start."""
        runs, workers, results = self.plan[0].others, self.workers, self.results
        while runs:
            yield jobs_for(self.results, runs, self.device, workers)
            runs = next_round(results := results.reread())

    def _pipelines(self) -> Iterator[Pipeline]:
        workers = self.workers
        if self.next_round:
            yield self._rounds(self.next_round)
            return
        if self.device != COMPILED:  # a stack on a device wants every agent's runs at once
            yield self._pipeline(self._own, 1)
            runs = [run for share in self._others for run in share]
            yield iter([jobs_for(self.results, runs, self.device)])
            return
        own = set(map(id, self._own))
        for lineage, others in zip(self.plan, self._others, strict=True):
            if id(lineage) in own:
                yield self._pipeline([lineage], -(-workers // len(own)))
            yield iter([jobs_for(self.results, others, self.device, workers)])

    def run(self, write_tables: Callable[[], object] = lambda: None) -> None:
        """`write_tables` is called now and then, and after Ctrl-C."""
        carry_out(self._pipelines(), self.workload, self.workers, self.device, write_tables)
