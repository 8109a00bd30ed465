"""`probe play` with several agents, and with `--test`."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from scipy import stats

import probe as api

SHAPES, COLOURS = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])


@pytest.fixture
def agents(probe):
    """Naming the shape pays 1. One agent looks at it, and one at a colour that agrees in training."""
    for name, agreement in {"train": 1, "test": 0.25, "reversed": 0}.items():
        np.savez(
            name,
            observations=np.eye(4, dtype=np.float32)[SHAPES] + np.eye(4, dtype=np.float32)[2 + COLOURS],
            next_states=np.zeros((4, 2), int),
            rewards=np.eye(2)[SHAPES],
            terminated=np.ones((4, 2), bool),
            starts=np.where(SHAPES == COLOURS, agreement, 1 - agreement) / 2,
        )
    Path("agents").mkdir()
    weights = {"shape": torch.eye(4)[:2], "colour": torch.eye(4)[2:], "blind": torch.zeros(2, 4)}
    for name, weight in weights.items():
        torch.save({"0.weight": weight.clone(), "0.bias": torch.zeros(2)}, f"agents/{name}.pt")
    return "agents"


def test_each_gap_has_a_paired_interval(probe, agents):
    tests = ["--test", "test.npz", "--test", "reversed.npz"]
    command = ["play", agents, "--env", "train.npz", *tests, "--episodes", 200]
    blind, colour, shape = probe(*command, "--json").json
    assert (shape["name"], shape["gap"], shape["gap_interval"]) == ("shape", 0, [0, 0])
    assert (colour["mean_return"], colour["gaps"]["reversed.npz"]["gap"]) == (1, 1)
    partly = colour["gaps"]["test.npz"]
    assert partly["gap_interval"][0] < 0.75 < partly["gap_interval"][1]
    paired = stats.ttest_rel(colour["returns"], partly["returns"]).confidence_interval()
    assert partly["gap_interval"] == pytest.approx(list(paired))
    assert colour["gap"] == pytest.approx((1 + partly["gap"]) / 2) == 1 - colour["test_return"]
    assert ["unlearned" in one["notes"] for one in (blind, colour, shape)] == [True, False, False]
    printed = " ".join(probe(*command).out.split())
    assert "colour reversed.npz 0 1.00 1.00" in printed
    assert "Note on blind: it does not clearly beat" in printed


class Hungry(gymnasium.Env):
    """It pays what it drew at its start, and then draws as many more numbers as the action says."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (4,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prize = self.np_random.random()
        return np.float32([1, 0, 0, 1]), {}

    def step(self, action):
        self.np_random.random(int(action))
        return np.zeros(4, np.float32), self.prize, True, False, {}


def test_agents_meet_the_same_episodes_whatever_they_do(agents):
    first, second = api.play(["agents/shape.pt", "agents/colour.pt"], Hungry())
    assert first["returns"] == second["returns"] and len(set(first["returns"])) == 10


def test_one_agent_gives_one_result(probe, agents):
    command = ["play", "agents/shape.pt", "--env", "train.npz", "--json"]
    keys = {"returns", "mean_return", "std_return", "actions", "format", "conventions", "notes"}
    assert probe(*command).json.keys() == keys
    shifted = probe(*command, "--test", "shifts", "--episodes", 1).json
    assert shifted.keys() > keys and shifted["gap_interval"] is None and "gap_interval" in shifted["notes"]
    assert {name.split("=")[1].split(":")[0] for name in shifted["tests"]} == {"noise", "dropout"}
