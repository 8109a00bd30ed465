"""Whole DQN runs in a maze: their learning curves, and how long they take."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from probe.networks.threads import one_thread
from probe.training.engines.choice import COMPILED, open_engine, stack_size
from probe.training.run import DqnRun, divergence, log_steps, recent_return

_TIMED_STACK = 256


class Returns(NamedTuple):
    """The logged returns, or why there are none."""

    returns: list[float] | None
    error: str | None = None


def learning_curves(runs: Sequence[DqnRun], steps: int, device: str) -> list[Returns]:
    """Advance `runs` together. One that diverges has an error instead of returns."""
    returns: list[list[float]] = [[] for _ in runs]
    errors: list[str | None] = [None] * len(runs)
    with one_thread():
        engine, step = open_engine(runs, device), 0
        for stop in log_steps(steps, fewest=10):
            engine.advance(stop - step)
            step = stop
            for place, agent in enumerate(engine.agents):
                returns[place].append(recent_return(agent.successes()))
                errors[place] = errors[place] or divergence(agent.target_values(), step)
            if all(errors):
                break
    return [Returns(None if error else curve, error) for curve, error in zip(returns, errors, strict=True)]


def seconds_per_step(run: DqnRun, device: str) -> float:
    """Timed while exploring at random, so that a batch soon has as many distinct states as a real one."""
    count = 1 if device == COMPILED or run.losses else min(stack_size(run, device), _TIMED_STACK)
    if device != COMPILED:
        untimed, timed = 128, 128
    elif run.table is not None:
        untimed, timed = 256, 64
    else:
        untimed, timed = (1, 1) if run.losses else (32, 8)
    clock = time.perf_counter if device.startswith("cuda") else time.thread_time
    with one_thread():
        engine = open_engine([replace(run, annealed=True)] * count, device)
        engine.advance(untimed)
        engine.agents[0].successes()  # waits for a GPU
        start = clock()
        engine.advance(timed)
        engine.agents[0].successes()
    return (clock() - start) / (timed * count)
