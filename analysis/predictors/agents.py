"""Encoders from reinforcement learning, by Stable-Baselines3."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import ClipReward, TransformObservation
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import Tensor, nn

from analysis.predictors.study_file import Recipe
from analysis.predictors.trunk import is_atari, new_trunk
from probe.tasks.registry import make_env

ENVS = 16
POLICY_SEED = 100
SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3, "ent_coef": 0.01},
    "dqn": {
        "train_freq": 1,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "buffer_size": 100_000,
        "target_update_interval": 2000,
    },
}
ON_ATARI: dict[str, dict[str, Any]] = {
    "ppo": {"n_steps": 64, "learning_rate": 5e-4, "clip_range": 0.1},
    "dqn": {"n_steps": 10, "learning_rate": 5e-4, "buffer_size": 50_000},
}
FINAL_EPSILON, EXPLORATION = 0.05, 0.2


def _settings(method: str, env_id: str) -> dict[str, Any]:
    if is_atari(env_id):
        return SETTINGS[method] | ON_ATARI[method]
    return SETTINGS[method]


def training_env(env_id: str) -> gymnasium.Env:
    """Its images are (C, H, W). Stable-Baselines3 rescales Atari's bytes, and leaves the others' floats."""
    env = make_env(env_id)
    if is_atari(env_id):
        return ClipReward(env, -1, 1)
    rows, columns, channels = env.observation_space.shape or ()
    space = gymnasium.spaces.Box(-np.inf, np.inf, (channels, rows, columns))
    return TransformObservation(env, lambda image: image.transpose(2, 0, 1).astype(np.float32), space)


class _Extractor(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.Space, width: int, seed: int) -> None:
        super().__init__(space, width)
        self.trunk = new_trunk(space.shape or (), width, seed)

    def forward(self, observations: Tensor) -> Tensor:
        return self.trunk(observations)


def agent_snapshots(recipe: Recipe) -> Iterator[nn.Module]:
    """The trunk after each of the recipe's snapshots. The heads on it are linear."""
    network = {
        "features_extractor_class": _Extractor,
        "features_extractor_kwargs": {"width": recipe.width, "seed": recipe.seed},
        "net_arch": [],
    }
    envs = DummyVecEnv([lambda: training_env(recipe.env)] * ENVS)
    algorithm = PPO if recipe.method == "ppo" else DQN
    settings = _settings(recipe.method, recipe.env)
    agent = algorithm("MlpPolicy", envs, policy_kwargs=network, seed=recipe.seed, **settings)
    if isinstance(agent, DQN):  # its own schedule would follow the length of each call of `learn`
        span = EXPLORATION * recipe.snapshots[-1]
        agent.exploration_schedule = lambda _: max(FINAL_EPSILON, 1 - agent.num_timesteps / span)
    owner: Any = agent.q_net if isinstance(agent, DQN) else agent.policy
    for step in recipe.snapshots:
        agent.learn(step - agent.num_timesteps, reset_num_timesteps=False)
        yield owner.features_extractor.trunk


def skilled_policy(env_id: str, steps: int) -> BaseAlgorithm:
    """Its architecture is not the population's, so the action probe favours no member."""
    settings = _settings("ppo", env_id)
    if is_atari(env_id):
        envs = DummyVecEnv([lambda: training_env(env_id)] * ENVS)
        return PPO("CnnPolicy", envs, seed=POLICY_SEED, **settings).learn(steps)
    envs = DummyVecEnv([lambda: make_env(env_id)] * ENVS)
    network = {"activation_fn": nn.ReLU, "normalize_images": False}
    return PPO("MlpPolicy", envs, policy_kwargs=network, seed=POLICY_SEED, **settings).learn(steps)
