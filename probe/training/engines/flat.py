"""The weights of a stack of losses, kept where the compiled Adam can update them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from probe.kernels.adam import Adam, adam_step
from probe.training.engines.layout import aligned, padded


class FlatParameters:
    """Makes each parameter, and its gradient, a view of one array that has a row per agent."""

    def __init__(self, parameters: Sequence[nn.Parameter], agents: int | None, step_size: float) -> None:
        """`agents` is the length of the parameters' leading axis, or None if they have no such axis."""
        self._parameters, self._stacked, self._step_size = parameters, agents is not None, float(step_size)
        self._shapes = [parameter.shape[self._stacked :] for parameter in parameters]
        self._starts = np.cumsum([0, *(padded(math.prod(shape)) for shape in self._shapes)]).tolist()
        self._state = aligned(4, agents or 1, self._starts[-1])  # weights, gradient and the two moments
        for parameter, view in zip(parameters, self._views(self._state[0]), strict=True):
            view.copy_(parameter.data)
        self._attach()

    def _views(self, rows: np.ndarray) -> list[Tensor]:
        views = []
        for start, shape in zip(self._starts, self._shapes, strict=False):
            flat = torch.from_numpy(rows)[:, start : start + math.prod(shape)]
            if self._stacked and len(shape) == 2:  # transposed in memory, as `bmm` gives their gradients
                views.append(flat.view(len(rows), *shape[::-1]).mT)
            else:
                views.append(flat.view((len(rows), *shape) if self._stacked else shape))
        return views

    def _attach(self) -> None:
        views = zip(self._parameters, self._views(self._state[0]), self._views(self._state[1]), strict=True)
        for parameter, weights, gradient in views:
            parameter.grad = None
            parameter.data = weights
            parameter.grad = gradient

    def step(self, number: int) -> None:
        weights, gradient, first, second = self._state.reshape(4, self._state[0].size)
        adam_step(Adam(first, second, self._step_size), weights, gradient, number, 0)

    def keep(self, agents: list[int]) -> None:
        kept = aligned(4, len(agents), self._starts[-1])
        kept[...] = self._state[:, agents]
        self._state = kept
        self._attach()
