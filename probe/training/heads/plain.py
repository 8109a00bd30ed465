"""The head's DQN in plain PyTorch. The kernels are tested against it, and Scratch runs on it."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from probe.constants import ACTION_DRAW, BATCH, EXPLORE_DRAW, FIRST_BATCH_DRAW
from probe.kernels.dqn import Rules
from probe.kernels.replay import draw
from probe.tasks.task import LONGEST_EPISODE
from probe.training.heads.settings import HeadSettings


@dataclass(slots=True)
class Transition:
    """Its target is `n_step_return + discount · max Q(following)`."""

    number: int  # of observations before `observation`
    observation: np.ndarray
    action: int
    following: np.ndarray
    n_step_return: float = 0.0
    discount: float = 1.0


class PlainHead:
    """`network` takes what `inputs` makes of a batch of observations, and gives a value for each action."""

    def __init__(
        self,
        network: nn.Module,
        inputs: Callable[[np.ndarray], torch.Tensor],
        rules: Rules,
        settings: HeadSettings,
        reward_unit: float,
    ) -> None:
        self.network, self.target = network, copy.deepcopy(network)
        self.inputs, self.rules, self.settings, self.reward_unit = inputs, rules, settings, reward_unit
        self.optimizer = torch.optim.Adam(network.parameters(), settings.step_size)
        self.buffer, self.waiting = deque[Transition](), deque[Transition]()
        self.observations = self.updates = 0

    def _below(self, limit: int, step: int, column: int) -> int:
        return int(draw(self.rules.seed, step, column)) * limit >> 32

    def act(self, observation: np.ndarray, actions: int, step: int) -> int:
        final = self.settings.epsilon
        epsilon = max(final, 1 - (1 - final) * step / self.rules.exploration_steps)
        if draw(self.rules.seed, step, EXPLORE_DRAW) < epsilon * 2**32:
            return self._below(actions, step, ACTION_DRAW)
        with torch.no_grad():
            return int(self.network(self.inputs(observation[None])).argmax())

    def remember(self, newest: Transition, reward: float, terminated: bool, truncated: bool) -> None:
        self.waiting.append(newest)
        self.reward_unit = self.reward_unit or abs(reward)
        for transition in self.waiting:
            transition.n_step_return += transition.discount * reward / (self.reward_unit or 1)
            transition.discount *= 0 if terminated else self.settings.gamma
            transition.following = newest.following
        while self.waiting and (terminated or truncated or len(self.waiting) == self.settings.n_step):
            self.buffer.append(self.waiting.popleft())
        self.observations += 2 if truncated and not terminated else 1
        while self.buffer and self.observations - self.buffer[0].number >= self.settings.capacity:
            self.buffer.popleft()

    def update(self, step: int) -> None:
        batch = [self.buffer[self._below(len(self.buffer), step, FIRST_BATCH_DRAW + i)] for i in range(BATCH)]
        with torch.no_grad():
            best = self.target(self.inputs(np.stack([one.following for one in batch]))).max(dim=1).values
            returns, discounts = best.new_tensor([(one.n_step_return, one.discount) for one in batch]).T
        q = self.network(self.inputs(np.stack([one.observation for one in batch])))
        loss = functional.huber_loss(
            q[range(BATCH), [one.action for one in batch]], returns + discounts * best
        )
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.updates += 1
        if self.updates % self.settings.target_period == 0:
            self.target.load_state_dict(self.network.state_dict())

    def steps(self, env: gymnasium.Env, seed: int) -> Iterator[tuple[float, bool]]:
        """Act and learn without end. Yields each step's reward, and whether it ended its episode."""
        assert isinstance(env.action_space, gymnasium.spaces.Discrete)
        actions, first_action = int(env.action_space.n), int(env.action_space.start)
        observation, length = np.array(env.reset(seed=seed)[0]), 0
        for step in count(1):
            action = self.act(observation, actions, step - 1)
            following, reward, terminated, truncated, _ = env.step(first_action + action)
            length += 1
            truncated = truncated or length == LONGEST_EPISODE
            newest = Transition(self.observations, observation, action, np.array(following))
            self.remember(newest, float(reward), terminated, truncated)
            if (
                step >= self.settings.learning_starts
                and step % self.settings.update_period == 0
                and self.buffer
            ):
                self.update(step)
            observation = newest.following
            if terminated or truncated:
                observation, length = np.array(env.reset()[0]), 0
            yield float(reward), terminated or truncated
