"""DQN as one would write it in PyTorch. The other engines are tested and timed against this one."""

import copy
from collections import deque

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from probe.constants import (
    ACTION_DRAW,
    EXPLORE_DRAW,
    FIRST_BATCH_DRAW,
    GAMMA,
    RECENT_EPISODES,
)
from probe.networks.agent import ACTIONS, MazeTrunk, QNetwork
from probe.networks.stacking import follow, frozen_copy
from probe.training.auxiliary.batch import Batch, Replay, Which, render
from probe.training.engines.objective import (
    Objective,
    Uniforms,
    no_momentum,
    trainable,
    weighted_sum,
    world_of,
)
from probe.training.run import DqnRun, Draws, below, start_state


class TorchNetworks:
    """The online, target and momentum networks, as a loss uses them."""

    def __init__(self, online: QNetwork, images: Tensor, with_momentum: bool) -> None:
        self.online, self.target = online, frozen_copy(online)
        self.momentum = frozen_copy(online) if with_momentum else None
        self._images = images

    def _network(self, which: Which) -> QNetwork:
        if (
            network := {"online": self.online, "target": self.target, "momentum": self.momentum}[which]
        ) is None:
            raise no_momentum()
        return network

    def features(self, observations: Tensor, which: Which) -> Tensor:
        return self._network(which).encoder(render(self._images, observations))

    def values(self, observations: Tensor, which: Which) -> Tensor:
        return self._network(which).head(self.features(observations, which))

    def convolved(self, observations: Tensor, which: Which) -> Tensor:
        encoder = self._network(which).encoder
        assert isinstance(encoder, MazeTrunk)
        return encoder.convolve(render(self._images, observations))


class _SharingTheBatch(TorchNetworks):
    """The TD loss's features serve the other losses too, so that the batch is encoded once."""

    shared: tuple[Tensor, Tensor] | None = None

    def features(self, observations: Tensor, which: Which) -> Tensor:
        if self.shared and which == "online" and observations is self.shared[0]:
            return self.shared[1]
        return super().features(observations, which)


class PlainDQN:
    def __init__(self, run: DqnRun) -> None:
        self.run, self.world = run, world_of(run)
        self.inputs = self.world.images if run.table is None else torch.tensor(run.table)
        self.objective = Objective([copy.deepcopy(loss) for loss in run.losses])
        online = copy.deepcopy(run.network)
        self.networks = _SharingTheBatch(online, self.world.images, self.objective.momentum is not None)
        self.adam = torch.optim.Adam(trainable([online, *self.objective.joint]), lr=run.step_size)
        self.own_adams = [
            torch.optim.Adam(trainable([online, loss]), lr=loss.settings["step_size"])
            for loss in self.objective.separate
        ]
        self.draws, self.uniforms = Draws(run), Uniforms(run)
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
        uniforms = torch.from_numpy(self.uniforms.take(1)[0]) if self.run.losses else torch.empty(0)
        batch = Batch(self.networks, self.world, self.replay, places, uniforms)
        loss = self._td_loss(batch) if self.objective.uses_td else torch.tensor(0.0)
        descend(self.adam, loss + weighted_sum(self.objective.joint, batch) if self.objective.joint else loss)
        self.networks.shared = None
        for adam, separate in zip(self.own_adams, self.objective.separate, strict=True):
            descend(adam, weighted_sum([separate], batch))
        if self.networks.momentum is not None and self.objective.momentum is not None:
            follow(self.networks.momentum, self.networks.online, self.objective.momentum)
        self.objective.after_update()

    def successes(self) -> list[bool]:
        return list(self.recent)

    def target_values(self) -> np.ndarray:
        return self.networks.target(self.inputs).numpy()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy().copy() for name, tensor in self.networks.online.state_dict().items()}


def descend(adam: torch.optim.Adam, loss: Tensor) -> None:
    adam.zero_grad()
    loss.backward()
    adam.step()
