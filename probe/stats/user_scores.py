"""A user's own scores, from a table or from the logs of trainings, joined to probe's measurements."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from probe.errors import ProbeError, unknown
from probe.stats.cases import is_identifier, property_columns
from probe.stats.scoreboard import TARGETS
from probe.store.training_logs import LOG, USUAL_SCORES

# The headers that can stand for each key, the likeliest first.
HEADERS = {
    "name": ["name", "checkpoint", "path", "file"],
    "spec": ["spec", "method", "variant", "algo", "algorithm"],
    "seed": ["seed"],
    "step": [
        "step",
        "steps",
        "timestep",
        "timesteps",
        "total_timesteps",
        "num_timesteps",
        "global_step",
        "time/total_timesteps",
    ],
}
TEXT_HEADERS = [*HEADERS["name"], *HEADERS["spec"]]
_MOST_NAMED = 5


@dataclass(frozen=True)
class Joined:
    """Measurements with scores.

    Attributes:
        rows: The measurements, with each encoder's score in the column `target`.
        sentence, notes: How they were joined, and what was left over.
        unmatched: The scores that belong to no measured encoder, each as its keys.
    """

    rows: pd.DataFrame
    target: str
    sentence: str
    unmatched: list[str]
    notes: list[str]


def _target(
    scores: pd.DataFrame, keys: Mapping[str, str], target: str | None, unreadable: Mapping[str, str]
) -> str:
    numeric = [name for name in scores if name in unreadable or pd.api.types.is_numeric_dtype(scores[name])]
    numeric = [name for name in numeric if name not in keys.values() and scores[name].notna().any()]
    if target is None:
        candidates = [name for name in numeric if not is_identifier(name)]
        if len(candidates) != 1:
            raise ProbeError(
                f"Name the column of scores with --target. Numeric columns: {', '.join(numeric) or 'none'}."
            )
        target = candidates[0]
    if target in unreadable:
        raise ProbeError(unreadable[target])
    if target not in numeric:
        raise unknown("--target column", target, numeric)
    return target


def _plain(value: object) -> Hashable:
    if pd.isna(value):
        return None
    if not isinstance(value, str):
        return value
    return unicodedata.normalize("NFC", value).replace("\\", "/").removeprefix("./")


def _caseless(value: object) -> Hashable:
    plain = _plain(value)
    return unicodedata.normalize("NFKC", plain).casefold() if isinstance(plain, str) else plain


def _path_ends(path: object) -> Iterator[str]:
    """Every end of a path, with or without the extension."""
    if isinstance(path, str):
        whole = PurePosixPath(str(_plain(path)))
        for parts in (whole.parts, whole.with_suffix("").parts):
            yield from (str(PurePosixPath(*parts[start:])) for start in range(len(parts)))


def _encoders_by_key(
    encoders: pd.DataFrame, keys: Mapping[str, str], spell: Callable[[object], Hashable]
) -> dict[tuple, set[str]]:
    by_path, by_own_key = defaultdict(set), defaultdict(set)
    for encoder in encoders.to_dict("records"):
        by_own_key[tuple(spell(encoder[key]) for key in keys)].add(encoder["encoder_id"])
        for end in _path_ends(encoder["path"]) if "name" in keys else ():
            by_path[tuple(spell(end if key == "name" else encoder[key]) for key in keys)].add(
                encoder["encoder_id"]
            )
    return by_path | by_own_key  # an exact name stands above the end of another's path


def _described(keys: Mapping[str, str], values: tuple) -> str:
    shown = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in values]
    return " ".join(f"{key}={value}" for key, value in zip(keys, shown, strict=True))


def _some(names: list[str]) -> str:
    more = f"; and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more


def _matches(encoders: pd.DataFrame, scores: pd.DataFrame, keys: Mapping[str, str]) -> list[set[str]]:
    """The encoders that each score fits. Letter case is overlooked for those that no score fits exactly."""
    rows = list(scores[list(keys.values())].itertuples(index=False))
    exact, loose = (
        [by_key.get(tuple(map(spell, row)), set()) for row in rows]
        for spell in (_plain, _caseless)
        for by_key in [_encoders_by_key(encoders, keys, spell)]
    )
    scored = set[str]().union(*exact)
    return [one or other - scored for one, other in zip(exact, loose, strict=True)]


def _best_keys(encoders: pd.DataFrame, scores: pd.DataFrame, offered: Mapping[str, str]) -> dict[str, str]:
    """The columns to join by: those that give the most encoders a score, and of those, the most columns."""
    facts = {key: column for key, column in offered.items() if key != "name"}
    if "name" not in offered:
        return facts
    choices = [
        {"name": offered["name"], **dict(some)}
        for count in range(len(facts), -1, -1)
        for some in combinations(facts.items(), count)
    ]
    if "spec" not in offered:  # people call a method by its name too
        choices.append({"spec": offered["name"]} | facts)
    # Names are overlooked only if the other columns tell the same rows apart, or other methods' would join.
    if facts and (scores.groupby(list(facts.values()))[offered["name"]].nunique() <= 1).all():
        names_fit = any(any(_matches(encoders, scores, keys)) for keys in choices)
        choices += [facts] if "spec" in facts or not names_fit else []

    def scored(keys: Mapping[str, str]) -> tuple[int, bool]:
        matches = _matches(encoders, scores, keys)
        return len(set[str]().union(*(one for one in matches if len(one) == 1))), any(matches)

    return max(choices, key=scored)


def _encoders(measurements: pd.DataFrame, target: str) -> pd.DataFrame:
    if target in measurements and target not in TARGETS:
        raise ProbeError(f"The measurements have a column {target!r} too. Rename it among the scores.")
    if measurements.empty or not property_columns(measurements):
        raise ProbeError("No representation has been measured. Run `probe measure` first.")
    return measurements.drop_duplicates("encoder_id").reindex(
        columns=["encoder_id", "path", "series", *HEADERS]
    )


def _with_column(measurements: pd.DataFrame, target: str, scores: pd.Series) -> pd.DataFrame:
    rows = measurements.drop(columns=TARGETS, errors="ignore")
    rows[target] = rows["encoder_id"].map(scores).astype(float)
    return rows


def _unscored(encoders: pd.DataFrame, scores: pd.Series) -> list[str]:
    """A note, if there are any."""
    names = list(encoders.loc[~encoders["encoder_id"].isin(scores.index), "name"])
    return (
        [f"{len(names)} of {len(encoders)} representations have no score: {_some(names)}."] if names else []
    )


def _words(path: str) -> set[str]:
    """A number stays with the word before it, so that seed_1 and seed1 are one word."""
    return set(re.findall(r"[a-z\d]+", re.sub(r"[-_=](?=\d)", "", path.lower())))


def _own_words(words: Sequence[set[str]]) -> list[set[str]]:
    return [one - set.intersection(*words) for one in words]


def _logs_of_trainings(trainings: Sequence[Sequence[str]], logs: Sequence[str]) -> dict[int, int]:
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


def _at_steps(steps: np.ndarray, logged: pd.Series) -> np.ndarray:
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
    pairs = _logs_of_trainings([list(one["path"]) for one in trainings], folders)
    if not pairs:
        raise ProbeError(
            f"There is no telling which of {len(trainings)} training(s) goes with which of {len(folders)} "
            f"log(s), such as {folders[0]}. Put each log in the folder of its checkpoints."
        )
    scores = []
    for row, column in pairs.items():
        logged, own = by_folder[folders[column]].groupby("step")[target].mean(), trainings[row]
        scores.append(pd.Series(_at_steps(own["step"].to_numpy(float), logged), own["encoder_id"]))
    found = pd.concat(scores).dropna()
    if found.empty:
        raise ProbeError(
            f"The logs run from step {logs['step'].min():,.0f} to {logs['step'].max():,.0f}, and no "
            f"checkpoint is of such a step: the first is of {checkpoints['step'].iloc[0]:,.0f}."
        )
    return found, [folder for column, folder in enumerate(folders) if column not in pairs.values()]


def _join_logs(
    measurements: pd.DataFrame, logs: pd.DataFrame, target: str | None, unreadable: Mapping[str, str]
) -> Joined:
    usual = next((name for name in USUAL_SCORES if name in logs), None)
    target = _target(logs, {"step": "step"}, target or usual, unreadable)
    encoders = _encoders(measurements, target)
    scores, unmatched = checkpoint_scores(encoders, logs, target)
    notes = [f"{len(unmatched)} log(s) fit no measured training: {_some(unmatched)}."] if unmatched else []
    sentence = f"Scores: {target}, for {len(scores)} representations, from the logs at each one's step."
    rows = _with_column(measurements, target, scores)
    return Joined(rows, target, sentence, unmatched, notes + _unscored(encoders, scores))


def join_scores(
    measurements: pd.DataFrame, scores: pd.DataFrame, target: str | None, unreadable: Mapping[str, str]
) -> Joined:
    """By `name`, or by whichever of `spec`, `seed` and `step` the scores have. One encoder's are averaged.

    `measurements` are the metrics of `read_tables`, and `unreadable` says why a column of `scores` is text.
    """
    if scores.empty:
        raise ProbeError("The table of scores has no rows.")
    scores = scores.dropna(axis="columns", how="all")
    if LOG in scores:
        return _join_logs(measurements, scores, target, unreadable)
    offered = {key: next((one for one in names if one in scores), "") for key, names in HEADERS.items()}
    offered = {key: column for key, column in offered.items() if column and column != target}
    if not offered:
        raise ProbeError(
            "The scores need a column `name`, or the columns `spec`, `seed` and `step`, to say whose each "
            f"is. They have: {', '.join(scores)}."
        )
    for column in (offered[key] for key in ("seed", "step") if key in offered):
        if not pd.api.types.is_numeric_dtype(scores[column]):
            raise ProbeError(
                unreadable.get(column, f"Column {column!r} of the scores must hold plain numbers.")
            )
    target = _target(scores, offered, target, unreadable)
    encoders = _encoders(measurements, target)
    blanks, scores = int(scores[target].isna().sum()), scores.dropna(subset=target)
    keys = _best_keys(encoders, scores, offered)
    matches = _matches(encoders, scores, keys)
    described = [_described(keys, row) for row in scores[list(keys.values())].itertuples(index=False)]
    for text, found in zip(described, matches, strict=True):
        if len(found) > 1:
            lacking = [
                key
                for key in ("spec", "seed", "step")
                if key not in keys and encoders[encoders["encoder_id"].isin(found)][key].nunique() > 1
            ]
            advice = (
                f"the column(s) {', '.join(lacking)}" if lacking else "a column `name` with each one's path"
            )
            raise ProbeError(
                f"The score of {text} fits {len(found)} representations. Give the scores {advice}."
            )
    owners = pd.Series([next(iter(found), None) for found in matches], scores.index, object)
    if owners.isna().all():
        example = _described(keys, tuple(encoders[list(keys)].iloc[0]))
        raise ProbeError(
            f"No score matches a measured representation. The first score is of {described[0]}, and the "
            f"first representation is {example}. `probe measure --pattern` changes how paths are read."
        )
    means = scores[target].groupby(owners).mean()
    unmatched = [text for text, found in zip(described, matches, strict=True) if not found]
    notes = []
    if unmatched:
        named = _some(list(dict.fromkeys(unmatched)))
        notes.append(f"{len(unmatched)} of {len(scores)} scores match no measured representation: {named}.")
    notes += _unscored(encoders, means)
    if blanks:
        notes.append(f"{blanks} row(s) of the scores have no {target}.")
    if owners.count() > len(means):
        rest = scores.drop(columns=[target, *keys.values()]).groupby(owners).nunique().max()
        differing = f" They differ in {', '.join(rest.index[rest > 1])}." if (rest > 1).any() else ""
        notes.append(f"Where a representation has several scores, their mean is used.{differing}")
    sentence = f"Scores: {target}, for {len(means)} representations, joined by {', '.join(keys.values())}."
    return Joined(_with_column(measurements, target, means), target, sentence, unmatched, notes)
