"""The baselines that are no frozen encoder: a random policy, and the whole network trained from scratch."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from torch import nn

from probe.encoders.playing import walk
from probe.networks.network import Agent
from probe.tasks.task import Task
from probe.training.heads.base import OneAtATime, Steps
from probe.training.heads.compiled import buffer_size, new_head, new_rules
from probe.training.heads.dqn import FrozenDqn, check_actions
from probe.training.heads.inputs import encode_all, feature_scale, survey
from probe.training.heads.networks import TrainableEncoder, frozen_features, untrained
from probe.training.heads.plain import PlainHead
from probe.training.heads.settings import HeadSettings

_BYTES_PER_TRANSITION = 400  # of Python's objects, beside the observation


class _RandomWalks(OneAtATime):
    def __init__(self, task: Task, steps: int) -> None:
        self.task, self.steps = task, steps

    @contextmanager
    def stepping(self, seed: int, at_once: bool = False) -> Iterator[Steps]:
        with closing(self.task.make_env()) as env:
            yield ((step.reward, step.terminated or step.truncated) for step in walk(env, None, 1, seed))

    def memory(self, seeds: Sequence[int]) -> int:
        return 0


def random_policy(task: Task, steps: int) -> FrozenDqn | _RandomWalks:
    """On a table, it is a head that always explores and never learns."""
    if survey(task).rows is None:
        return _RandomWalks(task, steps)
    settings = HeadSettings(epsilon=1, learning_starts=steps + 1, feature_norm=0)
    return FrozenDqn(task, lambda batch: np.ones((len(batch), 1), np.float32), settings, steps)


def scratch_scale(task: Task, agent: Agent, layer: str, norm: float) -> float:
    """That of the untrained encoder, so that Scratch starts as it does."""
    return feature_scale(
        encode_all(frozen_features(untrained(agent, 0), layer), survey(task).observations), norm
    )


class ScratchDqn(OneAtATime):
    """The architecture of `agent` up to `layer` and the usual head, all trained from new weights."""

    scale: float

    def __init__(self, task: Task, agent: Agent, layer: str, settings: HeadSettings, steps: int) -> None:
        check_actions(task)
        self.task, self.agent, self.layer, self.settings, self.steps = task, agent, layer, settings, steps
        self.scale = scratch_scale(task, agent, layer, settings.feature_norm)
        self.new_learner(0, settings)  # refuses a network that cannot be trained

    def new_learner(self, seed: int, settings: HeadSettings) -> PlainHead:
        known = survey(self.task)
        encoder = TrainableEncoder(self.agent, self.layer, seed, self.scale)
        space: Any = known.action_space
        head = new_head(encoder(encoder.inputs(known.observations[:2])).shape[1], int(space.n), seed)
        rules = new_rules(settings, self.steps, seed, known.reward_scale)
        return PlainHead(nn.Sequential(encoder, head), encoder.inputs, rules, settings)

    @contextmanager
    def stepping(self, seed: int, at_once: bool = False) -> Iterator[Steps]:
        settings = self.settings.model_copy(update={"learning_starts": 0} if at_once else {})
        with closing(self.task.make_env()) as env:
            yield self.new_learner(seed, settings).steps(env, seed)

    def memory(self, seeds: Sequence[int]) -> int:
        observation = survey(self.task).observations[0]
        return buffer_size(self.settings, self.steps) * (observation.nbytes + _BYTES_PER_TRANSITION)
