"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018), in plain PyTorch.

The kernels are tested against it, and an encoder that learns with its head runs on it.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from probe.kernels.replay import draw
from probe.kernels.sac import (
    ACTING_NOISE,
    HIGHEST_LOG_STD,
    LOWEST_LOG_STD,
    NEXT_NOISE,
    NOISE,
    PLACE_DRAW,
    RANDOM_ACTION_DRAW,
    fill_normal,
)
from probe.networks.agent import mlp, seeded
from probe.networks.stacking import follow, frozen_copy
from probe.training.heads.compiled import stream_of
from probe.training.heads.plain import PlainLearner
from probe.training.heads.policies import Inputs, Policy, mean_policy, within_bounds
from probe.training.heads.settings import SacSettings

FIRST_TEMPERATURE = 0.1  # for rewards of about 1


class ActorCritic(nn.Module):
    """SAC's new weights, for `width` features and `actions` numbers in an action."""

    def __init__(self, width: int, actions: int, seed: int) -> None:
        super().__init__()
        with seeded(seed):
            self.actor = mlp(width, 2 * actions)
            self.critics = nn.ModuleList(mlp(width + actions, 1) for _ in range(2))
        self.log_temperature = nn.Parameter(torch.tensor([math.log(FIRST_TEMPERATURE)]))


def _values(critics: Iterable[nn.Module], features: Tensor, actions: Tensor) -> Tensor:
    """Shaped (critics, batch)."""
    inputs = torch.cat([features, actions], dim=1)
    return torch.stack([critic(inputs)[:, 0] for critic in critics])


class PlainSac(PlainLearner):
    """SAC. `encoder` turns what `inputs` gives into `width` features, and only the critics train it."""

    rate_name = "learning_rate"
    settings: SacSettings

    def __init__(
        self,
        encoder: nn.Module,
        width: int,
        inputs: Inputs,
        space: Any,
        settings: SacSettings,
        reward_unit: float,
        seed: int,
    ) -> None:
        super().__init__(stream_of(seed), inputs, settings, reward_unit)
        self.space, self.size, self._within_bounds = space, space.low.size, within_bounds(space)
        self.encoder, self.head = encoder, ActorCritic(width, self.size, seed)
        self.followed = nn.ModuleList([encoder, *self.head.critics])
        self.target = frozen_copy(self.followed)
        weights = [*encoder.parameters(), *self.head.parameters()]
        self.optimizer = torch.optim.Adam(weights, settings.learning_rate, fused=True)

    def policy(self) -> Policy:
        return mean_policy(nn.Sequential(self.encoder, self.head.actor), self.inputs, self.space)

    def sample(self, features: Tensor, number: int, column: int) -> tuple[Tensor, Tensor]:
        """The actor's actions and their log-densities, with the noise that `number` and `column` name."""
        noise = torch.empty(len(features), self.size)
        fill_normal(noise.numpy(), self.stream, number, column)
        mean, log_std = self.head.actor(features).chunk(2, dim=1)
        log_std = log_std.clamp(LOWEST_LOG_STD, HIGHEST_LOG_STD)
        unbounded = mean + noise * log_std.exp()
        log_normal = -(noise**2) / 2 - log_std - math.log(2 * math.pi) / 2
        log_slope = 2 * (math.log(2) - unbounded - functional.softplus(-2 * unbounded))  # of tanh
        return unbounded.tanh(), (log_normal - log_slope).sum(dim=1)

    def act(self, observation: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        if step < self.settings.learning_starts:
            draws = [draw(self.stream, step * self.size + j, RANDOM_ACTION_DRAW) for j in range(self.size)]
            action = (np.array(draws) / 2**31 - 1).astype(np.float32)
        else:
            with torch.no_grad():
                actions, _ = self.sample(self.encoder(self.inputs(observation[None])), step, ACTING_NOISE)
            action = self.checked(actions)[0].numpy()
        return action, self._within_bounds(action[None])[0]

    def learn(self, step: int) -> None:
        if step % self.settings.train_freq == 0:
            for _ in range(self.settings.gradient_steps):
                self.update()

    def update(self) -> None:
        """One step of Adam for the critics, the actor and the temperature together."""
        count, head, (target_encoder, *target_critics) = self.settings.batch_size, self.head, self.target
        places = (self.below(len(self.buffer), self.updates * count + i, PLACE_DRAW) for i in range(count))
        inputs, taken, returns, discounts, next_inputs = self.batch(places)
        temperature = head.log_temperature.detach().exp()
        with torch.no_grad():
            actions, log_densities = self.sample(self.encoder(next_inputs), self.updates, NEXT_NOISE)
            lower = _values(target_critics, target_encoder(next_inputs), actions).min(dim=0).values
            wanted = returns + discounts * (lower - temperature * log_densities)
        features = self.encoder(inputs)
        critic_loss = (_values(head.critics, features, taken) - wanted).square().mean(dim=1).sum() / 2

        actions, log_densities = self.sample(features.detach(), self.updates, NOISE)
        head.critics.requires_grad_(False)
        lower = _values(head.critics, features.detach(), actions).min(dim=0).values
        head.critics.requires_grad_(True)
        actor_loss = (temperature * log_densities - lower).mean()

        entropy, wanted_entropy = -log_densities.detach().mean(), -self.size
        self.descend(critic_loss + actor_loss + head.log_temperature[0] * (entropy - wanted_entropy))
        follow(self.target, self.followed, self.settings.tau)
