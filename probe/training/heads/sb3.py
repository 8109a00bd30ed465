"""`--learner ppo`: Stable-Baselines3's own PPO, on frozen features or with an encoder that learns."""

import copy
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field

from probe.errors import ProbeError
from probe.networks.network import Agent
from probe.networks.threads import one_thread
from probe.tasks.gymnasium_ids import install_advice
from probe.tasks.task import LONGEST_EPISODE, Task
from probe.training.heads.base import HeadRuns
from probe.training.heads.inputs import Encode, Scaling, encode_all, survey
from probe.training.heads.networks import TrainableEncoder
from probe.training.heads.policies import Policy, within_bounds
from probe.training.heads.returns import BAD_REWARD, Learned, Returns, RunFailure
from probe.training.heads.settings import FeatureSettings, check_first_update, checked_settings


class PpoSettings(FeatureSettings):
    """The further names are Stable-Baselines3's. The head has two layers of 64 units."""

    gamma: float = Field(default=0.99, ge=0, le=1)
    learning_rate: float = Field(default=3e-4, gt=0, le=1)
    batch_size: int = Field(default=64, ge=2, le=65_536)
    n_steps: int = Field(default=2048, ge=2, le=10**7)
    n_epochs: int = Field(default=10, ge=1, le=1000)
    gae_lambda: float = Field(default=0.95, ge=0, le=1)
    clip_range: float = Field(default=0.2, gt=0)
    ent_coef: float = Field(default=0, ge=0)


def ppo_settings(steps: int, changes: Mapping[str, Any]) -> PpoSettings:
    """Unless `changes` say otherwise, a short run has shorter rollouts, so that it has ten."""
    settings = checked_settings(
        PpoSettings, "PPO", {"n_steps": min(max(steps // 640, 1) * 64, 2048)}, changes
    )
    check_first_update(settings.n_steps, steps)
    return settings


def _library() -> Any:
    try:
        import stable_baselines3
    except ImportError as error:
        raise ProbeError(install_advice("Stable-Baselines3", "sb3")) from error
    return stable_baselines3


class _Encoded(gymnasium.Wrapper):
    """Shows `encode`'s features, rewards in `reward_unit` and actions within ±1, and notes each step."""

    def __init__(
        self, env: gymnasium.Env, encode: Encode, shape: tuple[int, ...], reward_unit: float
    ) -> None:
        super().__init__(gymnasium.wrappers.TimeLimit(env, LONGEST_EPISODE))
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.stretched: Callable[[np.ndarray], np.ndarray] = np.asarray
        if isinstance(actions := env.action_space, spaces.Box):
            self.action_space = spaces.Box(-1, 1, (math.prod(actions.shape),), np.float32)
            self.stretched = within_bounds(actions)
        self._encode, self._reward_unit = encode, reward_unit
        self.rewards, self.endings = list[float](), list[bool]()

    def _shown(self, observation: Any) -> np.ndarray:
        features = self._encode(np.asarray(observation)[None])[0]
        if not np.isfinite(features).all():
            raise RunFailure("The features of an observation had NaN or infinite values.")
        return features

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        return self._shown(self.env.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(self.stretched(action[None])[0])
        self.rewards.append(float(reward))
        self.endings.append(terminated or truncated)
        if not math.isfinite(reward):
            raise RunFailure(BAD_REWARD)
        self._reward_unit = self._reward_unit or abs(float(reward))
        return self._shown(observation), float(reward) / (self._reward_unit or 1), terminated, truncated, {}


@contextmanager
def _generators_restored() -> Iterator[None]:
    """Stable-Baselines3 seeds the global generators, which belong to the program that calls us."""
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class FrozenPpo(HeadRuns):
    """PPO over the features that `encode` gives."""

    def __init__(self, task: Task, encode: Encode, settings: PpoSettings, steps: int) -> None:
        _library()
        self.task, self.settings, self.steps, known = task, settings, steps, survey(task)
        actions = known.action_space
        if isinstance(actions, spaces.Box) and not actions.is_bounded():
            raise ProbeError(f"Stable-Baselines3 needs bounded actions, and {task.id} has {actions}.")
        self._encode = encode
        with one_thread():
            features = encode_all(encode, known.observations)
        self._shape = features.shape[1:]
        self.scaling = Scaling.fit(features.reshape(len(features), -1), settings)

    def _observe(self, observations: np.ndarray) -> np.ndarray:
        return self.scaling(self._encode(observations))

    def _policy_arguments(self) -> dict[str, Any]:
        return {"net_arch": [64, 64]}

    def _learn_one(self, seed: int, steps: int, **changes: int) -> tuple[_Encoded, Policy]:
        arguments = self.settings.model_dump(exclude=set(FeatureSettings.model_fields)) | changes
        env = _Encoded(self.task.make_env(), self._observe, self._shape, survey(self.task).reward_unit)
        with one_thread(), _generators_restored(), closing(env):
            policy = self._policy_arguments()
            model = _library().PPO(
                "MlpPolicy", env, policy_kwargs=policy, seed=seed, device="cpu", **arguments
            )
            model.set_logger(_library().common.logger.Logger(None, []))  # its own makes a folder for each run
            model.learn(steps, callback=lambda *_: len(env.rewards) <= steps)
        network, stretched = model.policy, env.stretched  # without the model, which holds the buffer
        return env, lambda seen: stretched(network.predict(self._observe(seen), deterministic=True)[0])

    def learn(self, seeds: Sequence[int]) -> Iterator[tuple[int, Learned]]:
        for seed in seeds:
            returns = Returns(self.steps)
            try:
                env, policy = self._learn_one(seed, self.steps)
                returns.add(np.array(env.rewards[: self.steps]), np.array(env.endings[: self.steps]))
                learned = returns.learned(policy).scaled_by(self.scaling.factor)
            except Exception as error:  # the user's own code may raise anything
                learned = Learned.failure(error)
            yield seed, learned

    def memory(self, seeds: Sequence[int]) -> int:
        """The buffer holds its observations twice, as they came and reordered."""
        return self.settings.n_steps * (8 * math.prod(self._shape) + 100) + 50 * self.steps

    def seconds(self, seeds: Sequence[int]) -> float:
        steps = min(self.settings.n_steps, 2 * self.settings.batch_size)
        self._learn_one(0, 2)  # the first model also imports much of PyTorch
        start = time.process_time()
        self._learn_one(0, steps, n_steps=steps)
        return (time.process_time() - start) / steps * self.steps * len(seeds)


class UnfrozenPpo(FrozenPpo):
    """A copy of `agent` up to `layer` is the learner's features extractor, and learns with it."""

    def __init__(self, task: Task, agent: Agent, layer: str, settings: PpoSettings, steps: int) -> None:
        self._encoder = TrainableEncoder(agent, layer, survey(task).observations, settings)
        super().__init__(
            task, lambda observations: self._encoder.inputs(observations).numpy(), settings, steps
        )
        self.scaling = self._encoder.scaling

    def _observe(self, observations: np.ndarray) -> np.ndarray:
        return self._encode(observations)

    def _policy_arguments(self) -> dict[str, Any]:
        return super()._policy_arguments() | {
            "features_extractor_class": lambda _: copy.deepcopy(self._encoder)
        }
