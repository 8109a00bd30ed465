"""A network that is cut at a layer, and whose features may be changed in a way that was fitted to them."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from probe.constants import SPARSE, WHITENED, WITH_RAW
from probe.networks.conventions import EMBEDDING, Convention
from probe.networks.fta import FTA
from probe.networks.inputs import flat_observations, prepare
from probe.networks.network import OUTPUT, Agent, Network
from probe.networks.threads import one_thread
from probe.store.provenance import digest

Arrays = Mapping[str, np.ndarray]
_WHITE_LENGTH, _MOST_WHITENED = 4, 1024
_TILED, _TILE_SPREAD, _TILE_ETA = 32, 0.8, 0.2  # as in the thesis, 32 units go into bins of 0.2 from −2 to 2
_ROUNDING = 1e-6  # of the features' length. A direction that varies less holds nothing but rounding
_ROWS_AT_ONCE = 64


class Change(nn.Module):
    """From features (N, d), and the inputs that gave them, to other features. With no `name` they stay."""

    def __init__(self, name: str | None = None, arrays: Arrays | None = None) -> None:
        super().__init__()
        self.name, self.tiles = name, FTA(_TILE_ETA)
        for key, array in (arrays or {}).items():
            self.register_buffer(key, torch.tensor(array, dtype=torch.float32))

    def arrays(self) -> dict[str, np.ndarray]:
        return {key: tensor.numpy(force=True) for key, tensor in self.state_dict().items()}

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        if self.name is None:
            return features
        centre, scale = self.get_buffer("centre"), self.get_buffer("scale")
        if self.name == WITH_RAW:
            return torch.cat([features, (flat_observations(inputs) - centre) * scale], dim=1)
        components = (features - centre) @ scale
        return self.tiles(components.clamp(-2, 2)) if self.name == SPARSE else components


class Adapted(Network):
    """`base` up to `layer`, and then `change`. Its output is those features."""

    def __init__(self, base: Network, layer: str, change: Change) -> None:
        self.base, self.layer, self.change = base, layer, change
        self.input_shape, self.is_recurrent = base.input_shape, base.is_recurrent
        self.default_layer, self.profile = OUTPUT, [OUTPUT]
        weights = base.module()
        self._module = None if weights is None else nn.ModuleList([weights, change])
        with torch.no_grad():
            self.shapes = {OUTPUT: tuple(self.features(torch.zeros(2, *self.input_shape), OUTPUT).shape[1:])}

    def run(self, inputs: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        return {OUTPUT: self.change(self.base.features(inputs, self.layer), inputs)}

    def module(self) -> nn.Module | None:
        return self._module

    def untrained(self, seed: int) -> "Adapted":
        """The change was fitted to the old weights, so it goes with them."""
        return Adapted(self.base.untrained(seed), self.layer, Change())


def _whitening(features: np.ndarray, is_sample: bool) -> tuple[np.ndarray, np.ndarray]:
    """(d, k): the principal directions of centred `features`, each divided by its spread, and which vary.

    A direction can hardly vary in the rows that chose it by chance alone. So half of a sample chooses the
    directions, and each takes the larger of its spreads in the two halves. One that does not vary at all is
    scaled as the first is.
    """
    centred = features - features.mean(axis=0)
    halves = np.array_split(centred, 2) if is_sample else [centred]
    is_short = len(halves[0]) < features.shape[1] <= _MOST_WHITENED
    directions = np.linalg.svd(halves[0], full_matrices=is_short)[2][:_MOST_WHITENED].T
    spreads = np.max([np.sqrt(np.square(half @ directions).mean(axis=0)) for half in halves], axis=0)
    varies = spreads > _ROUNDING * np.linalg.norm(features, axis=1).mean()
    return directions / np.where(varies, spreads, spreads.max() or 1), varies


def _spread(rows: np.ndarray) -> float:
    return float(np.linalg.norm(rows - rows.mean(axis=0), axis=1).mean())


def fit_change(
    name: str | None, agent: Agent, layer: str, observations: np.ndarray, is_sample: bool
) -> Change:
    """To the features of `observations`, which are a sample of a task's, or else all of them."""
    if name is None:
        return Change()
    batches = np.array_split(observations, -(-len(observations) // _ROWS_AT_ONCE))
    with one_thread(), threadpool_limits(1):  # so that every process fits the very same
        features = np.concatenate([agent.run(batch, [layer])[layer] for batch in batches]).astype(float)
        if name == WITH_RAW:  # the raw part weighs as much as the features, and keeps the most zeros
            raw = np.concatenate([flat_observations(prepare(batch, agent.conventions)) for batch in batches])
            scale = (_spread(features) or 1) / (_spread(raw) or 1)
            return Change(name, {"centre": np.median(raw, axis=0), "scale": np.array(scale)})
        matrix, varies = _whitening(features, is_sample)
        if name == WHITENED:
            matrix *= _WHITE_LENGTH / (_spread(features @ matrix) or 1)
        else:  # a tile's edge would turn rounding into a signal
            matrix = (matrix * varies)[:, : np.clip(varies.sum(), 1, _TILED)] * _TILE_SPREAD
    return Change(name, {"centre": features.mean(axis=0), "scale": matrix})


def adapted(agent: Agent, layer: str, change: Change) -> Agent:
    """`agent` as an encoder alone, whose output is the changed features of `layer`."""
    conventions = copy.deepcopy(agent.conventions)
    conventions.settled["output"] = Convention(EMBEDDING, "read")
    fingerprint = digest([agent.fingerprint, layer, change.name], change.arrays())
    return replace(
        agent, network=Adapted(agent.network, layer, change), conventions=conventions, fingerprint=fingerprint
    )
