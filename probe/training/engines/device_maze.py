"""A stack of agents acting in their mazes, and their replay buffers, as tensors changed in place."""

from collections.abc import Sequence

import torch
from torch import Tensor

from probe.constants import ACTION_DRAW, ANNEALING_STEPS, EPSILON, EXPLORE_DRAW, RECENT_EPISODES, START_DRAW
from probe.training.auxiliary.batch import Replay
from probe.training.run import DqnRun


def below(draws: Tensor, limit: Tensor | int) -> Tensor:
    """32-bit draws as integers in [0, limit)."""
    return (draws * limit) >> 32


def _put(rings: Tensor, places: Tensor, values: Tensor) -> None:
    """rings[agent, places[agent]] = values[agent], wrapping around. Either may be one number for all."""
    places, values = (tensor.expand(len(rings))[:, None] for tensor in (places, values))
    rings.scatter_(1, places % rings.shape[1], values.to(rings.dtype))


class DeviceMazes:
    def __init__(self, runs: Sequence[DqnRun], first_states: Sequence[int], next_state: Tensor) -> None:
        def zeros(*shape: int, dtype: torch.dtype = torch.long) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=next_state.device)

        self._run, self._next_state, agents = runs[0], next_state, len(runs)
        self.goals = torch.tensor([run.goal for run in runs], device=next_state.device)
        self.states = torch.tensor(first_states, device=next_state.device)
        self._episodes, self._episode_steps = zeros(agents), zeros(agents)
        self._successes = zeros(agents, RECENT_EPISODES + 1, dtype=torch.bool)  # the extra one is under way
        remembered = self._run.capacity if self._run.losses else 1  # only losses ask about episodes
        self.replay = Replay(
            zeros(agents, self._run.capacity, dtype=torch.int16),
            zeros(agents, remembered, dtype=torch.int32),
            zeros(agents, remembered, dtype=torch.int32),
            zeros(),
        )

    def reserve_place(self) -> None:
        """The transition about to be made may be drawn too: only its action is still unknown."""
        _put(self.replay.moves, self.replay.steps, 4 * self.states)

    def stored(self) -> Tensor:
        return (self.replay.steps + 1).clamp(max=self._run.capacity)

    def moves_at(self, places: Tensor) -> Tensor:
        return self.replay.moves.gather(1, places).long()

    def _choose_actions(self, values: Tensor, draws: Tensor) -> Tensor:
        annealed = (1 - (1 - EPSILON) * self.replay.steps.double() / ANNEALING_STEPS).clamp(min=EPSILON)
        explores = draws[:, EXPLORE_DRAW].double() < (annealed if self._run.annealed else EPSILON) * 2**32
        eligible = ~(values < values.amax(1, keepdim=True)) | explores[:, None]
        passed_over = below(draws[:, ACTION_DRAW], eligible.sum(1))
        return (eligible.cumsum(1) <= passed_over[:, None]).sum(1)

    def act(self, values: Tensor, draws: Tensor) -> None:
        """Take and store one step, from the current states' action `values` (agents, 4)."""
        moves, step = 4 * self.states + self._choose_actions(values, draws), self.replay.steps
        _put(self.replay.moves, step, moves)
        if self._run.losses:
            _put(self.replay.episodes, step, self._episodes)
            _put(self.replay.episode_ends, self._episodes, step)
        step += 1
        self._episode_steps += 1
        following = self._next_state[moves]
        arrived = following == self.goals
        ended = arrived | (self._episode_steps == self._run.maze.episode_cap)
        _put(self._successes, self._episodes, arrived)
        starts = below(draws[:, START_DRAW], self._run.maze.n_states - 1)
        self.states.copy_(torch.where(ended, starts + (starts >= self.goals), following))
        self._episode_steps *= ~ended
        self._episodes += ended

    def recent_successes(self, agent: int) -> list[bool]:
        ring, episodes = self._successes[agent].tolist(), int(self._episodes[agent])
        return [ring[episode % len(ring)] for episode in range(max(0, episodes - RECENT_EPISODES), episodes)]
