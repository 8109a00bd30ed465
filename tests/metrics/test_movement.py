"""`measure --test`: how far the features move when the same states look different."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from encoders.references import mlp, saved
from hypothesis import given
from hypothesis import strategies as st

import probe as api
from probe.metrics.movement import movement
from probe.metrics.sample import Undefined

QUICK = {"count": 30, "resamples": 0}
POLE = ["--env", "CartPole-v1", "--transitions", 30, "--resamples", 0]


class Dial(gymnasium.Env):
    """It shows 0, 1, 2, 0, … beside the level of its `light`."""

    observation_space = gymnasium.spaces.Box(-9, 9, (2,))

    def __init__(self, light=0, reward=0, first_action=0, drifts=False):
        self.light, self.reward, self.drifts, self.time = light, reward, drifts, 0
        self.action_space = gymnasium.spaces.Discrete(2, start=first_action)

    def seen(self):
        return np.array([self.time % 3, self.light + self.drifts * np.random.default_rng().random()], "f")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        return self.seen(), self.reward, False, self.time == 30, {}


def moves(result):
    return {
        name.removeprefix("movement:"): one for name, one in result.items() if name.startswith("movement:")
    }


@pytest.mark.parametrize(
    ("weight", "expected"), [(1, 2 / (2 / 3) ** 0.5), (0.25, 0.5 / (2 / 3) ** 0.5), (0, 0)]
)
def test_a_value_worked_out_by_hand(weight, expected):
    """0, 1 and 2 have the variance 2/3, and the light moves each state by twice its weight."""
    result = api.measure(lambda x: x * torch.tensor([1, weight]), env=Dial(), test=Dial(light=2), **QUICK)
    assert list(moves(result).values()) == [pytest.approx(expected)]


@given(st.integers(0, 99), st.floats(0.01, 100), st.floats(-9, 9))
def test_it_does_not_depend_on_the_units_of_the_features(seed, scale, offset):
    usual, shifted = np.random.default_rng(seed).normal(size=(2, 9, 3))
    assert movement(usual * scale + offset, shifted * scale + offset) == pytest.approx(
        movement(usual, shifted)
    )


def test_features_with_no_spread_have_no_value():
    with pytest.raises(Undefined):
        movement(np.full((9, 2), 0.1), np.zeros((9, 2)))


def test_the_states_are_the_same_with_and_without_a_shift():
    tests = ["CartPole-v1+shift=noise:0", "shifts"]
    found = moves(api.measure(lambda x: x * 1, env="CartPole-v1", test=tests, **QUICK))
    assert found["noise:0"] == 0 < found["noise:0.03"] < found["noise:0.1"] < found["noise:0.3"]
    assert found["dropout:0.3"] > 0


def test_recoloured_objects_move_only_the_features_that_see_colour():
    room = "MiniGrid-DoorKey-5x5-v0@0-3"
    options = {"env": room, "test": f"{room}+shift=recolour:1", "assume": {"layout": "hwc"}, **QUICK}
    assert moves(api.measure(lambda x: x[..., 0].flatten(1), **options)) == {"recolour:1": 0}
    assert moves(api.measure(lambda x: x[..., 1].flatten(1), **options))["recolour:1"] > 0.1


@pytest.mark.parametrize(
    ("where", "test", "cause"),
    [
        (Dial(), Dial(reward=1), "lead to other states"),
        ("MiniGrid-DoorKey-8x8-v0@0-1", "MiniGrid-DoorKey-8x8-v0@2-3", "lead to other states"),
        (Dial(drifts=True), "shifts", "does not repeat itself"),
        (Dial(), "CartPole-v1", "has the observations"),
        (np.eye(9), "shifts", "Give --env ID"),
    ],
)
def test_other_states_are_refused(where, test, cause):
    with pytest.raises(api.ProbeError, match=cause):
        api.measure(lambda x: x.flatten(1) * 1, where, test=test, **QUICK)


def test_it_is_stored_for_correlate_and_given_for_an_untrained_twin(probe, tmp_path):
    torch.manual_seed(1)  # the twin is drawn from 0
    paths = [saved(tmp_path, mlp(4, 16, 2).state_dict(), f"{name}.pt") for name in "abcdef"]
    command = ["measure", *paths, *POLE, "--test", "CartPole-v1+shift=noise:0.1"]
    assert probe(*command).out.startswith("Under noise:0.1, the features of ")
    results, name = probe(*command, "--vs-random", "--json").json, "movement:noise:0.1"
    assert all(0 < one["untrained"][name] != one[name] for one in results)
    pd.DataFrame([{"name": one["name"], "score": -one[name]} for one in results]).to_csv("s.csv", index=False)
    assert probe("correlate", "--scores", "s.csv", "--json").json["properties"][name][
        "pearson"
    ] == pytest.approx(-1)


def test_a_maze_agent_is_shifted_in_its_maze():
    example = Path(__file__).parents[2] / "checkpoints" / "example-relu.pt"
    tests = [f"probe/Maze-v0+shift=brightness:{amount}" for amount in (0, 0.2)]
    found = moves(api.measure(example, test=tests, **QUICK))
    assert found["brightness:0"] == 0 < found["brightness:0.2"]


def test_td_interference_is_the_same_wherever_the_actions_start():
    network, options = mlp(2, 8, 2), {"count": 64, "resamples": 0, "td_interference": True}
    values = [api.measure(network, env=Dial(1, 1, first), **options)["td_interference"] for first in (0, -3)]
    assert values[0] is not None and values[0] == values[1]


def test_a_stochastic_policy_collects_as_it_is_told(probe, tmp_path):
    path = saved(tmp_path, mlp(4, 16, 2).state_dict(), "a.pt")
    given = ["--policy", path, "--assume", "output=logits", "--epsilon", 0]
    states = {}
    for how in ("--sample", "--greedy"):
        states[how] = probe("measure", path, *POLE, *given, how, "--json").json[0]["data"]
        assert probe("collect", *POLE[:2], *given, how, "--steps", 300, "--out", f"by{how}.h5").code == 0
        assert (
            probe("measure", path, *POLE[2:], "--data", f"by{how}.h5", "--json").json[0]["data"]
            == states[how]
        )
    assert states["--sample"] != states["--greedy"]
    assert probe("measure", path, *POLE, "--sample").refused("Add --policy")
