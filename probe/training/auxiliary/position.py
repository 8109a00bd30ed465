import numpy as np
import torch
from torch import Tensor

from probe.networks.agent import mlp
from probe.training.auxiliary.base import AuxiliaryLoss, Setup, by_activation
from probe.training.auxiliary.batch import Batch


class Position(AuxiliaryLoss):
    """mean (f(φ) − the agent's row and column, scaled to [−1, 1])² (Eq. 2.7)."""

    defaults = {"weight": 1e-4}
    training_step_sizes = by_activation(1e-4, 1e-4, 3e-4)
    stacks = True
    positions: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = mlp(setup.width, 2)
        scaled = 2 * setup.maze.cells / (np.array(setup.maze.shape) - 1) - 1
        self.register_buffer("positions", torch.tensor(scaled, dtype=torch.float32))

    def forward(self, batch: Batch) -> Tensor:
        return batch.mse(self.head(batch.features(batch.states)), self.positions[batch.states])
