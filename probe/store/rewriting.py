"""Rewriting a file that users read and edit, without losing anything that only it holds."""

import hashlib
import io
import logging
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

import pandas as pd

from probe.store.atomic import write_bytes
from probe.store.containers import reading
from probe.store.spreadsheet import csv_bytes

logger = logging.getLogger(__name__)
KEPT = "kept"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def keep_copy(path: Path, why: str) -> None:
    """Copy the file into the folder `kept` beside it, and say so."""
    with reading(path):
        content = path.read_bytes()
    copy = path.parent / KEPT / f"{path.stem}-{_digest(content)[:8]}{path.suffix}"
    write_bytes(copy, content)
    logger.warning(f"{path} {why}. It is written anew, and the old one is kept as {copy}.")


def _cells(content: bytes, is_needed: Callable[[str], bool]) -> pd.DataFrame | None:
    try:
        table = pd.read_csv(io.BytesIO(content), dtype=object, na_filter=False)
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    except ValueError:
        return None
    return table[list(filter(is_needed, table))]


def has_rows(path: Path) -> bool:
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return len(file.read(1 << 20).strip().splitlines()) > 1


def _holds(content: bytes, old: pd.DataFrame) -> bool:
    """Whether the table in `content` has every row of `old`, in its columns."""
    columns = list(old)
    new = _cells(content, columns.__contains__)
    if not len(old):
        return True
    if new is None or not set(columns) <= set(new):
        return False
    rows, wanted = (Counter(zip(*(table[name] for name in columns), strict=True)) for table in (new, old))
    return wanted <= rows


def _only_adds_lines(content: bytes, before: bytes) -> bool:
    """Whether it has the header of `before`, and then all of its lines in their order."""
    new, old = io.BytesIO(content), io.BytesIO(before)
    return new.readline() == old.readline() and all(line in new for line in old)


def rewrite_table(
    path: Path,
    table: pd.DataFrame,
    written: str | None = None,
    identity: Collection[str] = (),
    derived: Collection[str] = (),
    everything: Callable[[], pd.DataFrame] | None = None,
) -> str:
    """Write `table` as CSV. If the file that it replaces holds more, keep a copy of that and say so.

    Args:
        written: What the last call for this path returned. A file that still has that digest was not edited,
            so it need only have lost no row.
        identity: The columns that tell one row from another, whatever its name.
        derived: The columns that are computed from the others, and so can never be lost.
        everything: Gives the rows that could be rebuilt, where `table` leaves some out on purpose.

    Returns:
        The digest of the new file.
    """
    content = csv_bytes(table)
    if path.exists():
        with reading(path):
            before = path.read_bytes()
        if before == content:
            return _digest(content)
        unedited = _digest(before) == written
        if not (unedited and _only_adds_lines(content, before)):
            is_needed = (lambda name: name in identity) if unedited else (lambda name: name not in derived)
            old = _cells(before, is_needed)
            if old is None:
                keep_copy(path, "was edited or damaged")
            elif not (_holds(content, old) or (everything and _holds(csv_bytes(everything()), old))):
                cause = "has rows whose records are gone" if unedited else "holds what its records do not"
                keep_copy(path, cause)
    write_bytes(path, content)
    return _digest(content)
