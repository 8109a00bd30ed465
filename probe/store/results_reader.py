"""A results folder's CSV files as tidy tables, for `correlate` and `report`. Any of them may be absent."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probe.errors import ProbeError
from probe.store.provenance import digest
from probe.store.run_tables import COMMON_NUMBERS, COMMON_TEXT, MAZE, RAINBOW_SUMMARY, RUN_LAYOUTS, Layout
from probe.store.summary import read_summary
from probe.store.table_reader import read_table

FEATURES = "features"  # the dataset of features files whose states are unknown
_LABELS = ["name", "spec", "activation", "aux"]
_ORIGIN = ["fingerprint", "layer", "data", "env", "source", "path", "normalization", "series"]
METRIC_ROWS = Layout(
    "representations.csv", [*_LABELS, *_ORIGIN, "format", "conventions"], ["seed", "transitions"], ["name"]
)
_TRAINING = Layout("training.csv", _LABELS, ["seed", "step", "return"], ["name", "step"])
_GOALS = Layout("tasks.csv", [], ["row", "col", "rank"], ["row", "col", "rank"])


@dataclass(frozen=True)
class TidyTables:
    """All that an analysis reads.

    Attributes:
        metrics: A row for each encoder, layer and dataset. `dataset` is the name that `--data` takes, and
            `encoder_id` joins it to its runs.
        runs: A row for each run, of any kind, with the columns that `run_tables` lists.
        training: A row for each logged training step in the maze.
        goals: A row for each free cell of the maze.
        summaries: What the folder's studies say of themselves, by file name.
    """

    metrics: pd.DataFrame
    runs: pd.DataFrame
    training: pd.DataFrame
    goals: pd.DataFrame
    summaries: dict[str, dict[str, Any]] = field(default_factory=dict)


def read_tables(folder: Path) -> TidyTables:
    if not folder.is_dir():
        cause = "is a file, not a results folder" if folder.exists() else "does not exist"
        raise ProbeError(f"{folder} {cause}. Run `probe measure` and `probe transfer`, or name their folder.")
    tables = tidy_tables(
        read_rows(folder / METRIC_ROWS.file, METRIC_ROWS),
        [read_rows(folder / layout.file, layout) for layout in RUN_LAYOUTS],
        read_rows(folder / _TRAINING.file, _TRAINING),
        read_rows(folder / _GOALS.file, _GOALS),
        {name: read_summary(folder, name) for name in ("summary.json", RAINBOW_SUMMARY, "learners.json")},
    )
    if tables.metrics.empty and tables.runs.empty and tables.training.empty:
        raise ProbeError(f"{folder} holds no results. Run `probe measure` and `probe transfer` first.")
    return tables


def tidy_tables(
    metrics: pd.DataFrame | None,
    runs: list[pd.DataFrame],
    training: pd.DataFrame | None = None,
    goals: pd.DataFrame | None = None,
    summaries: dict[str, dict[str, Any]] | None = None,
) -> TidyTables:
    """Join the rows of representations.csv to runs of any kinds, each already in the common form."""
    filled = [rows for rows in runs if len(rows)]
    all_runs = pd.concat(filled, ignore_index=True) if filled else None
    all_runs = _with_columns(all_runs, COMMON_TEXT, COMMON_NUMBERS)
    metrics = _with_columns(metrics, METRIC_ROWS.text, METRIC_ROWS.numbers).reset_index(drop=True)
    # transfer.csv has no fingerprints, but a name stands for one encoder throughout a folder.
    metrics["encoder_id"] = metrics["fingerprint"].astype(object).fillna(metrics["name"])
    by_name = dict(zip(metrics["name"], metrics["encoder_id"], strict=True))
    in_maze = all_runs["experiment"] == MAZE
    all_runs["encoder_id"] = all_runs["name"].map(by_name).where(in_maze, all_runs["encoder_id"])
    measured = metrics.dropna(subset="series")
    if len(measured):
        by_id = dict(zip(measured["encoder_id"], measured["series"], strict=True))
        all_runs["series"] = all_runs["encoder_id"].map(by_id).fillna(all_runs.get("series", np.nan))
    metrics["default_layer"] = default_layers(metrics)
    metrics["dataset"] = dataset_names(metrics, set(all_runs.loc[in_maze, "name"].unique()))
    return TidyTables(
        metrics,
        all_runs,
        _with_columns(training, _TRAINING.text, _TRAINING.numbers).reset_index(drop=True),
        _with_columns(goals, _GOALS.text, _GOALS.numbers).reset_index(drop=True),
        summaries or {},
    )


def default_layers(metrics: pd.DataFrame) -> pd.Series:
    """Whether each row is of its encoder's default layer. The first release marked it on one dataset only."""
    rows = metrics.reindex(columns=["name", "fingerprint", "layer", "default_layer"]).astype(str)
    marked = rows.pop("default_layer").str.lower().isin(["true", "1", "1.0"])
    return marked.groupby([rows[name] for name in rows], dropna=False).transform("any")


