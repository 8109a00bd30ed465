"""Runs in live environments. They step together, and share each forward pass of their encoder.

PyTorch's rounding can depend on a batch's size and on a row's place in it. So the batch always has the same
number of lanes, used or not, and a run's seed decides its lane.
"""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from probe.errors import ProbeError
from probe.kernels.dqn import NOT_FINITE, RUNNING, STOPPED, Lanes, join_crowd, new_crowd
from probe.kernels.replay import GOES_ON, TERMINATED, TRUNCATED
from probe.networks.threads import one_thread
from probe.tasks.task import LONGEST_EPISODE, Task
from probe.training.heads.base import TIMED_STEPS, HeadRuns, seconds_per_step
from probe.training.heads.inputs import Encode, Scaling, encode_all, survey
from probe.training.heads.policies import Policy, scaled_features
from probe.training.heads.returns import Learned, Returns, RunFailure
from probe.training.heads.settings import ReplaySettings

log = logging.getLogger(__name__)
WAVE_BYTES = 4_000_000_000  # the runs that go together stay within this, unless one alone is larger
_STEPS_AT_ONCE = 512


@dataclass(slots=True)
class _LiveRun:
    seed: int
    lane: int
    learner: Any
    returns: Returns
    env: Any = None
    episode_steps: int = 0
    failure: Learned | None = None


def waves(seeds: Sequence[int], lanes: int) -> Iterator[list[int]]:
    """`seeds` in groups, within which each has its own lane."""
    queues = [[seed for seed in seeds if seed % lanes == lane] for lane in range(lanes)]
    for turn in range(max(map(len, queues))):
        yield [queue[turn] for queue in queues if turn < len(queue)]


