"""The tables of a study's folder."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from probe.runs.plan import Plan
from probe.runs.survey import Survey
from probe.runs.tables import Contents, write_tables
from probe.runs.transfer_jobs import results_of
from probe.store.records import key_of
from probe.store.spreadsheet import write_csv


def _contents(survey: Survey) -> Contents:
    """Only what the plan asks for. Other results stay in the folder, and out of the tables."""
    status = survey.status()
    measurements = [
        replace(
            survey.measurements[agent.subject.label.fingerprint],
            label=agent.subject.label,
            history=agent.history,
        )
        for agent in survey.agents
        if agent.state == "done"
    ]
    stored = survey.stored.shards.keys() | set(map(key_of, survey.measurement_files.documents))
    return Contents(
        measurements=measurements,
        runs=results_of(survey.wanted, survey.stored),
        set_aside=sorted(stored - {one.key for one in measurements} - {shard.key for shard in survey.wanted}),
        settings=survey.plan.settings(),
        unfinished=[
            f"{left:,} {stage} run(s) are left."
            for stage in ("training", "transfer")
            if (left := status[stage]["left"])
        ],
        failed=status["errors"],
    )


def write_study_tables(plan: Plan, folder: Path) -> Survey:
    survey = Survey(plan, folder)
    write_tables(folder, _contents(survey))
    if tried := [row for entry in plan.entries for row in entry.selection(survey.ledger).rows]:
        write_csv(folder / "selection.csv", pd.DataFrame(tried))
    return survey
