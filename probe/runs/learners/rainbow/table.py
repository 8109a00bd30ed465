"""Rainbow's runs as rows: in runs.csv, and as `--json` prints them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probe.constants import SCRATCH
from probe.encoders.labels import Label
from probe.runs.learners.rainbow.setup import LONGEST_PARENT_NAME
from probe.runs.record import RunRecord
from probe.stats.outcomes import OUTCOMES, outcomes_of
from probe.store.records import Document
from probe.store.run_tables import RAINBOW_NUMBERS, RAINBOW_TEXT

_WHOLE = ("layers", "hidden_layers", "frozen_noise", "random_games", "steps_to_baseline")
_NO_BASELINE = "needs a Scratch run with the same settings: add --baselines"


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


def _row(run: RunRecord, record: Document) -> dict[str, Any]:
    """`record` is Rainbow's own, under its present name."""
    parent, random = record["parent"] or {}, record.get("random_scores")
    row = run.row(Label(record["name"], record["spec"], run.label.fingerprint))
    row |= {name: (record | record["settings"]).get(name) for name in (*RAINBOW_TEXT, *RAINBOW_NUMBERS)}
    row |= {"parent": parent.get("name"), "source": parent.get("env"), "layers": record["layers"] or None}
    row |= {f"parent_{name}": parent.get(name) for name in ("spec", "fingerprint")}
    if random:
        row |= {"random": np.mean(random), "random_sd": _spread(random), "random_games": len(random)}
    row |= {"fingerprint": record.get("fingerprint"), "curve": np.array(run.curve or [])}
    row["curve_sd"] = np.array([_spread(games) for games in record.get("scores", [])])
    return row | record.get("properties", {})


def rainbow_rows(runs: Sequence[RunRecord], labels: Mapping[str, Label]) -> pd.DataFrame:
    """Each with its outcomes against Scratch. A name that several runs share gets their keys added."""
    rows = list(map(_row, runs, _renamed((run.details for run in runs), labels)))
    counts = Counter(row["name"] for row in rows)
    for row in rows:
        if counts[row["name"]] > 1:
            row["name"] += f"@{row['key'][:8]}"
    table = pd.DataFrame(rows)
    table = (
        table.join(outcomes_of(table).drop(columns="auc")).round(10).astype(dict.fromkeys(_WHOLE, "Int64"))
    )
    return table.assign(
        **{name: table[name].map(np.ndarray.tolist) for name in ("curve", "curve_sd")}
    ).astype(object)


def rainbow_document(row: dict[str, Any], record: RunRecord) -> dict[str, Any]:
    notes = dict(record.details.get("notes", {}))
    if row["kind"] != SCRATCH and not row["error"]:
        unknown = [name for name in OUTCOMES if row[name] is None]
        notes |= {name: _NO_BASELINE if row["jump_start"] is None else OUTCOMES[name] for name in unknown}
    spreads = [None if np.isnan(one) else one for one in row["curve_sd"]]
    return row | {
        "curve_sd": spreads,
        "auc": row["score"],
        "encoder": row["adapter"],
        "checkpoint": None,
        "notes": notes,
    }
