"""Networks written as their libraries write them, to give the answers that an import must match."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from probe.encoders.formats import LoadOptions, load_agent
from probe.networks.example import Example

SAMPLES = Path(os.environ.get("PROBE_SAMPLES", "samples")).absolute()
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="PROBE_SAMPLES names no folder")
FRAMES = np.random.default_rng(0).integers(0, 256, (5, 4, 84, 84), np.uint8)
VECTORS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
ACTIONS, ATOMS, HIDDEN = 3, 5, 8
SUPPORT = torch.linspace(-10, 10, ATOMS)


def load(path, observations, *, trust=False, model=None, **assume):
    example = None if observations is None else Example(observations)
    return load_agent(path, LoadOptions(assume, trust, model), example)


def saved(folder, content, name="saved.pt", **options):
    torch.save(content, folder / name, **options)
    return folder / name


def outputs(agent, observations, layer="output"):
    return agent.run(observations, [layer])[layer]


def assert_close(actual, expected):
    expected = expected.detach().flatten(1).numpy()
    assert np.ptp(expected, axis=0).max() > 1e-4 * np.abs(expected).max(), "the inputs make no difference"
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def module(**parts):
    made = nn.Module()
    for name, part in parts.items():
        made.register_buffer(name, part) if isinstance(part, torch.Tensor) else made.add_module(name, part)
    return made


def nature(padding=0, widths=(4, 4, 4)):
    a, b, c = widths
    convolutions = nn.Conv2d(4, a, 8, 4, padding), nn.Conv2d(a, b, 4, 2), nn.Conv2d(b, c, 3)
    for convolution in convolutions:
        nn.init.kaiming_normal_(convolution.weight)
    return [part for convolution in convolutions for part in (convolution, nn.ReLU())] + [nn.Flatten()]


FLAT = 4 * 7 * 7


def mlp(*widths, activation=nn.ReLU):
    layers = [nn.Linear(*pair) for pair in zip(widths, widths[1:], strict=False)]  # noqa: RUF007
    return nn.Sequential(*[part for layer in layers for part in (layer, activation())][:-1])


class Noisy(nn.Module):
    """Under Kaixhin's and CleanRL's names, or under Tianshou's."""

    def __init__(self, inputs, outputs, tianshou=False):
        super().__init__()
        self.mu, self.sigma = torch.randn(outputs, inputs) / inputs**0.5, torch.rand(outputs, inputs)
        self.bias, self.spread = torch.randn(outputs), torch.rand(outputs)
        p, q = torch.randn(inputs), torch.randn(outputs)
        self.epsilon = q.outer(p), q
        if tianshou:
            names = ("mu_W", "sigma_W", "mu_bias", "sigma_bias", "eps_p", "eps_q")
        else:
            names = ("weight_mu", "weight_sigma", "bias_mu", "bias_sigma", "weight_epsilon", "bias_epsilon")
        noise = (p, q) if tianshou else self.epsilon
        for name, tensor in zip(names, (self.mu, self.sigma, self.bias, self.spread, *noise), strict=True):
            self.register_buffer(name, tensor)
        self.training = False

    def forward(self, x):
        if not self.training:
            return functional.linear(x, self.mu, self.bias)
        weight, bias = self.epsilon
        return functional.linear(x, self.mu + self.sigma * weight, self.bias + self.spread * bias)


def noisy_stream(outputs, tianshou=False):
    return nn.Sequential(Noisy(FLAT, HIDDEN, tianshou), nn.ReLU(), Noisy(HIDDEN, outputs, tianshou))


def dueling_q(value, advantage, support=SUPPORT):
    advantage = advantage.view(-1, ACTIONS, ATOMS)
    logits = value.view(-1, 1, ATOMS) + advantage - advantage.mean(1, keepdim=True)
    return (logits.softmax(2) * support).sum(2)


def kaixhin(old=False):
    """Its state dict, and its Q-values and joined hidden layers as functions of frames in [0, 1]."""
    trunk = nn.Sequential(*nature(padding=int(old)))
    value, advantage = noisy_stream(ATOMS), noisy_stream(ACTIONS * ATOMS)
    convolutions = {"conv1": trunk[0], "conv2": trunk[2], "conv3": trunk[4]} if old else {"convs": trunk}
    whole = module(**convolutions, fc_h_v=value[0], fc_h_a=advantage[0], fc_z_v=value[2], fc_z_a=advantage[2])

    def hidden(x):
        return torch.cat([value[:2](trunk(x)), advantage[:2](trunk(x))], dim=1)

    return whole, lambda x, support=SUPPORT: dueling_q(value(trunk(x)), advantage(trunk(x)), support), hidden
