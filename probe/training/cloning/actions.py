"""Recorded actions as the targets of a head: classes under cross-entropy, or numbers under squared error."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

_MOST_CLASSES = 1000


class Choices:
    """Each column of `actions` (N, k) is one of the values that occur in any."""

    measure = "likelihood"

    def __init__(self, actions: np.ndarray) -> None:
        self._values, places = np.unique(actions, return_inverse=True)
        self.targets = torch.from_numpy(places.reshape(actions.shape))
        self.width = len(self._values) * actions.shape[1]
        self.loss_by_chance = math.log(len(self._values))

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(1, (len(self._values), -1))

    def losses(self, outputs: Tensor, steps: Tensor) -> Tensor:
        return functional.cross_entropy(self._logits(outputs), self.targets[steps], reduction="none").mean(1)

    def chosen(self, outputs: Tensor) -> np.ndarray:
        return np.asarray(self._values[self._logits(outputs).argmax(1).numpy()])


class Numbers:
    """Each column of `actions` (N, k) is standardised, so that guessing its mean has an error of 1."""

    measure = "error"

    def __init__(self, actions: np.ndarray) -> None:
        self._mean, spread = actions.mean(axis=0, dtype=float), actions.std(axis=0, dtype=float)
        self._spread = np.where(np.ptp(actions, axis=0) > 0, spread, 1)
        self.targets = torch.from_numpy((actions - self._mean) / self._spread).float()
        self.width = actions.shape[1]
        self.loss_by_chance = 2 * float(self.targets.square().mean())  # of another step's action

    def losses(self, outputs: Tensor, steps: Tensor) -> Tensor:
        return (outputs - self.targets[steps]).square().mean(1)

    def chosen(self, outputs: Tensor) -> np.ndarray:
        return np.asarray(outputs.numpy() * self._spread + self._mean)


def without_one_hot(actions: np.ndarray, space: spaces.Space | None) -> np.ndarray:
    """Rows (N, k) that each mark one of k choices, as its number. Any other actions stay as they are."""
    width = actions[0].size if actions.ndim == 2 else 0
    may_be = width > 1 and (space is None or (isinstance(space, spaces.Discrete) and space.n == width))
    is_one_hot = may_be and np.isin(actions, (0, 1)).all() and (actions.sum(axis=1) == 1).all()
    return actions.argmax(axis=1) if is_one_hot else actions


def targets_of(actions: np.ndarray, space: spaces.Space | None) -> Choices | Numbers:
    """Without a `space`, actions are discrete if they are a few whole numbers."""
    flat = without_one_hot(actions, space).reshape(len(actions), -1).astype(float)
    seems_discrete = not (flat % 1).any() and len(np.unique(flat)) <= _MOST_CLASSES
    return (Choices if (seems_discrete if space is None else not isinstance(space, spaces.Box)) else Numbers)(
        flat
    )


def fitted_to(space: spaces.Space, actions: np.ndarray) -> np.ndarray:
    """Flat actions (N, k), as an environment with `space` takes them."""
    actions = actions.reshape(-1, *space.shape or ())
    if isinstance(space, spaces.Box):
        actions = actions.clip(space.low, space.high)
    elif isinstance(space, spaces.MultiDiscrete):
        actions = np.minimum(actions, space.nvec - 1)
    return (actions if np.dtype(space.dtype).kind == "f" else actions.round()).astype(space.dtype)
