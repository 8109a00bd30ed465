"""Carrying out a study, or a part of one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from probe.errors import ProbeError
from probe.study.agents import keep_agent, load_material, measure_agent, usable_agent
from probe.study.estimate import Workload
from probe.study.local import worker_count
from probe.study.plan import Plan
from probe.study.progress import carry_out
from probe.study.results import write_study_tables
from probe.study.survey import Agent, Survey
from probe.study.training import Entry, selecting, training_jobs
from probe.study.transfer_jobs import Wanted, left_to_run, transfer_jobs
from probe.study.work import Pipeline
from probe.training.engines.choice import COMPILED, check_device

STAGES = ("train", "transfer")


class Executor(Protocol):
    def run(self, plan: Plan, folder: Path, stages: Sequence[str]) -> None:
        """Do what is left of these `STAGES`, in order, and return when the work has ended."""


@dataclass(frozen=True)
class Part:
    """One of `count` shares of the work. Which runs it has does not depend on what is done."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Part":
        """I/N. Part N is part 0, so job arrays may count from 0 or from 1."""
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not match or not int(match[1]) <= int(match[2]) > 0:
            raise ProbeError(
                f"Cannot read --shard {text!r}. Write I/N, with I from 0 to N − 1 or from 1 to N."
            )
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def entries(self, plan: Plan) -> tuple[Entry, ...]:
        return plan.entries[self.index :: self.count]

    def runs(self, wanted: Wanted) -> Wanted:
        if self.count == 1:
            return wanted
        firsts = {shard: (int(shard.key, 16) + self.index) % self.count for shard in wanted}
        return {shard: set(sorted(ranks)[firsts[shard] :: self.count]) for shard, ranks in wanted.items()}


@dataclass(frozen=True)
class LocalExecutor:
    """With both stages, a part transfers the agents that it trains, and so needs nothing from the others.

    With transfer alone, it takes an even share of the runs of every agent that is in the folder.
    """

    jobs: int | None = None
    device: str = COMPILED
    part: Part = Part()

    def run(self, plan: Plan, folder: Path, stages: Sequence[str]) -> None:
        check_device(self.device)
        before, workers = Survey(plan, folder), worker_count(self.jobs, self.device)
        entries = self.part.entries(plan) if "train" in stages else plan.entries
        # A stack on a device wants every agent's runs at once; on the CPU, each spec is finished in turn.
        groups = [[entry] for entry in entries] if self.device == COMPILED else [list(entries)]
        workers_each = -(-workers // max(len(entries), 1))
        pipelines = [self._pipeline(before, group, stages, workers_each) for group in groups]
        if "transfer" in stages:
            pipelines.append(self._transferring(before, self.part.runs(plan.wanted_baselines())))
        whole = self.part.count == 1
        refresh = partial(write_study_tables, plan, folder) if whole else lambda: None
        carry_out(pipelines, self._workload(before, entries, stages), workers, self.device, refresh)

    def _share(self, wanted: Wanted, stages: Sequence[str]) -> Wanted:
        return wanted if "train" in stages else self.part.runs(wanted)

    def _workload(self, before: Survey, entries: Sequence[Entry], stages: Sequence[str]) -> Workload:
        agents = [agent for entry in entries for agent in before.agents_of(entry)]
        runs = self._share(before.wanted_of([a for a in agents if a.trained or "train" in stages]), stages)
        runs |= self.part.runs(before.plan.wanted_baselines())
        return before.workload(entries if "train" in stages else (), runs if "transfer" in stages else {})

    def _pipeline(
        self, before: Survey, entries: Sequence[Entry], stages: Sequence[str], workers: int
    ) -> Pipeline[Any]:
        plan, folder = before.plan, before.folder
        for entry in entries if "train" in stages else ():
            yield from selecting(entry, folder, self.device)
            now = Survey(plan, folder) if entry.select else before
            untrained = [agent for agent in now.agents_of(entry) if needs_training(before, agent)]
            if untrained and (recipe := untrained[0].recipe):
                seeds = sorted({agent.subject.label.seed or 0 for agent in untrained})
                keep = partial(keep_agent, folder, [agent.record for agent in untrained if agent.record])
                yield training_jobs(recipe, seeds, self.device, workers, keep)
        if "transfer" in stages:
            now = Survey(plan, folder) if "train" in stages else before
            trained = [agent for entry in entries for agent in now.agents_of(entry) if agent.trained]
            yield from self._transferring(before, self._share(before.wanted_of(trained), stages))

    def _transferring(self, before: Survey, wanted: Wanted) -> Pipeline[Any]:
        load = partial(load_material, before.folder, before.plan.maze)
        yield transfer_jobs(before.folder, left_to_run(wanted, before.stored), load, self.device)


def needs_training(survey: Survey, agent: Agent) -> bool:
    """A lost measurement is made again on the way. Weights are looked for only if there is a use for them."""
    if not agent.trained:
        return agent.state == "left"
    if agent.state == "done" and not left_to_run(survey.wanted_of([agent]), survey.stored):
        return False
    checkpoint = usable_agent(survey.folder, agent.subject)
    if checkpoint and agent.state == "left":
        measure_agent(survey.folder, checkpoint)
    return checkpoint is None
