"""An agent's layer as a function that a head can use: frozen, untrained, or trained along with the head."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from probe.errors import ProbeError
from probe.networks.chain import Chain, Layer
from probe.networks.inputs import prepare
from probe.networks.network import Agent, Network, Shape, failing_as
from probe.networks.traced import Traced, move
from probe.networks.translation import translated
from probe.training.heads.inputs import Encode, Scaling, encode_all
from probe.training.heads.settings import FeatureSettings

_SMALL_INPUT = 2048  # values
_SMALL_NETWORK = 4_000_000  # weights, of which each translation holds a copy


def untrained(agent: Agent, seed: int) -> Agent:
    return replace(agent, network=agent.network.untrained(seed))


def _layers_up_to(network: Network, layer: str) -> list[Layer]:
    """Empty, unless the network is a chain with that layer in its trunk."""
    trunk = [one for one in network.trunk if isinstance(one, Layer)] if isinstance(network, Chain) else []
    names = [one.name for one in trunk]
    return trunk[: names.index(layer) + 1] if layer in names else []


def _on_gpu(network: Network, device: str) -> Network:
    """A copy, so that the user's own module stays where it is."""
    network = copy.deepcopy(network)
    module = network.module()
    if module is None:
        raise ProbeError(f"Only a PyTorch module can be moved to {device}. Use --device cpu.")
    move(module, device)
    return network


def _is_worth_translating(module: nn.Module | None, readable: bool) -> bool:
    """Unless it is `readable` or TorchScript, some of its work may be done unseen, in NumPy."""
    if module is None or not (readable or isinstance(module, torch.jit.ScriptModule)):
        return False
    weights = list(module.parameters())
    return all(one.is_cpu for one in weights) and sum(one.numel() for one in weights) <= _SMALL_NETWORK


def frozen_features(agent: Agent, layer: str, device: str = "cpu") -> Encode:
    """What `agent.run` gives for `layer`, up to rounding. A small network runs on ONNX Runtime."""
    on_gpu = device.startswith("cuda")
    network = _on_gpu(agent.network, device) if on_gpu else agent.network
    trunk = nn.Sequential(*_layers_up_to(network, layer))
    translates = _is_worth_translating(trunk or network.module(), agent.readable)
    has_small_input = math.prod(network.input_shape) <= _SMALL_INPUT
    onednn: Any = torch.backends.mkldnn
    by_shape: dict[Shape, Encode] = {}

    def forward(inputs: Tensor) -> Tensor:
        inputs, was_enabled = inputs.to(device) if on_gpu else inputs, onednn.enabled
        try:
            # oneDNN takes longer to set up a small convolution than PyTorch's own code takes to compute it.
            onednn.enabled = was_enabled and not has_small_input
            with torch.no_grad(), failing_as("The network failed:"):
                features = trunk(inputs) if trunk else network.run(inputs, [layer])[layer]
        finally:
            onednn.enabled = was_enabled
        return features.reshape(len(inputs), -1).float()

    def prepared(observations: np.ndarray) -> Tensor:
        return prepare(observations, agent.conventions)

    def fastest(batch: np.ndarray) -> Encode:
        if translates:
            if whole := translated(lambda x: forward(prepared(x)), batch):
                return whole
            if rest := translated(lambda x: forward(torch.from_numpy(x)), prepared(batch).numpy()):
                return lambda observations: rest(prepared(observations).numpy())
        return lambda observations: forward(prepared(observations)).numpy(force=True)

    def encode(observations: np.ndarray) -> np.ndarray:
        if observations.shape not in by_shape:
            by_shape[observations.shape] = fastest(observations)
        return by_shape[observations.shape](observations)

    return encode


class TrainableEncoder(nn.Module):
    """A copy of `agent` up to `layer`, whose weights learn with the head.

    Its features are centred and scaled as a frozen encoder's are, by their first values on `observations`.
    """

    def __init__(self, agent: Agent, layer: str, observations: np.ndarray, settings: FeatureSettings) -> None:
        super().__init__()
        self.conventions, self.layer = agent.conventions, layer
        self.scaling = Scaling.fit(encode_all(frozen_features(agent, layer), observations), settings)
        self.features_dim = len(self.scaling.mean)
        self.network = agent.network if agent.network.module() is None else copy.deepcopy(agent.network)
        self.weights = self.network.module()  # makes them this module's parameters
        if self.weights is None:
            raise ProbeError("Only a PyTorch module can be trained with the head, and this encoder is none.")
        move(self.weights, "cpu")
        self.weights.float().requires_grad_()
        trial = torch.linspace(0, 1, 2 * math.prod(agent.network.input_shape)).view(
            2, *agent.network.input_shape
        )
        with torch.no_grad():
            expected = self(trial)
        found = self(trial)
        if not (found.requires_grad and torch.allclose(found, expected, rtol=1e-3, atol=1e-5)):
            raise ProbeError(f"The network cannot be trained through its layer {layer}. Try another layer.")

    def inputs(self, observations: np.ndarray) -> Tensor:
        return prepare(observations, self.conventions)

    def forward(self, inputs: Tensor) -> Tensor:
        if isinstance(self.network, Traced) and torch.is_grad_enabled():
            inputs = inputs.detach().requires_grad_()  # asks for layers that have a gradient
        features = self.network.run(inputs, [self.layer])[self.layer].reshape(len(inputs), -1)
        return (features - torch.from_numpy(self.scaling.mean)) * self.scaling.factor

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Does nothing. Stable-Baselines3's PPO would draw the weights again through it."""
        return self
