"""The light learners' records as rows."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

import pandas as pd

from probe.encoders.labels import Label
from probe.store.records import Document

COLUMNS = [
    *["name", "spec", "kind", "learner", "env", "task", "rank", "seed", "steps", "score", "episodes"],
    *["rewarded_steps", "feature_scale", "layer", "width", "step", "source", "fingerprint", "architecture"],
    *["series", "setup", "error", "curve"],
]


def _task_names(records: Iterable[Document]) -> dict[str, tuple[str, str]]:
    """By identity, the `env` and `task` to show. Tasks from two versions of one file are told apart."""
    names = {record["task_identity"]: (record["env"], record["task"]) for record in records}
    versions: dict[str, list[str]] = {}
    for identity, (_, task) in names.items():
        versions.setdefault(task, []).append(identity)
    for identities in (some for some in versions.values() if len(some) > 1):
        for identity in identities:
            mark = identity.removeprefix("table:")[:8]
            names[identity] = f"{names[identity][0]} ({mark})", f"{names[identity][1]} ({mark})"
    return names


def head_rows(
    records: Mapping[str, Document],
    results: Mapping[str, Mapping[str, Document]],
    labels: Mapping[str, Label],
) -> pd.DataFrame:
    """The rows of learners.csv, by the key of each run, and with each `curve` still a list.

    Args:
        records: By key.
        results: For each record, those of its runs to show, by slot.
        labels: By fingerprint.
    """
    rows: dict[str, dict[str, Any]] = {}
    tasks = _task_names(records.values())
    for key, record in records.items():
        label = labels[record["label"]["fingerprint"]]
        suffix = "" if record["default_layer"] else f":{record['layer']}"
        env, task = tasks[record["task_identity"]]
        shared = {name: record.get(name) for name in COLUMNS} | {"env": env, "task": task}
        shared |= {"name": label.name + suffix, "spec": label.spec + suffix, "fingerprint": label.fingerprint}
        shared |= {"step": label.step, "series": label.series, "source": label.path}
        for slot, result in results[key].items():
            own = {
                name: result.get(name) for name in ("episodes", "rewarded_steps", "feature_scale", "error")
            }
            curve = result.get("curve")
            score = fmean(curve) if curve else None
            rows[f"{key}/{slot}"] = shared | own | {"seed": int(slot), "score": score, "curve": curve}
    table = pd.DataFrame(list(rows.values()), list(rows), COLUMNS, dtype=object)
    return table.sort_values(["learner", "env", "name", "steps", "setup", "rank", "task", "seed"])
