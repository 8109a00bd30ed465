"""A results folder's CSV files as tidy tables, for `correlate` and `report`. Any of them may be absent."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from probe import migrations
from probe.constants import MAZE
from probe.errors import ProbeError
from probe.store import run_tables
from probe.store.provenance import digest
from probe.store.run_tables import RUNS_FILE, check_rows, check_runs, tidy_runs, with_columns
from probe.store.table_reader import read_table

FEATURES = "features"  # the dataset of features files whose states are unknown
METRICS_FILE = "representations.csv"
_LABELS = ["name", "spec", "activation", "aux"]
_ORIGIN = ["fingerprint", "layer", "data", "env", "source", "path", "normalization", "series"]
METRICS_TEXT, _METRICS_NUMBERS = (
    [*_LABELS, *_ORIGIN, "format", "conventions", "replaced"],
    ["seed", "transitions"],
)
_LOGGED, _CELL = ["seed", "step", "return"], ["row", "col", "rank"]


@dataclass(frozen=True)
class TidyTables:
    """All that an analysis reads.

    Attributes:
        metrics: A row for each encoder, layer and dataset. `dataset` is the name that `--data` takes, and
            `encoder_id` joins it to its runs.
        runs: A row for each run, of any kind, with the columns that `tidy_runs` adds.
        training: A row for each logged training step in the maze.
        goals: A row for each free cell of the maze.
        summary: What the folder's commands and studies say of themselves.
    """

    metrics: pd.DataFrame
    runs: pd.DataFrame
    training: pd.DataFrame
    goals: pd.DataFrame
    summary: dict[str, Any] = field(default_factory=dict)


def read_tables(folder: Path) -> TidyTables:
    if not folder.is_dir():
        cause = "is a file, not a results folder" if folder.exists() else "does not exist"
        raise ProbeError(f"{folder} {cause}. Run `probe measure` and `probe transfer`, or name their folder.")
    training = _read(
        folder / "training.csv", _LABELS, partial(check_rows, filled=["name", "step"], numbers=_LOGGED)
    )
    goals = _read(folder / "tasks.csv", [], partial(check_rows, filled=_CELL, numbers=_CELL))
    tables = tidy_tables(
        read_metrics(folder), read_runs(folder), training, goals, migrations.upgraded_summary(folder)
    )
    if tables.metrics.empty and tables.runs.empty and tables.training.empty:
        raise ProbeError(f"{folder} holds no results. Run `probe measure` and `probe transfer` first.")
    return tables


def read_metrics(folder: Path) -> pd.DataFrame:
    return _read(
        folder / METRICS_FILE, METRICS_TEXT, partial(check_rows, filled=["name"], numbers=_METRICS_NUMBERS)
    )


def read_runs(source: Path) -> pd.DataFrame:
    """The runs of a results folder, or of one table of them."""
    paths = [source / RUNS_FILE] if source.is_dir() else [source]
    if not paths[0].exists():
        paths = [source / name for name in migrations.OLD_TABLES]
    text = [*run_tables.TEXT, *migrations.OLD_TEXT]
    tables = [rows for path in paths if len(rows := _read(path, text, check_runs, migrations.upgraded_rows))]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _current(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the rows of weights that others have replaced at their path."""
    return rows[rows["replaced"].isna()].drop(columns="replaced").reset_index(drop=True)


def tidy_tables(
    metrics: pd.DataFrame | None,
    runs: pd.DataFrame | None = None,
    training: pd.DataFrame | None = None,
    goals: pd.DataFrame | None = None,
    summary: dict[str, Any] | None = None,
) -> TidyTables:
    """Join the rows of representations.csv to those of runs.csv."""
    all_runs = _current(tidy_runs(with_columns(runs, [], [])))
    metrics = _current(with_columns(metrics, METRICS_TEXT, _METRICS_NUMBERS))
    # A row may lack its fingerprint, but a name stands for one encoder throughout a folder.
    metrics["encoder_id"] = metrics["fingerprint"].astype(object).fillna(metrics["name"])
    by_name = dict(zip(metrics["name"], metrics["encoder_id"], strict=True))
    in_maze = all_runs["experiment"] == MAZE
    all_runs["encoder_id"] = all_runs["encoder_id"].fillna(all_runs["name"].map(by_name).where(in_maze))
    measured = metrics.dropna(subset="series")
    if len(measured):
        by_id = dict(zip(measured["encoder_id"], measured["series"], strict=True))
        all_runs["series"] = all_runs["encoder_id"].map(by_id).fillna(all_runs["series"])
    metrics["default_layer"] = default_layers(metrics)
    metrics["dataset"] = dataset_names(metrics, set(all_runs.loc[in_maze, "name"].unique()))
    return TidyTables(
        metrics,
        all_runs,
        with_columns(training, _LABELS, _LOGGED).reset_index(drop=True),
        with_columns(goals, [], _CELL).reset_index(drop=True),
        summary or {},
    )


def default_layers(metrics: pd.DataFrame) -> pd.Series:
    """Whether each row is of its encoder's default layer. A table marks it on one dataset only."""
    rows = metrics.reindex(columns=["name", "fingerprint", "layer", "default_layer"]).astype(str)
    marked = rows.pop("default_layer").str.lower().isin(["true", "1", "1.0"])
    return marked.groupby([rows[name] for name in rows], dropna=False).transform("any")


def dataset_names(metrics: pd.DataFrame, maze_names: set[str] | None = None) -> pd.Series:
    """For each measurement, a short name of its transitions: `maze`, an environment, a file or `features`.

    Transitions are told apart by their digest. Without one, they go by their source and their count.
    """
    rows = with_columns(metrics, METRICS_TEXT, [*_METRICS_NUMBERS, "feature_norm"])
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


def _read(
    path: Path,
    text: list[str],
    check: Callable[[pd.DataFrame], None],
    upgrade: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame,
) -> pd.DataFrame:
    """One of probe's own files, once `check` has passed it. A file that is not there has no rows."""
    if not path.exists() or path.stat().st_size <= len("\r\n"):
        return pd.DataFrame()
    sheet = read_table(path, text)
    for problem in sheet.unreadable.values():
        raise ProbeError(problem)
    if sheet.rows.empty:
        return pd.DataFrame()
    try:
        check(rows := upgrade(sheet.rows))
    except ValueError as error:
        raise ProbeError(f"{path}: {error}. Repeat the command that wrote it.") from error
    return rows
