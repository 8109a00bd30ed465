"""`--learner dqn`: compiled runs of one frozen encoder on one task, from its table or live."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from gymnasium import spaces

from probe.errors import ProbeError
from probe.kernels.dqn import Learner, step_live
from probe.memory import check_memory
from probe.tasks.task import Task
from probe.training.engines.layout import aligned, padded
from probe.training.heads.base import seconds_per_step
from probe.training.heads.compiled import (
    BYTES_PER_TRANSITION,
    TableRuns,
    buffer_size,
    check_weights,
    learned_head,
    new_head,
    new_learner,
)
from probe.training.heads.inputs import Encode, Scaling, encode_all, survey
from probe.training.heads.live import LiveRuns
from probe.training.heads.policies import Policy, greedy_policy
from probe.training.heads.returns import Learned
from probe.training.heads.settings import HeadSettings, ReplaySettings

MOST_ACTIONS = 10_000
_BYTES_PER_FEATURE = 64 * 4 * 7  # the first layer's weights, their copies and moments, and the batch
_COPIES_OF_A_TABLE = 4  # while its features are scaled and packed
_TIMED_TABLE_STEPS = 500


def count_actions(task: Task) -> int:
    """Refuses those that DQN cannot take."""
    space = survey(task).action_space
    if isinstance(space, spaces.Box):
        raise ProbeError(
            f"{task.id} has continuous actions, which DQN cannot take. Use --learner sac or ppo."
        )
    if not isinstance(space, spaces.Discrete):
        raise ProbeError(f"{task.id} has {type(space).__name__} actions. Use --learner ppo.")
    if space.n > MOST_ACTIONS:
        raise ProbeError(f"{task.id} is past the limit of {MOST_ACTIONS:,} actions.")
    return int(space.n)


class FrozenDqn(LiveRuns):
    """DQN over the features that `encode` gives. On a task with a table, its runs go one at a time."""

    step_live = staticmethod(step_live)
    env_actions = staticmethod(np.ndarray.tolist)
    _on_table: TableRuns | None = None

    def __init__(self, task: Task, encode: Encode, settings: HeadSettings, steps: int) -> None:
        self._actions = count_actions(task)
        super().__init__(task, encode, settings, steps)
        self.anchor, self.blank_action = self.scaling.anchor, np.zeros((), np.int64)

    def fit(self, settings: ReplaySettings) -> Scaling:
        """A table's features are kept, so that each observation is encoded once."""
        known, table = survey(self.task), self.task.table()
        if table is None or known.rows is None:
            return super().fit(settings)
        check_memory(
            self.run_bytes(settings), f"A table of {len(known.observations):,} × {self.width:,} features"
        )
        features = encode_all(self.encode, known.observations)
        scaling = Scaling.fit(features, settings)
        self._on_table = TableRuns(table, known.rows, features, scaling, known.reward_unit)
        return scaling

    def run_bytes(self, settings: ReplaySettings) -> int:
        known, size = survey(self.task), buffer_size(settings, self.steps)
        rows = size if known.rows is None else _COPIES_OF_A_TABLE * len(known.observations)
        return (4 * rows + _BYTES_PER_FEATURE) * padded(self.width) + BYTES_PER_TRANSITION * size

    def new_learner(self, settings: HeadSettings, seed: int) -> Learner:
        head, mean = new_head(self.width, self._actions, seed), self.scaling.anchored(self.scaling.mean)
        ring = aligned(buffer_size(settings, self.steps), padded(self.width))
        return new_learner(head, ring, mean, survey(self.task).reward_unit, settings, self.steps, seed)

    def check_weights(self, learner: Learner) -> None:
        check_weights(learner.weights, "step_size")

    def policy(self, learner: Learner, seed: int) -> Policy:
        alive = self._on_table.alive if self._on_table else slice(None)
        return greedy_policy(learned_head(learner, self.width, seed, alive), self.inputs)

    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        if not self._on_table:
            yield from super().learn(seeds)
            return
        for seed in seeds:
            learned = self._on_table.learn(self.settings, self.steps, seed, self.policy)
            yield seed, learned.scaled_by(self.scaling.factor)

    def memory(self, seeds: Sequence[int]) -> int:
        return super().memory(seeds[:1] if self._on_table else seeds)

    def seconds(self, seeds: Sequence[int]) -> float:
        if not self._on_table:
            return super().seconds(seeds)
        advance = partial(self._on_table.advance, self._on_table.start(self.timed_settings(), self.steps, 0))
        return seconds_per_step(advance, _TIMED_TABLE_STEPS) * self.steps * len(seeds)
