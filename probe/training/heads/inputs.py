"""What a head is given: an encoder's features or the raw observation, and rewards, each on a common scale."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Self

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from probe.encoders.playing import walk
from probe.errors import ProbeError
from probe.networks.example import check_observations
from probe.networks.inputs import MOST_RAW_PIXELS, flat_observations
from probe.networks.network import last_line
from probe.tasks.task import Task
from probe.training.heads.settings import FeatureSettings

Encode = Callable[[np.ndarray], np.ndarray]  # observations (N, ...) to float32 features (N, width)

_SURVEY_STEPS, _SURVEYED = 1024, 128
_ROUNDING = 1e-6  # features that vary by less than this share of their size are constant
_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class TaskSurvey:
    """What a learner needs to know of a task. It is the same for every encoder and seed.

    Attributes:
        observations: (N, ...): each distinct one of a table, or some that a random policy met.
        rows: (S,), each state's place in `observations`, if the task has a table.
        reward_unit: The mean size of the rewards other than 0. If none was met it is 0, and a run takes the
            size of its own first reward.
        ceiling: The highest return that an episode can have, if that is known.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    observations: np.ndarray
    rows: np.ndarray | None
    reward_unit: float
    ceiling: float | None


@lru_cache(maxsize=16)
def survey(task: Task) -> TaskSurvey:
    table, rows = task.table(), None
    with closing(task.make_env()) as env:
        if table:
            observations, rows = np.unique(table.observations, axis=0, return_inverse=True)
            rewards = table.rewards[table.probabilities > 0]
        else:
            observations, rewards = _random_walk(env, task.id)
    check_observations(observations.shape[1:], observations.dtype)
    sizes = np.abs(rewards[(rewards != 0) & np.isfinite(rewards)])
    unit = float(sizes.mean()) if len(sizes) else 0.0
    ceiling = table.highest_return() if table else 1.0 if task.family == "minigrid" else None
    return TaskSurvey(env.observation_space, env.action_space, observations, rows, unit, ceiling)


def _random_walk(env: gymnasium.Env, name: str) -> tuple[np.ndarray, np.ndarray]:
    observations, rewards = [], list[float]()
    # Drawn at random, as a fixed stride could meet the same moment of every episode.
    kept = {0, *np.random.default_rng(0).choice(range(1, _SURVEY_STEPS), _SURVEYED - 1, replace=False)}
    try:
        for step in islice(walk(env, None, 1, 0), _SURVEY_STEPS):
            if len(rewards) in kept:
                observations.append(step.observation)
            rewards.append(step.reward)
    except Exception as error:  # if it comes later, it may spare some runs
        if not observations:
            raise ProbeError(f"{name} failed at its first step. {last_line(error)}") from error
    return np.stack(observations), np.array(rewards)


def encode_all(encode: Encode, observations: np.ndarray) -> np.ndarray:
    starts = range(0, len(observations), _ROWS_AT_ONCE)
    features = np.concatenate([encode(observations[start : start + _ROWS_AT_ONCE]) for start in starts])
    if not np.isfinite(features).all():
        raise ProbeError("The features have NaN or infinite values.")
    return features


@dataclass(frozen=True)
class Scaling:
    """What a head is given of features x: (x − `mean`) × `factor`.

    Attributes:
        anchor: Each feature's commonest value. The kernels keep x − `anchor`, which has the most zeros, and
            fold the rest of the mean into their first layer.
    """

    mean: np.ndarray
    anchor: np.ndarray
    factor: float

    @classmethod
    def fit(cls, features: np.ndarray, settings: FeatureSettings) -> Self:
        """To features (N, width). One factor serves them all, so that their angles are kept."""
        mean, anchor = np.zeros((2, features.shape[1]), np.float32)
        if settings.centre:
            mean, anchor = features.mean(axis=0, dtype=float).astype(np.float32), _commonest(features)
        length = float(np.linalg.norm(features - mean.astype(float), axis=1).mean())
        varies = length > _ROUNDING * np.linalg.norm(mean.astype(float))
        return cls(mean, anchor, settings.feature_norm / length if settings.feature_norm and varies else 1.0)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) * np.float32(self.factor)

    def anchored(self, features: np.ndarray) -> np.ndarray:
        return (features - self.anchor) * np.float32(self.factor)


def _commonest(features: np.ndarray) -> np.ndarray:
    """The value that each column has most often, among a few of the rows."""
    values = np.sort(features[:: -(-len(features) // _SURVEYED)], axis=0)
    places = np.arange(len(values))[:, None]
    starts = np.maximum.accumulate(np.where(values != np.roll(values, 1, axis=0), places, 0))
    return np.take_along_axis(values, (places - starts).argmax(axis=0)[None], axis=0)[0].astype(np.float32)


def raw_features(space: gymnasium.Space) -> Encode:
    """The observation itself, flat. Discrete ones are one-hot, and large images are averaged in squares."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return lambda batch: np.array([spaces.flatten(space, one) for one in batch], np.float32)
    if math.prod(space.shape or ()) <= MOST_RAW_PIXELS:  # at each step, PyTorch's overhead would be felt
        return lambda batch: batch.reshape(len(batch), -1).astype(np.float32)
    return lambda batch: flat_observations(torch.from_numpy(batch.astype(np.float32))).numpy()
