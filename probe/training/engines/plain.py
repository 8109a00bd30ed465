"""DQN as one would write it in PyTorch. The other engines are tested and timed against this one."""

import copy
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from probe.constants import ACTION_DRAW, EXPLORE_DRAW, FIRST_BATCH_DRAW, GAMMA, RECENT_EPISODES
from probe.networks.agent import ACTIONS, QNetwork
from probe.networks.stacking import follow, frozen_copy
from probe.training.auxiliary.batch import Batch, Output, Replay, Which, render
from probe.training.engines.objective import Objective, no_momentum, trainable, weighted_sum, world_of
from probe.training.run import DqnRun, Draws, below, start_state


class TorchNetworks:
    """The online, target and momentum networks, as a loss uses them, and their updates.

    Attributes:
        shared: The TD loss's states and features, for the losses that join it, so that they are encoded once.
    """

    shared: tuple[Tensor, Tensor] | None = None

    def __init__(self, online: QNetwork, images: Tensor, objective: Objective, **adam: Any) -> None:
        self.online, self.target = online, frozen_copy(online)
        self.momentum = None if objective.momentum is None else frozen_copy(online)
        self._images, self._objective = images, objective
        self.adams = [
            torch.optim.Adam(trainable([online, *losses]), step_size, **adam)
            for losses, step_size in zip(objective.updates, objective.step_sizes, strict=True)
        ]

    def __call__(self, output: Output, observations: Tensor, which: Which) -> Tensor:
        if (network := getattr(self, which)) is None:
            raise no_momentum()
        if output == "convolved":
            return network.encoder.convolve(render(self._images, observations))
        if self.shared and which == "online" and observations is self.shared[0]:
            features = self.shared[1]
        else:
            features = network.encoder(render(self._images, observations))
        return features if output == "features" else network.head(features)

    def update(self, td_loss: Tensor | None, batch: Batch | None) -> None:
        """Make a step's updates. Only auxiliary losses need the `batch`."""
        terms = [] if td_loss is None else [td_loss]
        for adam, losses in zip(self.adams, self._objective.updates, strict=True):
            terms += [weighted_sum(losses, batch)] if losses and batch else []
            adam.zero_grad()
            sum(terms[1:], terms[0]).backward()
            adam.step()
            terms, self.shared = [], None
        if self.momentum is not None and self._objective.momentum is not None:
            follow(self.momentum, self.online, self._objective.momentum)
        self._objective.after_update()


class PlainDQN:
    def __init__(self, run: DqnRun) -> None:
        self.run, self.world = run, world_of(run)
        self.inputs = self.world.images if run.table is None else torch.tensor(run.table)
        self.objective = Objective([copy.deepcopy(loss) for loss in run.losses], run.step_size)
        self.networks = TorchNetworks(copy.deepcopy(run.network), self.world.images, self.objective)
        self.draws = Draws(run)
        moves, episodes, episode_ends = torch.zeros(3, run.capacity, dtype=torch.long)
        self.replay = Replay(moves, episodes, episode_ends, steps=torch.tensor(0))
        self.state, self.step, self.episode, self.episode_steps = self.draws.first_state, 0, 0, 0
        self.recent: deque[bool] = deque(maxlen=RECENT_EPISODES)

    def advance(self, steps: int) -> None:
        for draws in self.draws.take(steps):
            self._take_step(self._choose_action(draws), draws)
            self._learn(torch.from_numpy(below(draws[FIRST_BATCH_DRAW:], min(self.step, self.run.capacity))))
            if self.step % self.run.target_period == 0:
                follow(self.networks.target, self.networks.online)
                self.objective.refresh_targets()

    @torch.no_grad()
    def _choose_action(self, draws: np.ndarray) -> int:
        if draws[EXPLORE_DRAW] < self.run.epsilon(self.step) * 2**32:
            return int(below(draws[ACTION_DRAW], ACTIONS))
        values = self.networks.online(self.inputs[self.state][None])[0].numpy()
        best = np.flatnonzero(~(values < values.max()))
        return int(best[below(draws[ACTION_DRAW], len(best))])

    def _take_step(self, action: int, draws: np.ndarray) -> None:
        place = self.step % self.run.capacity
        self.replay.moves[place] = 4 * self.state + action
        self.replay.episodes[place] = self.episode
        self.replay.episode_ends[self.episode % self.run.capacity] = self.step
        self.step += 1
        self.replay.steps.fill_(self.step)
        self.episode_steps += 1
        self.state = int(self.run.maze.next_state[self.state, action])
        if self.state == self.run.goal or self.episode_steps == self.run.maze.episode_cap:
            self.recent.append(self.state == self.run.goal)
            self.state, self.episode, self.episode_steps = start_state(self.run, draws), self.episode + 1, 0

    def _td_loss(self, batch: Batch) -> Tensor:
        features = self.networks.online.encoder(self.inputs[batch.states])
        self.networks.shared = batch.states, features
        values = self.networks.online.head(features).gather(1, batch.actions[:, None])[:, 0]
        following = self.networks.target(self.inputs[batch.next_states]).amax(1)
        return functional.mse_loss(values, batch.rewards + GAMMA * following * ~batch.terminated)

    def _learn(self, places: Tensor) -> None:
        uniforms = torch.from_numpy(self.draws.uniforms(1)[0]) if self.run.losses else torch.empty(0)
        batch = Batch(self.networks, self.world, self.replay, places, uniforms)
        self.networks.update(self._td_loss(batch) if self.objective.uses_td else None, batch)

    def successes(self) -> list[bool]:
        return list(self.recent)

    def target_values(self) -> np.ndarray:
        return self.networks.target(self.inputs).numpy()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy().copy() for name, tensor in self.networks.online.state_dict().items()}
