"""Many runs as one: batched products, with the mazes and replay buffers on the device.

A step never waits for the device or branches on its values, so that a target period can be one CUDA graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probe.constants import BATCH, DRAWS_PER_STEP, FIRST_BATCH_DRAW, GAMMA, TARGET_PERIOD
from probe.errors import ProbeError
from probe.networks.stacking import follow, stack_modules
from probe.training.auxiliary.batch import Batch, Output, Replay, Which
from probe.training.engines.device_maze import DeviceMazes, below
from probe.training.engines.objective import Objective, world_of
from probe.training.engines.plain import TorchNetworks
from probe.training.run import UNIFORMS_PER_STEP, DqnRun, Draws


class Replayed:
    """Launches `work` as one CUDA graph. It must keep all its state in tensors that it changes in place."""

    def __init__(self, work: Callable[[], None], device: torch.device, capture: bool) -> None:
        self._work, self._device, self._capture = work, device, capture
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if not self._capture:
            self._work()
            return
        with torch.cuda.device(self._device):
            if self._graph is not None:
                self._graph.replay()
                return
            # Capture needs a warm-up on another stream. That does this call's work; capturing does none.
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._work()
            torch.cuda.current_stream().wait_stream(side)
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=side):
                self._work()


class StackedDQN:
    """The runs share a maze, an architecture, a step size and losses; goals, features and seeds vary."""

    def __init__(self, runs: Sequence[DqnRun], device: torch.device) -> None:
        first = runs[0]
        if first.target_period != TARGET_PERIOD:
            raise ProbeError(f"A device takes only a target period of {TARGET_PERIOD}. Use --device cpu.")
        self.world = world_of(first, device)
        self._stacked_losses = all(loss.stacks for loss in first.losses)
        self.objective = Objective.of(runs).to(device)
        self.online = stack_modules([run.network for run in runs]).to(device)
        on_gpu = device.type == "cuda"
        self.networks = TorchNetworks(
            self.online, self.world.images, self.objective, fused=on_gpu, capturable=on_gpu
        )

        self._inputs, self._first_row = _input_table(runs, self.world.images)
        self._draws = [Draws(run) for run in runs]
        self.mazes = DeviceMazes(runs, [draws.first_state for draws in self._draws], self.world.next_state)
        self._period_draws = torch.zeros(
            len(runs), TARGET_PERIOD, DRAWS_PER_STEP, dtype=torch.int32, device=device
        )
        shape = len(runs) if first.losses else 0, TARGET_PERIOD, UNIFORMS_PER_STEP
        self._period_uniforms = torch.zeros(shape, dtype=torch.float64, device=device)
        self._every_state = torch.arange(first.maze.n_states, device=device).expand(len(runs), -1)
        self.target_q = self._values_in_every_state()
        self._period_tables: dict[object, Tensor] = {}
        self._whole_period = Replayed(self._take_period, device, capture=on_gpu and self._stacked_losses)
        self.step = 0
        self.agents = [_Member(self, place) for place in range(len(runs))]

    def advance(self, steps: int) -> None:
        while steps:
            stretch = min(steps, TARGET_PERIOD - self.step % TARGET_PERIOD)
            draws = np.stack([draws.take(stretch) for draws in self._draws]).view(np.int32)
            self._period_draws[:, :stretch].copy_(torch.from_numpy(draws))
            if self.objective.all:
                uniforms = np.stack([draws.uniforms(stretch) for draws in self._draws])
                self._period_uniforms[:, :stretch].copy_(torch.from_numpy(uniforms))
            self.step, steps = self.step + stretch, steps - stretch
            if stretch == TARGET_PERIOD:
                self._whole_period()
                continue
            self._take_steps(stretch)
            if self.step % TARGET_PERIOD == 0:
                self._refresh_targets()

    def keep(self, places: list[int]) -> None:
        """The others ride along, as the graph's shapes are fixed."""
        self.agents = [self.agents[place] for place in places]

    def _take_period(self) -> None:
        self._take_steps(TARGET_PERIOD)
        self._refresh_targets()

    def _take_steps(self, steps: int) -> None:
        for row in range(steps):
            draws = self._period_draws[:, row].long() & 0xFFFFFFFF
            self.mazes.reserve_place()
            places = below(draws[:, FIRST_BATCH_DRAW:], self.mazes.stored())
            states = torch.cat([self.mazes.moves_at(places) >> 2, self.mazes.states[:, None]], dim=1)
            values = self.online(self._inputs[self._first_row + states])  # acting rides in the last row
            self.mazes.act(values[:, BATCH].detach(), draws)
            td_loss = self._td_loss(values[:, :BATCH], places) if self.objective.uses_td else None
            batch = self._batch(places, self._period_uniforms[:, row]) if self.objective.all else None
            self.networks.update(td_loss, batch)

    def _td_loss(self, values: Tensor, places: Tensor) -> Tensor:
        moves = self.mazes.moves_at(places)
        following = self.world.next_state[moves]
        onward = GAMMA * self.target_q.amax(-1).gather(1, following)
        targets = torch.where(following == self.mazes.goals[:, None], 1.0, onward)
        return (values.gather(2, (moves & 3)[..., None])[..., 0] - targets).square().sum() / BATCH

    def _batch(self, places: Tensor, uniforms: Tensor) -> Batch:
        replay = self.mazes.replay
        if self._stacked_losses:
            return Batch(self.networks, self.world, replay, places, uniforms, self._period_tables)
        replay = Replay(replay.moves[0], replay.episodes[0], replay.episode_ends[0], replay.steps)
        return Batch(self._alone, self.world, replay, places[0], uniforms[0], self._period_tables)

    def _alone(self, output: Output, observations: Tensor, which: Which) -> Tensor:
        """The networks of a stack of one, for a loss that knows no axis of agents."""
        return self.networks(output, observations[None], which)[0]

    def _values_in_every_state(self) -> Tensor:
        parts = self._every_state.split(BATCH, dim=1)  # no more memory than a batch takes
        return torch.cat(
            [self.networks.target(self._inputs[self._first_row + part]) for part in parts], dim=1
        )

    def _refresh_targets(self) -> None:
        follow(self.networks.target, self.online)
        self.target_q.copy_(self._values_in_every_state())
        self.objective.refresh_targets()
        self._period_tables.clear()


def _input_table(runs: Sequence[DqnRun], images: Tensor) -> tuple[Tensor, Tensor]:
    """Every distinct input, and the row at which each run's states begin (runs, 1)."""
    tables = {id(run.table): run.table for run in runs if run.table is not None}
    if not tables:
        return images, torch.zeros(len(runs), 1, dtype=torch.long, device=images.device)
    starts = {key: place * len(images) for place, key in enumerate(tables)}
    first_rows = torch.tensor([[starts[id(run.table)]] for run in runs], device=images.device)
    return torch.from_numpy(np.concatenate(list(tables.values()))).to(images.device), first_rows


@dataclass(frozen=True)
class _Member:
    stack: StackedDQN
    place: int

    def successes(self) -> list[bool]:
        return self.stack.mazes.recent_successes(self.place)

    def target_values(self) -> np.ndarray:
        return self.stack.target_q[self.place].cpu().numpy().copy()

    def weights(self) -> dict[str, np.ndarray]:
        stacked = self.stack.online.state_dict()
        return {name: tensor[self.place].cpu().numpy().copy() for name, tensor in stacked.items()}
