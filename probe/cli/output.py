"""Results go to stdout; progress and warnings to stderr. Users' text is never read as markup."""

import logging
import math
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from probe.errors import ProbeError
from probe.tracking import duration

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


@contextmanager
def only_results_on_stdout() -> Iterator[None]:
    """Send whatever else is printed meanwhile, as by a user's model, to stderr."""
    stdout.file = sys.stdout
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.file = None  # type: ignore[assignment]


def print_json(document: Any) -> None:
    import json  # here, as `--help` does without it

    print(json.dumps(document, indent=2, allow_nan=False), file=stdout.file)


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
    Console(file=stdout.file, markup=False, emoji=False, highlight=False, width=10_000).print(table)


def print_next(sentence: str, *words: object) -> None:
    """The next step: `sentence`, with the command `probe WORDS` in place of its last {}."""
    before, _, after = sentence.rpartition("{}")
    stdout.print(f"{before}`{shlex.join(['probe', *map(str, words)])}`{after}")


def print_meanings(meanings: Mapping[str, str]) -> None:
    if meanings:
        stdout.print("\nWhat a high value means", style="bold")
    for name, meaning in meanings.items():
        stdout.print(f"{name:<{max(map(len, meanings))}}  {meaning}".rstrip())


def refuse_failures(runs: Iterable[Mapping[str, Any]]) -> None:
    """Once the results are printed, a failed run makes the command fail. Each cause is given once."""
    failures = {run["error"]: f"{run['name']} failed: {run['error']}" for run in runs if run["error"]}
    if failures:
        raise ProbeError("\n".join(failures.values()))


def print_estimate(estimate: Mapping[str, Any], device: str) -> None:
    """What `--dry-run` found."""
    rows = [
        ["training runs", f"{estimate['training_runs']:,}"],
        ["transfer runs", f"{estimate['transfer_runs']:,}"],
        ["GPU-hours" if device.startswith("cuda") else "core-hours", f"{estimate['core_hours']:,.2f}"],
        [f"time in {estimate['processes']} process(es)", duration(estimate["seconds"])],
        ["disk", f"{math.ceil(estimate['disk_bytes'] / 1e6):,} MB"],
    ]
    print_table(["left to do", "about"], rows)
