"""Any CSV table, clean or as a spreadsheet saved it."""

import csv
import logging
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from probe.errors import ProbeError
from probe.store.spreadsheet import from_text
from probe.store.table_numbers import marks_in, parse

MOST_BYTES = 2**30
MOST_COLUMNS = 2000
DELIMITERS = "\t;,|"
_HEAD_LINES = 100

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sheet:
    rows: pd.DataFrame  # indexed by line number; an empty cell is NaN
    unreadable: dict[str, str] = field(default_factory=dict)  # for a mostly numeric column, what spoils it
    notes: list[str] = field(default_factory=list)


def column_key(header: str) -> str:
    """Headers match whatever their letter case and spacing."""
    return "_".join(header.lower().split())


def read_table(path: Path, text: Collection[str] = (), most_rows: int | None = None) -> Sheet:
    """Headers become `column_key`s. Columns of numbers become floats, unless named in `text`."""
    cells, delimiter = _read_cells(path, most_rows)
    # Each distinct cell is read once, which keeps a table of a million runs quick.
    columns = {name: _distinct(cells.pop(name)) for name in list(cells)}
    filled = np.logical_or.reduce([(values != "")[codes] for codes, values in columns.values()])
    lines = cells.index[filled]
    columns = {name: (codes[filled], values) for name, (codes, values) in columns.items()}
    numeric = [name for name in columns if name not in text and _mostly_numbers(*columns[name])]

    def locate(name: str, cell: str) -> str:
        codes, values = columns[name]
        return f"{path}, line {lines[np.argmax((values == cell)[codes])]}: {cell!r} in column {name!r}"

    decimal, notes = _decimal_mark(path, delimiter, {name: columns[name][1] for name in numeric}, locate)

    table, unreadable = {}, {}
    for name, (codes, values) in columns.items():
        if name in numeric:
            numbers = [parse(value, decimal) for value in values]
            if None not in numbers:
                table[name] = pd.Series(np.array(numbers, dtype=float)[codes], lines, copy=False)
                continue
            place = locate(name, values[numbers.index(None)])
            unreadable[name] = (
                f"{place} is not a number that can be used. Correct it, or leave the cell empty."
            )
        # As objects, equal cells share one string. Arrow's strings are copied with every choice of rows.
        texts = np.array([from_text(value) or np.nan for value in values], dtype=object)
        table[name] = pd.Series(texts[codes], lines, dtype=object, copy=False)
    rows = pd.DataFrame(table, index=lines, copy=False)
    return Sheet(_without_unnamed(path, rows), unreadable, notes)


