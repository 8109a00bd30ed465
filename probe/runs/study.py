"""A study: a file's plan in one results folder, and the tables that show just that plan."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probe.constants import MAZE_LEARNER
from probe.encoders.maze_checkpoint import Spec
from probe.errors import ProbeError
from probe.runs.experiment import Experiment
from probe.runs.learner import trainer_of
from probe.runs.learners.maze_training import MazeTraining
from probe.runs.plan import Lineage, Plan
from probe.runs.record import DONE
from probe.runs.results import Results
from probe.runs.run_set import RunSet
from probe.runs.study_file import Slurm, StudyFile, read_study
from probe.runs.study_plan import encoders_of, entries_of, games_plan, learner_experiments, maze_of, maze_plan
from probe.runs.survey import Survey
from probe.tasks.names import split_options

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """All its progress is in the folder.

    Attributes:
        settings: The file's, resolved.
        experiments: Those on its [[encoders]].
    """

    plan: Plan
    settings: dict[str, Any]
    slurm: Slurm
    results: Results
    experiments: Sequence[Experiment] = ()

    def survey(self) -> Survey:
        return Survey(self.plan, self.results.reread())

    def write_tables(self) -> tuple[Survey, int]:
        """Write what the plan and the folder's commands ask for, and count the records set aside."""
        import pandas as pd  # here, so that --status need not load it

        from probe.runs.tables import Tables, summary_of, write_tables
        from probe.store.rewriting import rewrite_table

        fitted = {arm: found for one in self.experiments for arm, found in one.fitted.items()}
        measured = self.results.reread().measure_once(list(filter(None, fitted.values())))
        self.results.remember(arm.label for arm in fitted)
        survey = self.survey()
        results, status, named, histories = survey.results, survey.status(), {}, {}
        slots = defaultdict(set, {key: set(runs) for key, runs in survey.runs.records.items()})
        learners = {run.learner.name for run in survey.runs.examples}
        for training in survey.all_trainings:
            run, record = training.run or training.requested, training.record
            slots[run.key.record].add("")
            learners.add(MAZE_LEARNER if isinstance(run.learner, MazeTraining) else run.learner.name)
            if record and training.state == DONE:
                label = survey.arm(training).label
                stored = results.labels.get(label.fingerprint, [label])[0]
                label = named[label.fingerprint] = replace(label, step=stored.step)
                histories[label.fingerprint] = record.details.get("history", [])
                measured.append(str(trainer_of(run).measurement_key(run, label.fingerprint)))
                if stored.recipe not in (None, label.recipe):
                    results.remember([label])  # the same weights came of another recipe before
        before, planned = summary_of(results), {*slots, *measured}
        alike = {key for key, record in results.examples().items() if record.learner in learners}
        alike |= set(results.measured if MAZE_LEARNER in learners else ())
        # Until a study has run here, everything in the folder is a command's.
        commands = set(
            before["asked_for"] if before["settings"] else {*results.records, *results.measured} - planned
        )
        aside = (alike | set(before["set_aside"])) - planned - commands
        shared = sorted(alike & slots.keys() - commands) if before["settings"] else []
        hidden = {key: results.records[key].keys() - slots[key] for key in shared}
        left = {stage: status[stage]["left"] for stage in ("training", "transfer")}
        said = {
            "settings": self.settings,
            "unfinished": [f"{count:,} {stage} run(s) are left." for stage, count in left.items() if count],
            "failed": status["errors"],
            "asked_for": sorted(commands),
            "set_aside": sorted(aside),
            "runs_set_aside": {key: sorted(some) for key, some in hidden.items() if some},
        }
        write_tables(Tables(results, named=named, histories=histories), said=said)
        tried = [row for lineage in self.plan for row in survey.choice(lineage).rows]
        if tried:
            rewrite_table(results.folder / "selection.csv", pd.DataFrame(tried))
        return survey, len(aside)


def _announce_code(file: StudyFile, path: Path) -> None:
    named = [aux for table in file.specs for aux in table.aux] + file.games
    named += [split_options(env)[0] for table in file.transfer for env in (*table.env, *table.test)]
    named += [table.model for table in file.encoders if table.model]
    named += [env for table in file.children for env in (*table.sources, *table.targets)]
    modules = dict.fromkeys(part.strip().rpartition(":")[0] for one in named for part in one.split("+"))
    if imported := ", ".join(filter(None, modules)):
        logger.info(f"{path} names code, which is now run: {imported}.")


def _planned(file: StudyFile, home: Path, results: Results, runs_code: bool, trust: bool) -> Study:
    """`home` is the file's folder."""
    if file.games:
        return Study(*games_plan(file, runs_code), file.slurm, results)
    trained = None
    if not runs_code and any(":" in aux for table in file.specs for aux in table.aux):
        trained = [Spec(**one.details["spec"]) for one in results.examples(MazeTraining.name).values()]
    maze, encoders = maze_of(file, home), encoders_of(file, home, runs_code, trust)
    plan, in_maze, settings = maze_plan(file, maze, entries_of(file, home, trained), encoders)
    elsewhere = list(learner_experiments(file, encoders, home, runs_code))
    runs = RunSet(run for one in elsewhere for run in one.runs())  # they may share baselines
    plan = [*plan, *([Lineage(others=runs, whole_records=True)] if runs else [])]
    if encoders:
        settings["encoders"] = [table.model_dump(mode="json") for table in file.encoders]
    return Study(plan, settings, file.slurm, results, [*in_maze, *elsewhere])


def open_study(path: Path, folder: Path, runs_code: bool = True, trust: bool = False) -> Study:
    """Without `runs_code`, nothing that the file names is imported. The study can then only be surveyed.

    `trust` lets the checkpoints of its [[encoders]] run code too.
    """
    file, results = read_study(path), Results(folder)
    if runs_code:
        _announce_code(file, path)
    try:
        return _planned(file, path.parent, results, runs_code, trust)
    except ProbeError as error:
        raise ProbeError(f"{path}: {error}") from error
