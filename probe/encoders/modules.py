"""Any encoder as a PyTorch module, from an environment's observations to features."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from probe.networks.inputs import ShapeMismatch, prepare
from probe.networks.network import Agent, Shape
from probe.networks.traced import Traced


class EncoderModule(nn.Module):
    """From a batch of observations, as the environment gives them, to features (N, `features_dim`).

    Its weights are frozen until you call `requires_grad_()`, and it stays in evaluation mode.
    """

    def __init__(self, agent: Agent, layer: str) -> None:
        super().__init__()
        self.conventions, self.layer = agent.conventions, layer
        network = agent.network.for_runs(layer, frozen=False)
        if isinstance(network, Traced) and network.weights():  # the user's own module must not be frozen
            network = network.copy()
        self.features_dim = int(np.prod(network.shapes[layer]))
        self.weights, self._networks = network.module(), [network]  # in a list, to register it once
        self.requires_grad_(False).training = False

    def train(self, mode: bool = True) -> Self:
        return self  # its network always runs in evaluation mode

    def _features(self, observations: np.ndarray) -> Tensor:
        weights = list(self.parameters())
        inputs = prepare(observations, self.conventions).to(weights[0].device if weights else "cpu")
        features = self._networks[0].run(inputs, [self.layer])[self.layer]
        width = -1 if inputs.ndim == 4 else self.features_dim  # convolutions take images of other sizes too
        return features.reshape(len(inputs), width).float()

    def _shapes(self) -> list[Shape]:
        """Those that one observation may have. An image may have its channels at either end."""
        shape = () if self.conventions["one-hot"] else self._networks[0].input_shape
        if len(shape) != 3 or not (layout := self.conventions["layout"]):
            return [shape]
        return [shape, (*shape[1:], shape[0]) if layout == "chw" else (shape[2], *shape[:2])]

    def forward(self, observations: Tensor | np.ndarray) -> Tensor:
        given = torch.as_tensor(observations).numpy(force=True)
        try:
            return self._features(given)
        except Exception as error:  # the shape is judged only now, as some networks take others too
            if given.ndim and given.shape[1:] in self._shapes():
                raise
            wanted = " or ".join(str(("N", *shape)).replace("'", "") for shape in self._shapes())
            if self.conventions["resize"] or self.conventions["channels"]:
                wanted += ", after any `resize` and `channels`"
            raise ShapeMismatch(
                f"The encoder takes a batch of N observations, of shape {wanted}, and not {given.shape}."
            ) from error
