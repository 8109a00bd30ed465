"""Frozen encoders on ONNX Runtime, against PyTorch."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from probe.encoders.formats import LoadOptions, load_agent
from probe.networks import translation
from probe.networks.blocks import Residual
from probe.networks.example import Example
from probe.networks.fta import FTA
from probe.networks.translation import translated
from probe.training.heads import networks

SHAPE = 5, 4, 7, 9


def with_random_state(module):
    """A new norm has weights of 1 and statistics of 0, which would hide a mistake."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor.uniform_(0.5, 2)
    return module.eval()


def on_runtime(function, inputs):
    return translated(lambda x: function(torch.from_numpy(x)), inputs.numpy())


def assert_translated(function, shape=SHAPE):
    run, fresh = on_runtime(function, torch.randn(shape)), 3 * torch.randn(shape)
    assert run
    expected = function(fresh.clone()).detach()
    np.testing.assert_allclose(run(fresh.numpy()), expected, atol=1e-5 * max(1, expected.abs().max()))


MODULES = [
    nn.Conv2d(4, 5, (3, 2), padding=(1, 2)),
    nn.Conv2d(4, 6, 2, stride=2, dilation=2, groups=2, bias=False),
    nn.Conv2d(4, 3, 3, padding="same", padding_mode="reflect"),
    nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5, 2), nn.BatchNorm1d(3, affine=False)),
    nn.Sequential(nn.Linear(9, 3), nn.ReLU(inplace=True), nn.Linear(3, 2, bias=False)),
    Residual(nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)),
    *(nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2, ceil_mode=True), nn.AdaptiveMaxPool2d((1, 3))),
    *(nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(3, 1, 1, count_include_pad=False)),
    *(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((7, 3)), nn.ConstantPad2d((1, 2, 0, 3), 0.5)),
    *(nn.LayerNorm([7, 9]), nn.LayerNorm(9, elementwise_affine=False), nn.RMSNorm(9)),
    *(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.GroupNorm(4, 4, affine=False)),
    nn.Sequential(nn.Dropout(), nn.Tanh()),
    *(nn.Tanh(), nn.Sigmoid(), nn.ELU(0.7), nn.SELU(), nn.LeakyReLU(0.2), nn.PReLU(4), nn.ReLU6()),
    *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Softplus(2), nn.Softmax(1)),
]
FUNCTIONS = {
    "fta": FTA(0.4),
    "arithmetic": lambda x: (1 - x / 3).sub(x.abs().sqrt(), alpha=2) * (-x).exp().add(1).log() + x**2,
    "moves": lambda x: x.permute(0, -1, 1, 2).transpose(1, 2)[:, 1:, ::2].flip(-1)[..., [2, 0]],
    "joins": lambda x: torch.cat([*x.chunk(2, 1)[::-1], x.new_ones(5, 1, 7, 9), x[:, 0, None]], 1),
    "reductions": lambda x: x.amax((2, 3)) + x.sum(2).mean(-1) - x.mean(),
    "unit length": lambda x: functional.normalize(x.flatten(1)).clamp(max=0.1),
    "products": lambda x: x @ x.mT,
    "in place": lambda x: x.mul_(2).add_(x.relu()).tanh_(),
    "an unused operation": lambda x: (x.sort(), x.relu())[1],
}


@pytest.mark.parametrize("module", MODULES, ids=lambda module: type(module).__name__)
def test_a_module(module):
    assert_translated(with_random_state(module))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(name):
    assert_translated(FUNCTIONS[name])


@given(st.integers(1, 9), st.integers(1, 3), st.integers(1, 2), st.integers(0, 1), st.integers(1, 20))
def test_a_convolutional_network_of_any_size(rows, size, stride, padding, channels):
    convolution = nn.Conv2d(4, channels, size, stride, padding)
    network = nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ELU(), nn.MaxPool2d(2, stride, padding))
    assert_translated(with_random_state(network), (rows, *SHAPE[1:]))


def write_through_a_view(x):
    y = x + 1
    y[:, 0].clamp_(max=100)  # which changes nothing on the inputs that are tried
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu() if x.max() < 100 else x,
        lambda x: x.sort().values,
        lambda x: x.long().float(),
        lambda x: x + torch.randn(9),
        lambda x: torch.from_numpy(x.numpy() * 2),
        write_through_a_view,
    ],
)
def test_what_cannot_be_followed_is_not_translated(function):
    assert on_runtime(function, torch.randn(SHAPE)) is None


