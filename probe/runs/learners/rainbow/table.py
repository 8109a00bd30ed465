"""Rainbow's runs as rows: in runs.csv, and as `--json` prints them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probe.constants import SCRATCH
from probe.encoders.labels import Label
from probe.runs.learners.rainbow.setup import LONGEST_PARENT_NAME
from probe.runs.record import RunRecord
from probe.stats.outcomes import OUTCOMES, outcomes_of
from probe.store.run_tables import RAINBOW_NUMBERS, RAINBOW_TEXT

_WHOLE = ("layers", "hidden_layers", "frozen_noise", "random_games", "steps_to_baseline")
_NO_BASELINE = "needs a Scratch run with the same settings: add --baselines"


def _renamed(run: RunRecord, old: str, new: str) -> Label:
    """A run's label has its parent's name in it, which depends on the other encoders in the folder."""
    mark = "-like-" if run.kind == SCRATCH else ""
    old, new = ((mark + name)[:LONGEST_PARENT_NAME] for name in (old, new))
    return Label(
        run.label.name.replace(old, new, 1), run.label.spec.replace(old, new, 1), run.label.fingerprint
    )


def _spread(scores: list[float]) -> float:
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else np.nan


def _row(run: RunRecord, labels: Mapping[str, Label], namesake: str | None) -> dict[str, Any]:
    """A Scratch run that only has the shape of a parent is named after its `namesake`."""
    record, random = run.details, run.details.get("random_scores")
    parent = record["parent"] and labels[record["parent"]["fingerprint"]]
    old = record["parent"]["name"] if parent else record.get("named_after") or ""
    row = run.row(_renamed(run, old, parent.name if parent else namesake or old) if old else run.label)
    row |= {name: (record | record["settings"]).get(name) for name in (*RAINBOW_TEXT, *RAINBOW_NUMBERS)}
    row["layers"] = record["layers"] or None
    if parent:
        row |= {"parent": parent.name, "parent_spec": parent.spec, "parent_fingerprint": parent.fingerprint}
        row["source"] = record["parent"]["env"]
    if random:
        row |= {"random": np.mean(random), "random_sd": _spread(random), "random_games": len(random)}
    row |= {"fingerprint": record.get("fingerprint"), "curve": np.array(run.curve or [])}
    row["curve_sd"] = np.array([_spread(games) for games in record.get("scores", [])])
    return row | record.get("properties", {})


def rainbow_rows(runs: Sequence[RunRecord], labels: Mapping[str, Label]) -> pd.DataFrame:
    """A row for each run, with its outcomes against Scratch. A name that several share gets their keys."""
    namesakes = defaultdict(list)
    for run in (one for one in runs if one.details["parent"]):
        namesakes[run.env, run.setup].append(labels[run.details["parent"]["fingerprint"]].name)
    rows = [_row(run, labels, min(namesakes[run.env, run.setup], default=None)) for run in runs]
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
    """A row as `--json` prints it, with the reason for each outcome that it lacks."""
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
