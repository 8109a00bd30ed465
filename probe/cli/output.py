"""Results go to stdout; progress and warnings to stderr. Users' text is never read as markup."""

import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            stderr.print(f"Warning: {record.getMessage()}", style="yellow")
        else:
            stderr.print(record.getMessage())


def show_warnings() -> None:
    """The package speaks through `logging`; the command line shows what it says."""
    logger = logging.getLogger("probe")
    logger.handlers = [_ToStderr()]
    logger.setLevel(logging.INFO)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def cell(value: object) -> str:
    if value is None or value != value:
        return "–"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table that is never cut to the terminal's width: a cut number is a wrong one."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left")
    for row in rows:
        table.add_row(*map(cell, row))
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
