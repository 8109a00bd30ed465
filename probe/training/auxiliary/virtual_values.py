import numpy as np
import torch
from torch import Tensor, nn

from probe.networks.agent import ACTIONS, mlp
from probe.networks.stacking import follow, frozen_copy
from probe.tasks.maze import Maze
from probe.training.auxiliary.base import AuxiliaryLoss, Setup, by_activation
from probe.training.auxiliary.batch import Batch


def landmarks(maze: Maze) -> list[int]:
    """The free cells nearest to the centre and to the four corners."""
    bottom, right = maze.shape[0] - 1, maze.shape[1] - 1
    places = [(bottom / 2, right / 2), (0, 0), (0, right), (bottom, 0), (bottom, right)]
    return [int(np.square(maze.cells - place).sum(axis=1).argmin()) for place in places]


class VirtualValues1(AuxiliaryLoss):
    """Q-learning toward imagined goals, each with its own head: the sum of their TD losses (Eq. 2.8)."""

    defaults = {"weight": 1.0, "gamma": 0.9}
    training_step_sizes = by_activation(1e-4, 3e-5, 3e-4)
    stacks = True
    n_goals = 1

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.goals = landmarks(setup.maze)[: self.n_goals]
        self.heads = nn.ModuleList(mlp(setup.width, ACTIONS) for _ in self.goals)
        self.targets = frozen_copy(self.heads)

    def forward(self, batch: Batch) -> Tensor:
        features = batch.features(batch.states)
        values = batch.chosen(torch.stack([head(features) for head in self.heads], dim=-1).flatten(-2))
        return self.n_goals * batch.mse(values, batch.per_period(self._targets, batch.next_states))

    def _targets(self, batch: Batch, next_states: Tensor) -> Tensor:
        features = batch.features(next_states, "target")
        each = [
            torch.where(next_states == goal, 1.0, self.settings["gamma"] * target(features).amax(-1))
            for goal, target in zip(self.goals, self.targets, strict=True)
        ]
        return torch.stack(each, dim=-1)

    def refresh_targets(self) -> None:
        follow(self.targets, self.heads)


class VirtualValues5(VirtualValues1):
    training_step_sizes = by_activation(1e-4, 1e-4, 3e-4)
    n_goals = 5
