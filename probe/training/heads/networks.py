"""An agent's layer as a function that a head can use: frozen, untrained, or trained along with the head."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from probe.errors import ProbeError
from probe.networks.inputs import prepare
from probe.networks.network import Agent, Shape, failing_as
from probe.networks.traced import move
from probe.networks.translation import translated
from probe.training.heads.inputs import Encode, Scaling, encode_all
from probe.training.heads.settings import FeatureSettings

_SMALL_INPUT = 2048  # values
_SMALL_NETWORK = 4_000_000  # weights, of which each translation holds a copy


def untrained(agent: Agent, seed: int) -> Agent:
    return replace(agent, network=agent.network.untrained(seed))


def _is_worth_translating(module: nn.Module | None, readable: bool) -> bool:
    """Unless it is `readable` or TorchScript, some of its work may be done unseen, in NumPy."""
    if module is None or not (readable or isinstance(module, torch.jit.ScriptModule)):
        return False
    weights = list(module.parameters())
    return all(one.is_cpu for one in weights) and sum(one.numel() for one in weights) <= _SMALL_NETWORK


def frozen_features(agent: Agent, layer: str, device: str = "cpu") -> Encode:
    """What `agent.run` gives for `layer`, up to rounding. A small network runs on ONNX Runtime."""
    network, on_gpu = agent.network, device.startswith("cuda")
    if on_gpu:
        if not network.weights():
            raise ProbeError(f"Only a PyTorch module can be moved to {device}. Use --device cpu.")
        move(network := network.copy(), device)  # so that the user's own module stays where it is
    translates = _is_worth_translating(network.up_to(layer), agent.readable)
    has_small_input = math.prod(network.input_shape) <= _SMALL_INPUT
    onednn: Any = torch.backends.mkldnn
    by_shape: dict[Shape, Encode] = {}

    def forward(inputs: Tensor) -> Tensor:
        inputs, was_enabled = inputs.to(device) if on_gpu else inputs, onednn.enabled
        try:
            # oneDNN takes longer to set up a small convolution than PyTorch's own code takes to compute it.
            onednn.enabled = was_enabled and not has_small_input
            with torch.no_grad(), failing_as("The network failed:"):
                return network.features(inputs, layer)
        finally:
            onednn.enabled = was_enabled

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
        if not agent.network.weights():
            raise ProbeError("Only a PyTorch module can be trained with the head, and this encoder is none.")
        self.network = agent.network.copy()
        self.weights = self.network.module()  # makes them this module's parameters
        move(self.network, "cpu")
        self.float().requires_grad_()
        shape = 2, *agent.network.input_shape
        trial = torch.linspace(0, 1, math.prod(shape)).view(shape)
        with torch.no_grad():
            expected = self(trial)
        found = self(trial)
        if not (found.requires_grad and torch.allclose(found, expected, rtol=1e-3, atol=1e-5)):
            raise ProbeError(f"The network cannot be trained through its layer {layer}. Try another layer.")

    def inputs(self, observations: np.ndarray) -> Tensor:
        return prepare(observations, self.conventions)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.network.features(inputs, self.layer)
        return (features - torch.from_numpy(self.scaling.mean)) * self.scaling.factor

    def train(self, mode: bool = True) -> Self:
        """Does nothing, so that a batch norm keeps the statistics that it came with."""
        return self

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Does nothing. Stable-Baselines3's PPO would draw the weights again through it."""
        return self
