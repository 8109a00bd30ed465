"""A folder of immutable JSON files, each named `KEY-DIGEST.json` after its subject and its content.

No locks are needed: a file is removed only after another that supersedes it is in place.
"""

import hashlib
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from probe.errors import ProbeError
from probe.store.atomic import write_bytes
from probe.store.containers import reading
from probe.store.provenance import FORMAT_VERSION, check_version, checked_digest, library_versions
from probe.store.text import escaped

Document = dict[str, Any]
ARCHIVE = "records.zip"
_FILE_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.json")
_MOST_ARCHIVED_BYTES = 1 << 31


def _name(key: str, content: bytes) -> str:
    return f"{key}-{hashlib.sha256(content).hexdigest()[:16]}.json"


def encoded(document: Document) -> bytes:
    text = json.dumps(document, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
    return escaped(text, backslash="\\\\").encode()


def key_of(path: Path) -> str:
    return path.name.partition("-")[0]


def is_intact(path: Path, content: bytes) -> bool:
    return _name(key_of(path), content) == path.name


def decoded(path: Path, content: bytes) -> Document:
    with reading(path):
        document: Document = from_json(content)
        check_version(path, document.get("format_version"))
    return document


@dataclass(frozen=True)
class Records:
    """The files in `folder`, and those under its name in the `records.zip` beside it, which never changes."""

    folder: Path

    def _loose(self, key: str) -> list[str]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return sorted(name for name in names if name.startswith(key) and _FILE_NAME.fullmatch(name))

    def _archived(self, key: str) -> Iterator[tuple[Path, bytes]]:
        path = self.folder.with_name(ARCHIVE)
        if not path.exists():
            return
        with reading(path), zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_ARCHIVED_BYTES:
                raise ProbeError(f"{path} is over the limit of 2 GB unpacked. Unpack it where it is.")
            for member in sorted(archive.namelist()):
                folder, _, name = member.partition("/")
                if folder == self.folder.name and name.startswith(key) and _FILE_NAME.fullmatch(name):
                    yield path / member, archive.read(member)

    def contents(self, key: str = "") -> Iterator[tuple[Path, bytes]]:
        """Of one key's files, or of all. The archived ones come first."""
        yield from self._archived(key)
        seen: set[str] = set()
        # Another process may fold files into one while we read, so list until nothing new appears.
        while names := [name for name in self._loose(key) if name not in seen]:
            seen.update(names)
            for path in (self.folder / name for name in names):
                with reading(path):
                    try:
                        content = path.read_bytes()
                    except FileNotFoundError:
                        continue
                yield path, content

    def is_empty(self) -> bool:
        return next(self.contents(), None) is None

    def repeated_keys(self) -> list[str]:
        counts = Counter(name.partition("-")[0] for name in self._loose(""))
        return [key for key, files in counts.items() if files > 1]

    def write(self, key: str, document: Document, superseding: Iterable[Path] = ()) -> None:
        content = encoded({"format_version": FORMAT_VERSION, "versions": library_versions(), **document})
        path = self.folder / _name(checked_digest(key), content)
        write_bytes(path, content)
        for old in superseding:
            if old != path and old.parent == self.folder:
                old.unlink(missing_ok=True)
