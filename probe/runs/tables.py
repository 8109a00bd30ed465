"""The tidy tables of a results folder, rebuilt from its records."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from probe.encoders.representation import Label, maze_data
from probe.runs.measure import Measurement, measurement_from, measurement_records, normalize
from probe.runs.shards import Result, Shard, read_shards, warn_of_damage
from probe.stats.scores import own_scores, relative_to_scratch
from probe.store.run_tables import maze_runs
from probe.store.spreadsheet import write_csv
from probe.store.summary import read_summary, write_summary
from probe.tasks.goals import goal_rows

_NAMES = ["name", "spec", "activation", "aux"]
_SETTINGS = ["kind", "head", "encoder", "steps", "seed"]
RUN_COLUMNS = [*_NAMES, *_SETTINGS, "row", "col", "rank", "step_size", "auc", "error", "curve"]
_SUMMARY = ("settings", "unfinished", "failed", "set_aside")
logger = logging.getLogger(__name__)


@dataclass
class Contents:
    """What goes into the tables. `unfinished` and `failed` are sentences, and `set_aside` has keys."""

    measurements: list[Measurement]
    runs: list[tuple[Shard, Mapping[int, Result]]]
    settings: dict[str, Any] = field(default_factory=dict)
    unfinished: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)


def contents_of(folder: Path, asked_for: Collection[str] = ()) -> Contents:
    """Everything in the folder but what its last study set aside, unless that is `asked_for` again by key."""
    summary = read_summary(folder)
    aside = set(summary.get("set_aside", ())).difference(asked_for)
    listing, stored = measurement_records(folder).read(), read_shards(folder)
    warn_of_damage(listing.damaged + stored.damaged)
    measurements = {(m := measurement_from(document)).key: m for document in listing.documents.values()}
    current = {(m.label.fingerprint, m.layer): m.label for m in measurements.values()}
    runs: list[tuple[Shard, Mapping[int, Result]]] = []
    for key in sorted(stored.shards.keys() - aside):
        shard, subject = stored.shards[key], stored.shards[key].subject
        label = current.get((subject.label.fingerprint, subject.layer), subject.label)  # it may be renamed
        runs.append((replace(shard, subject=replace(subject, label=label)), stored.results[key]))
    said: dict[str, Any] = {key: summary[key] for key in _SUMMARY if key in summary}
    said["set_aside"] = sorted(aside)
    return Contents([m for key, m in measurements.items() if key not in aside], runs, **said)


def _distinct_names(labels: Iterable[Label]) -> dict[Label, dict[str, Any]]:
    """Each label's columns. A name shared by different weights gets their fingerprints added."""
    labels, weights = set(labels), defaultdict(set)
    for label in labels:
        weights[label.name].add(label.fingerprint)
    for name, fingerprints in sorted(weights.items()):
        if len(fingerprints) > 1:
            logger.warning(
                "%d sets of weights are named %s. Each is kept, as NAME@FINGERPRINT.", len(fingerprints), name
            )
    return {
        label: {key: getattr(label, key) for key in _NAMES}
        | ({"name": f"{label.name}@{label.fingerprint[:8]}"} if len(weights[label.name]) > 1 else {})
        for label in labels
    }


def run_table(
    runs: Sequence[tuple[Shard, Mapping[int, Result]]], names: Mapping[Label, Any] | None = None
) -> pd.DataFrame:
    """The rows of transfer.csv, with each `curve` still a list."""
    names, rows = names or _distinct_names(shard.subject.label for shard, _ in runs), []
    for shard, results in runs:
        protocol = shard.protocol
        start = [*names[shard.subject.label].values(), shard.subject.kind]
        start += [protocol.head, protocol.encoder, protocol.steps, shard.seed]
        for rank, result in results.items():
            curve = result.get("curve")
            auc = float("nan") if curve is None else round(sum(curve), 10)
            rows.append(
                [*start, result["row"], result["col"], rank, shard.step_size, auc, result.get("error"), curve]
            )
    table = pd.DataFrame(rows, columns=RUN_COLUMNS)
    table = table.sort_values(
        ["name", "head", "encoder", "steps", "seed", "rank", "step_size"], ignore_index=True
    )
    table.insert(RUN_COLUMNS.index("auc") + 1, "relative_to_scratch", relative_to_scratch(maze_runs(table)))
    return table


def _whole_numbers(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """pandas would turn a column of integers with a gap into floats."""
    table = pd.DataFrame(rows, dtype=object)
    return table if rows else pd.DataFrame(columns=_NAMES)


def write_tables(folder: Path, contents: Contents) -> None:
    labels = [m.label for m in contents.measurements] + [shard.subject.label for shard, _ in contents.runs]
    names = _distinct_names(labels)
    measurements = sorted(normalize(contents.measurements), key=lambda m: (names[m.label]["name"], m.layer))
    runs = run_table(contents.runs, names)
    planned = {(spec["name"], seed) for spec in contents.settings.get("specs", ()) for seed in spec["seeds"]}
    study_names = [names[label]["name"] for label in labels if (label.spec, label.seed) in planned]
    scores = own_scores(maze_runs(runs), study_names).round(10)
    layers = {(s.subject.label, s.subject.layer, maze_data(s.maze)) for s, _ in contents.runs}
    rows, history = [], []
    for m in measurements:
        auc = scores.get(names[m.label]["name"]) if (m.label, m.layer, m.data) in layers else None
        rows.append(m.row() | names[m.label] | {"auc": auc})
        if m.default_layer:
            history += [names[m.label] | {"seed": m.label.seed} | point for point in m.history]
    runs["curve"] = [curve and " ".join(f"{point:.6g}" for point in curve) for curve in runs["curve"]]

    write_csv(folder / "representations.csv", _whole_numbers(rows))
    write_csv(folder / "transfer.csv", runs)
    write_csv(folder / "training.csv", _whole_numbers(history))
    if contents.runs:
        write_csv(folder / "tasks.csv", pd.DataFrame(goal_rows(contents.runs[0][0].maze)))
    normalizations = {m.normalization for m in measurements}
    normalization = normalizations.pop() if len(normalizations) == 1 else None
    write_summary(
        folder, {"normalization": normalization} | {key: getattr(contents, key) for key in _SUMMARY}
    )
