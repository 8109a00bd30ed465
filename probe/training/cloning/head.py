"""A small network that learns to give the demonstrator's actions from frozen features."""

import copy
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor, nn

from probe.networks.agent import seeded
from probe.training.cloning.actions import Choices, Numbers, fitted_to
from probe.training.cloning.demonstrations import Demonstrations
from probe.training.heads.inputs import Encode, Scaling, encode_all
from probe.training.heads.policies import Policy
from probe.training.heads.returns import RunFailure
from probe.training.heads.settings import FeatureSettings

_HELD_OUT = 5  # one episode in so many
_FITTED_ROWS = 2048
_UPDATES_PER_CHECK = 10, 200  # once in each pass over the steps, within these bounds
_MOST_REMEMBERED = 50_000  # frames, while it plays


class CloneSettings(FeatureSettings):
    """Cloning with two hidden layers and Adam.

    Attributes:
        components: Wider features are projected on so many of their principal components. 0 keeps them all.
        frames: How many of the latest frames the head sees, each encoded alone.
        direct: The parts of a dict observation that go straight to the head, with commas between.
        patience: It stops after so many checks of the held-out episodes with no gain.
    """

    step_size: float = Field(default=1e-3, gt=0, le=1)
    hidden: int = Field(default=256, ge=1, le=4096)
    batch_size: int = Field(default=64, ge=1, le=65_536)
    components: int = Field(default=512, ge=0, le=_FITTED_ROWS)
    frames: int = Field(default=1, ge=1, le=16)
    direct: str = ""
    patience: int = Field(default=10, ge=1, le=10**9)

    @property
    def direct_keys(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, self.direct.split(","))))


def split_steps(lengths: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps to learn from with `count` demonstrations, and those that are held out.

    A fifth of all episodes are held out, whatever the `count`. Four fifths of `count` are learned from.
    """
    places = np.repeat(np.random.default_rng(seed).permutation(len(lengths)), lengths)
    learned = count - max(count // _HELD_OUT, 1)
    held = max(len(lengths) // _HELD_OUT, 1)
    return np.flatnonzero(places < learned), np.flatnonzero(places >= len(lengths) - held)


def _projection(features: np.ndarray, settings: CloneSettings) -> Callable[[np.ndarray], np.ndarray]:
    """Fitted to `features`. It centres and scales them, and turns wide ones without stretching any."""
    scaling = Scaling.fit(features, settings)
    if not 0 < settings.components < features.shape[1]:
        return scaling
    basis = torch.svd_lowrank(
        torch.from_numpy(scaling(features)), min(settings.components, len(features)), 1
    )[2]
    return lambda rows: (torch.from_numpy(scaling(rows)) @ basis).numpy()


def _standardiser(values: np.ndarray, norm: float) -> Callable[[np.ndarray], np.ndarray]:
    """Fitted to `values` (N, k), whose columns each have a unit of their own."""
    mean, spread = values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    return lambda rows: ((rows - mean) / spread * norm / math.sqrt(len(mean) or 1)).astype(np.float32)


@dataclass(frozen=True)
class Clone:
    """A head that has learned.

    Attributes:
        held_out: Minus its loss on the held-out steps. Each half of them is scored where the other was best.
    """

    network: nn.Module
    project: Callable[[np.ndarray], np.ndarray]
    standardise: Callable[[np.ndarray], np.ndarray]
    targets: Choices | Numbers
    held_out: float

    def policy(self, encode: Encode, like: np.ndarray, frames: int, space: spaces.Space) -> Policy:
        """For observations of `frames` rows, each a frame `like` that one and then its direct values."""
        known: dict[bytes, np.ndarray] = {}

        @torch.no_grad()
        def act(observations: np.ndarray) -> np.ndarray:
            images, direct = np.split(observations.reshape(len(observations) * frames, -1), [like.size], 1)
            images = images.astype(like.dtype).reshape(-1, *like.shape)
            keys = [hashlib.sha1(image.tobytes()).digest() for image in images]
            if len(known) > _MOST_REMEMBERED:
                known.clear()
            if new := {key: image for key, image in zip(keys, images, strict=True) if key not in known}:
                known.update(
                    zip(new, self.project(encode_all(encode, np.stack([*new.values()]))), strict=True)
                )
            inputs = np.hstack([np.stack([known[key] for key in keys]), self.standardise(direct)])
            outputs = self.network(torch.from_numpy(inputs.reshape(len(observations), -1)))
            return fitted_to(space, self.targets.chosen(outputs))

        return act


def _train(
    network: nn.Module,
    losses: Callable[[Tensor], Tensor],
    learned: Tensor,
    held: Tensor,
    settings: CloneSettings,
    updates: int,
) -> float:
    """Leaves `network` as it was when its loss on the `held` steps was lowest. Returns a fair such loss."""
    optimiser = torch.optim.Adam(network.parameters(), settings.step_size, fused=True)
    period = int(np.clip(len(learned) // settings.batch_size, *_UPDATES_PER_CHECK))
    checks, half = list[list[float]](), -(-len(held) // 2)
    for done in range(0, updates, period):
        for _ in range(min(period, updates - done)):
            optimiser.zero_grad()
            losses(learned[torch.randint(len(learned), (settings.batch_size,))]).mean().backward()
            optimiser.step()
        with torch.no_grad():
            found = losses(held)
        if not found.isfinite().all():
            raise RunFailure("The head diverged. Try a smaller step_size.")
        checks.append([float(part.mean()) for part in (found, found[:half], found[-half:])])
        best, first, second = np.argmin(checks, axis=0)
        if best == len(checks) - 1:
            weights = copy.deepcopy(network.state_dict())
        elif len(checks) - best > settings.patience:
            break
    network.load_state_dict(weights)
    return (checks[second][1] + checks[first][2]) / 2


def clone(
    demonstrations: Demonstrations,
    features: np.ndarray,
    targets: Choices | Numbers,
    count: int,
    settings: CloneSettings,
    updates: int,
    seed: int,
) -> Clone:
    """Learn from `count` of the demonstrations, whose distinct frames have `features` (F, width)."""
    frames, lengths = demonstrations.frames, demonstrations.lengths
    learned, held = split_steps(lengths, count, seed)
    with seeded(seed):
        fitted = learned[torch.randperm(len(learned))[:_FITTED_ROWS].numpy()]
        project = _projection(features[frames[fitted]], settings)
        standardise = _standardiser(demonstrations.direct[learned], settings.feature_norm or 1)
        parts = np.array_split(features, -(-len(features) // _FITTED_ROWS))
        projected = np.concatenate([project(part) for part in parts])
        inputs = torch.from_numpy(np.hstack([projected[frames], standardise(demonstrations.direct)]))
        # An episode's first frame stands for those before it.
        back = np.arange(len(frames))[:, None] - np.arange(settings.frames)[::-1]
        latest = torch.from_numpy(np.maximum(back, np.repeat(demonstrations.starts, lengths)[:, None]))
        network = nn.Sequential(
            *(nn.Linear(settings.frames * inputs.shape[1], settings.hidden), nn.ReLU()),
            *(nn.Linear(settings.hidden, settings.hidden), nn.ReLU()),
            nn.Linear(settings.hidden, targets.width),
        )

        def losses(steps: Tensor) -> Tensor:
            return targets.losses(network(inputs[latest[steps]].flatten(1)), steps)

        loss = _train(network, losses, torch.from_numpy(learned), torch.from_numpy(held), settings, updates)
    return Clone(network, project, standardise, targets, -loss)
