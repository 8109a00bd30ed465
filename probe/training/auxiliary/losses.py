"""The built-in auxiliary losses. The equations' numbers are those of Miahi (2022)."""

import numpy as np
import torch
from torch import Tensor, nn

from probe.constants import GAMMA
from probe.networks.agent import ACTIONS, mlp
from probe.networks.stacking import Linear, follow, frozen_copy
from probe.tasks.maze import Maze
from probe.training.auxiliary.base import AuxiliaryLoss, Setup, by_activation
from probe.training.auxiliary.batch import Batch

EMBEDDING = 32


class InputReconstruction(AuxiliaryLoss):
    """mean (f(φ(s)) − s)², where f mirrors the encoder (Eq. 2.3)."""

    defaults = {"weight": 1e-4}
    training_step_sizes = by_activation(3e-5, 3e-5, 3e-4)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        height, width = setup.maze.shape
        channels, rows, cols = setup.conv_shape
        self.expand = nn.Sequential(
            Linear(setup.width, channels * rows * cols), nn.ReLU(), nn.Unflatten(-1, (rows, cols, channels))
        )
        self.deconvolve = nn.Sequential(
            nn.ConvTranspose2d(
                16, 32, 4, stride=2, padding=2, output_padding=(1 - height % 2, 1 - width % 2)
            ),
            nn.ReLU(),
            nn.ConvTranspose2d(32, 3, 4, stride=1, padding=1),
        )

    def forward(self, batch: Batch) -> Tensor:
        maps = self.expand(batch.features(batch.states)).movedim(-1, -3)  # channels last in memory is faster
        return batch.mse(self.deconvolve(maps), batch.images(batch.states))


