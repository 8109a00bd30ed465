"""A user's own scores, such as evaluation returns, joined to probe's measurements."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

import pandas as pd

from probe.errors import ProbeError, unknown
from probe.stats.cases import is_identifier, property_columns
from probe.stats.scoreboard import TARGETS

# The headers that can stand for each key, the likeliest first.
HEADERS = {
    "name": ["name", "checkpoint", "path", "file"],
    "spec": ["spec", "method", "variant", "algo", "algorithm"],
    "seed": ["seed"],
    "step": ["step", "steps", "timestep", "timesteps", "total_timesteps", "num_timesteps", "global_step"],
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
    return unicodedata.normalize("NFKC", value).casefold().replace("\\", "/").removeprefix("./")


def _spellings(encoder: Mapping[Hashable, object]) -> Iterator[Hashable]:
    """Its name, and every end of its path, with or without the extension."""
    yield _plain(encoder["name"])
    if isinstance(encoder["path"], str):
        path = PurePosixPath(str(_plain(encoder["path"])))
        for parts in (path.parts, path.with_suffix("").parts):
            yield from (str(PurePosixPath(*parts[start:])) for start in range(len(parts)))


def _encoders_by_key(encoders: pd.DataFrame, keys: Mapping[str, str]) -> dict[tuple, set[str]]:
    found = defaultdict(set)
    others = [key for key in keys if key != "name"]
    for encoder in encoders.to_dict("records"):
        rest = tuple(_plain(encoder[key]) for key in others)
        for start in [(one,) for one in _spellings(encoder)] if "name" in keys else [()]:
            found[start + rest].add(encoder["encoder_id"])
    if "name" in keys:  # an exact name stands above the end of another's path
        for encoder in encoders.to_dict("records"):
            found[_plain(encoder["name"]), *(_plain(encoder[key]) for key in others)] = {
                encoder["encoder_id"]
            }
    return found


def _described(keys: Mapping[str, str], values: tuple) -> str:
    shown = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in values]
    return " ".join(f"{key}={value}" for key, value in zip(keys, shown, strict=True))


def _some(names: list[str]) -> str:
    more = f"; and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more


def _matches(encoders: pd.DataFrame, scores: pd.DataFrame, keys: Mapping[str, str]) -> list[set[str]]:
    by_key = _encoders_by_key(encoders, keys)
    rows = scores[list(keys.values())].itertuples(index=False)
    return [by_key.get(tuple(map(_plain, row)), set()) for row in rows]


def _best_keys(encoders: pd.DataFrame, scores: pd.DataFrame, offered: Mapping[str, str]) -> dict[str, str]:
    """The columns to join by: those that give the most scores exactly one encoder."""
    facts = {key: column for key, column in offered.items() if key != "name"}
    choices = [facts] if facts else []
    if "name" in offered:
        choices += [{"name": offered["name"]}, dict(offered)]
        if "spec" not in offered:  # people call a method by its name too
            choices.append({"spec": offered["name"]} | facts)
    return max(choices, key=lambda keys: sum(len(one) == 1 for one in _matches(encoders, scores, keys)))


def join_scores(
    measurements: pd.DataFrame, scores: pd.DataFrame, target: str | None, unreadable: Mapping[str, str]
) -> Joined:
    """By `name`, or by whichever of `spec`, `seed` and `step` the scores have. One encoder's are averaged.

    `measurements` are the metrics of `read_tables`, and `unreadable` says why a column of `scores` is text.
    """
    if scores.empty:
        raise ProbeError("The table of scores has no rows.")
    scores = scores.dropna(axis="columns", how="all")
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
    if target in measurements and target not in TARGETS:
        raise ProbeError(f"The measurements have a column {target!r} too. Rename it among the scores.")
    if measurements.empty or not property_columns(measurements):
        raise ProbeError("No representation has been measured. Run `probe measure` first.")
    encoders = measurements.drop_duplicates("encoder_id").reindex(columns=["encoder_id", "path", *HEADERS])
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
    rows = measurements.drop(columns=TARGETS, errors="ignore")
    rows[target] = rows["encoder_id"].map(means).astype(float)
    unmatched = [text for text, found in zip(described, matches, strict=True) if not found]
    unscored = list(encoders.loc[~encoders["encoder_id"].isin(means.index), "name"])
    notes = []
    if unmatched:
        named = _some(list(dict.fromkeys(unmatched)))
        notes.append(f"{len(unmatched)} of {len(scores)} scores match no measured representation: {named}.")
    if unscored:
        notes.append(f"{len(unscored)} of {len(encoders)} representations have no score: {_some(unscored)}.")
    if blanks:
        notes.append(f"{blanks} row(s) of the scores have no {target}.")
    if owners.count() > len(means):
        rest = scores.drop(columns=[target, *keys.values()]).groupby(owners).nunique().max()
        differing = f" They differ in {', '.join(rest.index[rest > 1])}." if (rest > 1).any() else ""
        notes.append(f"Where a representation has several scores, their mean is used.{differing}")
    sentence = f"Scores: {target}, for {len(means)} representations, joined by {', '.join(keys.values())}."
    return Joined(rows, target, sentence, unmatched, notes)
