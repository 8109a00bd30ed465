"""Auxiliary losses, one to a file. To write your own, subclass `AuxiliaryLoss`."""

from probe.networks.agent import mlp
from probe.training.auxiliary.augmentation import Augmentation
from probe.training.auxiliary.base import AuxiliaryLoss, Setup
from probe.training.auxiliary.batch import Batch
from probe.training.auxiliary.complexity_orthogonality import ComplexityOrthogonality
from probe.training.auxiliary.dynamics_orthogonality import DynamicsOrthogonality
from probe.training.auxiliary.input_reconstruction import InputReconstruction
from probe.training.auxiliary.laplacian import Laplacian
from probe.training.auxiliary.next_agent_state import NextAgentState
from probe.training.auxiliary.position import Position
from probe.training.auxiliary.reward import Reward
from probe.training.auxiliary.successor_features import SuccessorFeatures
from probe.training.auxiliary.temporal_contrast import (
    ConsecutiveTemporalContrast,
    TemporalContrast,
    TemporalContrastWithoutShift,
)
from probe.training.auxiliary.virtual_values import VirtualValues1, VirtualValues5

__all__ = ["AuxiliaryLoss", "Batch", "Setup", "mlp"]

LOSSES: dict[str, type[AuxiliaryLoss]] = {
    "ir": InputReconstruction,
    "nas": NextAgentState,
    "sf": SuccessorFeatures,
    "reward": Reward,
    "xy": Position,
    "vf1": VirtualValues1,
    "vf5": VirtualValues5,
    "atc": TemporalContrast,
    "atc-no-aug": TemporalContrastWithoutShift,
    "atc-consecutive": ConsecutiveTemporalContrast,
    "aug": Augmentation,
    "laplacian": Laplacian,
    "da-o": DynamicsOrthogonality,
    "cr-o": ComplexityOrthogonality,
}
