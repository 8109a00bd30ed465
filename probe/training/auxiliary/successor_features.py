from torch import Tensor

from probe.networks.agent import ACTIONS, mlp
from probe.networks.stacking import Linear, follow, frozen_copy
from probe.training.auxiliary.base import AuxiliaryLoss, Setup
from probe.training.auxiliary.batch import Batch


class SuccessorFeatures(AuxiliaryLoss):
    """mean (ψ(φ, a) − (1 − γ)·φ̄′ − γ·ψ̄(φ̄′, greedy a′))² (Eq. 2.5), plus a linear prediction of the reward."""

    defaults = {"weight": 1.0, "gamma": 0.99}
    stacks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = mlp(setup.width, ACTIONS * setup.width)
        self.target = frozen_copy(self.head)
        self.reward = Linear(setup.width, ACTIONS)

    def forward(self, batch: Batch) -> Tensor:
        features = batch.features(batch.states)
        successors = batch.mse(
            batch.chosen(self.head(features)), batch.per_period(self._targets, batch.next_states)
        )
        return successors + batch.mse(batch.chosen(self.reward(features)), batch.rewards[..., None])

    def _targets(self, batch: Batch, next_states: Tensor) -> Tensor:
        features = batch.features(next_states, "target")
        greedy = batch.values(next_states, "target").argmax(-1)
        gamma = self.settings["gamma"]
        return (1 - gamma) * features + gamma * batch.chosen(self.target(features), greedy)

    def refresh_targets(self) -> None:
        follow(self.target, self.head)
