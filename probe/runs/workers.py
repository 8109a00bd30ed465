"""Running pipelines in processes on this machine."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from multiprocessing import resource_tracker

import psutil
from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from probe.errors import ProbeError
from probe.runs.jobs import Done, Job, Pipeline

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"  # Apple's Accelerate
_HAS_POSIX_SIGNALS = hasattr(signal, "pthread_sigmask")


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
    started_by = os.getppid()

    def watch() -> None:
        # POSIX gives an orphan a new parent at once. On Windows it keeps the old number.
        while os.getppid() == started_by and psutil.pid_exists(parent):
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _submit(pool: ProcessPoolExecutor, job: Job) -> Future[Done]:
    """A worker started here inherits the mask, which holds Ctrl-C off until `_follow_parent` ignores it."""
    future: Future[Done]
    if not _HAS_POSIX_SIGNALS:
        future = pool.submit(job)
        return future
    resource_tracker.ensure_running()  # first, as starting it lifts the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        future = pool.submit(job)
        return future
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
