"""Rainbow's runs as rows: in `games.csv`, and as `--json` prints them."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probe.encoders.labels import Label
from probe.runs.learners.rainbow.learner import parent_label
from probe.runs.learners.rainbow.setup import LONGEST_PARENT_NAME, SCRATCH
from probe.stats.outcomes import OUTCOMES, outcomes_of
from probe.store.records import Document
from probe.store.run_tables import CURVES, RAINBOW_COLUMNS

_WHOLE = dict.fromkeys(
    ("layers", "hidden_layers", "frozen_noise", "random_games", "steps_to_baseline"), "Int64"
)
_NO_BASELINE = "needs a Scratch run with the same settings: add --baselines"


def parent_labels(records: Collection[Document]) -> list[Label]:
    """Of every agent that gave one of these runs its layers or its features."""
    trained = {record["fingerprint"]: record for record in records if record.get("fingerprint")}
    return [
        parent_label(trained[parent["fingerprint"]])
        if parent["fingerprint"] in trained
        else Label(parent["name"], parent["spec"], parent["fingerprint"])
        for parent in (record["parent"] for record in records if record["parent"])
    ]


def _renamed(records: Iterable[Document], labels: Mapping[str, Label]) -> list[Document]:
    """A run is named after its parent, whose name depends on the others in the folder.

    A Scratch run that only has the shape of several parents is named after the first.
    """
    records = list(records)
    namesakes: dict[object, str] = {}
    for record in (one for one in records if one["parent"]):
        name, setup = labels[record["parent"]["fingerprint"]].name, (record["env"], record["setup"])
        namesakes[setup] = min(name, namesakes.get(setup, name))
    renamed = []
    for record in records:
        parent, old, new = record["parent"], record.get("named_after"), None
        if parent:
            label = labels[parent["fingerprint"]]
            old, new = parent["name"], label.name
            record = record | {"parent": parent | {"name": label.name, "spec": label.spec}}
        elif old:
            old, new = f"-like-{old}", f"-like-{namesakes.get((record['env'], record['setup']), old)}"
        if old and new:
            old, new = old[:LONGEST_PARENT_NAME], new[:LONGEST_PARENT_NAME]
            record = record | {key: record[key].replace(old, new, 1) for key in ("name", "spec")}
        renamed.append(record)
    return renamed


def _spread(scores: list[float]) -> float:
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else np.nan


def _row(record: Document) -> dict[str, Any]:
    parent, scores, random = record["parent"] or {}, record.get("scores", []), record.get("random_scores")
    row = {name: (record | record["settings"]).get(name) for name in RAINBOW_COLUMNS}
    row |= {"parent": parent.get("name"), "source": parent.get("env"), "layers": record["layers"] or None}
    row |= {f"parent_{name}": parent.get(name) for name in ("spec", "fingerprint")}
    if random:
        row |= {"random": np.mean(random), "random_sd": _spread(random), "random_games": len(random)}
    curves = np.array([np.mean(games) for games in scores]), np.array([_spread(games) for games in scores])
    return row | dict(zip(CURVES, curves, strict=True)) | record.get("properties", {})


def game_rows(records: Iterable[Document], labels: Mapping[str, Label]) -> pd.DataFrame:
    """With each curve still an array. A name that several runs share gets their keys added."""
    records = sorted(_renamed(records, labels), key=lambda one: (one["kind"], one["name"], one["key"]))
    counts, rows = Counter(record["name"] for record in records), [_row(record) for record in records]
    for row in rows:
        if counts[row["name"]] > 1:
            row["name"] += f"@{row['key'][:8]}"
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*RAINBOW_COLUMNS, *CURVES])
    return pd.concat(
        [table.drop(columns=list(CURVES)), outcomes_of(table), table[list(CURVES)]], axis="columns"
    )


def games_table(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows.round(10).astype(_WHOLE)
    for name in CURVES:
        table[name] = [" ".join(f"{point:.7g}" for point in curve) for curve in table[name]]
    return table


def game_documents(records: Sequence[Document], rows: pd.DataFrame) -> list[dict[str, Any]]:
    """The `rows` of these runs, each with its notes and its `checkpoint`."""
    table = rows.astype(_WHOLE).astype(object).set_index("key", drop=False)  # pandas 2 would write 1.0
    documents = json.loads(table.loc[[record["key"] for record in records]].to_json(orient="records"))
    for document, record in zip(documents, records, strict=True):
        document |= {"checkpoint": record.get("checkpoint"), "notes": dict(record.get("notes", {}))}
        if document["kind"] != SCRATCH and not document["error"]:
            has_baseline = document["jump_start"] is not None
            unknown = [name for name in OUTCOMES if document[name] is None]
            document["notes"] |= {name: OUTCOMES[name] if has_baseline else _NO_BASELINE for name in unknown}
    return documents
