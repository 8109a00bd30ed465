"""From a results folder, a CSV file or a data frame to its analysis."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from probe.errors import ProbeError
from probe.stats.analysis import Analysis, analyse
from probe.stats.games import Games
from probe.stats.sample import MOST_ROWS, choose_sample
from probe.stats.study import Study
from probe.store.games_table import FILE, RUN_COLUMNS, SUMMARY, is_of_games, read_games
from probe.store.results_reader import read_results
from probe.store.table_reader import column_key, read_table


def correlate(
    source: str | Path | pd.DataFrame = "analysis",
    *,
    target: str | None = None,
    group: str | None = None,
    within: str | None = None,
    properties: Sequence[str] = (),
) -> Analysis:
    """Find which properties go with transfer, and whether they predict it.

    `source` is a results folder, or a table (a CSV file or a data frame) with one row per representation.
    `target` names the scores, `group` what the seeds of one method share, and `within` a category to hold
    fixed. `properties` defaults to the other numeric columns. Names match in any letter case and spacing.
    """
    target, group, within = (name and column_key(name) for name in (target, group, within))
    names = [column_key(name) for name in ([properties] if isinstance(properties, str) else properties)]
    if isinstance(source, pd.DataFrame):
        sample = choose_sample(_as_if_read(source), target, group, within, names)
    elif (path := Path(source)).name == FILE and (path.parent / SUMMARY).is_file():
        sample = Games(read_games(path)).sample(target, group, within, names)
    elif is_of_games(path):
        sample = Games(read_games(path / FILE)).sample(target, group, within, names)
    elif path.is_file() or (path.suffix and not path.is_dir()):
        labels = [name for name in ("name", group or "spec", within) if name and name != target]
        table = read_table(path, text=labels, most_rows=MOST_ROWS)
        if set(RUN_COLUMNS) <= set(table.rows):  # a copy of games.csv
            sample = Games(read_games(path)).sample(target, group, within, names)
        else:
            sample = choose_sample(table.rows, target, group, within, names, table.unreadable)
            sample = replace(sample, notes=[*table.notes, *sample.notes])
    else:
        results = read_results(path)
        study = Study(results.representations, results.runs, results.tasks)
        sample = study.sample(target, group, within, names)
    with threadpool_limits(1):  # the matrices are small, so threads only wait for each other
        return analyse(sample)


def _as_if_read(frame: pd.DataFrame) -> pd.DataFrame:
    table = frame.rename(columns=lambda name: column_key(str(name))).reset_index(drop=True)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise ProbeError(f"The table has two columns named {repeated!r}. Rename or remove one.")
    return table.infer_objects().replace([np.inf, -np.inf], np.nan)
