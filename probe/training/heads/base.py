"""What every way of learning on top of an encoder offers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice

import numpy as np

from probe.networks.threads import one_thread
from probe.tasks.task import Task
from probe.training.heads.policies import Policy
from probe.training.heads.returns import Learned, Returns

Steps = Iterator[tuple[float, bool]]  # each step's reward, and whether it ended its episode
Stepping = tuple[Steps, Policy | None]  # the policy changes as the steps are taken
TIMED_STEPS = 40
_STEPS_AT_ONCE = 512


def seconds_per_step(advance: Callable[[int], object], steps: int) -> float:
    advance(steps // 2)  # loads the kernels, and starts to fill the buffer
    start = time.process_time()
    advance(steps // 2)
    return (time.process_time() - start) / (steps // 2)


class HeadRuns(ABC):
    """Runs of `steps` steps on `task`, which differ only in their seeds.

    A run's outcome depends on its seed, and not on the seeds that are asked for with it.
    """

    task: Task
    steps: int

    @abstractmethod
    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        """Each seed with its outcome, as soon as that is known. A run that fails has an `error`."""

    @abstractmethod
    def memory(self, seeds: Sequence[int]) -> int:
        """The most bytes that `learn` holds at once."""

    @abstractmethod
    def seconds(self, seeds: Sequence[int]) -> float:
        """The CPU time that `learn` will take, judged from a few steps."""


class EachSeed(HeadRuns):
    """Runs that share nothing, because each seed draws an encoder of its own."""

    def __init__(self, runs_of: Callable[[int], HeadRuns]) -> None:
        self._runs_of = runs_of

    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        for seed in seeds:
            yield from self._runs_of(seed).learn([seed])

    def memory(self, seeds: Sequence[int]) -> int:
        return self._runs_of(0).memory([0])

    def seconds(self, seeds: Sequence[int]) -> float:
        return self._runs_of(0).seconds([0]) * len(seeds)


class OneAtATime(HeadRuns):
    """Runs that are stepped from Python, one after the other."""

    @abstractmethod
    def stepping(self, seed: int, at_once: bool = False) -> AbstractContextManager[Stepping]:
        """One run's endless steps. With `at_once`, it learns from the start, as it must to be timed."""

    def _learn_one(self, seed: int) -> Learned:
        returns = Returns(self.steps)
        try:
            with one_thread(), self.stepping(seed) as (steps, policy):
                for done in range(0, self.steps, _STEPS_AT_ONCE):
                    returns.add(*np.transpose(list(islice(steps, min(_STEPS_AT_ONCE, self.steps - done)))))
        except Exception as error:  # the user's own code may raise anything
            return Learned.failure(error)
        return returns.learned(policy)

    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        for seed in seeds:
            yield seed, self._learn_one(seed)

    def seconds(self, seeds: Sequence[int]) -> float:
        with one_thread(), self.stepping(0, at_once=True) as (steps, _):
            return seconds_per_step(lambda n: list(islice(steps, n)), TIMED_STEPS) * self.steps * len(seeds)
