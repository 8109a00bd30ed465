"""The head's DQN in plain PyTorch, and what SAC shares with it.

The kernels are tested against it, and an encoder that learns with its head runs on it.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from probe.constants import ACTION_DRAW, BATCH, EXPLORE_DRAW, FIRST_BATCH_DRAW
from probe.encoders.playing import walk
from probe.kernels.dqn import Rules
from probe.kernels.replay import draw
from probe.training.heads.policies import Inputs, Policy, greedy_policy
from probe.training.heads.returns import BAD_REWARD, RunFailure
from probe.training.heads.settings import HeadSettings, ReplaySettings


@dataclass(slots=True)
class Transition:
    """Its target is `n_step_return + discount · the value of following`."""

    number: int  # of observations before `observation`
    observation: np.ndarray
    action: Any
    following: np.ndarray
    n_step_return: float = 0.0
    discount: float = 1.0


class PlainLearner(ABC):
    """Acts in an environment and learns from a replay buffer. `stream` is for `draw`."""

    optimizer: torch.optim.Optimizer
    rate_name: str  # the setting that holds its optimizer's step size

    def __init__(self, stream: int, inputs: Inputs, settings: ReplaySettings, reward_unit: float) -> None:
        self.stream, self.inputs, self.settings, self.reward_unit = stream, inputs, settings, reward_unit
        self.buffer, self.waiting = deque[Transition](), deque[Transition]()
        self.observations = self.updates = 0

    @abstractmethod
    def act(self, observation: np.ndarray, step: int) -> tuple[Any, Any]:
        """The action as the learner remembers it, and as the environment takes it."""

    @abstractmethod
    def learn(self, step: int) -> None:
        """Make the updates that are due after `step` steps."""

    @abstractmethod
    def policy(self) -> Policy:
        """It changes as the learner learns."""

    def below(self, limit: int, step: int, column: int) -> int:
        return int(draw(self.stream, step, column)) * limit >> 32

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

    def batch(self, places: Iterable[int]) -> tuple[Tensor, ...]:
        """The inputs, actions, returns, discounts and next inputs of those transitions."""
        drawn = [self.buffer[place] for place in places]
        return (
            self.inputs(np.stack([one.observation for one in drawn])),
            torch.from_numpy(np.array([one.action for one in drawn])),
            *torch.tensor([(one.n_step_return, one.discount) for one in drawn], dtype=torch.float32).T,
            self.inputs(np.stack([one.following for one in drawn])),
        )

    def checked(self, values: Tensor) -> Tensor:
        if not values.isfinite().all():
            advice = f"Check the observations, or try a lower {self.rate_name}."
            raise RunFailure(f"The network gave NaN or infinite values. {advice}")
        return values

    def descend(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        self.checked(loss).backward()
        self.optimizer.step()
        self.updates += 1

    def steps(self, env: gymnasium.Env, seed: int) -> Iterator[tuple[float, bool]]:
        """Act and learn without end. Yields each step's reward, and whether it ended its episode."""
        number, action = 0, None

        def act(observation: np.ndarray) -> Any:
            nonlocal action
            action, sent = self.act(observation, number)
            return sent

        for number, step in enumerate(walk(env, act, 0, seed), 1):
            if not math.isfinite(step.reward):
                raise RunFailure(BAD_REWARD)
            newest = Transition(self.observations, step.observation, action, step.next_observation)
            self.remember(newest, step.reward, step.terminated, step.truncated)
            if number >= self.settings.learning_starts and self.buffer:
                self.learn(number)
            yield step.reward, step.terminated or step.truncated


class PlainHead(PlainLearner):
    """DQN. `network` takes what `inputs` makes of observations, and values each of the `actions`."""

    rate_name = "step_size"
    settings: HeadSettings

    def __init__(
        self,
        network: nn.Module,
        inputs: Inputs,
        actions: int,
        rules: Rules,
        settings: HeadSettings,
        reward_unit: float,
    ) -> None:
        super().__init__(rules.seed, inputs, settings, reward_unit)
        self.network, self.target, self.actions, self.rules = network, copy.deepcopy(network), actions, rules
        self.optimizer = torch.optim.Adam(network.parameters(), settings.step_size)

    def policy(self) -> Policy:
        return greedy_policy(self.network, self.inputs)

    def act(self, observation: np.ndarray, step: int) -> tuple[int, int]:
        final = self.settings.epsilon
        epsilon = max(final, 1 - (1 - final) * step / self.rules.exploration_steps)
        if draw(self.stream, step, EXPLORE_DRAW) < epsilon * 2**32:
            action = self.below(self.actions, step, ACTION_DRAW)
        else:
            with torch.no_grad():
                action = int(self.network(self.inputs(observation[None])).argmax())
        return action, action

    def learn(self, step: int) -> None:
        if step % self.settings.update_period:
            return
        places = (self.below(len(self.buffer), step, FIRST_BATCH_DRAW + i) for i in range(BATCH))
        inputs, actions, returns, discounts, next_inputs = self.batch(places)
        with torch.no_grad():
            wanted = returns + discounts * self.target(next_inputs).max(dim=1).values
        self.descend(functional.huber_loss(self.network(inputs)[range(BATCH), actions], wanted))
        if self.updates % self.settings.target_period == 0:
            self.target.load_state_dict(self.network.state_dict())
