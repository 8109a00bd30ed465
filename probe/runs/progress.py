"""Long work says how large it is first, and then how far it has come."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from probe.runs.estimate import Workload
from probe.runs.jobs import Done, Pipeline
from probe.runs.workers import run_pipelines
from probe.tracking import duration

logger = logging.getLogger(__name__)
_QUIET_SECONDS = 60  # between lines in a log file, and between rewrites of the tables
_QUICK_TABLES = 5000  # runs, whose tables can be written between Ctrl-C and the exit
_say_once = cache(logger.info)


def _announce(workload: Workload, workers: int, device: str) -> None:
    logger.info("To do: %s.", workload.counted())
    if workload.is_worth_timing and logger.isEnabledFor(logging.INFO):
        _say_once("Timing this machine. The first use also compiles the kernels, which takes under a minute.")
        with suppress(Exception):  # the runs themselves will meet it, and record it
            logger.info(
                "Estimated time: %s, in %d process(es).",
                duration(workload.seconds(device) / workers),
                workers,
            )


def carry_out(
    pipelines: Iterable[Pipeline],
    workload: Workload,
    workers: int,
    device: str,
    write_tables: Callable[[], object] = lambda: None,
) -> None:
    """`write_tables` is called now and then, for at most a hundredth of the time, and after Ctrl-C."""
    total, done = workload.runs, 0
    if total:
        _announce(workload, workers, device)
    console = Console(stderr=True)
    shown = console.is_terminal and logger.isEnabledFor(logging.INFO)
    bar = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        "runs",
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not shown,
    )
    task = bar.add_task("", total=total)
    next_line = next_tables = time.monotonic() + _QUIET_SECONDS

    def report(job: Done) -> None:
        nonlocal done, next_line, next_tables
        done, now = done + job.runs, time.monotonic()
        bar.update(task, completed=done, total=max(total, done))
        for message in job.messages:
            logger.info(message)
        if not shown and now > next_line:
            logger.info("%s of %s runs have ended.", f"{done:,}", f"{max(total, done):,}")
            next_line = now + _QUIET_SECONDS
        if now > next_tables:
            write_tables()
            next_tables = now + max(_QUIET_SECONDS, 100 * (time.monotonic() - now))

    try:
        with bar:
            run_pipelines(pipelines, workers, report)
    except KeyboardInterrupt:
        if total <= _QUICK_TABLES:  # even with none reported, as a job stores its runs first
            write_tables()
        raise
