"""`probe.correlate` and `probe.report`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from probe.errors import ProbeError
from probe.stats.analysis import Analysis, analyse
from probe.stats.cases import MOST_ROWS, Cases, Columns
from probe.stats.choices import Choices, cases_of_table
from probe.store.results_reader import METRICS, read_rows, read_tables, tidy_tables
from probe.store.run_tables import RAINBOW_COLUMNS, RAINBOW_FILE, RAINBOW_LAYOUT
from probe.store.table_reader import column_key, read_table


def correlate(
    source: str | Path | pd.DataFrame = "analysis",
    *,
    target: str | None = None,
    group: str | None = None,
    within: str | None = None,
    properties: Sequence[str] = (),
    data: str | None = None,
    protocol: str | None = None,
) -> Analysis:
    """Find which properties go with transfer, and whether they predict it.

    Args:
        source: A results folder, or a table (a CSV file or a data frame) with one row per representation.
        target: The column of scores. Column names match in any letter case and spacing.
        group: What the seeds of one method share.
        within: A category to hold fixed.
        properties: By default, the other numeric columns.
        data: The dataset whose measurements to use. By default, the one that covers the most encoders.
        protocol: The runs whose scores to use. By default, those that the most encoders finished.

    The result's `origin` names the dataset and the protocol, and lists the other choices.
    """
    target, group, within = (name and column_key(name) for name in (target, group, within))
    names = [properties] if isinstance(properties, str) else properties
    cases = _cases(source, data, protocol, Columns(target, group, within, list(map(column_key, names))))
    with threadpool_limits(1):  # the matrices are small, so threads only wait for each other
        return analyse(cases)


def report(
    folder: str | Path = "analysis",
    *,
    out: str | Path | None = None,
    compare: Sequence[str] = (),
    data: str | None = None,
    protocol: str | None = None,
) -> Path:
    """Write one HTML page on all that a results folder holds, and return its path.

    Args:
        folder: A results folder.
        out: Where the page, its figures and its tables go. By default, into `folder`.
        compare: Specs whose properties one figure sets side by side.
        data: The dataset to relate to transfer, in place of the default of `correlate`.
        protocol: The protocol to report on, in place of its experiment's main one.
    """
    # Here, so that `correlate` need not load Matplotlib.
    from probe.papers import PAPERS
    from probe.report.page import write_report

    specs = [compare] if isinstance(compare, str) else compare
    return write_report(
        Path(folder), papers=PAPERS, out=Path(out or folder), compare=specs, data=data, protocol=protocol
    )


def _cases(
    source: str | Path | pd.DataFrame, data: str | None, protocol: str | None, columns: Columns
) -> Cases:
    if isinstance(source, pd.DataFrame):
        _refuse_protocol(protocol)
        return cases_of_table(_as_if_read(source), data, columns)
    path = Path(source)
    if path.is_dir() or not (path.suffix or path.is_file()):
        return Choices(read_tables(path)).choose(protocol, data, columns).cases(columns)
    labels = ["name", "fingerprint", columns.group or "spec", columns.within]
    sheet = read_table(path, [name for name in labels if name and name != columns.target], MOST_ROWS)
    if set(RAINBOW_COLUMNS) <= set(sheet.rows):  # games.csv, or a copy of it
        metrics = read_rows(path.with_name(METRICS.file), METRICS) if path.name == RAINBOW_FILE else None
        choices = Choices(tidy_tables(metrics, [read_rows(path, RAINBOW_LAYOUT)]))
        return choices.choose(protocol, data, columns).cases(columns)
    _refuse_protocol(protocol)
    cases = cases_of_table(sheet.rows, data, columns, sheet.unreadable)
    return replace(cases, notes=[*sheet.notes, *cases.notes])


def _refuse_protocol(protocol: str | None) -> None:
    if protocol:
        raise ProbeError("--protocol chooses among the runs of a results folder, and this is a single table.")


def _as_if_read(frame: pd.DataFrame) -> pd.DataFrame:
    table = frame.rename(columns=lambda name: column_key(str(name))).reset_index(drop=True)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise ProbeError(f"The table has two columns named {repeated!r}. Rename or remove one.")
    return table.infer_objects().replace([np.inf, -np.inf], np.nan)
