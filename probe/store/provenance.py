"""Format versions, library versions and content digests."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from probe.errors import ProbeError

FORMAT_VERSION = 2
COMMAND: ContextVar[str | None] = ContextVar("command", default=None)  # the line that was typed, if one was


def check_version(path: Path, found: object) -> None:
    if not isinstance(found, int | np.integer) or found < 1:
        raise ProbeError(f"{path} is damaged: it has no format version.")
    if found > FORMAT_VERSION:
        raise ProbeError(
            f"{path} has format version {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade probe."
        )


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("probe-rl", "torch", "numpy", "numba")}


def digest(settings: object, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    """16 hex digits that stand for JSON-like settings and the content of some arrays."""
    hashed = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, array in sorted((arrays or {}).items()):
        hashed.update(f"{name}{array.dtype.str}{array.shape}".encode())
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:16]


def checked_digest(text: object) -> str:
    """A key or a fingerprint that was read from a file. Since they name files, nothing else may pass."""
    if not isinstance(text, str) or not re.fullmatch("[0-9a-f]{16}", text):
        raise ProbeError(f"It is damaged: {text!r} stands where 16 hexadecimal digits should.")
    return text
