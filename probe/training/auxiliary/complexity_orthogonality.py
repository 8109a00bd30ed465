import torch
from torch import Tensor

from probe.training.auxiliary.base import AuxiliaryLoss, by_activation
from probe.training.auxiliary.batch import Batch
from probe.training.auxiliary.laplacian import orthonormality


class ComplexityOrthogonality(AuxiliaryLoss):
    """CR+O: mean maxₐ|Qᵢₐ − Qⱼₐ| / (‖φᵢ − φⱼ‖ + 1e-8), plus β × `orthonormality` (Eq. 6.2)."""

    defaults = {"weight": by_activation(1e-3, 1.0, 1.0), "beta": by_activation(0.1, 5.0, 5.0)}
    stacks = True

    def forward(self, batch: Batch) -> Tensor:
        states = batch.sample_states()  # independent draws, so each is paired with its neighbour
        features, others = batch.features(torch.cat([states, batch.sample_states()], dim=-1)).chunk(2, dim=-2)
        values = batch.values(states)
        gaps = (values - values.roll(1, dims=-2)).abs().amax(-1)
        distances = torch.linalg.vector_norm(features - features.roll(1, dims=-2), dim=-1)
        # At distance 0 any gap is rounding error, which the division would make enormous.
        slopes = gaps * (distances > 0) / (distances + 1e-8)
        return batch.mean(slopes) + self.settings["beta"] * orthonormality(batch, others)
