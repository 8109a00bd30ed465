import torch
from torch import Tensor

from probe.constants import GAMMA
from probe.training.auxiliary.base import AuxiliaryLoss, by_activation
from probe.training.auxiliary.batch import Batch


class Augmentation(AuxiliaryLoss):
    """No loss of its own: the TD loss, with s and s′ shifted independently."""

    defaults = {"shift_probability": 0.1}
    training_step_sizes = by_activation(1e-4, 1e-4, 1e-4)
    stacks = True
    replaces_td = True

    def forward(self, batch: Batch) -> Tensor:
        probability = self.settings["shift_probability"]
        values = batch.chosen(batch.values(batch.shifted(batch.states, probability)))[..., 0]
        following = batch.values(batch.shifted(batch.next_states, probability), "target").amax(-1)
        return batch.mse(values, torch.where(batch.terminated, 1.0, GAMMA * following))
