"""Runs on the compiled kernels."""

from collections.abc import Sequence

import numpy as np

from probe.constants import BATCH
from probe.kernels.experience import EPISODES, STEP, td_targets
from probe.kernels.head import HeadWeights
from probe.kernels.network import forward, restart
from probe.kernels.training import TrainingState, run_learner
from probe.kernels.transfer import FrozenAgent, refresh_targets, run_frozen
from probe.training.engines import buffers
from probe.training.engines.layout import aligned, fill, flat_views, head_shapes, head_views, layers
from probe.training.run import DqnRun, Draws

_STEPS_AT_ONCE = 2048  # Ctrl-C is heard between calls


class _Compiled:
    def __init__(self, run: DqnRun) -> None:
        self.run = run
        self.draws = Draws(run)
        self.experience = buffers.new_experience(run, self.draws.first_state)
        self._targets = aligned(4 * run.maze.n_states)
        self._batch = np.zeros(BATCH + 1, np.int64), np.zeros(BATCH + 1, np.int64)

    @property
    def step(self) -> int:
        return int(self.experience.clock[STEP])

    def successes(self) -> list[bool]:
        return self.experience.successes[: self.experience.clock[EPISODES]].tolist()


class CompiledHead(_Compiled):
    """A head over frozen features. One that is 0 in every state never gets a gradient, and is left out."""

    def __init__(self, run: DqnRun) -> None:
        super().__init__(run)
        assert run.table is not None
        self._first_weights = buffers.named_arrays(run.network)
        self._alive = np.flatnonzero(run.table.any(axis=0))
        n_states, width = run.maze.n_states, len(self._alive)
        shapes = head_shapes(width, linear=len(run.network.head) == 1)
        (weights, head), (gradient, d_head) = flat_views(shapes), flat_views(shapes)
        self.agent = FrozenAgent(
            weights,
            HeadWeights(*head),
            gradient,
            HeadWeights(*d_head),
            buffers.new_adam(weights, run.step_size),
            buffers.new_slots(n_states, BATCH + 1),
            layers(BATCH + 1, width),
            layers(BATCH + 1, width),
            layers(n_states, width),
            self._targets,
            *self._batch,
            run.target_period,
        )
        self.agent.every_state.features[:, :width] = run.table[:, self._alive]
        first_layer = {"head.0.weight": self._first_weights["head.0.weight"][:, self._alive]}
        fill(head_views(self.agent.head, width), self._first_weights | first_layer)
        refresh_targets(self.agent, self.experience)

    def advance(self, steps: int) -> None:
        for done in range(0, steps, _STEPS_AT_ONCE):
            run_frozen(self.agent, self.experience, self.draws.take(min(_STEPS_AT_ONCE, steps - done)))

    def target_values(self) -> np.ndarray:
        return self.agent.every_state.q.copy()

    def weights(self) -> dict[str, np.ndarray]:
        weights = {name: view.copy() for name, view in head_views(self.agent.head, len(self._alive)).items()}
        first_layer = self._first_weights["head.0.weight"].copy()
        first_layer[:, self._alive] = weights["head.0.weight"]
        return weights | {"head.0.weight": first_layer}


class CompiledNetwork(_Compiled):
    """The whole network: training, Scratch and fine-tuning."""

    def __init__(self, run: DqnRun) -> None:
        super().__init__(run)
        self.online = buffers.new_network(run.maze, run.network)
        self.target = buffers.new_network(run.maze, run.network)
        self.gradient = buffers.new_gradient(self.online)
        self.learner = TrainingState(
            buffers.new_adam(self.online.weights, run.step_size), self._targets, *self._batch
        )
        self.refresh_target()

    def refresh_target(self) -> None:
        """Copy the weights and compute every state, each of which then holds the slot of its own number."""
        self.target.weights[:] = self.online.weights
        restart(self.target)
        forward(self.target, np.arange(self.run.maze.n_states), np.empty(self.run.maze.n_states, np.int64))
        td_targets(self.experience, self.target.layers.q, self._targets)

    def advance(self, steps: int) -> None:
        period = self.run.target_period
        while steps:
            stretch = min(steps, period - self.step % period)
            run_learner(self.online, self.gradient, self.learner, self.experience, self.draws.take(stretch))
            steps -= stretch
            if self.step % period == 0:
                self.refresh_target()

    def target_values(self) -> np.ndarray:
        return self.target.layers.q[: self.run.maze.n_states].copy()

    def weights(self) -> dict[str, np.ndarray]:
        like = self.run.network.state_dict()
        views = buffers.network_views(self.online, like["head.0.weight"].shape[1])
        return {name: view.copy().reshape(like[name].shape) for name, view in views.items()}


class OneByOne:
    def __init__(self, runs: Sequence[DqnRun]) -> None:
        self.agents = [CompiledNetwork(run) if run.table is None else CompiledHead(run) for run in runs]

    def advance(self, steps: int) -> None:
        for agent in self.agents:
            agent.advance(steps)

    def keep(self, places: list[int]) -> None:
        self.agents = [self.agents[place] for place in places]
