"""A study of games, from start to report."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from probe.encoders.rainbow_checkpoint import read_rainbow
from probe.errors import ProbeError
from probe.networks.network import Agent
from probe.runs.executor import STAGES, LocalExecutor, Part
from probe.runs.games.jobs import GameJob, GameWorkload, untrained
from probe.runs.games.plan import Family, GamePlan
from probe.runs.local import worker_count
from probe.runs.progress import carry_out
from probe.runs.rainbow.parent import Parent
from probe.runs.rainbow.results import by_key, checkpoint_path, game_records, write_games
from probe.runs.rainbow.run import SCRATCH, GameRun
from probe.runs.shards import warn_of_damage
from probe.runs.study_file import Slurm
from probe.runs.work import Pipeline
from probe.store.atomic import prepare_folder
from probe.store.records import Document, Listing

logger = logging.getLogger(__name__)


@dataclass
class GameSurvey:
    """Reads the folder once, when first asked."""

    plan: GamePlan
    folder: Path

    @cached_property
    def listing(self) -> Listing:
        return game_records(self.folder).read()

    @cached_property
    def records(self) -> dict[str, Document]:
        return by_key(self.listing)

    def state(self, run: GameRun) -> str:
        record = self.records.get(run.key)
        return "left" if not record or record["retry"] else "failed" if record["error"] else "done"

    def left(self, runs: Iterable[GameRun]) -> list[GameRun]:
        return [run for run in runs if self.state(run) == "left"]

    def children(self, family: Family) -> Sequence[GameRun]:
        if (state := self.state(family.parent)) != "done":
            return family.children if state == "left" else ()
        record = self.records[family.parent.key]
        return family.born_of(Parent.from_record(record, checkpoint_path(self.folder, record)))

    def needs_training(self, family: Family) -> bool:
        """Weights are looked for only if there is a use for them."""
        if (state := self.state(family.parent)) != "done" or not self.left(self.children(family)):
            return state == "left"
        path = checkpoint_path(self.folder, self.records[family.parent.key])
        with suppress(ProbeError):
            if (found := read_rainbow(path)) and found.fingerprint == path.parent.name:
                return False
        return True

    @cached_property
    def runs(self) -> list[GameRun]:
        families = self.plan.families
        return [*(run for one in families for run in (one.parent, *self.children(one))), *self.plan.baselines]

    @cached_property
    def found(self) -> list[Document]:
        return [self.records[run.key] for run in self.runs if run.key in self.records]

    def status(self) -> dict[str, Any]:
        counts = Counter(("training" if r.kind == SCRATCH else "transfer", self.state(r)) for r in self.runs)
        states = ("done", "failed", "left")
        return {stage: {one: counts[stage, one] for one in states} for stage in ("training", "transfer")} | {
            "errors": [f"{record['name']}: {record['error']}" for record in self.found if record["error"]],
            "damaged": [str(path) for path in self.listing.damaged],
        }

    @property
    def finished(self) -> bool:
        return not self.left(self.runs)

    @property
    def raised(self) -> bool:
        return any(record["retry"] for record in self.found)


@dataclass(frozen=True)
class GameStudy:
    """Its `train` stage is the parents. Only their weights are kept."""

    plan: GamePlan
    folder: Path

    @property
    def slurm(self) -> Slurm:
        return self.plan.file.slurm

    def survey(self) -> GameSurvey:
        return GameSurvey(self.plan, self.folder)

    def _parent_of(self, run: GameRun) -> Agent | None:
        name = run.parent and run.parent.name
        return next((untrained(one.parent) for one in self.plan.families if one.parent.name == name), None)

    def _check(self, at_once: int) -> None:
        runs = self.survey().runs
        each_kind = {(r.parent and r.parent.env, r.env, r.steps, r.layers, r.frozen): r for r in runs}
        for run in each_kind.values():
            run.check(self._parent_of(run), min(at_once, len(runs)))

    def workload(self) -> GameWorkload:
        self._check(1)
        return self._workload(self.survey(), LocalExecutor(), STAGES)

    def prepare(self, stages: Sequence[str]) -> None:
        prepare_folder(self.folder)
        warn_of_damage((survey := self.survey()).listing.damaged)
        if list(stages) == ["transfer"] and any(map(survey.needs_training, self.plan.families)):
            logger.warning(
                "Some parents are not trained yet, so their children wait. Use --stage train first."
            )

    def parts(self, stages: Sequence[str]) -> dict[str, list[Part]]:
        survey, most = self.survey(), self.slurm.array_size
        later = sum(len(family.children) for family in self.plan.families) + len(self.plan.baselines)
        counts = {"train": min(most, len(self.plan.families)), "transfer": min(most, later)}
        each = {stage: [Part(index, counts[stage]) for index in range(counts[stage])] for stage in stages}
        if "train" in each:
            each["train"] = [
                p for p in each["train"] if any(map(survey.needs_training, p.of(self.plan.families)))
            ]
        return {stage: parts for stage, parts in each.items() if parts and not survey.finished}

    def _families(self, part: Part, stages: Sequence[str]) -> Sequence[Family]:
        return part.of(self.plan.families) if "train" in stages else self.plan.families

    def _children(
        self, survey: GameSurvey, family: Family, part: Part, stages: Sequence[str]
    ) -> list[GameRun]:
        """The part's share of those that are left."""
        before = sum(len(one.children) for one in self.plan.families[: self.plan.families.index(family)])
        share = Part() if "train" in stages else Part((part.index - before) % part.count, part.count)
        return survey.left(share.of(survey.children(family))) if "transfer" in stages else []

    def _baselines(self, survey: GameSurvey, executor: LocalExecutor, stages: Sequence[str]) -> list[GameJob]:
        share = executor.part.of(self.plan.baselines[::-1])[::-1] if "transfer" in stages else ()
        return [GameJob(run, self.folder, executor.device) for run in survey.left(share)]

    def _workload(self, survey: GameSurvey, executor: LocalExecutor, stages: Sequence[str]) -> GameWorkload:
        workload, jobs = GameWorkload(), self._baselines(survey, executor, stages)
        for family in self._families(executor.part, stages):
            trains = survey.needs_training(family)
            if "train" in stages or not trains:
                children = self._children(survey, family, executor.part, stages)
                jobs += [GameJob(family.parent, self.folder, executor.device, True)] * trains
                jobs += [GameJob(run, self.folder, executor.device) for run in children]
        workload.add(jobs, self._parent_of)
        return workload

    def _pipeline(self, family: Family, executor: LocalExecutor, stages: Sequence[str]) -> Pipeline[None]:
        if "train" in stages and (survey := self.survey()).needs_training(family):
            if survey.state(family.parent) == "done":
                path = checkpoint_path(self.folder, survey.records[family.parent.key])
                logger.warning("%s is missing or damaged, so its agent has to be trained again.", path)
                path.unlink(missing_ok=True)
            yield [GameJob(family.parent, self.folder, executor.device, keeps_agent=True)]
        if not (survey := self.survey()).needs_training(family):
            children = self._children(survey, family, executor.part, stages)
            yield [GameJob(run, self.folder, executor.device) for run in children]

    def run_here(self, executor: LocalExecutor, stages: Sequence[str]) -> None:
        before, workers = self.survey(), worker_count(executor.jobs, executor.device)
        if not before.finished:
            self._check(workers)
        pipelines = [self._pipeline(one, executor, stages) for one in self._families(executor.part, stages)]
        pipelines.append(batch for batch in [self._baselines(before, executor, stages)])
        refresh = self._write_tables if executor.part.count == 1 else lambda: None
        carry_out(pipelines, self._workload(before, executor, stages), workers, executor.device, refresh)

    def _write_tables(self) -> GameSurvey:
        survey = self.survey()
        unfinished = [f"{left:,} run(s) are left."] if (left := len(survey.left(survey.runs))) else []
        write_games(self.folder, survey.found, {"settings": self.plan.settings(), "unfinished": unfinished})
        return survey

    def conclude(self, even_if_unfinished: bool) -> tuple[GameSurvey, Path | None]:
        from probe.papers import PAPERS  # here, so that planning need not load Matplotlib
        from probe.report.page import write_report

        if not even_if_unfinished and not (survey := self.survey()).finished:
            return survey, None
        survey = self._write_tables()
        if all(record["error"] for record in survey.found):
            logger.warning("No run has finished, so there is nothing to report.")
            return survey, None
        return survey, write_report(self.folder, papers=PAPERS)
