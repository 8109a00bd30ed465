"""Each kind of run has a CSV file of its own. Here they become rows of one table.

Beside its own columns, every run has these:

    name, spec      Who ran, and the recipe that its seeds share.
    kind            What was transferred, or which baseline it is, such as `scratch`.
    learner, env    What learned, and where.
    experiment      Runs that belong in one section of a report, such as `maze`.
    protocol        Runs that may be averaged together. It is empty for a baseline, which can serve several.
    setup, steps    What a baseline must share with a run, besides the experiment and the task.
    architecture    Which Scratch a run is set against.
    task, rank      What was learned, and how unlike the source task it is, if that is known.
    encoder_id      The fingerprint of the transferred encoder, if the file has it.
    series          What the checkpoints of one training run share. The column may be absent.
    layer, activation, seed, step_size
    score, error    A failed run has no score.
    curve           The logged returns, separated by spaces.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from probe.constants import TRANSFER_HEADS

MAZE, RAINBOW = "maze", "rainbow"
MAZE_PROTOCOL = "maze-{}-{}-{:.0f}"  # the encoder, the head and the steps
_MAZE_BASELINES = ["scratch", "random", "input"]
COMMON_TEXT = [
    *["name", "spec", "kind", "learner", "env", "experiment", "protocol", "setup", "task", "encoder_id"],
    *["architecture", "layer", "activation", "error", "curve"],
]
COMMON_NUMBERS = ["steps", "rank", "seed", "step_size", "score"]

RAINBOW_FILE, RAINBOW_SUMMARY = "games.csv", "games.json"
CURVES = ("curve", "curve_sd")
_RAINBOW_NAMES = (
    *("name", "spec", "kind", "env", "source", "parent", "parent_spec"),
    *("encoder", "head", "layer", "network"),
)
_RAINBOW_NUMBERS = (
    *("layers", "hidden_layers", "seed", "steps", "evaluate_every", "episodes"),
    *("learning_starts", "frozen_noise", "random", "random_sd", "random_games"),
)
_RAINBOW_DIGESTS = ("setup", "key", "fingerprint", "parent_fingerprint")
RAINBOW_COLUMNS = (*_RAINBOW_NAMES, *_RAINBOW_NUMBERS, *_RAINBOW_DIGESTS, "error")


@dataclass(frozen=True)
class Layout:
    """What one of probe's CSV files must hold.

    Attributes:
        file: Its name in a results folder.
        text, numbers: The columns that are read from it. One that it lacks is added, empty.
        filled: The columns in which no cell may be empty.
        choices: For some columns, the only valid values.
        tidy: Adds the common columns to its rows. It raises a ValueError that names a faulty line.
    """

    file: str
    text: list[str]
    numbers: list[str]
    filled: list[str]
    choices: dict[str, list[str]] = field(default_factory=dict)
    tidy: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame


def _labels(rows: pd.DataFrame, template: str, *columns: str) -> pd.Series:
    """`template`, filled in from each row. Rows that are alike are formatted once, as there are millions."""
    codes = rows.groupby(list(columns), sort=False, dropna=False).ngroup()
    firsts = rows.loc[~codes.duplicated(), list(columns)].itertuples(index=False)
    labels = np.array([template.format(*values) for values in firsts], dtype=object)
    return pd.Series(labels[codes.to_numpy(int)], index=rows.index, dtype=object)


def maze_runs(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of transfer.csv, with the common columns."""
    protocol = _labels(rows, MAZE_PROTOCOL, "encoder", "head", "steps")
    return rows.rename(columns={"auc": "score"}).assign(
        learner="maze-dqn",
        env=MAZE,
        experiment=MAZE,
        protocol=protocol.where(~rows["kind"].isin(_MAZE_BASELINES)),
        setup=rows["head"],
        # Input, and someone else's encoder, meet the Scratch of `relu`.
        architecture=rows["activation"].astype(object).fillna("relu"),
        task=_labels(rows, "rank:{:05.0f}", "rank"),  # padded, so that they sort by rank
    )


