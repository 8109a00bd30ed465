"""A results folder's Rainbow runs: their records, and `games.csv`."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probe.stats.outcomes import OUTCOMES, outcomes_of
from probe.store.records import Document, Listing, Records, key_of
from probe.store.run_tables import CURVES, RAINBOW_COLUMNS, RAINBOW_FILE, RAINBOW_SUMMARY
from probe.store.spreadsheet import write_csv
from probe.store.summary import read_summary, write_summary

_WHOLE = dict.fromkeys(
    ("layers", "hidden_layers", "frozen_noise", "random_games", "steps_to_baseline"), "Int64"
)
_NO_BASELINE = "needs a Scratch run with the same settings: add --baselines"


def game_records(folder: Path) -> Records:
    return Records(folder / "games")


def by_key(listing: Listing) -> dict[str, Document]:
    """Of several records of one run, which a merge can bring, a finished one."""
    finished_last = sorted(listing.documents.items(), key=lambda pair: not pair[1]["retry"])
    return {key_of(path): document for path, document in finished_last}


def keep_record(folder: Path, record: Document) -> None:
    records = game_records(folder)
    records.write(record["key"], record, superseding=records.read(record["key"]).paths)


def checkpoint_path(folder: Path, record: Mapping[str, Any]) -> Path:
    return folder / "checkpoints" / record["fingerprint"] / f"{record['name'].replace('/', '-')}.pt"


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


def games_table(records: Iterable[Document]) -> pd.DataFrame:
    """With each curve still an array. A name that several runs share gets their keys added."""
    records = sorted(records, key=lambda one: (one["kind"], one["name"], one["key"]))
    counts = Counter(record["name"] for record in records)
    rows = [
        _row(one) | {"name": one["name"] + f"@{one['key'][:8]}" * (counts[one["name"]] > 1)}
        for one in records
    ]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*RAINBOW_COLUMNS, *CURVES])
    return pd.concat(
        [table.drop(columns=list(CURVES)), outcomes_of(table), table[list(CURVES)]], axis="columns"
    )


def write_games(folder: Path, records: Iterable[Document], summary: Mapping[str, Any] = {}) -> None:
    table = games_table(records).round(10).astype(_WHOLE)
    for name in CURVES:
        table[name] = [" ".join(f"{point:.7g}" for point in curve) for curve in table[name]]
    write_csv(folder / RAINBOW_FILE, table)
    write_summary(folder, dict(summary), RAINBOW_SUMMARY)


def write_all_games(folder: Path) -> None:
    """What a study said of itself stays."""
    summary = {
        k: v for k, v in read_summary(folder, RAINBOW_SUMMARY).items() if k in ("settings", "unfinished")
    }
    write_games(folder, by_key(game_records(folder).read()).values(), summary)


def run_documents(records: Sequence[Document], folder: Path | None) -> list[dict[str, Any]]:
    """What `--json` prints: the rows that `folder`'s table has for these runs, each with its `checkpoint`."""
    stored = by_key(game_records(folder).read()).values() if folder else records
    table = games_table(stored).astype(_WHOLE).set_index("key", drop=False)
    rows = json.loads(table.loc[[record["key"] for record in records]].to_json(orient="records"))
    for row, record in zip(rows, records, strict=True):
        row |= {"checkpoint": record.get("checkpoint"), "notes": dict(record.get("notes", {}))}
        if row["kind"] != "scratch" and not row["error"]:
            unknown = [name for name in OUTCOMES if row[name] is None]
            row["notes"] |= {
                name: _NO_BASELINE if row["jump_start"] is None else OUTCOMES[name] for name in unknown
            }
    return rows
