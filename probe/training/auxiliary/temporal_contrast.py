import numpy as np
from torch import Tensor, nn

from probe.networks.stacking import Linear, follow, frozen_copy
from probe.training.auxiliary.base import AuxiliaryLoss, Setup, by_activation
from probe.training.auxiliary.batch import Batch

EMBEDDING = 32


class TemporalContrast(AuxiliaryLoss):
    """ATC (Stooke et al. 2021): tell each state's near future from the other states' (Eq. 2.9)."""

    defaults = {
        "weight": 1.0,
        "step_size": by_activation(1e-3, 1e-5, 1e-4),
        "momentum": 0.01,
        "offset": 3,
        "shift_probability": 0.1,
        "attach": "representation",
    }
    training_step_sizes = by_activation(3e-4, 3e-5, 1e-4)
    stacks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.on_convolutions = setup.settings["attach"] == "conv"
        self.project = Linear(
            int(np.prod(setup.conv_shape)) if self.on_convolutions else setup.width, EMBEDDING
        )
        self.slow_project = frozen_copy(self.project)
        self.predict = nn.Sequential(Linear(EMBEDDING, 64), nn.ReLU(), Linear(64, EMBEDDING))
        self.bilinear = Linear(EMBEDDING, EMBEDDING, bias=False)

    def forward(self, batch: Batch) -> Tensor:
        return -batch.mean(self._log_likelihoods(batch, *batch.sample_pairs(self.settings["offset"])))

    def _log_likelihoods(self, batch: Batch, now: Tensor, later: Tensor) -> Tensor:
        """(..., n): how surely each state of `now` picks its own among the states of `later`."""
        encode = batch.convolved if self.on_convolutions else batch.features
        now, later = (batch.shifted(states, self.settings["shift_probability"]) for states in (now, later))
        anchors = self.project(encode(now))
        futures = self.slow_project(encode(later, "momentum"))
        logits = self.bilinear(self.predict(anchors) + anchors) @ futures.mT
        return logits.log_softmax(-1).diagonal(dim1=-2, dim2=-1)

    def after_update(self) -> None:
        follow(self.slow_project, self.project, self.settings["momentum"])


class TemporalContrastWithoutShift(TemporalContrast):
    defaults = TemporalContrast.defaults | {"shift_probability": 0.0}


class ConsecutiveTemporalContrast(TemporalContrast):
    """ATC as the thesis's authors ran it: on the convolutions, and within one stretch of experience.

    A state's future has to be told from its neighbours in time, and not from states all over the maze.
    """

    defaults = TemporalContrast.defaults | {"attach": "conv"}

    def forward(self, batch: Batch) -> Tensor:
        now, later, counts = batch.sample_consecutive_pairs(self.settings["offset"])
        totals = (self._log_likelihoods(batch, now, later) * counts).sum(-1)
        return -(totals / counts.sum(-1).clamp(min=1)).sum()