class LiveRuns(HeadRuns):
    """One algorithm's compiled runs of `steps` steps on `task`, over the features that `encode` gives.

    Attributes:
        settings: As given, but with fewer lanes if that many buffers would not fit in `WAVE_BYTES`. That
            follows from the features' width, and not from the machine. An encoder that mixes the rows of a
            batch gets one lane.
        anchor: What the kernel subtracts from the features that it stores.
        blank_action: An action of the type and shape that the kernel writes.
        env_actions: From the kernel's actions for all lanes to those that their environments take.
        step_live: The kernel that lets a crowd of learners learn from a step, and choose the next.
    """

    anchor: np.ndarray
    blank_action: np.ndarray
    env_actions: Callable[[np.ndarray], Any]
    step_live: Callable[[Any, bool], None]

    def __init__(self, task: Task, encode: Encode, settings: ReplaySettings, steps: int) -> None:
        self.task, self.steps, self.encode, known = task, steps, encode, survey(task)
        with one_thread():
            self.width = encode(known.observations[:2]).shape[1]
            lanes = max(1, min(settings.lanes, WAVE_BYTES // self.run_bytes(settings)))
            self.scaling = self.fit(settings)
            if known.rows is None and _rows_interact(encode, known.observations, lanes):
                lanes, encode = 1, partial(_row_by_row, encode)
        self.settings: Any = settings.model_copy(update={"lanes": lanes})
        self.inputs = scaled_features(encode, self.scaling)

    @abstractmethod
    def run_bytes(self, settings: Any) -> int:
        """The memory of one run."""

    @abstractmethod
    def new_learner(self, settings: Any, seed: int) -> Any:
        """The kernel's arrays for one run."""

    @abstractmethod
    def check_weights(self, learner: Any) -> None:
        """Raises `RunFailure` unless they are finite."""

    @abstractmethod
    def policy(self, learner: Any, seed: int) -> Policy:
        """With a copy of the learner's weights, and nothing else of it."""

    def fit(self, settings: ReplaySettings) -> Scaling:
        return Scaling.fit(encode_all(self.encode, survey(self.task).observations), settings)

    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        for wave in waves(seeds, self.settings.lanes):
            for seed, learned in self._learn_wave(wave).items():
                yield seed, learned.scaled_by(self.scaling.factor)

    def _learn_wave(self, wave: list[int]) -> dict[int, Learned]:
        """Its buffers are freed as it returns, before the next wave's are made."""
        try:
            with one_thread(), closing(Lockstep(self, self.settings, wave)) as runs:
                runs.advance(self.steps)
                return runs.learned()
        except ProbeError as error:  # the encoder failed, which the whole wave shares
            return dict.fromkeys(wave, Learned.failure(error))

    def memory(self, seeds: Sequence[int]) -> int:
        return len(next(waves(seeds, self.settings.lanes))) * self.run_bytes(self.settings)

    def timed_settings(self) -> Any:
        """Those of a run that learns from its first step, if it learns at all."""
        learns = self.settings.learning_starts < self.steps
        return self.settings.model_copy(update={"learning_starts": 0} if learns else {})

    def seconds(self, seeds: Sequence[int]) -> float:
        all_waves = list(waves(seeds, self.settings.lanes))
        with one_thread(), closing(Lockstep(self, self.timed_settings(), all_waves[0])) as runs:
            return seconds_per_step(runs.advance, TIMED_STEPS) * self.steps * len(all_waves)


def _rows_interact(encode: Encode, observations: np.ndarray, lanes: int) -> bool:
    """Whether a row's features depend on the other rows, as they do where a batch is standardised."""
    mixed = observations[np.arange(lanes) * len(observations) // lanes]
    alone = encode(np.repeat(mixed[:1], lanes, axis=0))[0].copy()
    return not np.array_equal(encode(mixed)[0], alone)


def _row_by_row(encode: Encode, observations: np.ndarray) -> np.ndarray:
    return np.concatenate([encode(one[None]).copy() for one in observations])


class Lockstep:
    """One wave of `algorithm`'s runs. The caller closes it."""

    def __init__(self, algorithm: LiveRuns, settings: ReplaySettings, seeds: Sequence[int]) -> None:
        task, count, self._algorithm = algorithm.task, settings.lanes, algorithm
        self._observations = np.repeat(survey(task).observations[:1], count, axis=0)
        self._final_observations = self._observations.copy()
        features, final_features = np.zeros((2, count, algorithm.width), np.float32)
        self._lanes = Lanes(
            np.repeat(algorithm.blank_action[None], count, axis=0),
            np.zeros(count),
            np.zeros(count, np.int64),
            np.full(count, STOPPED),
            features,
            final_features,
            algorithm.anchor,
            algorithm.scaling.factor,
        )
        self.runs = [
            _LiveRun(seed, seed % count, algorithm.new_learner(settings, seed), Returns(algorithm.steps))
            for seed in seeds
        ]
        self._crowd = new_crowd(self._lanes, self.runs[0].lane, self.runs[0].learner)
        for run in self.runs[1:]:
            join_crowd(self._crowd, self._lanes, run.lane, run.learner)
        self._running = list(self.runs)
        for run in self.runs:
            try:
                run.env = task.make_env()
                self._observations[run.lane] = run.env.reset(seed=run.seed)[0]
                self._lanes.statuses[run.lane] = RUNNING
            except Exception as error:  # the user's own code may raise anything
                self._fail(run, error)
        features[:] = algorithm.encode(self._observations)
        algorithm.step_live(self._crowd, True)

    def _fail(self, run: _LiveRun, error: Exception) -> None:
        log.debug(f"The run of seed {run.seed} failed.", exc_info=error)
        run.failure = Learned.failure(error)
        self._lanes.statuses[run.lane] = STOPPED
        self._running = [other for other in self._running if other is not run]

    def _step(self) -> None:
        algorithm, lanes, observations = self._algorithm, self._lanes, self._observations
        actions, rewards, any_truncated = algorithm.env_actions(lanes.actions), lanes.rewards, False
        lanes.endings.fill(GOES_ON)
        for run in self._running:
            lane = run.lane
            try:
                seen, rewards[lane], terminated, truncated, _ = run.env.step(actions[lane])
                run.episode_steps += 1
                if terminated or truncated or run.episode_steps == LONGEST_EPISODE:
                    lanes.endings[lane] = TERMINATED if terminated else TRUNCATED
                    if not terminated:
                        self._final_observations[lane], any_truncated = seen, True
                    seen, run.episode_steps = run.env.reset()[0], 0
                observations[lane] = seen
            except Exception as error:
                self._fail(run, error)
        lanes.features[:] = algorithm.encode(observations)
        if any_truncated:
            lanes.final_features[:] = algorithm.encode(self._final_observations)
        algorithm.step_live(self._crowd, False)

    def advance(self, steps: int) -> None:
        for done in range(0, steps, _STEPS_AT_ONCE):
            shape = min(_STEPS_AT_ONCE, steps - done), len(self._lanes.actions)
            rewards, endings = np.zeros(shape), np.zeros(shape, np.int64)
            for step in range(shape[0]):
                if not self._running:
                    return
                self._step()
                rewards[step], endings[step] = self._lanes.rewards, self._lanes.endings
            for run in self._running:
                try:
                    if self._lanes.statuses[run.lane] == NOT_FINITE:
                        raise RunFailure("The features of an observation had NaN or infinite values.")
                    run.returns.add(rewards[:, run.lane], endings[:, run.lane])
                    self._algorithm.check_weights(run.learner)
                except RunFailure as failure:
                    self._fail(run, failure)

    def learned(self) -> dict[int, Learned]:
        """By seed."""
        return {
            run.seed: run.failure or run.returns.learned(self._algorithm.policy(run.learner, run.seed))
            for run in self.runs
        }

    def close(self) -> None:
        for run in self.runs:
            with suppress(Exception):  # one that has failed may fail again
                run.env.close()
