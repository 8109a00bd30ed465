"""Slow work says how long it will take, and how far it has come. It is silent unless INFO is logged."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from rich.console import Console

Item = TypeVar("Item")
logger = logging.getLogger(__name__)
_DOUBTERS = ("probe.networks.network", "probe.runs.measuring")  # whose records may have a `doubt`
_QUICK_SECONDS = 2  # work that ends sooner shows nothing
_WORTH_SAYING_SECONDS = 10
_SECONDS_BETWEEN_LINES = 30


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds), 1)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


@contextmanager
def meter(total: int, what: str) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each of `total` equal steps. A terminal gets a bar, a log lines."""
    start, done = time.monotonic(), 0
    next_line, bar = start + _QUICK_SECONDS, None

    def advance() -> None:
        nonlocal done, next_line, bar
        done, now = done + 1, time.monotonic()
        if bar:
            bar.update(bar.task_ids[0], completed=done)
        elif now >= next_line and logger.isEnabledFor(logging.INFO):
            left = (now - start) * max(total - done, 0) / done
            if left >= _WORTH_SAYING_SECONDS:
                logger.info(f"{what}: {done / total:.0%} done, and about {duration(left)} left.")
            next_line, console = now + _SECONDS_BETWEEN_LINES, Console(stderr=True)
            if console.is_terminal:
                from rich.progress import Progress  # here, so that --help need not load it

                bar = shown.enter_context(Progress(console=console, transient=True))
                bar.add_task(what, total=total, completed=done)

    with ExitStack() as shown:
        yield advance


def track(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    with meter(total, what) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def each_doubt_once(said: set[str] | None = None) -> Iterator[None]:
    """A doubt that many networks share is given for the first, and the others are counted at the end.

    With `said`, which holds the doubts of earlier calls, nothing is counted.
    """
    given, repeats = set() if said is None else said, Counter[tuple[int, str]]()

    def is_new(record: logging.LogRecord) -> bool:
        doubt = getattr(record, "doubt", None)
        if doubt in given:
            repeats[record.levelno, str(doubt)] += 1
            return False
        if doubt:
            given.add(doubt)
        return True

    doubters = [logging.getLogger(name) for name in _DOUBTERS]
    for doubter in doubters:
        doubter.addFilter(is_new)
    try:
        yield
    finally:
        for doubter in doubters:
            doubter.removeFilter(is_new)
        if said is None:
            for (level, doubt), count in repeats.items():
                logger.log(level, f"The same holds for {count} more: {doubt.partition('. ')[0]}.")


@contextmanager
def quietly() -> Iterator[None]:
    """Networks keep their doubts to themselves."""
    doubter = logging.getLogger(_DOUBTERS[0])
    was_disabled, doubter.disabled = doubter.disabled, True
    try:
        yield
    finally:
        doubter.disabled = was_disabled