def _read_cells(path: Path, most_rows: int | None) -> tuple[pd.DataFrame, str]:
    try:
        if not path.is_file():
            raise ProbeError(f"There is no file or folder {path}. Give a results folder or a CSV table.")
        if path.stat().st_size > MOST_BYTES:
            raise ProbeError(f"{path} is over the limit of {MOST_BYTES >> 20} MB. Keep only the rows needed.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = list(islice(file, _HEAD_LINES))
        delimiter, start, names = _layout(path, head)
        if most_rows:
            _check_length(path, delimiter, start, most_rows)
        cells = pd.read_csv(
            path,
            sep=delimiter,
            encoding="utf-8-sig",
            skiprows=start,
            names=names,
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except UnicodeError as error:
        raise ProbeError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).removeprefix("Error tokenizing data. C error: ").strip()
        raise ProbeError(
            f"Cannot read {path} as a table: {cause}. Check its separators and quotes."
        ) from error
    except OSError as error:
        raise ProbeError(f"Cannot read {path}: {error.strerror}.") from error
    return cells.set_axis(cells.index + start + 1), delimiter


def _check_length(path: Path, delimiter: str, start: int, most_rows: int) -> None:
    """Counting rows is far quicker than reading their numbers."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        filled = filter(
            any, islice(csv.reader(file, delimiter=delimiter, skipinitialspace=True), start, None)
        )
        if next(islice(filled, most_rows, None), None):
            raise ProbeError(
                f"{path} has over {most_rows:,} rows, which is the limit. "
                "Average over tasks first, to one row per representation."
            )


def _layout(path: Path, head: list[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the number of rows up to the header's end, and a name for every column."""
    has_settings = bool(head) and head[0].lstrip('"').startswith("#{")  # a Monitor's first line is JSON
    head = ["\n", *head[1:]] if has_settings else head
    readings = {mark: list(csv.reader(head, delimiter=mark, skipinitialspace=True)) for mark in DELIMITERS}

    def agreement(mark: str) -> int:
        widths = Counter(len(row) for row in readings[mark] if len(row) > 1)
        return max(widths.values(), default=0)

    delimiter = max(DELIMITERS, key=agreement)
    rows = readings[delimiter]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if max(filled, default=0) < 2:
        cause = "has a single column" if any(filled) else "is empty"
        raise ProbeError(
            f"{path} {cause}. Give a table with a header, separated by commas, semicolons or tabs."
        )
    # A title or a comment above the header fills few cells.
    at = next(i for i, n in enumerate(filled) if n > max(max(filled) / 2, 1))
    if any(filled[:at]):
        log.warning(f"{path}: took line {at + 1} as the header, and skipped what stands above it.")
    header = [column_key(str(from_text(cell.strip()))) for cell in rows[at]]
    header += [""] * (max(map(len, rows[at:])) - len(header))
    if len(header) > MOST_COLUMNS:
        raise ProbeError(f"{path} has over {MOST_COLUMNS:,} columns. Keep only those needed.")
    if sum(map(_is_number, header)) > len(header) / 2:
        raise ProbeError(f"{path}, line {at + 1}: numbers stand where the header should. Add column names.")
    names = [name or f"unnamed:{index + 1}" for index, name in enumerate(header)]
    repeated = [name for name, n in Counter(names).items() if n > 1]
    if repeated:
        raise ProbeError(f"{path} has two columns named {repeated[0]!r}. Rename or remove one.")
    return delimiter, at + 1, names


def _distinct(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    codes, values = pd.factorize(column.to_numpy())
    return codes.astype(np.int32), np.array([value.strip() for value in values], dtype=object)


def _is_number(cell: str) -> bool:
    return any(value is not None and value == value for value in (parse(cell, mark) for mark in ".,"))


def _mostly_numbers(codes: np.ndarray, values: np.ndarray) -> bool:
    """Judged on a sample of the cells. An empty column is numeric."""
    sample = Counter(values[codes[:: len(codes) // 500 + 1]])
    numbers = sum(n for cell, n in sample.items() if _is_number(cell))
    words = sum(n for cell, n in sample.items() if not _is_number(cell) and parse(cell, ".") is None)
    return numbers >= words


def _decimal_mark(
    path: Path, delimiter: str, columns: dict[str, np.ndarray], locate: Callable[[str, str], str]
) -> tuple[str, list[str]]:
    """The mark that the cells prove, and a note if only the file's format speaks for it."""
    marks = {name: marks_in(values) for name, values in columns.items()}
    proven: dict[str, str] = {}
    for name, found in marks.items():
        for mark, cell in found.proven.items():
            proven.setdefault(mark, f"{cell!r} in column {name!r}")
    if len(proven) > 1:
        raise ProbeError(f"{path} mixes decimal marks: {proven['.']}, but {proven[',']}. Use one throughout.")
    decimal, notes = next(iter(proven), "."), []
    for name, found in marks.items():
        doubtful = found.padded_cell(decimal)
        if found.ambiguous and not proven:
            # Between commas, 1.234 is how every program writes a decimal, probe included.
            if delimiter == "," and not found.has_whole_numbers and "," not in "".join(found.ambiguous):
                notes = [
                    f"{locate(name, found.ambiguous[0])} is read with a decimal point, not as thousands."
                ]
            else:
                doubtful = found.ambiguous[0]
        if doubtful:
            raise ProbeError(
                f"{locate(name, doubtful)} could mark decimals or thousands. Save the numbers without "
                "thousands marks, and any decimals with two or four digits."
            )
    return decimal, notes


def _without_unnamed(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Drop margins and a leading row index. Any other cell without a header means that cells have shifted."""
    used = [name for name in rows if not name.startswith("unnamed:") or rows[name].notna().any()]
    for name in used[1:]:
        if name.startswith("unnamed:"):
            raise ProbeError(
                f"{path}, line {rows[name].first_valid_index()}: column {name.partition(':')[2]} has a value "
                "but no header. Name it, or quote any cell that holds the separator, such as a decimal comma."
            )
    return rows[used]
