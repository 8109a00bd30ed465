"""Against PFRL itself."""

from unittest.mock import Mock

import gym
import numpy as np
import pfrl
import pytest
import torch
from encoders.references import FRAMES, assert_close, load, outputs
from pfrl import q_functions
from pfrl.wrappers import atari_wrappers
from torch import nn

from probe.tasks.registry import make_env


class OneBias(nn.Module):
    """PFRL's Atari example has such a layer, and its package does not."""

    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x + self.bias


def rainbow():
    network = q_functions.DistributionalDuelingDQN(3, 51, -10, 10)
    pfrl.nn.to_factorized_noisy(network, sigma_scale=0)  # as it draws noise even when it is evaluated
    return network


HEAD = q_functions.DiscreteActionValueHead()
NETWORKS = {
    "nature": lambda: nn.Sequential(pfrl.nn.LargeAtariCNN(), nn.Linear(512, 3), HEAD),
    "nips": lambda: nn.Sequential(pfrl.nn.SmallAtariCNN(), nn.Linear(256, 3), HEAD),
    "doubledqn": lambda: nn.Sequential(
        pfrl.nn.LargeAtariCNN(), nn.Linear(512, 3, bias=False), OneBias(), HEAD
    ),
    "dueling": lambda: q_functions.DuelingDQN(3),
    "rainbow": rainbow,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_agent(tmp_path, name):
    network = NETWORKS[name]()
    optimiser, buffer = torch.optim.Adam(network.parameters()), pfrl.replay_buffers.ReplayBuffer(10**5)
    pfrl.agents.DQN(network, optimiser, buffer, 0.99, pfrl.explorers.Greedy()).save(tmp_path)
    agent = load(tmp_path, FRAMES)
    assert_close(outputs(agent, FRAMES), network(torch.tensor(FRAMES) / 255).q_values)
    assert agent.format.startswith("PFRL")


class OldInterface(gym.Env):
    """A game of Gymnasium's, with the four results of a step that PFRL expects."""

    def __init__(self, env):
        self.env, self.ale = env, env.unwrapped.ale
        self.observation_space = gym.spaces.Box(0, 255, env.observation_space.shape, np.uint8)

    def reset(self):
        return self.ale.getScreenRGB()

    def step(self, action):
        screen, reward, terminated, _, info = self.env.step(action)
        return screen, reward, terminated, info


def test_frames():
    ours, twin = (make_env("BreakoutNoFrameskip-v4", "pfrl") for _ in range(2))
    stack, _ = ours.reset(seed=0)
    twin.reset(seed=0)  # for the same no-ops
    skipping = atari_wrappers.MaxAndSkipEnv(OldInterface(twin.env))
    warp = atari_wrappers.WarpFrame(skipping, "chw")
    # The wrappers of its `gym` expect the newer interface, so this one is applied by hand.
    warped = Mock(observation_space=warp.observation_space, reset=lambda: warp.observation(skipping.reset()))
    warped.step = lambda action: (warp.observation(skipping.step(action)[0]), 0, False, {})
    theirs = atari_wrappers.FrameStack(warped, 4, "chw")
    assert np.array_equal(stack, theirs.reset())
    for action in np.random.default_rng(0).integers(4, size=70):
        assert np.array_equal(ours.step(action)[0], theirs.step(action)[0])
