"""The fuzzy tiling activation (Pan et al. 2021)."""

import numpy as np
import torch
from torch import Tensor, nn

BINS = 20
BIN_EDGES = np.linspace(-2, 2, BINS + 1).astype(np.float32)


class FTA(nn.Module):
    """(..., units) to (..., units × 20): 1 − u for each bin at a distance u ≤ η, and 0 for the others."""

    edges: Tensor

    def __init__(self, eta: float) -> None:
        super().__init__()
        self.eta = eta
        self.register_buffer("edges", torch.tensor(BIN_EDGES), persistent=False)

    def forward(self, z: Tensor) -> Tensor:
        z = z.unsqueeze(-1)
        distance = torch.relu(self.edges[:-1] - z) + torch.relu(z - self.edges[1:])
        return ((1 - distance) * (distance <= self.eta)).flatten(-2)
