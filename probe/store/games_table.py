"""`games.csv`, a row for each Rainbow run, as `correlate` and `report` read it."""

from pathlib import Path

import numpy as np
import pandas as pd

from probe.errors import ProbeError
from probe.store.table_reader import read_table

FILE, SUMMARY = "games.csv", "games.json"
CURVES = ("curve", "curve_sd")
_NAMES = (
    "name",
    "spec",
    "kind",
    "env",
    "source",
    "parent",
    "parent_spec",
    "encoder",
    "head",
    "layer",
    "network",
)
_COUNTS = ("layers", "hidden_layers", "seed", "steps", "evaluate_every", "episodes")
_LEARNING = ("learning_starts", "frozen_noise")
_RANDOM = ("random", "random_sd", "random_games")
_DIGESTS = ("setup", "key", "fingerprint", "parent_fingerprint")
_NUMBERS = (*_COUNTS, *_LEARNING, *_RANDOM)
RUN_COLUMNS = (*_NAMES, *_NUMBERS, *_DIGESTS, "error")
_IN_EVERY_ROW = ["name", "spec", "kind", "env", "encoder", "setup", "steps", "evaluate_every", "episodes"]
_OF_A_PARENT = ("parent", "parent_spec", "parent_fingerprint")


def _problem(rows: pd.DataFrame) -> str | None:
    if missing := [name for name in (*RUN_COLUMNS, *CURVES) if name not in rows]:
        return f"there is no column {missing[0]!r}"
    children = rows[rows["kind"] != "scratch"]
    for some, names in ((rows, (*_IN_EVERY_ROW, *_LEARNING)), (children, _OF_A_PARENT)):
        for name in names:
            if some[name].isna().any():
                return f"line {some[name].isna().idxmax()} has no {name!r}"
    texts = [name for name in _NUMBERS if rows[name].dtype != float and rows[name].notna().any()]
    return f"column {texts[0]!r} holds text, not numbers" if texts else None


def read_games(path: Path) -> pd.DataFrame:
    """Each of `CURVES` becomes an array, which is empty for a failed run."""
    table = read_table(path, {*_NAMES, *_DIGESTS, *CURVES, "error"})
    rows = table.rows
    for problem in table.unreadable.values():
        raise ProbeError(problem)
    try:
        if cause := _problem(rows):
            raise ValueError(cause)
        rows = rows.astype(dict.fromkeys(_NUMBERS, float))
        for name in CURVES:
            rows[name] = [
                np.array(text.split() if isinstance(text, str) else [], float) for text in rows[name]
            ]
        points = (rows["steps"] // rows["evaluate_every"]).where(rows["error"].isna(), 0)
        if len(odd := rows.index[(rows["curve"].map(len) != points) | (rows["curve_sd"].map(len) != points)]):
            raise ValueError(f"the curves on line {odd[0]} do not have a point for each evaluation")
    except ValueError as error:
        raise ProbeError(f"{path}: {error}. Repeat the command that wrote it.") from error
    return rows.reset_index(drop=True)


def is_of_games(folder: Path) -> bool:
    """Whether it has Rainbow runs, and none in a maze."""
    return (folder / FILE).is_file() and not (folder / "tasks.csv").is_file()