class NextAgentState(AuxiliaryLoss):
    """mean (f(φ, a) − Δφ)² + mean max(0, 1 − ‖f(φ, a) − another transition's Δφ‖²) (Eq. 2.4)."""

    defaults = {"weight": 1e-3}
    training_step_sizes = by_activation(3e-5, 1e-5, 1e-4)
    stacks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = mlp(setup.width, ACTIONS * setup.width)

    def forward(self, batch: Batch) -> Tensor:
        features = batch.features(batch.states)
        change = batch.features(batch.next_states) - features
        predicted = batch.chosen(self.head(features))
        to_another = (predicted - change.roll(change.shape[-2] // 2, dims=-2)).square().sum(-1)
        return batch.mse(predicted, change) + batch.mean((1 - to_another).relu())


class SuccessorFeatures(AuxiliaryLoss):
    """mean (ψ(φ, a) − (1 − γ)·φ̄′ − γ·ψ̄(φ̄′, greedy a′))² (Eq. 2.5), plus a linear prediction of the reward."""

    defaults = {"weight": 1.0, "gamma": 0.99}
    stacks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = mlp(setup.width, ACTIONS * setup.width)
        self.target = frozen_copy(self.head)
        self.reward = Linear(setup.width, ACTIONS)

    def forward(self, batch: Batch) -> Tensor:
        features = batch.features(batch.states)
        successors = batch.mse(
            batch.chosen(self.head(features)), batch.per_period(self._targets, batch.next_states)
        )
        return successors + batch.mse(batch.chosen(self.reward(features)), batch.rewards[..., None])

    def _targets(self, batch: Batch, next_states: Tensor) -> Tensor:
        features = batch.features(next_states, "target")
        greedy = batch.values(next_states, "target").argmax(-1)
        gamma = self.settings["gamma"]
        return (1 - gamma) * features + gamma * batch.chosen(self.target(features), greedy)

    def refresh_targets(self) -> None:
        follow(self.target, self.head)


class Reward(AuxiliaryLoss):
    """mean (f(φ, a) − r)² (Eq. 2.6)."""

    training_step_sizes = by_activation(1e-4, 3e-5, 1e-4)
    stacks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = mlp(setup.width, ACTIONS)

    def forward(self, batch: Batch) -> Tensor:
        return batch.mse(batch.chosen(self.head(batch.features(batch.states))), batch.rewards[..., None])


class Position(AuxiliaryLoss):
    """mean (f(φ) − the agent's row and column, scaled to [−1, 1])² (Eq. 2.7)."""

    defaults = {"weight": 1e-4}
    training_step_sizes = by_activation(1e-4, 1e-4, 3e-4)
    stacks = True
    positions: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = mlp(setup.width, 2)
        scaled = 2 * setup.maze.cells / (np.array(setup.maze.shape) - 1) - 1
        self.register_buffer("positions", torch.tensor(scaled, dtype=torch.float32))

    def forward(self, batch: Batch) -> Tensor:
        return batch.mse(self.head(batch.features(batch.states)), self.positions[batch.states])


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


class TemporalContrast(AuxiliaryLoss):
    """ATC (Stooke et al. 2021): tell each state's near future from the other states' (Eq. 2.9)."""

    defaults = {
        "weight": 1.0,
        "step_size": by_activation(1e-3, 1e-5, 1e-4),
        "momentum": 0.01,
        "offset": 3,
        "shift_probability": 0.1,
        "attach": "representation",
    }
    training_step_sizes = by_activation(3e-4, 3e-5, 1e-4)
    stacks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.on_convolutions = setup.settings["attach"] == "conv"
        self.project = Linear(
            int(np.prod(setup.conv_shape)) if self.on_convolutions else setup.width, EMBEDDING
        )
        self.slow_project = frozen_copy(self.project)
        self.predict = nn.Sequential(Linear(EMBEDDING, 64), nn.ReLU(), Linear(64, EMBEDDING))
        self.bilinear = Linear(EMBEDDING, EMBEDDING, bias=False)

    def forward(self, batch: Batch) -> Tensor:
        return -batch.mean(self._log_likelihoods(batch, *batch.sample_pairs(self.settings["offset"])))

    def _log_likelihoods(self, batch: Batch, now: Tensor, later: Tensor) -> Tensor:
        """(..., n): how surely each state of `now` picks its own among the states of `later`."""
        encode = batch.convolved if self.on_convolutions else batch.features
        now, later = (batch.shifted(states, self.settings["shift_probability"]) for states in (now, later))
        anchors = self.project(encode(now))
        futures = self.slow_project(encode(later, "momentum"))
        logits = self.bilinear(self.predict(anchors) + anchors) @ futures.mT
        return logits.log_softmax(-1).diagonal(dim1=-2, dim2=-1)

    def after_update(self) -> None:
        follow(self.slow_project, self.project, self.settings["momentum"])


class TemporalContrastWithoutShift(TemporalContrast):
    defaults = TemporalContrast.defaults | {"shift_probability": 0.0}


class ConsecutiveTemporalContrast(TemporalContrast):
    """ATC as the thesis's authors ran it: on the convolutions, and within one stretch of experience.

    A state's future has to be told from its neighbours in time, and not from states all over the maze.
    """

    defaults = TemporalContrast.defaults | {"attach": "conv"}

    def forward(self, batch: Batch) -> Tensor:
        now, later, counts = batch.sample_consecutive_pairs(self.settings["offset"])
        totals = (self._log_likelihoods(batch, now, later) * counts).sum(-1)
        return -(totals / counts.sum(-1).clamp(min=1)).sum()


class Augmentation(AuxiliaryLoss):
    """No loss of its own: the TD loss, with s and s′ shifted independently."""

    defaults = {"shift_probability": 0.1}
    training_step_sizes = by_activation(1e-4, 1e-4, 1e-4)
    stacks = True
    replaces_td = True

    def forward(self, batch: Batch) -> Tensor:
        probability = self.settings["shift_probability"]
        values = batch.chosen(batch.values(batch.shifted(batch.states, probability)))[..., 0]
        following = batch.values(batch.shifted(batch.next_states, probability), "target").amax(-1)
        return batch.mse(values, torch.where(batch.terminated, 1.0, GAMMA * following))


def orthonormality(batch: Batch, features: Tensor) -> Tensor:
    """The β term: the mean over i ≠ j of (φᵢ·φⱼ)², less (2/d) × the mean of ‖φ‖²."""
    n, width = features.shape[-2:]
    products = features @ features.mT
    squared_norms = products.diagonal(dim1=-2, dim2=-1)
    between = batch.mean(products.triu(1).square()) * (2 * n / (n - 1))
    return between - batch.mean(squared_norms) * (2 / width)


class Laplacian(AuxiliaryLoss):
    """mean ‖φ(sₜ) − φ(sₜ₊ₖ)‖² with P(k) ∝ γᵏ⁻¹, plus β × `orthonormality` (Eq. 2.10; Wu et al. 2019)."""

    defaults = {"weight": by_activation(0.1, 0.1, 1e-5), "beta": by_activation(1.0, 5.0, 1.0), "gamma": 0.9}
    stacks = True

    def forward(self, batch: Batch) -> Tensor:
        now, later = batch.sample_discounted_pairs(self.settings.get("gamma", 0))
        features = batch.features(torch.cat([now, later, batch.sample_states()], dim=-1))
        first, second, others = features.chunk(3, dim=-2)
        attraction = batch.mse(first, second) * features.shape[-1]
        return attraction + self.settings["beta"] * orthonormality(batch, others)


class DynamicsOrthogonality(Laplacian):
    """DA+O: the Laplacian loss between successive states (Eq. 6.1)."""

    defaults = {"weight": by_activation(1.0, 0.1, 1e-4), "beta": by_activation(5.0, 20.0, 32.0)}


class ComplexityOrthogonality(AuxiliaryLoss):
    """CR+O: mean maxₐ|Qᵢₐ − Qⱼₐ| / (‖φᵢ − φⱼ‖ + 1e-8), plus β × `orthonormality` (Eq. 6.2)."""

    defaults = {"weight": by_activation(1e-3, 1.0, 1.0), "beta": by_activation(0.1, 5.0, 5.0)}
    stacks = True

    def forward(self, batch: Batch) -> Tensor:
        states = batch.sample_states()  # independent draws, so each is paired with its neighbour
        features, others = batch.features(torch.cat([states, batch.sample_states()], dim=-1)).chunk(2, dim=-2)
        values = batch.values(states)
        gaps = (values - values.roll(1, dims=-2)).abs().amax(-1)
        distances = torch.linalg.vector_norm(features - features.roll(1, dims=-2), dim=-1)
        # At distance 0 any gap is rounding error, which the division would make enormous.
        slopes = gaps * (distances > 0) / (distances + 1e-8)
        return batch.mean(slopes) + self.settings["beta"] * orthonormality(batch, others)


LOSSES: dict[str, type[AuxiliaryLoss]] = {
    "ir": InputReconstruction,
    "nas": NextAgentState,
    "sf": SuccessorFeatures,
    "reward": Reward,
    "xy": Position,
    "vf1": VirtualValues1,
    "vf5": VirtualValues5,
    "atc": TemporalContrast,
    "atc-no-aug": TemporalContrastWithoutShift,
    "atc-consecutive": ConsecutiveTemporalContrast,
    "aug": Augmentation,
    "laplacian": Laplacian,
    "da-o": DynamicsOrthogonality,
    "cr-o": ComplexityOrthogonality,
}
