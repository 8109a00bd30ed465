"""The mean and spread of the observations, which an agent was trained to see them standardised by."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor

from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.conventions import Conventions
from probe.networks.example import Example, stored_layout
from probe.networks.roles import container, words
from probe.store.text import listed

_MEANS = {"mean", "means", "mu", "avg", "shift", "offset"}
_SPREADS = {"std", "stds", "stddev", "sigma", "scale"}
_VARIANCES = {"var", "variance"}
_OF_OBSERVATIONS = {"obs", "ob", "observation", "observations", "input", "normalizer", "normaliser", "scaler"}
_OF_OTHERS = {
    *("critic", "privileged", "value", "teacher", "rnd", "log", "bias", "weight"),
    *("vf", "amp", "disc"),
    *("ret", "return", "returns", "rew", "reward", "rewards", "act", "action", "actions", "adv"),
}
_NO_STATISTICS = {"weight", "w", "bias", "range"}  # a noisy layer's, and the bounds of the actions
_RSL_RL_EPSILON = 0.01
_OF_A_LIBRARY = re.compile(r"(\._mean|(running_mean_std(\.\w+)?|_preprocessor)\.running_mean)$")
_UNCLIPPED = 1e30


class Statistics(NamedTuple):
    """The network sees (observation − mean) / std, clipped to ±clip: one bound, one per value, or none."""

    mean: np.ndarray
    std: np.ndarray
    clip: float | np.ndarray | None = None

    def settle(self, conventions: Conventions, certain: bool) -> None:
        if not (np.isfinite(self.mean).all() and np.isfinite(self.std).all() and (self.std > 0).all()):
            raise ProbeError(
                "Its observation statistics are NaN, infinite or of zero spread. "
                "To leave them out, use --assume statistics=none."
            )
        settle = conventions.read if certain else conventions.assume
        for name, values in (("mean", self.mean), ("std", self.std)):
            values = values[0] if values.ndim == 4 else values
            if values.ndim == 3 and stored_layout(values.shape) == "hwc":
                values = values.transpose(2, 0, 1)
            settle(name, values.ravel().tolist())
        if isinstance(self.clip, np.ndarray):
            settle("clip", self.clip.clip(max=_UNCLIPPED).tolist())
        elif self.clip and math.isfinite(self.clip):
            settle("clip", self.clip)


def are_declined(conventions: Conventions) -> bool:
    """Whether the user has said that the network takes its observations as they are."""
    return "statistics" in conventions.given and conventions.assume("statistics", None).lower() == "none"


def _owner(name: str) -> list[str]:
    """The same for the mean and for the spread of one thing."""
    return [word for word in words(name) if word not in _MEANS | _SPREADS | _VARIANCES]


def _pairs(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The name of each mean, and of its standard deviation or else its variance."""
    leaves = {name: set(words(name.rpartition(".")[2])) for name in tensors}
    spreads = [name for kind in (_SPREADS, _VARIANCES) for name in tensors if leaves[name] & kind]
    pairs: dict[str, str] = {}
    for mean in tensors:
        is_batch_norm = any(
            f"{container(mean)}.{leaf}" in tensors for leaf in ("num_batches_tracked", "weight", "ra_var")
        )
        if leaves[mean] & _MEANS and not leaves[mean] & _NO_STATISTICS and not is_batch_norm:
            for spread in spreads:
                alike = container(spread) == container(mean) and _owner(spread) == _owner(mean)
                if alike and spread != mean and tensors[spread].shape == tensors[mean].shape:
                    pairs.setdefault(mean, spread)
    return pairs


def _statistics(tensors: Mapping[str, Tensor], mean: str, spread: str) -> Statistics:
    values = tensors[spread].detach().double().numpy()
    clip = 10.0 if "rms" in words(mean) else None  # as the libraries that use this name do
    if spread.endswith("._std"):
        std = values + _RSL_RL_EPSILON
    elif "running_mean_std" in mean:  # rl_games and Sample Factory
        std, clip = np.sqrt(values + 1e-5), 5.0
    elif "_preprocessor." in mean:  # skrl
        std, clip = np.sqrt(values) + 1e-8, 5.0
    elif set(words(spread.rpartition(".")[2])) & _VARIANCES:
        std = np.sqrt(values + 1e-8)
    else:
        std = np.maximum(values, 1e-8)
    return Statistics(tensors[mean].detach().double().numpy(), std, clip)


def use_stored(
    weights: Weights, conventions: Conventions, example: Example | None, were_used: bool | None = None
) -> dict[str, str]:
    """Take any statistics out of `weights`, and settle those of the observations. Returns the doubts.

    `were_used` is what the run's settings say. It settles only statistics of unknown libraries.
    """
    tensors = weights.tensors | weights.loose
    pairs = _pairs(tensors)
    beside = [
        name
        for name in weights.tensors
        for mean, spread in pairs.items()
        if name in (mean, spread)
        or (container(name) == container(mean) and set(words(name)[-1:]) & {"count", "n", *_VARIANCES})
    ]
    sizes = {weights.shape(layer)[1] for layer in weights.layers()}
    if example:
        sizes = {math.prod(example.shape), *example.shape[::2]}
    ours = [mean for mean in pairs if not set(words(mean)) & _OF_OTHERS]
    usable = [mean for mean in ours if tensors[mean].numel() in sizes]
    weights.discard(list(dict.fromkeys(beside)))
    if are_declined(conventions) or {"mean", "std"} <= conventions.given.keys():
        return {}
    if were_used is False and not any(map(_OF_A_LIBRARY.search, usable)):
        return {}
    if not usable:
        suspects = ours or [
            name
            for name in weights.loose
            if set(words(name)) & _OF_OBSERVATIONS
            and set(words(name)) & {*_MEANS, *_SPREADS, *_VARIANCES, "min", "max", "rms", "norm", "stats"}
            and not set(words(name)) & _OF_OTHERS
        ]
        if not suspects:
            return {}
        return {
            "mean": f"{listed(suspects, 3)} may standardise its observations, but could not be used. "
            "If so, give them with --assume mean=... --assume std=..."
        }
    mean = max(usable, key=lambda name: bool(set(words(name)) & _OF_OBSERVATIONS))
    statistics, certain = _statistics(tensors, mean, pairs[mean]), bool(_OF_A_LIBRARY.search(mean))
    statistics.settle(conventions, certain)
    if np.abs(statistics.mean).max() > 1:  # they are of undivided pixels, if of pixels at all
        conventions.assume("scale", 1)
    weights.set_aside[:] = [name for name in weights.set_aside if name not in (mean, pairs[mean])]
    if certain:
        return {}
    clipped = f"clipped at {conventions['clip']:g}" if conventions["clip"] else "not clipped"
    return {
        "mean": f"observations are standardised with its {mean} and {pairs[mean]}, and {clipped}, which is a "
        "guess from their names. Change that with --assume clip=N or --assume statistics=none"
    }
