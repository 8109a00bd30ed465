"""CSV that is safe to open in a spreadsheet."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from probe.store.atomic import write_bytes
from probe.store.text import escaped

_ROWS_AT_ONCE = 20_000
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_text(cell: object) -> object:
    """The inverse of `as_text`."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


def _field(cell: object) -> str:
    text = str(as_text(cell))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _fields(column: pd.Series) -> np.ndarray:
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":  # it may hold anything
        return np.where(column.isna(), "", np.array(list(map(_field, column)), object))
    codes, distinct = pd.factorize(column.array)
    return np.array([*map(_field, np.asarray(distinct)), ""], object)[codes]  # an empty cell has the code −1


def csv_bytes(table: pd.DataFrame) -> bytes:
    """As `to_csv` writes it, but faster: a table of runs repeats most cells, so each is formatted once."""
    content = io.BytesIO()

    def write(rows: Iterable[Iterable[str]]) -> None:
        text = "\n".join(map(",".join, rows)) + "\n"
        content.write((text if text.isascii() else escaped(text)).encode())

    write([map(_field, table.columns)])
    for start in range(0, len(table), _ROWS_AT_ONCE):
        part = table.iloc[start : start + _ROWS_AT_ONCE]
        write(zip(*(_fields(column).tolist() for _, column in part.items()), strict=True))
    return content.getvalue()


def csv_text(table: pd.DataFrame) -> str:
    return csv_bytes(table).decode()


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_bytes(path, csv_bytes(table))
