"""A head that has learned, as a function from observations to actions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probe.training.heads.inputs import Encode, Scaling

Policy = Callable[[np.ndarray], np.ndarray]  # observations (N, ...) to actions (N, ...), as `step` takes them
Inputs = Callable[[np.ndarray], Tensor]  # observations (N, ...) to what a network takes


def scaled_features(encode: Encode, scaling: Scaling) -> Inputs:
    return lambda observations: torch.from_numpy(scaling(encode(observations)))


def greedy_policy(values: Callable[[Tensor], Tensor], inputs: Inputs) -> Policy:
    """The action that has the highest of `values`."""

    @torch.no_grad()
    def act(observations: np.ndarray) -> np.ndarray:
        return values(inputs(observations)).argmax(dim=1).numpy()

    return act


def within_bounds(space: Any) -> Callable[[np.ndarray], np.ndarray]:
    """A function from flat actions within ±1, shaped (N, size), to new ones that lie in the Box `space`."""
    low, high = space.low.astype(float), space.high.astype(float)
    middle, reach, is_whole = low / 2 + high / 2, high / 2 - low / 2, space.dtype.kind != "f"

    def stretch(actions: np.ndarray) -> np.ndarray:
        stretched = np.minimum(np.maximum(middle + reach * actions.reshape(-1, *low.shape), low), high)
        return (stretched.round() if is_whole else stretched).astype(space.dtype)

    return stretch


def mean_policy(actor: Callable[[Tensor], Tensor], inputs: Inputs, space: Any) -> Policy:
    """The action of SAC's `actor` without its noise, in the Box `space`."""

    @torch.no_grad()
    def act(observations: np.ndarray) -> np.ndarray:
        return within_bounds(space)(actor(inputs(observations)).chunk(2, dim=1)[0].tanh().numpy())

    return act
