"""The `.pt` checkpoints of Unity ML-Agents, for vector observations."""

import math
import re

import numpy as np
import torch

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.normalisation import Statistics, are_declined
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import ACTIONS, LOGITS, OTHER_HEAD, TANH, UNSQUASHED, Conventions
from probe.networks.network import Spread
from probe.networks.roles import natural

_GAUSSIAN = "action_model._continuous_distribution"
_BODY = (r"network_body\.(_body_endoder|linear_encoder)\.seq_layers\.\d+", r"network_body\.lstm\.lstm")
_CLIP = 5.0
_RANGE = 3  # PPO clips its actions at this size, and divides them by it


def _read_statistics(weights: Weights, conventions: Conventions) -> None:
    """Each sensor has its own, which are stored twice. Their `running_variance` is a sum."""
    pattern = r"network_body\.(vector_)?processors\.\d+\.normalizer\.running_mean"
    means = sorted(filter(re.compile(pattern).fullmatch, weights.tensors), key=natural)
    if means and not are_declined(conventions):
        mean, total, steps = (
            [weights.take(name.replace("running_mean", leaf)).double() for name in means]
            for leaf in ("running_mean", "running_variance", "normalization_steps")
        )
        std = np.sqrt(torch.cat([one / count for one, count in zip(total, steps, strict=True)]).numpy())
        Statistics(torch.cat(mean).numpy(), std, _CLIP).settle(conventions, certain=True)
    weights.discard([name for name in weights.tensors if ".normalizer." in name])


def describe(weights: Weights, conventions: Conventions) -> Blueprint | None:
    if not weights.layers(rf"Policy\.{_BODY[0]}"):
        return None
    weights.discard([name for name in weights.tensors if not name.startswith("Policy.")])
    weights.rebase("Policy.")
    weights.discard([name for name in weights.tensors if "." not in name or name.startswith("critic.")])
    _read_statistics(weights, conventions)
    means = weights.layers(rf"{_GAUSSIAN}\.mu")
    branches = weights.layers(r"action_model\._discrete_distribution\.branches\.\d+")
    log_std = weights.take_optional(f"{_GAUSSIAN}.log_sigma")
    weights.join(means + branches, "action_model")
    blueprint = Blueprint("Unity ML-Agents", [*weights.layers(*_BODY), "action_model"], samples=True)
    blueprint.output = OTHER_HEAD if means and branches else ACTIONS if means else LOGITS
    blueprint.unused = weights.layers(rf"{_GAUSSIAN}\.log_sigma")
    conventions.read("activation", "silu")
    conventions.read("output", blueprint.output)
    if blueprint.output == ACTIONS:
        conventions.read("squash", TANH if log_std is None else UNSQUASHED)
    if blueprint.output == ACTIONS and log_std is not None:
        for leaf in ("weight", "bias"):
            weights.tensors[f"action_model.{leaf}"] = weights.tensors[f"action_model.{leaf}"] / _RANGE
        blueprint.limit, blueprint.spread = 1, Spread(log_std.flatten() - math.log(_RANGE))
    return blueprint
