"""Transfer runs as `--json` prints them, and as the Python API returns them."""

from typing import Any

import pandas as pd


def _document(row: dict[Any, Any]) -> dict[str, Any]:
    notes = {"auc": row["error"]} if row["error"] else {}
    if row["relative_to_scratch"] is None:
        notes["relative_to_scratch"] = (
            row["error"] or "Scratch has no score above 0 here; --baselines runs it"
        )
    return row | {"goal": [row["row"], row["col"]], "notes": notes}


def run_documents(runs: pd.DataFrame) -> list[dict[str, Any]]:
    return [_document(row) for row in runs.astype(object).where(runs.notna(), None).to_dict("records")]
