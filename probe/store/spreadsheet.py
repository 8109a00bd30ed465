"""CSV that is safe to open in a spreadsheet."""

import io
import re
from pathlib import Path

import pandas as pd

from probe.store.atomic import write_bytes
from probe.store.text import escaped

_ROWS_AT_ONCE = 20_000
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_text(cell: object) -> object:
    """The inverse of `as_text`."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_bytes(table: pd.DataFrame) -> bytes:
    """It is written a part at a time, as a table of runs can take hundreds of megabytes."""
    safe, content = table.copy(deep=False), io.BytesIO()
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        column = safe[name]
        if column.dtype == object or any(_FORMULA.match(str(one)) for one in column.unique().tolist()):
            safe[name] = column.map(as_text)
    for start in range(0, max(len(safe), 1), _ROWS_AT_ONCE):
        part = safe.iloc[start : start + _ROWS_AT_ONCE].rename(columns=as_text)
        text = part.to_csv(index=False, header=not start, lineterminator="\n")
        content.write((text if text.isascii() else escaped(text)).encode())
    return content.getvalue()


def csv_text(table: pd.DataFrame) -> str:
    return csv_bytes(table).decode()


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_bytes(path, csv_bytes(table))
