"""Auxiliary losses. To write your own, subclass `AuxiliaryLoss`."""

from probe.networks.agent import mlp
from probe.training.auxiliary.base import AuxiliaryLoss, Setup
from probe.training.auxiliary.batch import Batch
from probe.training.auxiliary.losses import LOSSES

__all__ = ["LOSSES", "AuxiliaryLoss", "Batch", "Setup", "mlp"]
