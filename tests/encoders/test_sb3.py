"""Against Stable-Baselines3 itself."""

import warnings

import gymnasium
import numpy as np
import pytest
import torch
from encoders.references import SAMPLES, VECTORS, assert_close, load, needs_samples, outputs
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from probe import ProbeError

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 40, 40, 3), np.uint8)
SMALL = {"features_extractor_kwargs": {"features_dim": 16}}


class Pictures(gymnasium.Env):
    observation_space = spaces.Box(0, 255, IMAGES.shape[1:], np.uint8)
    action_space = spaces.Discrete(3)


def their_output(model, observations):
    policy = model.policy
    x = policy.obs_to_tensor(observations)[0]
    if isinstance(model, DQN):
        return policy.q_net(x)
    if isinstance(model, QRDQN):
        return policy.quantile_net(x).mean(dim=1)
    return policy.action_net(
        policy.mlp_extractor.forward_actor(
            policy.extract_features(x, policy.pi_features_extractor)
            if policy.share_features_extractor
            else policy.extract_features(x)[0]
        )
    )


@needs_samples
@pytest.mark.parametrize("algorithm", [DQN, PPO, QRDQN])
def test_samples(algorithm):
    path = SAMPLES / "sb3" / f"{algorithm.__name__.lower()}_CartPole-v1.zip"
    env = gymnasium.make("CartPole-v1")
    # The old zips pickle classes of `gym`, and functions of another Python.
    replaced = {
        "observation_space": env.observation_space,
        "action_space": env.action_space,
        "learning_rate": 0.0,
    }
    replaced |= {"lr_schedule": 0.0, "clip_range": 0.0, "exploration_schedule": 0.0}
    with warnings.catch_warnings(action="ignore"):
        model = algorithm.load(path, custom_objects=replaced, device="cpu")
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), their_output(model, VECTORS))
    assert (outputs(agent, VECTORS).argmax(1) == model.predict(VECTORS, deterministic=True)[0]).all()
    assert agent.conventions.settled["gamma"] == (model.gamma, "read")


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (DQN, "CnnPolicy", SMALL),
        (
            DQN,
            "CnnPolicy",
            SMALL | {"normalize_images": False, "net_arch": [8], "activation_fn": torch.nn.ELU},
        ),
        (DQN, "MlpPolicy", {"net_arch": [8]}),
        (QRDQN, "CnnPolicy", SMALL | {"n_quantiles": 7}),
        (PPO, "CnnPolicy", SMALL),
        (PPO, "CnnPolicy", SMALL | {"share_features_extractor": False, "net_arch": [8]}),
        (A2C, "CnnPolicy", SMALL | {"net_arch": {"pi": [8, 6], "vf": [4]}}),
    ],
)
def test_image_policies(tmp_path, algorithm, policy, options):
    extra = {"buffer_size": 10} if algorithm in (DQN, QRDQN) else {}
    model = algorithm(policy, Pictures(), policy_kwargs=dict(options), device="cpu", **extra)
    if algorithm in (DQN, QRDQN):  # so that the target network would give other answers
        for name, weight in model.policy.named_parameters():
            weight.data.mul_(0 if "target" in name else 1)
    model.save(path := tmp_path / "agent.bin")
    agent = load(path, IMAGES)
    assert_close(outputs(agent, IMAGES), their_output(model, IMAGES))
    assert agent.has_q_values == (algorithm in (DQN, QRDQN))
    assert agent.conventions.settled["scale"].source == "read"
    assert load(path, None).fingerprint == agent.fingerprint


def test_discrete_observations_are_one_hot(tmp_path):
    model = DQN("MlpPolicy", "FrozenLake-v1", buffer_size=10, device="cpu")
    model.save(path := tmp_path / "agent.zip")
    assert_close(outputs(load(path, np.arange(16)), np.arange(16)), their_output(model, np.arange(16)))


def test_vec_normalize_is_noticed_and_can_be_given(tmp_path):
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    model = A2C("MlpPolicy", env, device="cpu").learn(10)
    model.save(path := tmp_path / "agent.zip")
    observations = VECTORS[:, :3] * 20
    assert "VecNormalize" in load(path, observations).doubts["mean"]
    agent = load(path, observations, mean=env.obs_rms.mean, std=np.sqrt(env.obs_rms.var + 1e-8), clip=10)
    assert_close(outputs(agent, observations), their_output(model, env.normalize_obs(observations)))
    assert (agent.doubts, agent.conventions["output"]) == ({}, "actions")


def test_other_algorithms_and_other_shapes_are_refused(tmp_path):
    SAC("MlpPolicy", "Pendulum-v1", buffer_size=10, device="cpu").save(path := tmp_path / "agent.zip")
    with pytest.raises(ProbeError, match=r"sac\.policies.*--model"):
        load(path, VECTORS[:, :3])
    PPO("CnnPolicy", Pictures(), policy_kwargs=SMALL, device="cpu").save(path)
    with pytest.raises(ProbeError, match=r"\(39, 39, 3\).*trained on \(3, 40, 40\)"):
        load(path, IMAGES[:, 1:, 1:])  # which the convolutions alone would accept
