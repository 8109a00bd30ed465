"""Actions that are drawn from a policy, against the distributions of PyTorch and Stable-Baselines3."""

import h5py
import numpy as np
import pytest
import torch
from encoders.references import VECTORS, load, mlp, saved
from encoders.test_sb3 import CHOICE, NARROW, TORQUES, VECTOR, Drawn, build
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from scipy import stats
from stable_baselines3 import PPO, SAC

from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.playing import Actor, env_example, play
from probe.encoders.policies import Sampled
from probe.tasks.registry import make_env

DRAWS = 600


@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [
        (PPO, CHOICE),
        (PPO, spaces.MultiDiscrete([2, 3])),
        (PPO, spaces.MultiBinary(2)),
        (PPO, TORQUES),
        (SAC, TORQUES),
        (MaskablePPO, CHOICE),
    ],
)
def test_actions_are_drawn_as_the_library_draws_them(tmp_path, algorithm, actions):
    env = Drawn(VECTOR, actions)
    model = build(algorithm, "MlpPolicy", env, NARROW)
    model.save(path := tmp_path / "agent.zip")
    policy = Sampled(load_agent(path, LoadOptions(), env_example(env)), env, seed=0)
    ours = np.array([policy(VECTORS[0]) for _ in range(DRAWS)]).reshape(DRAWS, -1)
    masks = {"action_masks": np.tile(env.action_masks(), (DRAWS, 1))} if algorithm is MaskablePPO else {}
    theirs = model.predict(VECTORS[[0] * DRAWS], deterministic=False, **masks)[0].reshape(DRAWS, -1)
    assert len(np.unique(ours, axis=0)) > 1
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 1e-3


def test_a_program_that_ends_in_a_softmax_gives_probabilities():
    network, env = torch.nn.Sequential(*mlp(4, 8, 3), torch.nn.Softmax(1)), Drawn(VECTOR, CHOICE)
    network[2].weight.data *= 0
    network[2].bias.data = torch.tensor([0.8, 0.15, 0.05]).log()
    policy = Sampled(load(network, VECTORS, output="logits"), env, seed=0)
    shares = np.bincount([policy(VECTORS[0]) for _ in range(DRAWS)]) / DRAWS
    assert shares == pytest.approx([0.8, 0.15, 0.05], abs=0.05)


def test_a_policy_that_needs_its_noise_is_sampled_by_every_command(probe, tmp_path):
    """It starts beside a wall, which it slightly prefers to its safe way to the goal."""
    logits = torch.full((4, 16), -30.0)
    logits[[2, 2, 1, 1, 1, 2], [0, 1, 2, 6, 10, 14]], logits[3, 0] = 0, 0.2
    path = saved(tmp_path, {"body.weight": torch.eye(16), "pi.weight": logits, "v.weight": torch.ones(1, 16)})
    lake = ["--env", "FrozenLake-v1", "--env-arg", "is_slippery=False"]
    for flags, how, score in (([], "sampled", 1), (["--sample"], "sampled", 1), (["--greedy"], "greedy", 0)):
        played = probe("play", path, *lake, *flags, "--json").json
        assert (played["actions"], played["mean_return"]) == (how, score)
        assert f"Actions: {how}" in probe("play", path, *lake, *flags).out
    probe("collect", "--policy", path, *lake, "--steps", 50, "--out", "lake.h5")
    with h5py.File("lake.h5") as file:
        assert file["terminated"][:].any()


def test_action_values_are_not_sampled(probe, tmp_path):
    command = ["play", saved(tmp_path, mlp(4, 8, 2).state_dict()), "--env", "CartPole-v1", "--episodes", 1]
    assert probe(*command, "--json").json["actions"] == "greedy"
    assert probe(*command, "--sample").refused("--assume output=logits")
    assert probe(*command, "--sample", "--assume", "output=logits", "--json").json["actions"] == "sampled"


@pytest.mark.parametrize(("env", "how"), [("CartPole-v1", "greedy"), ("MiniGrid-Empty-5x5-v0", "sampled")])
def test_stable_baselines3_acts_as_in_its_zoo(tmp_path, env, how):
    PPO("MlpPolicy", make_env(env)).save(path := tmp_path / "agent.zip")
    assert play(Actor(env, path), 1)["actions"] == how
