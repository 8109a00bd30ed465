"""`summary.json`: what a results folder's tables do not say themselves."""

import json
from pathlib import Path
from typing import Any

from probe.errors import ProbeError
from probe.store.atomic import write_bytes
from probe.store.provenance import FORMAT_VERSION, check_version, library_versions

SUMMARY = "summary.json"
RANKINGS, EXPLANATIONS, TRANSFERS = ANSWERS = ("rankings", "explanations", "transfers")  # kept for the page
_MAPPINGS, _LISTS = (
    ("settings", "versions", "tables", "runs_set_aside"),
    ("unfinished", "failed", "set_aside", "asked_for"),
)


class DamagedSummary(ProbeError):
    """Whoever writes the tables can write it again."""


def _is_sound(summary: object) -> bool:
    if not isinstance(summary, dict) or not isinstance(summary.get("format_version"), int):
        return False
    settings = summary.get("settings", {})
    specs = settings.get("specs", []) if isinstance(settings, dict) else None
    if not isinstance(specs, list) or not all(
        isinstance(one, dict) and {"name", "seeds"} <= one.keys() for one in specs
    ):
        return False
    lists = [summary.get(key, []) for key in _LISTS]
    return all(isinstance(summary.get(key, {}), dict) for key in _MAPPINGS) and all(
        isinstance(items, list) and all(isinstance(item, str) for item in items) for items in lists
    )


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    whole = summary | {"format_version": FORMAT_VERSION, "versions": library_versions()}
    write_bytes(folder / SUMMARY, json.dumps(whole, indent=2).encode() + b"\n")


def read_summary(folder: Path, name: str = SUMMARY) -> dict[str, Any]:
    path = folder / name
    if not path.exists():
        return {}
    try:
        summary = json.loads(path.read_text(encoding="utf-8-sig"))
        if not _is_sound(summary):
            raise ValueError("it is not a summary that probe wrote")
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedSummary(
            f"Cannot read {path}: {error}. Delete it, or repeat the command that wrote it."
        ) from error
    check_version(path, summary.get("format_version"))
    return summary
