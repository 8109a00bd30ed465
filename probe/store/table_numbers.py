"""Numbers as spreadsheets write them: decimal commas, thousands marks, percentages and words for missing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

MISSING = {
    *["", "-", "--", "–", "—", "?", "na", "n/a", "nan", "null", "none", "<na>", "missing"],
    *["#n/a", "#div/0!", "#num!", "#value!", "inf", "+inf", "-inf", "infinity", "-infinity"],
}
# Beyond these, squares overflow or vanish.
LARGEST, SMALLEST = 1e50, 1e-50


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """One number has one kind of thousands mark, and then no exponent."""
    fraction = rf"(?:[{decimal}]\d*)?"
    grouped = rf"[1-9]\d{{0,2}}([{thousands} '’\u00a0\u202f])\d{{3}}(?:\1\d{{3}})*{fraction}"
    plain = rf"(?:\d+{fraction}|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{plain}|{grouped})\s?%?")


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


@dataclass
class Marks:
    """What one column's cells show of the decimal mark."""

    proven: dict[str, str] = field(default_factory=dict)  # for each mark, a cell that allows no other
    ambiguous: list[str] = field(default_factory=list)  # cells such as 1,234 and 1.234
    has_whole_numbers: bool = False

    def padded_cell(self, decimal: str) -> str | None:
        """A cell such as 1.000 beside 900. Whatever padded it with zeros would have written 900.000."""
        if self.proven or not self.has_whole_numbers:
            return None
        return next((cell for cell in self.ambiguous if decimal in cell and cell.endswith("0")), None)


def marks_in(cells: Iterable[str]) -> Marks:
    marks = Marks()
    for cell in cells:
        fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(_plain(cell))]
        if len(fitting) == 1:
            marks.proven.setdefault(fitting[0], cell)
        elif fitting and ("," in cell or "." in cell):
            marks.ambiguous.append(cell)
        elif fitting:
            marks.has_whole_numbers = True
    return marks
