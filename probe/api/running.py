"""What `train`, `transfer` and `transplant` share: from runs to their results in a folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from probe.api.arguments import Result
from probe.errors import ProbeError
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.learners.rainbow.setup import Parent
from probe.runs.learners.rainbow.table import game_documents
from probe.runs.plan import Lineage
from probe.runs.results import Results
from probe.runs.run import Run
from probe.runs.schedule import Schedule
from probe.runs.tables import Tables, check_rebuildable, write_tables


def schedule_of(runs: Sequence[Run], results: Results, jobs: int | None, device: str) -> Schedule:
    return Schedule([Lineage(others=runs)], results, jobs, device)


def complete(schedule: Schedule, first: Callable[[], Sequence[str]] = lambda: ()) -> Tables:
    """Do what is left of a command's runs, and write the folder's tables.

    `first` is called once the runs have passed their checks. It gives the keys of further records to show.
    """
    results, runs = schedule.results, schedule.plan[0].others
    check_rebuildable(results)
    schedule.prepare()
    asked_for = {*first(), *(run.key.record for run in runs)}
    for label in {run.encoder.label for run in runs if run.encoder and run.encoder.source}:
        results.remember(label)

    def refresh() -> Tables:
        return write_tables(Tables(results.reread()), asked_for, {run.learner.shelf for run in runs})

    schedule.run(refresh)
    results.fold_duplicates()
    return refresh()


def as_evaluated(run: Run, results: Results) -> Run:
    """A short Atari run is evaluated briefly, unless the folder has it with the full evaluation already."""
    from probe.runs.learners.rainbow.planning import briefly_evaluated

    with suppress(ProbeError):  # another run's agent under the same name is met when the run is surveyed
        if results.ended(run):
            return run
    return briefly_evaluated(run)


def complete_rainbow(schedule: Schedule) -> list[Result]:
    """Each run's row. A parent of ours brings its own record, which is its game's baseline."""
    results, runs = schedule.results, {run.key: run for run in schedule.plan[0].others}.values()
    parents = [run.encoder.record for run in runs if isinstance(run.encoder, Parent) and run.encoder.record]
    inherited = {record["key"]: dict(record) for record in parents}

    def adopt_parents() -> list[str]:
        for record in inherited.values():
            results.adopt(Rainbow.shelf, record)
        return [*inherited, *(run.key.record for run in runs)]

    results = complete(without_inherited(schedule), adopt_parents).results
    records = []
    for run in runs:
        record = results.found(run)[0]
        has_agent = run.keeps_agent and not record["error"]
        records.append(record | {"checkpoint": str(results.agent_path(run, record))} if has_agent else record)
    return game_documents(records, Tables(results).game_runs)


def without_inherited(schedule: Schedule) -> Schedule:
    """A baseline that is the parent's own training need not be run."""
    runs = schedule.plan[0].others
    keys = {run.encoder.record.get("key") for run in runs if isinstance(run.encoder, Parent)}
    return replace(schedule, plan=[Lineage(others=[run for run in runs if run.key.record not in keys])])