def dataset_names(metrics: pd.DataFrame, maze_names: set[str] | None = None) -> pd.Series:
    """For each measurement, a short name of its transitions: `maze`, an environment, a file or `features`.

    Transitions are told apart by their digest. Tables of the first release have only a source and a count.
    """
    rows = _with_columns(metrics, METRIC_ROWS.text, [*METRIC_ROWS.numbers, "feature_norm"])
    source = rows["source"].astype(object)
    # Our own checkpoints and tables of a maze's features name no source.
    of_a_maze = rows[["activation", "feature_norm"]].notna().any(axis="columns") | rows["transitions"].isna()
    of_a_maze |= (rows["normalization"] == "thesis") | rows["name"].isin(maze_names or ())
    source = source.fillna(of_a_maze.map({True: MAZE, False: FEATURES})).astype(str)
    names = (
        rows["env"].astype(object).where(source != MAZE).fillna(source.str.replace(", .*", "", regex=True))
    )
    size = pd.to_numeric(rows["transitions"], errors="coerce").map("{:.0f}".format).astype(str)
    identity = rows["data"].astype(object).fillna(source + " " + size)
    for mark in (size, identity.map(lambda text: digest(text)[:8])):
        alike = mark.groupby(names).transform("nunique") > 1
        names = names.where(~alike, names.astype(str) + "@" + mark.astype(str))
    return names


def env_of(measurement: pd.Series) -> str:
    """The environment that its transitions are from, for advice. It is `ID` where that is not known."""
    if pd.notna(measurement.get("env")):
        return str(measurement["env"])
    collected_in = re.match(r"(.+?), .*policy", str(measurement.get("source")))
    return collected_in[1] if collected_in else "ID"


def read_rows(path: Path, layout: Layout) -> pd.DataFrame:
    """One of probe's own files, checked against its layout. A file that is not there has no rows."""
    if not path.exists() or path.stat().st_size <= len("\r\n"):
        return pd.DataFrame()
    sheet = read_table(path, layout.text)
    for problem in sheet.unreadable.values():
        raise ProbeError(problem)
    if sheet.rows.empty:
        return pd.DataFrame()
    try:
        _check(sheet.rows, layout)
        return layout.tidy(_with_columns(sheet.rows, layout.text, layout.numbers))
    except ValueError as error:
        raise ProbeError(f"{path}: {error}. Repeat the command that wrote it.") from error


def _check(rows: pd.DataFrame, layout: Layout) -> None:
    for name in layout.filled:
        if name not in rows:
            raise ValueError(f"there is no column {name!r}")
        if rows[name].isna().any():
            raise ValueError(f"line {rows[name].isna().idxmax()} has no {name!r}")
    for name in layout.numbers:
        if name in rows and rows[name].dtype != float:
            raise ValueError(f"column {name!r} holds text, not numbers")
    for name, valid in layout.choices.items():
        odd = rows.loc[~rows[name].isin(valid), name]
        if len(odd):
            raise ValueError(f"line {odd.index[0]} has {name} {odd.iloc[0]!r}, not {' or '.join(valid)}")


def _with_columns(rows: pd.DataFrame | None, text: list[str], numbers: list[str]) -> pd.DataFrame:
    """`rows`, with any of these columns that it lacks added, empty."""
    if rows is None:
        rows = pd.DataFrame()
    types = dict.fromkeys(text, object) | dict.fromkeys(numbers, float)
    missing = {name: pd.Series(np.nan, rows.index, kind) for name, kind in types.items() if name not in rows}
    return rows.assign(**missing)
