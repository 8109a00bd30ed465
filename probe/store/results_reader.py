"""A results folder's tables, as `correlate` and `report` read them. Any of them may be absent."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probe.errors import ProbeError
from probe.store.summary import read_summary
from probe.store.table_reader import read_table

_TEXT = {
    *["name", "spec", "activation", "aux", "layer", "fingerprint", "format", "source", "conventions"],
    *["kind", "head", "encoder", "error", "curve"],
}
_LABELS = ["name", "spec", "activation", "aux", "seed"]
_RUN_KEYS = ["name", "spec", "kind", "head", "encoder", "steps", "row", "col", "rank", "step_size"]
# A misspelt one would make a protocol of its own, and quietly take its goal out of every mean.
_CHOICES = {
    "kind": ["representation", "scratch", "random", "input"],
    "head": ["nonlinear", "linear"],
    "encoder": ["frozen", "fine-tuned", "trained"],
}


@dataclass(frozen=True)
class Results:
    representations: pd.DataFrame
    runs: pd.DataFrame
    training: pd.DataFrame
    tasks: pd.DataFrame
    summary: dict[str, Any]


def read_results(folder: Path) -> Results:
    if not folder.is_dir():
        cause = "is a file, not a results folder" if folder.exists() else "does not exist"
        raise ProbeError(f"{folder} {cause}. Run `probe measure` and `probe transfer`, or name their folder.")
    results = Results(
        _read(folder / "representations.csv", ["name"], _LABELS),
        _read(folder / "transfer.csv", _RUN_KEYS, [*_LABELS, "auc", "error", "curve"]),
        _read(folder / "training.csv", ["name", "step"], [*_LABELS, "return"]),
        _read(folder / "tasks.csv", ["row", "col", "rank"], []),
        read_summary(folder),
    )
    if results.representations.empty and results.runs.empty and results.training.empty:
        raise ProbeError(f"{folder} holds no results. Run `probe measure` and `probe transfer` first.")
    return results


def _read(path: Path, keys: list[str], optional: list[str]) -> pd.DataFrame:
    """Every row must have all of `keys`. `optional` columns that the file lacks are added, empty."""
    rows = pd.DataFrame()
    if path.exists() and path.stat().st_size > len("\r\n"):
        table = read_table(path, _TEXT)
        rows = table.rows
        for problem in table.unreadable.values():
            raise ProbeError(problem)
    expected = list(dict.fromkeys([*keys, *optional]))
    for name in expected if len(rows) else []:
        if name in keys and (name not in rows or rows[name].isna().any()):
            place = f"line {rows[name].isna().idxmax()} has no" if name in rows else "there is no column"
            problem = f"{place} {name!r}"
        elif name in rows and name not in _TEXT and rows[name].dtype != float:
            problem = f"column {name!r} holds text, not numbers"
        elif name in _CHOICES and len(odd := rows.loc[~rows[name].isin(_CHOICES[name]), name]):
            problem = f"line {odd.index[0]} has {name} {odd.iloc[0]!r}, not {' or '.join(_CHOICES[name])}"
        else:
            continue
        raise ProbeError(f"{path}: {problem}. Repeat `probe measure` or `probe transfer` to rewrite it.")
    for name in expected:
        if name not in rows or rows.empty:
            rows[name] = pd.Series(np.nan, index=rows.index, dtype=object if name in _TEXT else float)
    return rows.reset_index(drop=True)
