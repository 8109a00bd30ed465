from torch import Tensor

from probe.networks.agent import ACTIONS, mlp
from probe.training.auxiliary.base import AuxiliaryLoss, Setup, by_activation
from probe.training.auxiliary.batch import Batch


class NextAgentState(AuxiliaryLoss):
    """mean (f(φ, a) − Δφ)² + mean max(0, 1 − ‖f(φ, a) − another transition's Δφ‖²) (Eq. 2.4)."""

    defaults = {"weight": 1e-3}
    training_step_sizes = by_activation(3e-5, 1e-5, 1e-4)
    stacks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = mlp(setup.width, ACTIONS * setup.width)

    def forward(self, batch: Batch) -> Tensor:
        features = batch.features(batch.states)
        change = batch.features(batch.next_states) - features
        predicted = batch.chosen(self.head(features))
        to_another = (predicted - change.roll(change.shape[-2] // 2, dims=-2)).square().sum(-1)
        return batch.mse(predicted, change) + batch.mean((1 - to_another).relu())
