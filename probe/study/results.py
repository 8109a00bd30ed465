"""The tables of a study's folder."""

from pathlib import Path

import pandas as pd

from probe.protocols.tables import write_tables
from probe.store.spreadsheet import write_csv
from probe.study.plan import Plan
from probe.study.survey import Survey


def write_study_tables(plan: Plan, folder: Path) -> Survey:
    survey = Survey(plan, folder)
    write_tables(folder, survey.contents())
    if tried := [row for entry in plan.entries for row in entry.selection(survey.ledger).rows]:
        write_csv(folder / "selection.csv", pd.DataFrame(tried))
    return survey
