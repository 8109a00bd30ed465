"""Numbers as spreadsheets write them: decimal commas, thousands marks, percentages and words for missing."""

import re
from collections.abc import Iterable

MISSING = {
    *["", "-", "--", "–", "—", "?", "na", "n/a", "nan", "null", "none", "<na>", "missing"],
    *["#n/a", "#div/0!", "#num!", "#value!", "inf", "+inf", "-inf", "infinity", "-infinity"],
}
# Beyond these, squares overflow or vanish.
LARGEST, SMALLEST = 1e50, 1e-50


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '’\u00a0\u202f]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?\s?%?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _plain(cell: str) -> str:
    return cell.replace("−", "-").removeprefix("'")


def parse(cell: str, decimal: str) -> float | None:
    """The number in a cell, NaN if it stands for a missing one, or None if it is text."""
    cell = _plain(cell)
    if not _NUMBER[decimal].fullmatch(cell):
        return float("nan") if cell.lower() in MISSING else None
    value = float(re.sub(rf"[^\deE+\-{decimal}]", "", cell).replace(",", "."))
    if not abs(value) < LARGEST:
        return None
    return 0.0 if abs(value) < SMALLEST else value / 100 if cell.endswith("%") else value


def marks_shown(cells: Iterable[str]) -> dict[str, str]:
    """A cell for each decimal mark that the cells prove, and under "?" an ambiguous one such as 1,234."""
    shown: dict[str, str] = {}
    for cell in cells:
        marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(_plain(cell))]
        if len(marks) == 1:
            shown.setdefault(marks[0], cell)
        elif marks and "," in cell:
            shown.setdefault("?", cell)
    return shown
