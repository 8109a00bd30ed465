"""Runs in live environments. They step together, and share each forward pass of their encoder.

PyTorch's rounding can depend on a batch's size and on a row's place in it. So the batch always has the same
number of lanes, used or not, and a run's seed decides its lane.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from probe.kernels.dqn import NOT_FINITE, RUNNING, STOPPED, Lanes, Learner, join_crowd, new_crowd, step_live
from probe.kernels.replay import GOES_ON, TERMINATED, TRUNCATED
from probe.tasks.task import LONGEST_EPISODE, Task
from probe.training.engines.layout import aligned, padded
from probe.training.heads.compiled import buffer_size, check_weights, learned_head, new_head, new_learner
from probe.training.heads.inputs import Encode, Scaling, survey
from probe.training.heads.policies import Policy
from probe.training.heads.returns import Learned, Returns, RunFailure
from probe.training.heads.settings import HeadSettings

log = logging.getLogger(__name__)
_STEPS_AT_ONCE = 512


@dataclass(slots=True)
class _LiveRun:
    seed: int
    lane: int
    learner: Learner
    returns: Returns
    env: Any = None
    episode_steps: int = 0
    failure: Learned | None = None


def waves(seeds: Sequence[int], lanes: int) -> Iterator[list[int]]:
    """`seeds` in groups, within which each has its own lane."""
    queues = [[seed for seed in seeds if seed % lanes == lane] for lane in range(lanes)]
    for turn in range(max(map(len, queues))):
        yield [queue[turn] for queue in queues if turn < len(queue)]


class Lockstep:
    """One wave of runs, of one encoder on one task. The caller closes it."""

    def __init__(
        self,
        task: Task,
        encode: Encode,
        scaling: Scaling,
        settings: HeadSettings,
        steps: int,
        seeds: Sequence[int],
    ) -> None:
        known, count = survey(task), settings.lanes
        space: Any = known.action_space
        self._encode, self._first_action = encode, int(space.start)
        self._observations = np.repeat(known.observations[:1], count, axis=0)
        self._final_observations = self._observations.copy()
        width = encode(self._observations).shape[1]
        actions, endings = np.zeros((2, count), np.int64)
        features, final_features = np.zeros((2, count, width), np.float32)
        statuses, mean = np.full(count, STOPPED), scaling.anchored(scaling.mean)
        self._lanes = Lanes(
            actions,
            np.zeros(count),
            endings,
            statuses,
            features,
            final_features,
            scaling.anchor,
            scaling.factor,
        )
        self.runs = []
        for seed in seeds:
            head, ring = (
                new_head(width, int(space.n), seed),
                aligned(buffer_size(settings, steps), padded(width)),
            )
            learner = new_learner(head, ring, mean, known.reward_unit, settings, steps, seed)
            self.runs.append(_LiveRun(seed, seed % count, learner, Returns(steps)))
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
        features[:] = encode(self._observations)
        step_live(self._crowd, True)

    def _fail(self, run: _LiveRun, error: Exception) -> None:
        log.debug(f"The run of seed {run.seed} failed.", exc_info=error)
        run.failure = Learned.failure(error)
        self._lanes.statuses[run.lane] = STOPPED
        self._running = [other for other in self._running if other is not run]

    def _step(self) -> None:
        lanes, observations = self._lanes, self._observations
        actions, rewards, any_truncated = lanes.actions.tolist(), lanes.rewards, False
        lanes.endings.fill(GOES_ON)
        for run in self._running:
            lane = run.lane
            try:
                seen, rewards[lane], terminated, truncated, _ = run.env.step(
                    actions[lane] + self._first_action
                )
                run.episode_steps += 1
                if terminated or truncated or run.episode_steps == LONGEST_EPISODE:
                    lanes.endings[lane] = TERMINATED if terminated else TRUNCATED
                    if not terminated:
                        self._final_observations[lane], any_truncated = seen, True
                    seen, run.episode_steps = run.env.reset()[0], 0
                observations[lane] = seen
            except Exception as error:
                self._fail(run, error)
        lanes.features[:] = self._encode(observations)
        if any_truncated:
            lanes.final_features[:] = self._encode(self._final_observations)
        step_live(self._crowd, False)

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
                    check_weights(run.learner)
                except RunFailure as failure:
                    self._fail(run, failure)

    def learned(self, policy_of: Callable[[nn.Module], Policy]) -> dict[int, Learned]:
        """By seed."""
        width = self._lanes.features.shape[1]
        return {
            run.seed: run.failure
            or run.returns.learned(policy_of(learned_head(run.learner, width, run.seed)))
            for run in self.runs
        }

    def close(self) -> None:
        for run in self.runs:
            with suppress(Exception):  # one that has failed may fail again
                run.env.close()
