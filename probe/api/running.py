"""Carrying out a command's runs, and what the command then says of them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import pandas as pd

from probe.api.arguments import Result
from probe.constants import BASELINES, SCRATCH
from probe.errors import ProbeError
from probe.runs.experiment import Experiment
from probe.runs.learners import LEARNERS
from probe.runs.plan import Lineage
from probe.runs.race import Clock, Race, table_as_asked
from probe.runs.record import RunRecord
from probe.runs.results import Results
from probe.runs.run import Arm, Key, Run
from probe.runs.run_set import RunSet
from probe.runs.schedule import Schedule
from probe.runs.tables import Tables, check_rebuildable, summary_of, write_tables
from probe.stats.ranking import Ranking
from probe.store.provenance import COMMAND
from probe.store.summary import write_summary
from probe.store.text import counted

logger = logging.getLogger(__name__)
_MOST_RANKINGS = 8  # that a folder keeps for its page
_VISION_LIBRARIES = {"timm": "timm", "hf": "transformers"}  # by what a model's name begins with


def schedule_of(runs: Iterable[Run], results: Results, jobs: int | None, device: str) -> Schedule:
    """A run that an encoder's file holds already need not be made."""
    own = RunSet(runs)
    for key in _inherited(own):
        own.records.pop(key, None)
    return Schedule([Lineage(others=own)], results, jobs, device)


def _inherited(runs: RunSet) -> dict[str, RunRecord]:
    return {key: record for run in runs.examples for key, record in run.learner.inherited(run).items()}


def complete(
    experiments: Sequence[Experiment], schedule: Schedule, runs: Callable[[], Iterable[Run]]
) -> Results:
    """Do what is left of a command's `runs`, and write the folder's tables."""
    results = schedule.results
    check_rebuildable(results)
    schedule.prepare()
    inherited = _inherited(RunSet(runs()))
    results.adopt(inherited)
    measured = results.measure_once([found for one in experiments for found in one.fitted.values() if found])
    results.remember(arm.label for one in experiments for arm in one.fitted)

    def write() -> Results:
        write_tables(Tables(now := results.reread()), {*measured, *inherited, *RunSet(runs()).records})
        return now

    schedule.run(write)
    results.fold_duplicates()
    return write()


def documents_of(
    records: dict[Key, RunRecord], arms: Sequence[Arm], beside: dict[Key, RunRecord]
) -> list[Result]:
    """One JSON row for each of `records`. They are set against the Scratch runs `beside` them."""
    table = table_as_asked(beside | records, arms)
    table = table.loc[pd.Index(list(records), tupleize_cols=False)].astype(object)
    rows: list[Any] = table.where(pd.notna(table), None).drop(columns="replaced").to_dict("records")
    return [LEARNERS[one.learner].document(row, one) for row, one in zip(rows, records.values(), strict=True)]


def _note_what_has_no_score(documents: Sequence[Result]) -> None:
    finished = [one for one in documents if not one["error"]]
    if failed := len(documents) - len(finished):
        logger.warning(f"{counted(failed, 'runs')} failed. The cause is under `error` in the results.")
    if all(one.get("rewarded_steps") == 0 for one in finished):
        for one in finished:
            one["notes"]["score"] = "No run ever saw a reward, so the scores rank nothing"


def run_experiment(
    experiment: Experiment, runs: RunSet, results: Results, jobs: int | None, device: str
) -> list[Result]:
    """Make those of its `runs` that the folder lacks, and give a JSON row for each."""
    results = complete([experiment], schedule_of(runs, results, jobs, device), lambda: runs)
    scratch = {
        Key(key, slot): record
        for key, example in results.examples(experiment.learner.name).items()
        if example.kind == SCRATCH
        for slot, record in results.records[key].items()
    }
    records = {run.key: results.found(run)[0] for run in runs}
    documents = documents_of(records, experiment.arms, scratch)
    _note_what_has_no_score(documents)
    for run, record, document in zip(runs, records.values(), documents, strict=True):
        document["tests"] = {name: record.tests.get(test.id) for name, test in experiment.tests.items()}
        if run.keeps_agent and not record.error:
            document["checkpoint"] = str(results.agent_path(run, record))
    return documents


def run_race(race: Race, results: Results, jobs: int | None, device: str, deadline: float) -> Ranking:
    """Run its rounds until it ends or the `deadline` comes, and give the ranking of the last."""
    left = race.next_round(results)
    schedule = replace(schedule_of(left, results, jobs, device), next_round=Clock(race, len(left), deadline))
    results = complete(race.experiments, schedule, lambda: race.runs)
    for run in race.next_round(results):
        if error := results.raised(run):
            raise ProbeError(
                f"{run.name} failed: {error}\nThe other runs are kept: put that right and repeat the command."
            )
    assert race.ranking
    errors = race.ranking.runs.loc[~race.ranking.runs["kind"].isin(BASELINES), "error"]
    if errors.notna().all():
        raise ProbeError(f"Every run of the encoders failed. {errors.iloc[0]}")
    return race.ranking


def keep_answer(
    results: Results, kind: str, answer: Result, asked: Result, rounds: int | None = None
) -> None:
    """For the folder's page, among its `rankings`, `explanations` or `transfers`.

    If the clock stopped a race after so many `rounds`, the command that is kept stops there on any machine.
    """
    command = f"{COMMAND.get()} --rounds {rounds}" if COMMAND.get() and rounds else COMMAND.get()
    kept, summary = answer | {"asked": asked, "command": command}, summary_of(results.reread())
    no_part = {"versions": None, "left_out": None}  # of the question
    others = [one for one in summary.get(kind, ()) if one["asked"] | no_part != asked | no_part]
    write_summary(results.folder, summary | {kind: [kept, *others][:_MOST_RANKINGS]})


def _layouts_left_out(experiment: Experiment) -> dict[str, int]:
    """Of each test, the most layouts that equal those of one training task."""
    if not experiment.tests:
        return {}
    from probe.tasks.held_out import without_trained_layouts  # here, as the maze needs no Gymnasium

    return {
        name: max(without_trained_layouts(test, [task])[1] for task in experiment.tasks)
        for name, test in experiment.tests.items()
    }


def asked_of(experiments: Sequence[Experiment], **further: object) -> Result:
    """What a stored answer is of, so that the page can place it and say how it was made."""
    runs = [next(iter(one.on(one.tasks[0], 0).runs(one.arms[:1]))) for one in experiments]
    arms = [arm for one in experiments for arm in one.fitted]
    origins = {
        source.origin.partition(":")[0]
        for source in experiments[0].encoders
        if isinstance(source.origin, str)
    }
    return {
        "envs": [run.task.base.id for run in runs],
        "tasks": [[task.id for task in one.tasks] for one in experiments],
        "learners": [
            {"name": run.learner.name, "setup": run.learner.setup, **dict(run.learner.settings)}
            for run in runs
        ],
        "steps": runs[0].steps,
        "encoders": [
            list(one)
            for one in sorted(
                {(arm.label.fingerprint, str(arm.adapter.layer), arm.adapter.name) for arm in arms}
            )
        ],
        "tests": list(experiments[0].tests),
        "left_out": _layouts_left_out(experiments[0]),
        "versions": {name: version(name) for mark, name in _VISION_LIBRARIES.items() if mark in origins},
        **further,
    }
