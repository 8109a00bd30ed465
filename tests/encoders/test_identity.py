"""An encoder's identity is what it computes: results go to no other encoder, and are not computed twice."""

import numpy as np
import pandas as pd
import pytest
import torch
from brief import SMALL_MAZE, q_network
from torch import nn

import probe

STATES = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)


def fingerprint(encoder, **options):
    return probe.measure(encoder, STATES, resamples=0, **options)["fingerprint"]


def as_module(network, path):
    return network


def as_function(network, path):
    return lambda states: network[:4](states)


def through_numpy(network, path):
    return lambda states: network[:4](torch.tensor(states.tolist())).detach().numpy()


def as_torchscript(network, path):
    torch.jit.save(torch.jit.trace(network, torch.zeros(1, 4)), path.with_suffix(".pt"))
    return path.with_suffix(".pt")


def as_onnx(network, path):
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(network, (torch.zeros(1, 4),), path.with_suffix(".onnx"), **options)
    return path.with_suffix(".onnx")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [as_module, as_function, through_numpy, as_torchscript, as_onnx])
def test_equal_weights_under_other_activations_are_other_encoders(tmp_path, form):
    activations = [nn.ReLU, nn.ReLU, nn.Tanh, lambda: nn.LeakyReLU(0.1), lambda: nn.LeakyReLU(0.2)]
    first, again, *others = (
        fingerprint(form(q_network(0, activation), tmp_path / str(place)), trust=True)
        for place, activation in enumerate(activations)
    )
    assert first == again
    assert len({first, *others}) == 4


def test_two_functions_of_one_width_get_their_own_runs_and_properties(tmp_path):
    (tmp_path / "maze.txt").write_text(SMALL_MAZE)

    def corner(images):
        return images.flatten(1)[:, :12] * 0.5

    def middle(images):
        return images.flatten(1)[:, 12:24]

    def curve(function, folder):
        options = {"maze": tmp_path / "maze.txt", "steps": 2000, "out": tmp_path / folder}
        return probe.transfer(function, "rank:3", **options)[0]["curve"]

    assert curve(corner, "both") != curve(middle, "both") == curve(middle, "alone")
    both, alone = (
        pd.read_csv(tmp_path / f / "representations.csv", index_col="name") for f in ("both", "alone")
    )
    assert len(both) == 2
    assert both.loc["middle", "orthogonality"] == alone.loc["middle", "orthogonality"]


def clipped(limit):
    weights = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    return lambda states: np.maximum(np.clip(states.numpy(), -limit, limit) @ weights, 0)


def test_functions_that_differ_only_on_unseen_states_are_told_apart_and_meet_their_runs(tmp_path):
    for limit in (50, 1e6, 1e7):
        probe.transfer(clipped(limit), env="CartPole-v1", learner="dqn", steps=100, out=tmp_path)
        probe.measure(clipped(limit), "CartPole-v1", count=20, resamples=0, out=tmp_path)
    runs, rows = (pd.read_csv(tmp_path / name) for name in ("runs.csv", "representations.csv"))
    assert len(runs) == len(rows) == 3
    assert set(runs["fingerprint"]) == set(rows["fingerprint"])
