"""A study of maze agents, from start to report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from probe.runs.agents import keep_agent, load_material, measure_agent, usable_agent
from probe.runs.estimate import Workload
from probe.runs.executor import LocalExecutor, Part
from probe.runs.local import worker_count
from probe.runs.plan import Plan
from probe.runs.progress import carry_out
from probe.runs.shards import check_one_maze, fold_duplicates, warn_of_damage
from probe.runs.study_file import Slurm
from probe.runs.study_tables import write_study_tables
from probe.runs.survey import Agent, Survey
from probe.runs.training import Entry, selecting, training_jobs
from probe.runs.transfer_jobs import Wanted, left_to_run, transfer_jobs
from probe.runs.work import Pipeline
from probe.store.atomic import prepare_folder
from probe.store.summary import read_summary
from probe.training.engines.choice import COMPILED

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MazeStudy:
    plan: Plan
    folder: Path

    @property
    def slurm(self) -> Slurm:
        return self.plan.slurm

    def survey(self) -> Survey:
        return Survey(self.plan, self.folder)

    def workload(self) -> Workload:
        survey = self.survey()
        return survey.workload(self.plan.entries, survey.wanted)

    def prepare(self, stages: Sequence[str]) -> None:
        before = self.survey()
        check_one_maze(
            self.folder, [self.plan.maze, *(shard.maze for shard in before.stored.shards.values())]
        )
        prepare_folder(self.folder)
        warn_of_damage(before.damaged)
        if list(stages) == ["transfer"] and not any(agent.trained for agent in before.agents):
            logger.warning("No agent is trained yet, so only baselines can run. Use --stage train first.")

    def parts(self, stages: Sequence[str]) -> dict[str, list[Part]]:
        survey, parts = self.survey(), {}
        count = min(self.slurm.array_size, len(self.plan.entries))
        busy = {
            place % count
            for place, entry in enumerate(self.plan.entries)
            if any(_needs_training(survey, agent) for agent in survey.agents_of(entry))
        }
        if "train" in stages and busy:
            parts["train"] = [Part(index, count) for index in sorted(busy)]
        if "transfer" in stages and survey.left:
            count = min(self.slurm.array_size, sum(map(len, survey.left.values())))
            parts["transfer"] = [Part(index, count) for index in range(count)]
        return parts

    def run_here(self, executor: LocalExecutor, stages: Sequence[str]) -> None:
        _Share(self.survey(), executor.part, executor.device, stages).run(executor.jobs)

    def conclude(self, even_if_unfinished: bool) -> tuple[Survey, Path | None]:
        from probe.papers import PAPERS  # here, so that planning need not load Matplotlib
        from probe.report.page import write_report

        fold_duplicates(self.folder)
        if not even_if_unfinished and not (survey := self.survey()).finished:
            return survey, None
        survey = write_study_tables(self.plan, self.folder)
        if set_aside := read_summary(self.folder)["set_aside"]:
            logger.info(
                "%d stored result file(s) are not part of this study, and are left out of its tables. "
                "The command that made them brings them back, without running them again.",
                len(set_aside),
            )
        has_results = any(agent.state == "done" for agent in survey.agents)
        if not has_results:
            logger.warning("No agent is trained, so there is nothing to report.")
        return survey, write_report(self.folder, papers=PAPERS) if has_results else None


@dataclass(frozen=True)
class _Share:
    """One part's work."""

    before: Survey
    part: Part
    device: str
    stages: Sequence[str]

    def run(self, jobs: int | None) -> None:
        plan, workers = self.before.plan, worker_count(jobs, self.device)
        entries = self.part.of(plan.entries) if "train" in self.stages else plan.entries
        # A stack on a device wants every agent's runs at once; on the CPU, each spec is finished in turn.
        groups = [[entry] for entry in entries] if self.device == COMPILED else [list(entries)]
        workers_each = -(-workers // max(len(entries), 1))
        pipelines, baselines = (
            [],
            self.part.runs(plan.wanted_baselines()) if "transfer" in self.stages else {},
        )
        for group in groups:  # an activation's baselines follow its first spec, so half a study has them
            met = {None, *(entry.recipe.spec.activation for entry in group)}
            due = {one: baselines.pop(one) for one in list(baselines) if one.subject.label.activation in met}
            pipelines += [self._pipeline(group, workers_each), self._transferring(due)]
        pipelines.append(self._transferring(baselines))
        whole = self.part.count == 1
        refresh = partial(write_study_tables, plan, self.before.folder) if whole else lambda: None
        carry_out(pipelines, self._workload(entries), workers, self.device, refresh)

    def _of(self, wanted: Wanted) -> Wanted:
        return wanted if "train" in self.stages else self.part.runs(wanted)

    def _workload(self, entries: Sequence[Entry]) -> Workload:
        before, trains = self.before, "train" in self.stages
        agents = [agent for entry in entries for agent in before.agents_of(entry)]
        runs = self._of(before.wanted_of([agent for agent in agents if agent.trained or trains]))
        runs |= self.part.runs(before.plan.wanted_baselines())
        return before.workload(entries if trains else (), runs if "transfer" in self.stages else {})

    def _pipeline(self, entries: Sequence[Entry], workers: int) -> Pipeline[Any]:
        before, plan, folder = self.before, self.before.plan, self.before.folder
        for entry in entries if "train" in self.stages else ():
            yield from selecting(entry, folder, self.device)
            now = Survey(plan, folder) if entry.select else before
            untrained = [agent for agent in now.agents_of(entry) if _needs_training(before, agent)]
            if untrained and (recipe := untrained[0].recipe):
                seeds = sorted({agent.subject.label.seed or 0 for agent in untrained})
                keep = partial(keep_agent, folder, [agent.record for agent in untrained if agent.record])
                yield training_jobs(recipe, seeds, self.device, workers, keep)
        if "transfer" in self.stages:
            now = Survey(plan, folder) if "train" in self.stages else before
            trained = [agent for entry in entries for agent in now.agents_of(entry) if agent.trained]
            yield from self._transferring(self._of(before.wanted_of(trained)))

    def _transferring(self, wanted: Wanted) -> Pipeline[Any]:
        before = self.before
        load = partial(load_material, before.folder, before.plan.maze)
        yield transfer_jobs(before.folder, left_to_run(wanted, before.stored), load, self.device)


def _needs_training(survey: Survey, agent: Agent) -> bool:
    """A lost measurement is made again on the way. Weights are looked for only if there is a use for them."""
    if not agent.trained:
        return agent.state == "left"
    if agent.state == "done" and not left_to_run(survey.wanted_of([agent]), survey.stored):
        return False
    checkpoint = usable_agent(survey.folder, agent.subject)
    if checkpoint and agent.state == "left":
        measure_agent(survey.folder, checkpoint)
    return checkpoint is None
