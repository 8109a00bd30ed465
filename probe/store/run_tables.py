"""runs.csv, which has a row for each run of any learner, and the columns that an analysis adds to it.

experiment      Runs that belong in one section of a report, such as `maze`.
protocol        Runs that may be averaged together. It is empty for a baseline, which can serve several.
encoder_id      The fingerprint of the encoder that was transferred.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from probe.constants import (
    BASELINES,
    CHANGES,
    ENCODER_KIND,
    FINE_TUNED,
    FROZEN,
    MAZE,
    MAZE_LEARNER,
    RAINBOW,
    SCRATCH,
    TRANSFER_HEADS,
)

RUNS_FILE = "runs.csv"
MAZE_PROTOCOL = "maze-{}-{}-{:.0f}"  # the adapter, the head and the steps
CURVES = ("curve", "curve_sd")
RAINBOW_TEXT = ("source", "parent", "parent_spec", "head", "network", "key", "parent_fingerprint")
RAINBOW_NUMBERS = (
    *("layers", "hidden_layers", "evaluate_every", "episodes", "learning_starts", "frozen_noise"),
    *("random", "random_sd", "random_games"),
)
FILLED = ["name", "spec", "kind", "adapter", "learner", "env", "task", "setup", "steps"]
TEXT = [
    *FILLED[:-1],
    *["layer", "error", "activation", "aux", "fingerprint", "architecture", "series", "path", "replaced"],
    *RAINBOW_TEXT,
    *CURVES,
]
NUMBERS = ["steps", "rank", "seed", "step_size", "score", "ceiling"]


def with_columns(rows: pd.DataFrame | None, text: list[str], numbers: list[str]) -> pd.DataFrame:
    """`rows`, with any of these columns that it lacks added, empty."""
    if rows is None:
        rows = pd.DataFrame()
    types = dict.fromkeys(text, object) | dict.fromkeys(numbers, float)
    missing = {name: pd.Series(np.nan, rows.index, kind) for name, kind in types.items() if name not in rows}
    return rows.assign(**missing)


def _labels(rows: pd.DataFrame, label: Callable[..., str], *columns: str) -> pd.Series:
    """The `label` of each row's cells. Rows that are alike are labelled once, as there are millions."""
    codes = rows.groupby(list(columns), sort=False, dropna=False).ngroup()
    firsts = rows.loc[~codes.duplicated(), list(columns)].itertuples(index=False)
    labels = np.array([label(*values) for values in firsts], dtype=object)
    return pd.Series(labels[codes.to_numpy(int)], index=rows.index, dtype=object)


def _experiment(learner: str, env: str) -> str:
    return {MAZE_LEARNER: MAZE, RAINBOW: RAINBOW}.get(learner, f"{learner}-{env}")


def _protocol(learner: str, env: str, steps: float, setup: str, adapter: str) -> str:
    if learner == MAZE_LEARNER:
        return MAZE_PROTOCOL.format(adapter, setup, steps)
    if learner == RAINBOW:  # a child meets only the Scratch with its own settings
        return RAINBOW
    return f"{learner}-{env}-{steps:.0f}-{setup:.6}-{adapter}".removesuffix(f"-{FROZEN}")


def tidy_runs(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of runs.csv, with the columns that an analysis adds."""
    rows = with_columns(table, TEXT, NUMBERS).astype(dict.fromkeys(NUMBERS, float))
    in_maze, is_rainbow = rows["learner"] == MAZE_LEARNER, rows["learner"] == RAINBOW
    rows = with_columns(rows, [], list(RAINBOW_NUMBERS) if is_rainbow.any() else [])
    protocol = _labels(rows, _protocol, "learner", "env", "steps", "setup", "adapter")
    by_rank = _labels(rows, "rank:{:05.0f}".format, "rank")  # so that the maze's goals sort by rank
    return rows.assign(
        experiment=_labels(rows, _experiment, "learner", "env"),
        protocol=protocol.mask(rows["kind"].isin(BASELINES)),
        encoder_id=rows["fingerprint"].astype(object).mask(is_rainbow, rows["parent_fingerprint"]),
        task=rows["task"].astype(object).mask(in_maze, by_rank),
    )


def with_curve_arrays(runs: pd.DataFrame) -> pd.DataFrame:
    """Rainbow runs with each of `CURVES` as an array, which is empty for a failed run."""
    arrays = {
        name: [np.array(text.split(), float) for text in runs[name].astype(object).fillna("")]
        for name in CURVES
    }
    return runs.assign(**{name: pd.Series(arrays[name], index=runs.index, dtype=object) for name in CURVES})


def _require(rows: pd.DataFrame, names: list[str], choices: Mapping[str, Sequence[str]]) -> None:
    for name in names if len(rows) else ():
        if name not in rows:
            raise ValueError(f"there is no column {name!r}")
        if rows[name].isna().any():
            raise ValueError(f"line {rows[name].isna().idxmax()} has no {name!r}")
        if name in choices and len(odd := rows.loc[~rows[name].isin(choices[name]), name]):
            raise ValueError(
                f"line {odd.index[0]} has {name} {odd.iloc[0]!r}, not {' or '.join(choices[name])}"
            )


def check_rows(rows: pd.DataFrame, filled: list[str], numbers: list[str]) -> None:
    """Raise a ValueError that names a line with a gap, or a column of numbers that holds text."""
    _require(rows, filled, {})
    for name in numbers:
        if name in rows and rows[name].dtype != float:
            raise ValueError(f"column {name!r} holds text, not numbers")


def check_runs(rows: pd.DataFrame) -> None:
    """Raise a ValueError that names a faulty line. A misspelt word would quietly leave a run out."""
    check_rows(rows, FILLED, [*NUMBERS, *RAINBOW_NUMBERS])
    games, others = rows[rows["learner"] == RAINBOW], rows[rows["learner"] != RAINBOW]
    _require(others, ["kind"], {"kind": (ENCODER_KIND, *BASELINES)})
    choices = {"head": TRANSFER_HEADS, "adapter": (FROZEN, FINE_TUNED, "trained", *CHANGES)}
    _require(rows[rows["learner"] == MAZE_LEARNER], [*choices, "row", "col", "rank", "step_size"], choices)
    _require(games, ["evaluate_every", "episodes", "learning_starts", "frozen_noise"], {})
    _require(games[games["kind"] != SCRATCH], ["parent", "parent_spec", "parent_fingerprint"], {})
    if len(games):
        curves = with_curve_arrays(games := with_columns(games, TEXT, []))
        points = (games["steps"] // games["evaluate_every"]).where(games["error"].isna(), 0)
        uneven = games.index[(curves["curve"].map(len) != points) | (curves["curve_sd"].map(len) != points)]
        if len(uneven):
            raise ValueError(f"the curves on line {uneven[0]} do not have a point for each evaluation")
