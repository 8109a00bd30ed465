"""Timing on one thread."""

import time
from collections.abc import Callable
from typing import Any

from probe.networks.threads import one_thread


def cpu_seconds(work: Callable[[], Any]) -> float:
    with one_thread():
        start = time.process_time()
        work()
        return time.process_time() - start


def microseconds_per_update(engine: Any, warm_up: int, updates: int) -> float:
    cpu_seconds(lambda: engine.advance(warm_up))
    return cpu_seconds(lambda: engine.advance(updates)) / updates * 1e6
