"""How each library draws a new network's weights, where that differs from PyTorch's default."""

import math
import re

import torch
from torch import Tensor, nn

# `orthogonal` is PPO's, `unit-rows` torch-ac's, `lecun` that of PFRL and Flax, and `glorot` that of Keras.
SCHEMES = ("pytorch", "orthogonal", "unit-rows", "lecun", "glorot")
PYTORCH, ORTHOGONAL, UNIT_ROWS, LECUN, GLOROT = SCHEMES
HIDDEN_GAIN, POLICY_GAIN, VALUE_GAIN = math.sqrt(2), 0.01, 1.0


def gain_by_name(layer: str) -> float:
    """The orthogonal scheme's gain for a layer, by the names that Stable-Baselines3 gives its heads."""
    if re.search(r"(^|\.)action_net$", layer):
        return POLICY_GAIN
    return VALUE_GAIN if re.search(r"(^|\.)value_net$", layer) else HIDDEN_GAIN


@torch.no_grad()
def redraw(scheme: str, weight: Tensor, bias: Tensor | None, gain: float) -> None:
    """Draw in place a layer that PyTorch has already drawn. `weight` has its outputs first."""
    if scheme == ORTHOGONAL:
        nn.init.orthogonal_(weight, gain)
    elif scheme == UNIT_ROWS and weight.ndim == 2:
        weight.normal_().div_(weight.norm(dim=1, keepdim=True))
    elif scheme == LECUN:
        weight.normal_(0, weight[0].numel() ** -0.5)
    elif scheme == GLOROT:
        nn.init.xavier_uniform_(weight)
    else:
        return
    if bias is not None:
        bias.zero_()
