"""Runs as jobs, the pipelines that order them, and the processes that do them."""

import logging
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import resource_tracker
from typing import NamedTuple

import psutil
from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor, process_executor

from probe.errors import ProbeError
from probe.runs.results import Results
from probe.runs.run import Outcome, Run

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"  # Apple's Accelerate
_HAS_POSIX_SIGNALS = hasattr(signal, "pthread_sigmask")


class Done(NamedTuple):
    """What a job reports: how many runs it ended, and anything to tell the user."""

    runs: int
    messages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """One call of a learner. It is picklable, and stores its own results, which so outlast its caller."""

    results: Results
    runs: Sequence[Run]
    device: str

    def _outcomes(self) -> Iterator[list[Outcome]]:
        learner, left = self.runs[0].learner, {run.key: run for run in self.runs}
        try:
            for outcomes in learner.learn(self.runs, self.results.folder, self.device):
                for outcome in outcomes:
                    del left[outcome.run.key]
                yield outcomes
        except Exception as error:  # one failed job must not stop the others
            cause = str(error) if isinstance(error, ProbeError) else f"{type(error).__name__}: {error}"
            yield [Outcome(run, run.record(error=cause, retry=True)) for run in left.values()]

    def __call__(self) -> Done:
        messages = []
        for outcomes in self._outcomes():
            self.results.store(outcomes)
            for run, record, _, message in outcomes:
                if record.error and not run.key.slot:  # those that share a file are many
                    message = f"{run.name} failed: {record.error}".partition("\n")[0]
                if message:
                    messages.append(message)
        return Done(len(self.runs), tuple(messages))


# Yields one batch of jobs after another, and is resumed once every job of the last batch has ended.
Pipeline = Iterator[Iterable[Job]]


def jobs_for(results: Results, runs: Iterable[Run], device: str, workers: int = 1) -> Iterator[Job]:
    """Each run in one job, beside as many others as its learner wants. `workers` are to be kept busy."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.learner, run.learner.group(run, device)].append(run)
    for (learner, _), group in groups.items():
        size = learner.stack_size(group, device, workers)
        for start in range(0, len(group), size):
            yield Job(results, group[start : start + size], device)


@dataclass
class _Lane:
    pipeline: Pipeline
    batch: Iterator[Job] = field(default_factory=lambda: iter(()))
    running: int = 0

    def next_job(self) -> Job | None:
        """None while it waits for its batch to end, and once it is over."""
        while (job := next(self.batch, None)) is None and not self.running:
            if (batch := next(self.pipeline, None)) is None:
                return None
            self.batch = iter(batch)
        return job


def _follow_parent(parent: int, log_level: int) -> None:
    """In each worker: leave signals to the parent, and end when it does, however it ends."""
    logging.getLogger("probe").setLevel(log_level)
    logging.getLogger("probe").addHandler(logging.StreamHandler())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if _HAS_POSIX_SIGNALS:
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning of the time limit
    # A worker that opens a large encoder has no leak. If it were replaced, the next would open it again.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            # A parent that was killed keeps its number until its own parent has waited for it.
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _submit(pool: ProcessPoolExecutor, job: Job) -> Future[Done]:
    """A worker started here inherits the mask, which holds Ctrl-C off until `_follow_parent` ignores it."""
    if not _HAS_POSIX_SIGNALS:
        return pool.submit(job)
    resource_tracker.ensure_running()  # first, as starting it lifts the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return pool.submit(job)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def worker_count(jobs: int | None, device: str) -> int:
    return 1 if device.startswith("cuda") else jobs or cpu_count()


def run_pipelines(pipelines: Iterable[Pipeline], workers: int, report: Callable[[Done], None]) -> None:
    """Earlier pipelines go first, so that an interruption leaves whole ones."""
    lanes = [_Lane(pipeline) for pipeline in pipelines]
    if workers == 1:
        for lane in lanes:
            while job := lane.next_job():
                report(job())
        return
    inherited = os.getpid(), logging.getLogger("probe").getEffectiveLevel()
    pool = ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=inherited, env=_ONE_THREAD)
    running: dict[Future[Done], _Lane] = {}
    try:
        while True:
            for lane in lanes:
                while len(running) < workers and (job := lane.next_job()):
                    running[_submit(pool, job)] = lane
                    lane.running += 1
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                running.pop(future).running -= 1
                report(future.result())
    except BrokenProcessPool as error:
        raise ProbeError(
            "A worker process was killed, perhaps for lack of memory. "
            "Finished work is kept: repeat the command, with fewer --jobs if it happens again."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