def with_curve_arrays(runs: pd.DataFrame) -> pd.DataFrame:
    """Rainbow runs with each of `CURVES` as an array, which is empty for a failed run."""
    arrays = {
        name: [np.array(text.split(), float) for text in runs[name].astype(object).fillna("")]
        for name in CURVES
    }
    return runs.assign(**{name: pd.Series(arrays[name], index=runs.index, dtype=object) for name in CURVES})


def rainbow_runs(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of games.csv, with the common columns.

    A child is only ever set against the Scratch with its own settings, so all children are one protocol.
    """
    is_child = rows["kind"] != "scratch"
    for name in ("parent", "parent_spec", "parent_fingerprint"):
        orphans = rows.index[is_child & rows[name].isna()]
        if len(orphans):
            raise ValueError(f"line {orphans[0]} has no {name!r}")
    curves = with_curve_arrays(rows)
    points = (rows["steps"] // rows["evaluate_every"]).where(rows["error"].isna(), 0)
    uneven = rows.index[(curves["curve"].map(len) != points) | (curves["curve_sd"].map(len) != points)]
    if len(uneven):
        raise ValueError(f"the curves on line {uneven[0]} do not have a point for each evaluation")
    return rows.assign(
        learner=RAINBOW,
        experiment=RAINBOW,
        protocol=is_child.map({True: RAINBOW}),
        task=rows["env"],
        encoder_id=rows["parent_fingerprint"],
        score=curves["curve"].map(np.sum).where(points > 0).astype(float),
    )


def learner_runs(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of learners.csv, with the common columns."""
    protocol = _labels(rows, "{}-{}-{:.0f}-{:.6}", "learner", "env", "steps", "setup")
    return rows.assign(
        experiment=_labels(rows, "{}-{}", "learner", "env"),
        protocol=protocol.where(rows["kind"] == "representation"),
        encoder_id=rows["fingerprint"],
    )


MAZE_LAYOUT = Layout(
    "transfer.csv",
    text=["name", "spec", "activation", "aux", "kind", "head", "encoder", "error", "curve"],
    numbers=["steps", "seed", "row", "col", "rank", "step_size", "auc"],
    filled=["name", "spec", "kind", "head", "encoder", "steps", "row", "col", "rank", "step_size"],
    # A misspelt one would make a protocol of its own, and quietly take its goal out of every mean.
    choices={
        "kind": ["representation", *_MAZE_BASELINES],
        "head": list(TRANSFER_HEADS),
        "encoder": ["frozen", "fine-tuned", "trained"],
    },
    tidy=maze_runs,
)
RAINBOW_LAYOUT = Layout(
    RAINBOW_FILE,
    text=[*_RAINBOW_NAMES, *_RAINBOW_DIGESTS, *CURVES, "error"],
    numbers=list(_RAINBOW_NUMBERS),
    filled=[
        *["name", "spec", "kind", "env", "encoder", "setup", "steps", "evaluate_every", "episodes"],
        *["learning_starts", "frozen_noise"],
    ],
    tidy=rainbow_runs,
)
_LEARNER_LABELS = ["name", "spec", "kind", "learner", "env", "task", "setup"]
LEARNER_LAYOUT = Layout(
    "learners.csv",
    text=[
        *_LEARNER_LABELS,
        "fingerprint",
        "layer",
        "source",
        "series",
        "architecture",
        "error",
        "curve",
    ],
    numbers=["rank", "seed", "steps", "score"],
    filled=[*_LEARNER_LABELS, "steps"],
    choices={"kind": ["representation", "scratch", "untrained", "raw", "random-policy"]},
    tidy=learner_runs,
)
RUN_LAYOUTS = [MAZE_LAYOUT, RAINBOW_LAYOUT, LEARNER_LAYOUT]
