"""Any encoder as a PyTorch module, from an environment's observations to features."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from probe.networks.inputs import prepare
from probe.networks.network import Agent


class EncoderModule(nn.Module):
    """From a batch of observations, as the environment gives them, to features (N, `features_dim`).

    Its weights are frozen until you call `requires_grad_()`, and it stays in evaluation mode.
    """

    def __init__(self, agent: Agent, layer: str) -> None:
        super().__init__()
        self.conventions, self.layer = agent.conventions, layer
        network = agent.network.for_runs(layer, frozen=False)
        self.features_dim = int(np.prod(network.shapes[layer]))
        self.weights, self._networks = network.module(), [network]  # in a list, to register it once
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, observations: Tensor | np.ndarray) -> Tensor:
        given, weights = torch.as_tensor(observations), list(self.parameters())
        inputs = prepare(given.numpy(force=True), self.conventions).to(
            weights[0].device if weights else "cpu"
        )
        # A traced network gives layers with a gradient only for inputs that ask for one.
        inputs.requires_grad_(torch.is_grad_enabled() and any(one.requires_grad for one in weights))
        features = self._networks[0].run(inputs, [self.layer])[self.layer]
        return features.reshape(len(inputs), -1).float()
