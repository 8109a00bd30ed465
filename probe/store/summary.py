"""`summary.json`: what a results folder's tables do not say themselves."""

import json
from pathlib import Path
from typing import Any

from probe.errors import ProbeError
from probe.store.atomic import write_bytes
from probe.store.provenance import FORMAT_VERSION, check_version, library_versions

_NAME = "summary.json"
_SHAPES = {"settings": dict, "versions": dict, "unfinished": list, "failed": list, "set_aside": list}


def write_summary(folder: Path, summary: dict[str, Any], name: str = _NAME) -> None:
    whole = {"format_version": FORMAT_VERSION, **summary, "versions": library_versions()}
    write_bytes(folder / name, json.dumps(whole, indent=2).encode() + b"\n")


def read_summary(folder: Path, name: str = _NAME) -> dict[str, Any]:
    path = folder / name
    if not path.exists():
        return {}
    try:
        summary = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(summary, dict) or not all(
            isinstance(summary.get(k, t()), t) for k, t in _SHAPES.items()
        ):
            raise ValueError("it is not a summary that probe wrote")
    except (OSError, ValueError, RecursionError) as error:
        raise ProbeError(
            f"Cannot read {path}: {error}. Delete it, or repeat the command that wrote it."
        ) from error
    check_version(path, summary.get("format_version"))
    return summary