def test_a_wrong_translation_is_caught_even_on_a_blank_batch(monkeypatch):
    monkeypatch.setitem(translation._RULES, "tanh", translation._RULES["relu"])
    assert on_runtime(torch.tanh, torch.zeros(SHAPE)) is None


def test_a_nan_spoils_its_own_row():
    inputs = torch.randn(SHAPE)
    run = on_runtime(nn.Sequential(nn.Conv2d(4, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()), inputs)
    inputs[1, 0, 3, 3] = np.nan
    assert np.isnan(run(inputs.numpy())).any(axis=1).tolist() == [False, True, False, False, False]


def saved_as(kind, module, inputs, path):
    if kind == "weights":
        torch.save(module.state_dict(), path)
    elif kind == "torchscript":
        torch.jit.script(module).save(path)
    elif kind == "pt2":
        torch.export.save(torch.export.export(module, (inputs,)), path := path.with_suffix(".pt2"))
    return module if kind == "live" else path


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["weights", "live", "torchscript", "pt2"])
def test_every_layer_of_an_agent_is_translated(kind, tmp_path, monkeypatch):
    layers = nn.Linear(6, 20), nn.LayerNorm(20), nn.ReLU(), nn.Linear(20, 30), nn.ReLU(), nn.Linear(30, 3)
    inputs, made = torch.randn(9, 6), []
    source = saved_as(kind, with_random_state(nn.Sequential(*layers)), inputs[:4], tmp_path / "agent.pt")
    agent = load_agent(source, LoadOptions(trust=True), Example(inputs.numpy()))
    monkeypatch.setattr(networks, "translated", lambda *given: made.append(translated(*given)) or made[-1])
    for layer in agent.network.shapes:
        encode = networks.frozen_features(agent, layer)
        for batch in inputs.numpy()[:1], inputs.numpy()[1:2], inputs.numpy():
            np.testing.assert_allclose(encode(batch), agent.run(batch, [layer])[layer], atol=1e-5)
    assert all(made) and len(made) == 2 * len(agent.network.shapes) >= 6


@pytest.mark.parametrize(
    ("assume", "whole"), [({"scale": 9, "mean": [0.1, 0.2, 0.3], "clip": 0.5}, True), ({"stack": 3}, False)]
)
def test_observations_are_prepared_as_the_agent_says(assume, whole, monkeypatch):
    screens, made = np.random.default_rng(0).integers(0, 9, (8, 6, 6, 3), np.uint8), []
    screens[5, ..., 0] = 0
    options = LoadOptions({"layout": "chw", "mean": 1} | assume)
    agent = load_agent(nn.Sequential(nn.Conv2d(3, 5, 3), nn.Tanh()), options, Example(screens))
    monkeypatch.setattr(networks, "translated", lambda *given: made.append(translated(*given)) or made[-1])
    encode = networks.frozen_features(agent, "output")
    for batch in screens[:4], screens[4:]:
        np.testing.assert_allclose(encode(batch), agent.run(batch)["output"], atol=1e-5)
    assert [bool(one) for one in made] == ([True] if whole else [False, True])


def test_a_branch_on_numpy_values_stays_in_pytorch():
    class Clipping(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.numpy().max() < 100 else x.sign())

    rows = np.eye(4, dtype=np.float32)
    agent = load_agent(Clipping(4, 30), LoadOptions(), Example(rows))
    encode = networks.frozen_features(agent, "output")
    np.testing.assert_allclose(encode(rows), encode(200 * rows), atol=1e-6)


def test_the_runtime_is_told_to_send_no_telemetry():
    script = "import os, sys, probe.networks; print(os.environ[sys.argv[1]], 'onnxruntime' in sys.modules)"
    name = "ORT_DISABLE_TELEMETRY"
    clean = {key: value for key, value in os.environ.items() if key != name}
    said = subprocess.check_output([sys.executable, "-c", script, name], env=clean, text=True)
    assert said.split() == ["1", "False"]
