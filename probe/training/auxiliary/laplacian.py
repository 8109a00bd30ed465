import torch
from torch import Tensor

from probe.training.auxiliary.base import AuxiliaryLoss, by_activation
from probe.training.auxiliary.batch import Batch


def orthonormality(batch: Batch, features: Tensor) -> Tensor:
    """The β term: the mean over i ≠ j of (φᵢ·φⱼ)², less (2/d) × the mean of ‖φ‖²."""
    n, width = features.shape[-2:]
    products = features @ features.mT
    squared_norms = products.diagonal(dim1=-2, dim2=-1)
    between = batch.mean(products.triu(1).square()) * (2 * n / (n - 1))
    return between - batch.mean(squared_norms) * (2 / width)


class Laplacian(AuxiliaryLoss):
    """mean ‖φ(sₜ) − φ(sₜ₊ₖ)‖² with P(k) ∝ γᵏ⁻¹, plus β × `orthonormality` (Eq. 2.10; Wu et al. 2019)."""

    defaults = {"weight": by_activation(0.1, 0.1, 1e-5), "beta": by_activation(1.0, 5.0, 1.0), "gamma": 0.9}
    stacks = True

    def forward(self, batch: Batch) -> Tensor:
        now, later = batch.sample_discounted_pairs(self.settings.get("gamma", 0))
        features = batch.features(torch.cat([now, later, batch.sample_states()], dim=-1))
        first, second, others = features.chunk(3, dim=-2)
        attraction = batch.mse(first, second) * features.shape[-1]
        return attraction + self.settings["beta"] * orthonormality(batch, others)
