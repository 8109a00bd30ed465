"""A study: a file's plan in one results folder, and the tables that show just that plan."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from probe.encoders.encoder import Representation
from probe.encoders.maze_checkpoint import Spec
from probe.errors import ProbeError
from probe.runs.learners.maze_training import MazeTraining
from probe.runs.plan import Plan
from probe.runs.results import DONE, Results, trainer_of
from probe.runs.study_encoders import entrants_of, in_maze, learner_lineages
from probe.runs.study_file import MazeFile, Slurm, read_study
from probe.runs.study_plan import entries_of, games_plan, maze_of, maze_plan
from probe.runs.survey import Survey
from probe.tasks.names import check_recorded_id, split_options

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """All its progress is in the folder.

    Attributes:
        settings: The file's, resolved.
        outside: Its [[encoders]] in the maze, if it transfers them there. They are measured with its tables.
    """

    plan: Plan
    settings: dict[str, Any]
    slurm: Slurm
    results: Results
    outside: Sequence[Representation] = ()

    def survey(self) -> Survey:
        return Survey(self.plan, self.results.reread())

    def write_tables(self) -> tuple[Survey, int]:
        """Only what the plan asks for. Returns also how many other records stay in the folder, set aside."""
        import pandas as pd  # here, so that --status need not load it

        from probe.runs.tables import GROUPS, Tables, write_tables
        from probe.store.rewriting import rewrite_table

        measured = self.results.reread().measure_once(self.outside)
        cuts = {run.encoder for one in self.plan for run in one.others if run.encoder and run.encoder.source}
        for cut in cuts:
            self.results.remember(cut.label)
        survey = self.survey()
        results, status = survey.results, survey.status()
        slots, named, histories = defaultdict[str, set[str | None]](set), {}, {}
        for record in measured:
            slots[record].add(None)
        for record, runs in survey.runs.records.items():
            slots[record].update(runs)
        for _, training in survey.all_trainings:
            run, result = training.run or training.requested, training.result
            slots[run.key.record].add(None)
            if result and training.state == DONE:
                label = survey.cut(training).label
                stored = results.labels.get(label.fingerprint, label)
                label = named[label.fingerprint] = replace(label, step=stored.step)
                histories[label.fingerprint] = result.get("history", [])
                slots[str(trainer_of(run).measurement_key(run, label.fingerprint))].add(None)
                if stored.recipe not in (None, label.recipe):
                    results.remember(label)  # the same weights came of another recipe before
        in_use = {run.learner.shelf for one in self.plan for run in (*one.parents, *islice(one.others, 1))}
        shelves = {shelf for group in GROUPS if in_use & set(group.shelves) for shelf in group.shelves}
        aside = {key for shelf in shelves - {MazeTraining.shelf} for key in results.records(shelf)} - set(
            slots
        )
        shared = {
            key: shelf
            for shelf in shelves
            for key in results.records(shelf)
            if slots.get(key, {None}) != {None}
        }
        hidden = {
            key: set(results.slots(shelf, key)).difference(slots[key])
            for key, shelf in sorted(shared.items())
        }
        left = {stage: status[stage]["left"] for stage in ("training", "transfer")}
        said = {
            "settings": self.settings,
            "unfinished": [f"{count:,} {stage} run(s) are left." for stage, count in left.items() if count],
            "failed": status["errors"],
            "set_aside": sorted(aside),
            "runs_set_aside": {key: sorted(some) for key, some in hidden.items() if some},
        }
        write_tables(Tables(results, named=named, histories=histories), in_use=in_use, said=said)
        tried = [row for lineage in self.plan for row in survey.choice(lineage).rows]
        if tried:
            rewrite_table(results.folder / "selection.csv", pd.DataFrame(tried))
        return survey, len(aside)


def _announce_code(path: Path, references: list[str]) -> None:
    names = dict.fromkeys(part.strip().rpartition(":")[0] for one in references for part in one.split("+"))
    imported = ", ".join(filter(None, names))
    if imported:
        logger.info(f"{path} names code, which is now run: {imported}.")


def _open_maze_file(file: MazeFile, path: Path, results: Results, runs_code: bool, trust: bool) -> Study:
    losses, trained = [aux for table in file.specs for aux in table.aux], None
    envs = [split_options(env)[0] for table in file.transfer for env in table.env]
    if runs_code:
        _announce_code(path, [*losses, *envs, *(table.model for table in file.encoders if table.model)])
    elif any(":" in aux for aux in losses):
        trained = [Spec(**found[0]["spec"]) for found in results.records(MazeTraining.shelf).values()]
    maze, entrants = maze_of(file, path.parent), entrants_of(file, path.parent, runs_code, trust)
    outside = in_maze(entrants, maze) if any(not table.learner for table in file.transfer) else {}
    plan, settings = maze_plan(file, maze, entries_of(file, path.parent, trained), list(outside))
    plan = [*plan, *learner_lineages(file, entrants, path.parent, runs_code)]
    if entrants:
        settings["encoders"] = [table.model_dump(mode="json") for table in file.encoders]
        settings["learners"] = [
            one.model_dump(mode="json", exclude_unset=True) for one in file.transfer if one.learner
        ]
    return Study(plan, settings, file.slurm, results, list(outside.values()))


def open_study(path: Path, folder: Path, runs_code: bool = True, trust: bool = False) -> Study:
    """Without `runs_code`, nothing that the file names is imported. The study can then only be surveyed.

    `trust` lets the checkpoints of its [[encoders]] run code too.
    """
    file, results = read_study(path), Results(folder)
    try:
        if isinstance(file, MazeFile):
            return _open_maze_file(file, path, results, runs_code, trust)
        games = [*file.games, *(env for one in file.children for env in (*one.sources, *one.targets))]
        if runs_code:
            _announce_code(path, games)
        for env in games:
            check_recorded_id(env, trust=runs_code)
        return Study(*games_plan(file), file.slurm, results)
    except ProbeError as error:
        raise ProbeError(f"{path}: {error}") from error
