from torch import Tensor

from probe.networks.agent import ACTIONS, mlp
from probe.training.auxiliary.base import AuxiliaryLoss, Setup, by_activation
from probe.training.auxiliary.batch import Batch


class Reward(AuxiliaryLoss):
    """mean (f(φ, a) − r)² (Eq. 2.6)."""

    training_step_sizes = by_activation(1e-4, 3e-5, 1e-4)
    stacks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = mlp(setup.width, ACTIONS)

    def forward(self, batch: Batch) -> Tensor:
        return batch.mse(batch.chosen(self.head(batch.features(batch.states))), batch.rewards[..., None])
