"""The weights of a stack of losses, kept where the compiled Adam can update them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from probe.kernels.adam import Adam, adam_step
from probe.training.engines.layout import flat_views


class FlatParameters:
    """Makes the parameters views of one vector; their gradients and Adam's two moments likewise."""

    def __init__(self, parameters: Sequence[nn.Parameter], stacked: bool, step_size: float) -> None:
        self._parameters, self._stacked, self._step_size = parameters, stacked, float(step_size)
        self._lay_out([[parameter.data for parameter in parameters]])

    def _flatten(self, like: Sequence[Tensor]) -> tuple[np.ndarray, list[Tensor]]:
        flat, pieces = flat_views([tuple(tensor.shape) for tensor in like])
        views = list(map(torch.from_numpy, pieces))
        # Stacked matrices are transposed in memory, which is how `bmm` gives their gradients.
        return flat, [v.view(v.mT.shape).mT if self._stacked and v.ndim == 3 else v for v in views]

    def _lay_out(self, contents: Sequence[Sequence[Tensor]]) -> None:
        """`contents` has the weights, and may go on with the gradients and the moments."""
        self._flats, self._views = zip(*(self._flatten(contents[0]) for _ in range(4)), strict=True)
        for views, tensors in zip(self._views, contents, strict=False):
            for view, tensor in zip(views, tensors, strict=True):
                view.copy_(tensor)
        for parameter, weights, gradient in zip(self._parameters, *self._views[:2], strict=True):
            parameter.grad = None
            parameter.data = weights
            parameter.grad = gradient

    def step(self, number: int) -> None:
        weights, gradient, first, second = self._flats
        adam_step(Adam(first, second, self._step_size), weights, gradient, number, 0)

    def keep(self, agents: list[int]) -> None:
        self._lay_out([[view[agents] for view in views] for views in self._views])
