"""From the logs of trainings to a score for each of their checkpoints."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from probe.errors import ProbeError
from probe.store.training_logs import LOG


def _words(path: str) -> set[str]:
    """A number stays with the word before it, so that seed_1 and seed1 are one word."""
    return set(re.findall(r"[a-z\d]+", re.sub(r"[-_=](?=\d)", "", path.lower())))


def _own_words(words: Sequence[set[str]]) -> list[set[str]]:
    return [one - set.intersection(*words) for one in words]


def _pairs(trainings: Sequence[Sequence[str]], logs: Sequence[str]) -> dict[int, int]:
    """For each training, given as its checkpoints' paths, the log that is nearer to it than any other.

    Nearer means in a deeper common folder, and then sharing the words that set either apart from its like.
    """
    theirs = [set.intersection(*(_words(os.path.splitext(one)[0]) for one in paths)) for paths in trainings]
    of_logs = list(map(_words, logs))
    nearness = np.zeros((len(trainings), len(logs)))
    for row, (paths, words, own) in enumerate(zip(trainings, theirs, _own_words(theirs), strict=True)):
        for column, (log, log_words, log_own) in enumerate(
            zip(logs, of_logs, _own_words(of_logs), strict=True)
        ):
            depth = len({*Path(paths[0]).resolve().parents} & {Path(log), *Path(log).parents})
            nearness[row, column] = 2 * depth + (set() < own <= log_words or set() < log_own <= words)

    def is_alone_best(axis: int) -> np.ndarray:
        best = nearness == nearness.max(axis, keepdims=True)
        return best & (best.sum(axis, keepdims=True) == 1)

    return {int(row): int(column) for row, column in np.argwhere(is_alone_best(0) & is_alone_best(1))}


def _at(steps: np.ndarray, logged: pd.Series) -> np.ndarray:
    """On the line between the values logged on either side. The first and last reach one gap further."""
    known = logged.index.to_numpy(float)
    gap = np.median(np.diff(known)) if len(known) > 1 else 0
    is_near = (steps >= max(known[0] - gap, min(known[0], 1))) & (steps <= known[-1] + gap)
    return np.where(is_near, np.interp(steps, known, logged.to_numpy()), np.nan)


def checkpoint_scores(encoders: pd.DataFrame, logs: pd.DataFrame, target: str) -> tuple[pd.Series, list[str]]:
    """The score of each checkpoint that has one, by `encoder_id`, and the folders of logs that fit none."""
    checkpoints = encoders.dropna(subset=["path", "step"])
    if checkpoints.empty:
        raise ProbeError(
            "A log gives scores by step, and no measured checkpoint has one. "
            "Say where their paths hold it, with `probe measure --pattern`."
        )
    trainings = [one for _, one in checkpoints.groupby(checkpoints["series"].fillna(checkpoints["path"]))]
    by_folder = {str(folder): one for folder, one in logs.dropna(subset=["step", target]).groupby(LOG)}
    folders = list(by_folder)
    pairs = _pairs([list(one["path"]) for one in trainings], folders)
    if not pairs:
        raise ProbeError(
            f"There is no telling which of {len(trainings)} training(s) goes with which of {len(folders)} "
            f"log(s), such as {folders[0]}. Put each log in the folder of its checkpoints."
        )
    scores = []
    for row, column in pairs.items():
        logged, own = by_folder[folders[column]].groupby("step")[target].mean(), trainings[row]
        scores.append(pd.Series(_at(own["step"].to_numpy(float), logged), own["encoder_id"]))
    found = pd.concat(scores).dropna()
    if found.empty:
        raise ProbeError(
            f"The logs run from step {logs['step'].min():,.0f} to {logs['step'].max():,.0f}, and no "
            f"checkpoint is of such a step: the first is of {checkpoints['step'].iloc[0]:,.0f}."
        )
    return found, [folder for column, folder in enumerate(folders) if column not in pairs.values()]
