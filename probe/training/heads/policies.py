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


def greedy_policy(values: Callable[[Tensor], Tensor], inputs: Inputs, space: Any) -> Policy:
    """The action of the discrete `space` that has the highest of `values`."""

    @torch.no_grad()
    def act(observations: np.ndarray) -> np.ndarray:
        return values(inputs(observations)).argmax(dim=1).numpy() + int(space.start)

    return act
