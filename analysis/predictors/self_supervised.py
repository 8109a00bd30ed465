"""Encoders that are trained without rewards, on a random policy's transitions."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from analysis.predictors.agents import training_env
from analysis.predictors.study_file import Recipe
from analysis.predictors.trunk import ATARI_SHAPE, BRIGHTEST, new_trunk
from probe.encoders.playing import walk
from probe.networks.agent import seeded

TRANSITIONS, BATCH, STEP_SIZE = 30_000, 128, 1e-3
DATA_SEED = 200
HIDDEN, PROJECTION = 128, 32
TEMPERATURE, TARGET_RATE = 0.1, 0.01


class Steps(NamedTuple):
    """`states` and `successors` are (N, C, H, W), and `actions` is one-hot, (N, A)."""

    states: Tensor
    actions: Tensor
    successors: Tensor

    def batch(self, rows: Tensor) -> "Steps":
        """Atari's frames are kept as bytes, and become floats only here."""
        states, successors = self.states[rows], self.successors[rows]
        if states.dtype == torch.uint8:
            states, successors = states / BRIGHTEST, successors / BRIGHTEST
        return Steps(states, self.actions[rows], successors)


@lru_cache(maxsize=1)
def random_steps(env_id: str) -> Steps:
    with closing(training_env(env_id)) as env:
        steps = list(islice(walk(env, None, 1, DATA_SEED), TRANSITIONS))
    states, successors = (
        torch.from_numpy(np.stack([getattr(step, name) for step in steps]))
        for name in ("observation", "next_observation")
    )
    return Steps(
        states, functional.one_hot(torch.tensor([int(step.action) for step in steps])).float(), successors
    )


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs))


def _pixels(images: Tensor) -> Tensor:
    """What a decoder has to draw. Of Atari's stack, that is the newest frame."""
    if images.shape[1:] == ATARI_SHAPE:
        images = images[:, -1]
    return images.flatten(1)


class Losses(nn.Module):
    """A method for each loss, with the small networks that they need beside the trunk."""

    def __init__(self, trunk: nn.Module, width: int, steps: Steps) -> None:
        super().__init__()
        pixels, actions = _pixels(steps.states[:1]).numel(), steps.actions.shape[1]
        self.trunk, self.target = trunk, copy.deepcopy(trunk).requires_grad_(False)
        self.decoder, self.next_decoder = _mlp(width, pixels), _mlp(width + actions, pixels)
        self.classifier, self.model = _mlp(2 * width, actions), _mlp(width + actions, width)
        self.projection = nn.Linear(width, PROJECTION)

    def autoencoder(self, batch: Steps) -> Tensor:
        return functional.mse_loss(self.decoder(self.trunk(batch.states)), _pixels(batch.states))

    def next_frame(self, batch: Steps) -> Tensor:
        predicted = self.next_decoder(torch.cat([self.trunk(batch.states), batch.actions], 1))
        return functional.mse_loss(predicted, _pixels(batch.successors))

    def inverse(self, batch: Steps) -> Tensor:
        """Which action led from a state to its successor?"""
        both = torch.cat([self.trunk(batch.states), self.trunk(batch.successors)], 1)
        return functional.cross_entropy(self.classifier(both), batch.actions)

    def _projected(self, batch: Steps) -> tuple[Tensor, Tensor]:
        return self.projection(self.trunk(batch.states)), self.projection(self.trunk(batch.successors))

    def contrast(self, batch: Steps) -> Tensor:
        """InfoNCE: which of the batch's successors is a state's own?"""
        states, successors = map(functional.normalize, self._projected(batch))
        return functional.cross_entropy(states @ successors.T / TEMPERATURE, torch.arange(len(states)))

    def self_predict(self, batch: Steps) -> Tensor:
        """As in SPR: predict the direction of the successor's features in a slowly following copy."""
        with torch.no_grad():
            for slow, fast in zip(self.target.parameters(), self.trunk.parameters(), strict=True):
                slow.lerp_(fast, TARGET_RATE)
        predicted = self.model(torch.cat([self.trunk(batch.states), batch.actions], 1))
        return -functional.cosine_similarity(predicted, self.target(batch.successors)).mean()

    def laplacian(self, batch: Steps) -> Tensor:
        """Graph drawing (Wu et al. 2019): successive states attract, and the dimensions stay orthonormal."""
        states, successors = self._projected(batch)
        overlap = states.T @ states / len(states) - torch.eye(PROJECTION)
        return (states - successors).square().sum(1).mean() / 2 + overlap.square().sum()


def self_supervised_snapshots(recipe: Recipe) -> Iterator[nn.Module]:
    """The trunk after each of the recipe's snapshots."""
    steps, random = random_steps(recipe.env), torch.Generator().manual_seed(recipe.seed)
    trunk = new_trunk(steps.states.shape[1:], recipe.width, recipe.seed)
    with seeded(recipe.seed):
        losses = Losses(trunk, recipe.width, steps)
    loss: Callable[[Steps], Tensor] = getattr(losses, recipe.method.replace("-", "_"))
    optimizer = torch.optim.Adam(losses.parameters(), STEP_SIZE, fused=True)
    for update in range(1, max(recipe.snapshots) + 1):
        rows = torch.randint(len(steps.states), (BATCH,), generator=random)
        optimizer.zero_grad()
        loss(steps.batch(rows)).backward()
        optimizer.step()
        if update in recipe.snapshots:
            yield trunk
