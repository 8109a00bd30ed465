"""`probe.correlate` and `probe.report`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from probe.api.keywords import with_keywords
from probe.api.views import figure_of, html_view
from probe.errors import ProbeError
from probe.report.analysis_tables import correlations_table, summary_table
from probe.report.measured import PropertyEvidence, with_labels
from probe.report.property_findings import property_answer, property_findings
from probe.stats.analysis import Analysis, analyse, to_json
from probe.stats.cases import MOST_ROWS, Cases, Columns, one_layer_each
from probe.stats.joining import STORED_SCORES, cases_of_selection, cases_of_table
from probe.stats.selection import Choices
from probe.stats.user_scores import TEXT_HEADERS, join_scores
from probe.store.results_reader import METRICS_TEXT, read_metrics, read_runs, read_tables, tidy_tables
from probe.store.table_reader import Sheet, column_key
from probe.store.training_logs import read_table_or_logs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)
Table: TypeAlias = str | Path | pd.DataFrame


class Correlations(Analysis):
    """The result of `probe.correlate`, with a data frame, a figure and a notebook's view."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each property: its correlations with the score, their intervals, and the p-values."""
        return correlations_table(self).data

    def to_json(self) -> dict[str, Any]:
        """What `probe correlate --json` prints."""
        return {
            "answer": "\n".join(property_answer(self)),
            "findings": property_findings(self),
            **to_json(self),
        }

    def plot(self) -> "Figure":
        """The score against each property."""
        from probe.report.figures.properties import transfer_by_property

        return figure_of(lambda: transfer_by_property(_evidence(self)))

    def _repr_html_(self) -> str:
        table = summary_table(self)
        cells = pd.DataFrame(table.cells, columns=table.header)
        return html_view([*property_answer(self), *self.cases.notes], cells, table.caption)


@dataclass(frozen=True, kw_only=True)
class _Choice:
    """What to set against what, in the keywords of `correlate`."""

    target: str | None = None
    group: str | None = None
    within: str | None = None
    properties: Sequence[str] | None = ()
    data: str | None = None
    protocol: str | None = None
    scores: Table | None = None

    @property
    def columns(self) -> Columns:
        target, group, within = (name and column_key(name) for name in (self.target, self.group, self.within))
        names = [self.properties] if isinstance(self.properties, str) else self.properties or ()
        return Columns(target, group, within, list(map(column_key, names)))


@with_keywords(_Choice)
def correlate(source: Table = "analysis", **keywords: Any) -> Correlations:
    """Find which properties go with transfer, and whether they predict it.

    Args:
        source: A results folder, or a table (a CSV file or a data frame) with one row per representation.
        target: The column of scores. Column names match in any letter case and spacing.
        group: What the seeds of one method share.
        within: A category to hold fixed.
        properties: By default, the other numeric columns.
        data: The dataset whose measurements to use. By default, the one that covers the most encoders.
        protocol: The runs whose scores to use. By default, those that the most encoders finished.
        scores: A table of your own scores, to use in place of transfer runs. It is joined to the
            measurements by `name`, or by `spec`, `seed` and `step`.

    The result's `origin` names the dataset and the protocol, and lists the other choices.
    """
    choice = _Choice(**keywords)
    if choice.scores is None:
        return _analysed(_cases(source, choice))
    _refuse_protocol(choice.protocol, "--scores takes their place")
    return _analysed(_with_scores(source, choice.scores, choice)[0])


@with_keywords(_Choice)
def report(
    folder: Table = "analysis", *, out: str | Path | None = None, compare: Sequence[str] = (), **keywords: Any
) -> Path:
    """Write one HTML page on all that a results folder holds, or on a table, and return its path.

    Args:
        folder: A results folder, or a table as `correlate` takes it.
        out: Where the page, its figures and its tables go. By default, into the folder, or for `NAME.csv`
            into `NAME-report`.
        compare: Specs whose properties one figure sets side by side. The others are tested against the first.
        data: The dataset to relate to transfer, in place of the default of `correlate`.
        protocol: The protocol to report on, in place of its experiment's main one.

    The other keywords are those of `correlate`, and go with a table or with `scores`.
    """
    # Here, so that `correlate` need not load Matplotlib.
    from probe.papers import PAPERS
    from probe.report.page import write_report, write_table_report

    specs = [compare] if isinstance(compare, str) else compare
    choice, scored = _Choice(**keywords), None
    if choice.scores is not None:
        cases, rows = _with_scores(folder, choice.scores, choice)
        for note in cases.notes:
            logger.warning(note)
        scored = _evidence(_analysed(cases), rows, specs)
    if not isinstance(folder, pd.DataFrame) and _is_folder(Path(folder)):
        if scored is None and any(choice.columns):
            raise ProbeError(
                "--target, --group, --within and --properties go with --scores, or with a table."
            )
        return write_report(
            Path(folder),
            papers=PAPERS,
            out=Path(out or folder),
            compare=specs,
            data=choice.data,
            protocol=choice.protocol,
            scored=scored,
            settings_of=lambda: _learner_settings(Path(folder)),
        )
    if not out:
        if isinstance(folder, pd.DataFrame):
            raise ProbeError("A data frame has no folder to write into. Name one with `out`.")
        out = Path(folder).with_name(f"{Path(folder).stem}-report")
    scored = scored or _evidence(_analysed(_cases(folder, choice)), compared=specs)
    return write_table_report(scored, Path(out))


