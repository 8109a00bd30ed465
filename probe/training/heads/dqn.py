"""`--learner dqn`: compiled runs of one frozen encoder on one task, from its table or live."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
from gymnasium import spaces

from probe.errors import ProbeError
from probe.memory import check_memory
from probe.networks.threads import one_thread
from probe.tasks.task import Task
from probe.training.engines.layout import padded
from probe.training.heads.base import TIMED_STEPS, HeadRuns
from probe.training.heads.compiled import TableRuns, buffer_size
from probe.training.heads.inputs import Encode, Scaling, encode_all, survey
from probe.training.heads.live import Lockstep, waves
from probe.training.heads.policies import greedy_policy, scaled_features
from probe.training.heads.returns import Learned
from probe.training.heads.settings import HeadSettings

MOST_ACTIONS = 10_000
WAVE_BYTES = 4_000_000_000  # the runs that go together stay within this, unless one alone is larger
_BYTES_PER_TRANSITION = 48
_BYTES_PER_FEATURE = 64 * 4 * 7  # the first layer's weights, their copies and moments, and the batch
_COPIES_OF_A_TABLE = 4  # while its features are scaled and packed
_TIMED_TABLE_STEPS = 500


def check_actions(task: Task) -> None:
    space = survey(task).action_space
    if isinstance(space, spaces.Box):
        raise ProbeError(
            f"{task.id} has continuous actions, which DQN cannot take. Use --learner sac or ppo."
        )
    if not isinstance(space, spaces.Discrete):
        raise ProbeError(f"{task.id} has {type(space).__name__} actions. Use --learner ppo.")
    if space.n > MOST_ACTIONS:
        raise ProbeError(f"{task.id} is past the limit of {MOST_ACTIONS:,} actions.")


class FrozenDqn(HeadRuns):
    """Runs of `steps` steps on `task`, over the features that `encode` gives.

    Attributes:
        settings: As given, but with fewer lanes if that many buffers would not fit in `WAVE_BYTES`. That
            follows from the features' width, and not from the machine. An encoder that mixes the rows of a
            batch gets one lane.
    """

    def __init__(self, task: Task, encode: Encode, settings: HeadSettings, steps: int) -> None:
        check_actions(task)
        self.task, self.steps, self._encode = task, steps, encode
        known, table = survey(task), task.table()
        with one_thread():
            width = encode(known.observations[:2]).shape[1]
            size = buffer_size(settings, steps)
            rows = size if table is None else _COPIES_OF_A_TABLE * len(known.observations)
            self._run_bytes = (4 * rows + _BYTES_PER_FEATURE) * padded(width) + _BYTES_PER_TRANSITION * size
            if table is not None:
                check_memory(self._run_bytes, f"A table of {len(known.observations):,} × {width:,} features")
            features = encode_all(encode, known.observations)
        self.scaling = Scaling.fit(features, settings)
        lanes = max(1, min(settings.lanes, WAVE_BYTES // self._run_bytes))
        if table is None and _rows_interact(encode, known.observations, lanes):
            lanes, encode = 1, partial(_row_by_row, encode)
        inputs = scaled_features(encode, self.scaling)
        self._policy_of = partial(greedy_policy, inputs=inputs, space=known.action_space)
        self.settings = settings.model_copy(update={"lanes": lanes})
        self._on_table = None
        if table is not None and known.rows is not None:
            self._on_table = TableRuns(table, known.rows, features, self.scaling, known.reward_unit)

    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        if self._on_table:
            for seed in seeds:
                learned = self._on_table.learn(self.settings, self.steps, seed, self._policy_of)
                yield seed, learned.scaled_by(self.scaling.factor)
        else:
            for wave in waves(seeds, self.settings.lanes):
                for seed, learned in self._learn_wave(wave).items():
                    yield seed, learned.scaled_by(self.scaling.factor)

    def _learn_wave(self, wave: list[int]) -> dict[int, Learned]:
        """Its buffers are freed as it returns, before the next wave's are made."""
        try:
            with one_thread(), closing(self._lockstep(self.settings, wave)) as runs:
                runs.advance(self.steps)
                return runs.learned(self._policy_of)
        except ProbeError as error:  # the encoder failed, which the whole wave shares
            return dict.fromkeys(wave, Learned.failure(error))

    def _lockstep(self, settings: HeadSettings, wave: list[int]) -> Lockstep:
        return Lockstep(self.task, self._encode, self.scaling, settings, self.steps, wave)

    def memory(self, seeds: Sequence[int]) -> int:
        together = 1 if self._on_table else len(next(waves(seeds, self.settings.lanes)))
        return together * self._run_bytes

    def seconds(self, seeds: Sequence[int]) -> float:
        at_once = self.settings
        if at_once.learning_starts < self.steps:
            at_once = at_once.model_copy(update={"learning_starts": 0})
        if self._on_table:
            advance = partial(self._on_table.advance, self._on_table.start(at_once, self.steps, 0))
            return _seconds_per_step(advance, _TIMED_TABLE_STEPS) * self.steps * len(seeds)
        all_waves = list(waves(seeds, at_once.lanes))
        with one_thread(), closing(self._lockstep(at_once, all_waves[0])) as runs:
            return _seconds_per_step(runs.advance, TIMED_STEPS) * self.steps * len(all_waves)


def _rows_interact(encode: Encode, observations: np.ndarray, lanes: int) -> bool:
    """Whether a row's features depend on the other rows, as they do where a batch is standardised."""
    mixed = observations[np.arange(lanes) * len(observations) // lanes]
    with one_thread():
        alone = encode(np.repeat(mixed[:1], lanes, axis=0))[0].copy()
        return not np.array_equal(encode(mixed)[0], alone)


def _row_by_row(encode: Encode, observations: np.ndarray) -> np.ndarray:
    return np.concatenate([encode(one[None]).copy() for one in observations])


def _seconds_per_step(advance: Callable[[int], object], steps: int) -> float:
    advance(steps // 2)  # loads the kernels, and starts to fill the buffer
    start = time.process_time()
    advance(steps // 2)
    return (time.process_time() - start) / (steps // 2)
