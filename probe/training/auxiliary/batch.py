"""What a loss sees at each update. It is the same on every engine."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from probe.constants import BATCH, MAX_SHIFT, SHIFT_SIDE
from probe.errors import ProbeError
from probe.training.run import UNIFORMS_PER_STEP

Which = Literal["online", "target", "momentum"]
Output = Literal["features", "values", "convolved"]
# An engine's networks, as a function of observations (..., n). Only the online one takes a gradient.
Networks = Callable[[Output, Tensor, Which], Tensor]
_TRIES = 4


class MazeTensors(NamedTuple):
    """The maze as tensors: `next_state` by move (4 × state + action), and `images` by state."""

    next_state: Tensor
    images: Tensor
    goal: int


class Replay(NamedTuple):
    """Three rings (..., capacity), and the number of steps that have been stored in them."""

    moves: Tensor
    episodes: Tensor  # by step: the number of its episode
    episode_ends: Tensor  # by episode: its latest step
    steps: Tensor


def render(images: Tensor, observations: Tensor) -> Tensor:
    """(..., 3, height, width): each state's image, moved by its shift with the edge pixels repeating."""
    n_states, _, height, width = images.shape
    shift = (observations // n_states)[..., None]
    down = (shift // SHIFT_SIDE + MAX_SHIFT) % SHIFT_SIDE - MAX_SHIFT
    right = (shift + MAX_SHIFT) % SHIFT_SIDE - MAX_SHIFT
    rows = (torch.arange(height, device=images.device) - down).clamp(0, height - 1)
    cols = (torch.arange(width, device=images.device) - right).clamp(0, width - 1)
    states = (observations % n_states)[..., None, None]
    return images.movedim(1, -1)[states, rows[..., :, None], cols[..., None, :]].movedim(-1, -3).contiguous()


class Batch:
    """The 32 transitions of the TD loss, and the means to encode them and to sample more.

    A state is its number in the maze. In a stack, every tensor has a leading axis of agents.
    """

    def __init__(
        self,
        networks: Networks,
        world: MazeTensors,
        replay: Replay,
        places: Tensor,
        uniforms: Tensor,
        period_tables: dict[object, Tensor] | None = None,
    ) -> None:
        self._networks, self._world, self._replay = networks, world, replay
        self._moves = replay.moves.gather(-1, places).long()
        self._uniforms, self._used = uniforms, 0
        self._period_tables = period_tables
        self._agents = places.numel() // places.shape[-1]

    @cached_property
    def states(self) -> Tensor:
        return self._moves >> 2

    @cached_property
    def actions(self) -> Tensor:
        return self._moves & 3

    @cached_property
    def next_states(self) -> Tensor:
        return self._world.next_state[self._moves]

    @cached_property
    def terminated(self) -> Tensor:
        return self.next_states == self._world.goal

    @cached_property
    def rewards(self) -> Tensor:
        return self.terminated.float()

    def features(self, states: Tensor, network: Which = "online") -> Tensor:
        """(..., n, d)."""
        return self._networks("features", states, network)

    def values(self, states: Tensor, network: Which = "online") -> Tensor:
        """(..., n, 4): the action values."""
        return self._networks("values", states, network)

    def convolved(self, states: Tensor, network: Which = "online") -> Tensor:
        """(..., n, c): the convolutions' flattened output."""
        return self._networks("convolved", states, network)

    def images(self, states: Tensor) -> Tensor:
        """(..., n, 3, height, width), in [-1, 1], of unshifted states."""
        return self._world.images[states]

    def chosen(self, outputs: Tensor, actions: Tensor | None = None) -> Tensor:
        """(..., n, 4 × k) to (..., n, k): each row's block for its action, by default the one taken."""
        blocks = outputs.unflatten(-1, (4, -1))
        index = (self.actions if actions is None else actions)[..., None, None]
        return blocks.gather(-2, index.expand(*blocks.shape[:-2], 1, blocks.shape[-1])).squeeze(-2)

    def mean(self, values: Tensor) -> Tensor:
        """The mean of all entries; in a stack, the sum of the agents' means."""
        return values.sum() / (values.numel() // self._agents)

    def mse(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """`mean` of the squared errors."""
        return functional.mse_loss(predictions, targets, reduction="sum") / (targets.numel() // self._agents)

    def per_period(self, function: Callable[["Batch", Tensor], Tensor], states: Tensor) -> Tensor:
        """`function(batch, states)`, (..., n, k), for a method that uses only target networks.

        Those stand still for a target period, so the fast engines compute it once then, for every state.
        """
        if self._period_tables is None:
            return function(self, states)
        if function not in self._period_tables:
            every_state = torch.arange(len(self._world.images), device=states.device)
            self._period_tables[function] = function(self, every_state.expand(*states.shape[:-1], -1))
        table = self._period_tables[function]
        return table.gather(-2, states[..., None].expand(*states.shape, table.shape[-1]))

    def uniform(self, count: int = BATCH) -> Tensor:
        """(..., count) random numbers in [0, 1) that follow from the run's seed."""
        self._used += count
        if self._used > UNIFORMS_PER_STEP:
            raise ProbeError(f"The losses drew more than {UNIFORMS_PER_STEP} random numbers in one update.")
        return self._uniforms[..., self._used - count : self._used]

    def shifted(self, states: Tensor, probability: float) -> Tensor:
        """With that probability each, the states' images moved by up to four pixels each way."""
        draws = self.uniform(states.shape[-1])
        shifts = (self.uniform(states.shape[-1]) * SHIFT_SIDE**2).long()
        return states + len(self._world.images) * shifts * (draws < probability)

    def sample_states(self) -> Tensor:
        """Another 32 states from the replay buffer."""
        return self._moves_at(self._sample_steps(BATCH)) >> 2

    def sample_pairs(self, offset: int) -> tuple[Tensor, Tensor]:
        """32 pairs of states `offset` steps apart in one episode.

        A first state too near its episode's end is drawn again. After four tries the pair is cut short.
        """
        if offset == 1:
            return self._pairs(self._sample_steps(BATCH), 1)
        tries = self._sample_steps(_TRIES * BATCH)
        reach = self._steps_left(tries).clamp(max=offset).unflatten(-1, (BATCH, _TRIES))
        offsets, best = reach.max(-1, keepdim=True)
        return self._pairs(tries.unflatten(-1, (BATCH, _TRIES)).gather(-1, best)[..., 0], offsets[..., 0])

    def sample_discounted_pairs(self, gamma: float) -> tuple[Tensor, Tensor]:
        """32 pairs of states k steps apart, with P(k) ∝ γᵏ⁻¹ over the rest of the episode."""
        if gamma == 0:
            return self.sample_pairs(1)
        steps = self._sample_steps(BATCH)
        left = self._steps_left(steps)
        tail = 1 - self.uniform() * (1 - gamma ** left.double())
        return self._pairs(steps, torch.minimum(1 + (tail.log() / math.log(gamma)).long(), left))

    def sample_consecutive_pairs(self, offset: int) -> tuple[Tensor, Tensor, Tensor]:
        """32 successive states of the buffer, the state `offset` steps after each, and which pairs count.

        The stretch may run on into later episodes. Only the pairs within its first episode count.
        """
        length, steps = BATCH + offset, self._replay.steps
        stored = steps.clamp(max=self._replay.moves.shape[-1])
        start = steps - stored + (self.uniform(1) * (stored - length + 1).clamp(min=1)).long()
        places = torch.arange(length, device=start.device)
        states = self._moves_at(torch.minimum(start + places, steps - 1)) >> 2
        return states[..., :BATCH], states[..., offset:], places[offset:] < self._steps_left(start)

    def _sample_steps(self, count: int) -> Tensor:
        stored = self._replay.steps.clamp(max=self._replay.moves.shape[-1])
        return self._replay.steps - 1 - (self.uniform(count) * stored).long()

    def _moves_at(self, steps: Tensor) -> Tensor:
        return self._replay.moves.gather(-1, steps % self._replay.moves.shape[-1]).long()

    def _steps_left(self, steps: Tensor) -> Tensor:
        """How many stored transitions of its episode each step has from itself on."""
        capacity = self._replay.moves.shape[-1]
        episodes = self._replay.episodes.gather(-1, steps % capacity).long()
        return self._replay.episode_ends.gather(-1, episodes % capacity) - steps + 1

    def _pairs(self, steps: Tensor, offsets: Tensor | int) -> tuple[Tensor, Tensor]:
        return self._moves_at(steps) >> 2, self._world.next_state[self._moves_at(steps + offsets - 1)]
