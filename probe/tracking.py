"""Slow work says how long it will take, and how far it has come. It is silent unless INFO is logged."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from rich.console import Console

Item = TypeVar("Item")
logger = logging.getLogger(__name__)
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
