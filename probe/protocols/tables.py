"""The tidy tables of a results folder, rebuilt from its records."""

from pathlib import Path

import pandas as pd

from probe.protocols.measure import measurement_from, measurement_records, normalize
from probe.store.spreadsheet import write_csv


def write_tables(folder: Path) -> None:
    found = measurement_records(folder).read().documents.values()
    rows = [measurement.row() for measurement in normalize([measurement_from(one) for one in found])]
    write_csv(folder / "representations.csv", pd.DataFrame(rows))
