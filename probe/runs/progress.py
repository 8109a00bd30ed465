"""Long work says how large it is and how long it will take, and then how far it has come."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from probe.runs.jobs import Done, Pipeline, run_pipelines
from probe.runs.learner import Work
from probe.runs.run import Run
from probe.runs.run_set import RunSet
from probe.store.text import counted
from probe.tracking import duration

logger = logging.getLogger(__name__)
_QUIET_SECONDS = 60  # between lines in a log file, and between rewrites of the tables
_QUICK_TABLES = 5000  # runs, whose tables can be written between Ctrl-C and the exit
_say_once = cache(logger.info)


class Workload:
    """Steps are counted by kind, and each kind is timed once.

    Attributes:
        examples: One run of each record. The runs that share a record cost alike.
        jobs: The most that could go at once.
        job_memory: The bytes of the largest one.
    """

    def __init__(self, runs: RunSet) -> None:
        self.examples = runs.examples
        self.training_runs = self.transfer_runs = self.disk_bytes = self.jobs = self.job_memory = 0
        self._steps: Counter[Hashable] = Counter()
        self._timed: dict[Hashable, Work] = {}
        self._share_worth_timing = 0.0
        for run, own in zip(self.examples, runs.records.values(), strict=True):
            self._add(run, len(own))

    def _add(self, run: Run, count: int) -> None:
        if run.is_training:
            self.training_runs += count
        else:
            self.transfer_runs += count
        demand = run.learner.demand(run, count)
        self.disk_bytes += demand.disk_bytes
        self.jobs += demand.jobs
        self.job_memory = max(self.job_memory, demand.memory)
        for work in demand.work:
            self._steps[work.kind] += work.steps
            self._timed.setdefault(work.kind, work)
            self._share_worth_timing += work.steps / run.learner.steps_worth_timing

    @property
    def runs(self) -> int:
        return self.training_runs + self.transfer_runs

    @property
    def is_worth_timing(self) -> bool:
        return self._share_worth_timing >= 1

    def counted(self) -> str:
        parts = [(self.training_runs, "training"), (self.transfer_runs, "transfer")]
        return " and ".join(counted(n, f"{kind} runs") for n, kind in parts if n)

    def seconds(self, device: str) -> float:
        """On one core, or on the GPU."""
        return sum(steps * self._timed[kind].seconds_per_step(device) for kind, steps in self._steps.items())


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
    write_tables: Callable[[], object],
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
