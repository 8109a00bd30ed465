"""Compiled networks with auxiliary losses in PyTorch. The agents share each call to PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from probe.constants import TARGET_PERIOD
from probe.kernels.adam import Adam, adam_step
from probe.kernels.network import restart
from probe.kernels.training import begin_step, update
from probe.training.auxiliary.batch import Batch, Replay
from probe.training.engines import buffers
from probe.training.engines.bridge import KernelNetworks
from probe.training.engines.compiled import CompiledNetwork
from probe.training.engines.layout import flat_views
from probe.training.engines.objective import Objective, trainable, weighted_sum, world_of
from probe.training.run import DqnRun

_SHARED = ("moves", "episodes", "episode_ends", "batch")  # what the losses read of each agent's experience


class FlatParameters:
    """The losses' weights, gradients and moments as views of flat vectors, for the compiled Adam."""

    def __init__(self, parameters: Sequence[nn.Parameter], stacked: bool, step_size: float) -> None:
        self._parameters, self._stacked, self._step_size = parameters, stacked, float(step_size)
        self._lay_out([[parameter.data for parameter in parameters]])

    def _flatten(self, like: Sequence[Tensor]) -> tuple[np.ndarray, list[Tensor]]:
        flat, pieces = flat_views([tuple(tensor.shape) for tensor in like])
        views = list(map(torch.from_numpy, pieces))
        # Stacked matrices are transposed in memory, which is how `bmm` gives their gradients.
        return flat, [v.view(v.mT.shape).mT if self._stacked and v.ndim == 3 else v for v in views]

    def _lay_out(self, contents: Sequence[Sequence[Tensor]]) -> None:
        """`contents` has the weights, and may go on with the gradients and the moments."""
        self._flats, self._views = zip(*(self._flatten(contents[0]) for _ in range(4)), strict=True)
        for views, tensors in zip(self._views, contents, strict=False):
            for view, tensor in zip(views, tensors, strict=True):
                view.copy_(tensor)
        for parameter, weights, gradient in zip(self._parameters, *self._views[:2], strict=True):
            parameter.grad = None
            parameter.data = weights
            parameter.grad = gradient

    def step(self, number: int) -> None:
        weights, gradient, first, second = self._flats
        adam_step(Adam(first, second, self._step_size), weights, gradient, number, 0)

    def keep(self, agents: list[int]) -> None:
        self._lay_out([[view[agents] for view in views] for views in self._views])


class _Agent(CompiledNetwork):
    def __init__(self, run: DqnRun, objective: Objective) -> None:
        super().__init__(run)
        self.momentum = None if objective.momentum is None else buffers.new_network(run.maze, run.network)
        own = [buffers.new_adam(self.online.weights, size) for size in objective.step_sizes[1:]]
        self.adams = [self.learner.adam, *own]
        self.td_gradient = (
            self.gradient.layers.q if objective.uses_td else np.zeros_like(self.gradient.layers.q)
        )


class CompiledWithLosses:
    """Seeds of one spec. If a loss does not stack, there is one, and tensors have no axis of agents."""

    def __init__(self, runs: Sequence[DqnRun]) -> None:
        self._stacked = all(loss.stacks for loss in runs[0].losses)
        self.objective = Objective.of(runs)
        self.agents = [_Agent(run, self.objective) for run in runs]
        self._world = world_of(runs[0])
        self._heads = [
            FlatParameters(trainable(losses), self._stacked, step_size)
            for losses, step_size in zip(self.objective.updates, self.objective.step_sizes, strict=True)
        ]
        self._period_tables: dict[object, Tensor] = {}
        self._connect()

    def _tensor(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows if self._stacked else rows[0])

    def _connect(self) -> None:
        """Move the agents' replay buffers side by side, where the losses see them as tensors."""
        shared = {name: np.stack([getattr(a.experience, name) for a in self.agents]) for name in _SHARED}
        for i, agent in enumerate(self.agents):
            agent.experience = agent.experience._replace(**{name: rows[i] for name, rows in shared.items()})
        moves, episodes, ends, self._places = map(self._tensor, shared.values())
        self._replay = Replay(moves, episodes, ends, torch.tensor(0))
        self._networks = KernelNetworks(self.agents, self._world.images)

    def advance(self, steps: int) -> None:
        while steps:
            stretch = min(steps, TARGET_PERIOD - self.agents[0].step % TARGET_PERIOD)
            draws = np.stack([agent.draws.take(stretch) for agent in self.agents], axis=1)
            uniforms = np.stack([agent.draws.uniforms(stretch) for agent in self.agents], axis=1)
            for step_draws, step_uniforms in zip(draws, uniforms, strict=True):
                self._step(step_draws, self._tensor(step_uniforms))
            steps -= stretch
            if self.agents[0].step % TARGET_PERIOD == 0:
                for agent in self.agents:
                    agent.refresh_target()
                self.objective.refresh_targets()
                self._period_tables.clear()

    def _step(self, draws: np.ndarray, uniforms: Tensor) -> None:
        for agent, own_draws in zip(self.agents, draws, strict=True):
            begin_step(agent.online, agent.td_gradient, agent.learner, agent.experience, own_draws)
        step = self.agents[0].step
        self._replay.steps.fill_(step)
        batch = Batch(self._networks, self._world, self._replay, self._places, uniforms, self._period_tables)
        for i, (losses, heads) in enumerate(zip(self.objective.updates, self._heads, strict=True)):
            if losses:
                weighted_sum(losses, batch).backward()
                self._networks.give_back_gradients()
                heads.step(step)
            for agent in self.agents:
                update(agent.online, agent.gradient, agent.adams[i], step)
        for agent in self.agents:
            if agent.momentum is not None and (rate := self.objective.momentum) is not None:
                torch.from_numpy(agent.momentum.weights).lerp_(torch.from_numpy(agent.online.weights), rate)
                restart(agent.momentum)
        self.objective.after_update()

    def keep(self, places: list[int]) -> None:
        self.agents = [self.agents[place] for place in places]
        for heads in self._heads:
            heads.keep(places)
        for parameter in self.objective.parameters():
            if not parameter.requires_grad:
                parameter.data = parameter.data[places]
        self._period_tables = {function: table[places] for function, table in self._period_tables.items()}
        self._connect()