def _learner_settings(folder: Path) -> dict[str, dict[str, Any]]:
    """By setup, from the folder's records."""
    from probe.runs.results import Results  # here, as it needs PyTorch

    return {one.setup: one.details.get("settings", {}) for one in Results(folder).examples().values()}


def _analysed(cases: Cases) -> Correlations:
    with threadpool_limits(1):  # the matrices are small, so threads only wait for each other
        return Correlations(**vars(analyse(cases)))


def _evidence(
    analysis: Analysis, measurements: pd.DataFrame | None = None, compared: Sequence[str] = ()
) -> PropertyEvidence:
    """Of the analysed rows, or of `measurements`, which have every layer and the unscored encoders too."""
    cases, rows = analysis.cases, measurements
    if rows is None:
        rows = cases.rows if "name" in cases.rows else cases.rows.assign(name=cases.names)
        if cases.group_column not in (None, "series"):
            rows = rows.assign(spec=cases.group_labels)
    layers = with_labels(rows)
    return PropertyEvidence(
        one_layer_each(layers), layers, list(cases.properties), analysis, cases.target, compared
    )


def _is_folder(path: Path) -> bool:
    """One that is not there is taken for a folder unless it has an extension."""
    return path.is_dir() or not (path.suffix or path.is_file())


def _sheet(table: Table, text: Sequence[str]) -> Sheet:
    if isinstance(table, pd.DataFrame):
        return Sheet(_as_if_read(table))
    return read_table_or_logs(Path(table), text, MOST_ROWS)


def _with_scores(source: Table, scores: Table, choice: _Choice) -> tuple[Cases, pd.DataFrame]:
    """The cases, and all the measurements on their dataset."""
    data, columns = choice.data, choice.columns
    if not isinstance(source, pd.DataFrame) and _is_folder(Path(source)):
        measurements = read_tables(Path(source)).metrics
    else:
        rows = _sheet(source, METRICS_TEXT).rows
        if not {"name", "default_layer"} <= set(rows):
            raise ProbeError(
                "--scores joins the results of `probe measure`. Add the scores to this table itself."
            )
        measurements = tidy_tables(rows).metrics
    if not isinstance(scores, pd.DataFrame) and not Path(scores).exists():
        raise ProbeError(f"There is no file {scores}. --scores takes a CSV table, a log or a folder of logs.")
    sheet = _sheet(scores, TEXT_HEADERS)
    joined = join_scores(measurements, sheet.rows, columns.target, sheet.unreadable)
    rows = joined.rows
    if data is None:  # the dataset with the most scores, which need not be the largest
        data = str(rows.dropna(subset=joined.target).groupby("dataset")["name"].nunique().idxmax())
    cases = cases_of_table(rows.dropna(subset=joined.target), data, columns._replace(target=joined.target))
    sentence = f"{joined.sentence} {cases.origin.sentence}"
    origin = cases.origin._replace(sentence=sentence, unmatched_scores=joined.unmatched)
    notes = [*sheet.notes, *joined.notes, *(note for note in cases.notes if note != STORED_SCORES)]
    measured = rows[rows["dataset"] == cases.rows["dataset"].iloc[0]]
    return replace(cases, origin=origin, notes=notes, ignored=[]), measured


def _cases(source: Table, choice: _Choice) -> Cases:
    data, protocol, columns = choice.data, choice.protocol, choice.columns
    if isinstance(source, pd.DataFrame):
        _refuse_protocol(protocol)
        return cases_of_table(_as_if_read(source), data, columns)
    path = Path(source)
    if _is_folder(path):
        return cases_of_selection(Choices(read_tables(path)).choose(protocol, data, columns), columns)
    labels = ["name", "fingerprint", "series", columns.group or "spec", columns.within]
    sheet = read_table_or_logs(path, [name for name in labels if name and name != columns.target], MOST_ROWS)
    if {"kind", "setup", "steps", "curve"} <= set(sheet.rows):  # a table of runs
        choices = Choices(tidy_tables(read_metrics(path.parent), read_runs(path)))
        return cases_of_selection(choices.choose(protocol, data, columns), columns)
    _refuse_protocol(protocol)
    cases = cases_of_table(sheet.rows, data, columns, sheet.unreadable)
    return replace(cases, notes=[*sheet.notes, *cases.notes])


def _refuse_protocol(protocol: str | None, reason: str = "this is a single table") -> None:
    if protocol:
        raise ProbeError(f"--protocol chooses among the runs of a results folder, and {reason}.")


def _as_if_read(frame: pd.DataFrame) -> pd.DataFrame:
    table = frame.rename(columns=lambda name: column_key(str(name))).reset_index(drop=True)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise ProbeError(f"The table has two columns named {repeated!r}. Rename or remove one.")
    table = table.infer_objects()
    numbers = table.select_dtypes("number").columns  # other columns may hold anything, such as arrays
    table[numbers] = table[numbers].replace([np.inf, -np.inf], np.nan)
    return table
