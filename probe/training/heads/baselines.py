"""The runs that have no frozen encoder: a random policy, and an encoder that learns with its head."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from probe.encoders.playing import walk
from probe.networks.network import Agent
from probe.tasks.task import Task
from probe.training.heads.base import HeadRuns, OneAtATime, Stepping
from probe.training.heads.compiled import buffer_size, new_head, new_rules
from probe.training.heads.dqn import FrozenDqn, count_actions
from probe.training.heads.inputs import survey
from probe.training.heads.networks import TrainableEncoder
from probe.training.heads.plain import PlainHead, PlainLearner
from probe.training.heads.plain_sac import PlainSac
from probe.training.heads.returns import Learned
from probe.training.heads.sac import bounded_actions
from probe.training.heads.settings import HeadSettings, ReplaySettings, SacSettings

_BYTES_PER_TRANSITION = 400  # of Python's objects, beside the observation


class _RandomWalks(OneAtATime):
    def __init__(self, task: Task, steps: int) -> None:
        self.task, self.steps = task, steps

    @contextmanager
    def stepping(self, seed: int, at_once: bool = False) -> Iterator[Stepping]:
        with closing(self.task.make_env()) as env:
            steps = walk(env, None, 1, seed)
            yield ((step.reward, step.terminated or step.truncated) for step in steps), None

    def memory(self, seeds: Sequence[int]) -> int:
        return 0


class _RandomOnTable(FrozenDqn):
    """A head that always explores and never learns."""

    def __init__(self, task: Task, steps: int) -> None:
        settings = HeadSettings(epsilon=1, learning_starts=steps + 1)
        super().__init__(task, lambda batch: np.ones((len(batch), 1), np.float32), settings, steps)

    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        for seed, learned in super().learn(seeds):
            yield seed, replace(learned, policy=None)


def random_policy(task: Task, steps: int) -> HeadRuns:
    return _RandomWalks(task, steps) if survey(task).rows is None else _RandomOnTable(task, steps)


class _Unfrozen(OneAtATime):
    """The usual head on a copy of `agent` up to `layer`, all trained together."""

    def __init__(self, task: Task, agent: Agent, layer: str, settings: ReplaySettings, steps: int) -> None:
        self.task, self.settings, self.steps = task, settings, steps
        self._encoder = TrainableEncoder(agent, layer, survey(task).observations, settings)

    @abstractmethod
    def new_learner(self, seed: int, settings: Any) -> PlainLearner: ...

    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        for seed, learned in super().learn(seeds):
            yield seed, learned.scaled_by(self._encoder.scaling.factor)

    @contextmanager
    def stepping(self, seed: int, at_once: bool = False) -> Iterator[Stepping]:
        settings = self.settings.model_copy(update={"learning_starts": 0} if at_once else {})
        with closing(self.task.make_env()) as env:
            learner = self.new_learner(seed, settings)
            yield learner.steps(env, seed), learner.policy()

    def memory(self, seeds: Sequence[int]) -> int:
        observation = survey(self.task).observations[0]
        return buffer_size(self.settings, self.steps) * (observation.nbytes + _BYTES_PER_TRANSITION)


class UnfrozenDqn(_Unfrozen):
    def __init__(self, task: Task, agent: Agent, layer: str, settings: HeadSettings, steps: int) -> None:
        self._actions = count_actions(task)
        super().__init__(task, agent, layer, settings, steps)

    def new_learner(self, seed: int, settings: HeadSettings) -> PlainHead:
        known, encoder = survey(self.task), copy.deepcopy(self._encoder)
        network = nn.Sequential(encoder, new_head(encoder.features_dim, self._actions, seed))
        rules = new_rules(settings, self.steps, seed)
        return PlainHead(network, encoder.inputs, self._actions, rules, settings, known.reward_unit)


class UnfrozenSac(_Unfrozen):
    def __init__(self, task: Task, agent: Agent, layer: str, settings: SacSettings, steps: int) -> None:
        self._space = bounded_actions(task)
        super().__init__(task, agent, layer, settings, steps)

    def new_learner(self, seed: int, settings: SacSettings) -> PlainSac:
        known, encoder = survey(self.task), copy.deepcopy(self._encoder)
        return PlainSac(
            encoder, encoder.features_dim, encoder.inputs, self._space, settings, known.reward_unit, seed
        )
