"""Rainbow's network: a trunk, two dueling streams of noisy layers, and a distribution for each action."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from probe.networks.agent import seeded
from probe.networks.blocks import NoisyLinear
from probe.networks.chain import Chain, Layer, Readout
from probe.networks.conventions import ACTIVATIONS, Conventions
from probe.networks.roles import ADVANTAGE, VALUE

STREAMS = (VALUE, ADVANTAGE)
Stage = tuple[Layer, ...]  # the layers at one depth: one of the trunk, or one of each stream


class Hidden(BaseModel):
    """A hidden layer. With a `kernel` it is a convolution, and `width` counts its channels."""

    model_config = ConfigDict(frozen=True)

    width: int
    kernel: tuple[int, int] | None = None
    stride: int = 1
    padding: int = 0
    noisy: bool = False
    activation: str = "relu"


class Architecture(BaseModel):
    """`inputs` are the conventions that turn an observation into the first layer's input."""

    model_config = ConfigDict(frozen=True)

    input_shape: tuple[int, ...]
    inputs: dict[str, Any]
    trunk: tuple[Hidden, ...]
    value: tuple[Hidden, ...]
    advantage: tuple[Hidden, ...]
    actions: int
    atoms: int
    support: tuple[float, float]

    @property
    def hidden_layers(self) -> int:
        return len(self.trunk) + len(self.value)

    def conventions(self) -> Conventions:
        conventions = Conventions()
        for name, value in self.inputs.items():
            conventions.read(name, value)
        return conventions


def _noisy(inputs: int, outputs: int, sigma: float) -> NoisyLinear:
    """μ starts as any linear layer's weights do, and σ at `sigma` / √inputs (Fortunato et al. 2018)."""
    layer = NoisyLinear(inputs, outputs)
    nn.init.constant_(layer.weight_sigma, sigma / inputs**0.5)
    nn.init.constant_(layer.bias_sigma, sigma / inputs**0.5)
    return layer


def _stack(name: str, hidden: Sequence[Hidden], x: Tensor, sigma: float) -> tuple[list[Layer], Tensor]:
    layers = []
    for number, one in enumerate(hidden, 1):
        affine: nn.Conv2d | nn.Linear
        if one.kernel:
            affine = nn.Conv2d(x.shape[1], one.width, one.kernel, one.stride, one.padding)
        else:
            affine = _noisy(x.numel(), one.width, sigma) if one.noisy else nn.Linear(x.numel(), one.width)
        layers.append(
            Layer(f"{'conv' if one.kernel else name}{number}", affine, ACTIVATIONS[one.activation]())
        )
        x = layers[-1](x)
    return layers, x


def build(architecture: Architecture, seed: int = 0, sigma: float = 0) -> Chain:
    atoms, streams = architecture.atoms, {}
    with seeded(seed), torch.no_grad():
        trunk, shared = _stack("linear", architecture.trunk, torch.zeros(1, *architecture.input_shape), sigma)
        for name, outputs in ((VALUE, atoms), (ADVANTAGE, atoms * architecture.actions)):
            layers, x = _stack(name, getattr(architecture, name), shared, sigma)
            streams[name] = [*layers, Layer(f"{name}_logits", _noisy(x.numel(), outputs, sigma), None)]
    readout = Readout(atoms, torch.linspace(*architecture.support, atoms))
    return Chain(architecture.input_shape, trunk, streams, readout)


def weights_of(chain: Chain) -> dict[str, np.ndarray]:
    return {name: weights.detach().numpy() for name, weights in chain.named_parameters()}


def layers_of(stack: nn.Module) -> list[Layer]:
    return [layer for layer in stack.children() if isinstance(layer, Layer)]


def stages(chain: Chain) -> list[Stage]:
    """By depth, ending with the output layers."""
    streams = (layers_of(chain.streams[name]) for name in STREAMS if ADVANTAGE in chain.streams)
    return [(layer,) for layer in layers_of(chain.trunk)] + list(zip(*streams, strict=True))


def through(some: Sequence[Stage], x: Tensor, shared: bool = True) -> Tensor:
    """Within the streams, a tensor holds the value's units and then the advantage's.

    `shared` says that `x` comes from the trunk.
    """
    for stage in some:
        widths = [layer.affine.weight.shape[1] for layer in stage]
        inputs = [x] * len(stage) if shared else x.split(widths, dim=1)
        outputs = [layer(part) for layer, part in zip(stage, inputs, strict=True)]
        x, shared = torch.cat(outputs, dim=1), len(stage) == 1
    return x
