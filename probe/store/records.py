"""A folder of immutable JSON files, each named `KEY-DIGEST.json` after its subject and its content.

No locks are needed: a file is removed only after another that supersedes it is in place.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from probe.store.atomic import write_bytes
from probe.store.containers import reading
from probe.store.provenance import FORMAT_VERSION, check_version, library_versions

Document = dict[str, Any]


def _name(key: str, content: bytes) -> str:
    return f"{key}-{hashlib.sha256(content).hexdigest()[:16]}.json"


def key_of(path: Path) -> str:
    return path.name.partition("-")[0]


@dataclass
class Listing:
    documents: dict[Path, Document] = field(default_factory=dict)
    damaged: list[Path] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return [*self.documents, *self.damaged]


@dataclass(frozen=True)
class Records:
    folder: Path

    def _list(self, key: str) -> list[str]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return sorted(n for n in names if n.startswith(key) and n.endswith(".json") and n[0] != ".")

    def repeated_keys(self) -> list[str]:
        counts = Counter(name.partition("-")[0] for name in self._list(""))
        return [key for key, files in counts.items() if files > 1]

    def read(self, key: str = "") -> Listing:
        """The files of one key, or all of them."""
        listing, seen = Listing(), set[str]()
        # Another process may fold files into one while we read, so list until nothing new appears.
        while names := [name for name in self._list(key) if name not in seen]:
            seen.update(names)
            for path in (self.folder / name for name in names):
                with reading(path):
                    try:
                        content = path.read_bytes()
                    except FileNotFoundError:
                        continue
                    if _name(key_of(path), content) != path.name:
                        listing.damaged.append(path)
                        continue
                    listing.documents[path] = from_json(content)
                    check_version(path, listing.documents[path].get("format_version"))
        return listing

    def write(self, key: str, document: Document, superseding: Iterable[Path] = ()) -> Path:
        whole = {"format_version": FORMAT_VERSION, "versions": library_versions(), **document}
        content = json.dumps(whole, separators=(",", ":"), allow_nan=False).encode()
        path = self.folder / _name(key, content)
        write_bytes(path, content)
        for old in set(superseding) - {path}:
            old.unlink(missing_ok=True)
        return path
