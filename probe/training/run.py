"""One DQN run, as every engine receives it, and the random numbers that they all share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from probe.constants import (
    ANNEALING_STEPS,
    BATCH,
    DRAWS_PER_STEP,
    EPSILON,
    LOG_PERIOD,
    MAX_STEPS,
    REPLAY_CAPACITY,
    START_DRAW,
    TARGET_PERIOD,
)
from probe.errors import ProbeError
from probe.networks.agent import QNetwork
from probe.tasks.maze import Maze

if TYPE_CHECKING:
    from probe.training.auxiliary.base import AuxiliaryLoss

DIVERGED_VALUE = 1e6  # true values lie in [0, 1]
UNIFORMS_PER_STEP = 32 * BATCH


@dataclass(frozen=True)
class DqnRun:
    """`network` holds the first weights. With a `table` of frozen features, it is only a head.

    All randomness follows from `stream`: a seed, and what the run is for.
    """

    maze: Maze
    goal: int
    network: QNetwork
    step_size: float
    stream: tuple[int, ...]
    table: np.ndarray | None = None
    annealed: bool = False
    losses: Sequence["AuxiliaryLoss"] = ()
    capacity: int = REPLAY_CAPACITY
    target_period: int = TARGET_PERIOD

    def epsilon(self, step: int) -> float:
        return max(EPSILON, 1 - (1 - EPSILON) * step / ANNEALING_STEPS) if self.annealed else EPSILON


def generator(stream: tuple[int, ...], purpose: str) -> np.random.Generator:
    return np.random.default_rng([*purpose.encode(), len(stream), *stream])


def weights_seed(stream: tuple[int, ...]) -> int:
    return int(generator(stream, "weights").bit_generator.random_raw()) >> 1


def below(draws: np.ndarray, limit: int) -> np.ndarray:
    """32-bit draws as integers in [0, limit)."""
    return (draws.astype(np.int64) * limit) >> 32


def start_state(run: DqnRun, draws: np.ndarray) -> int:
    """Uniform over the states other than the goal."""
    state = int(below(draws[START_DRAW], run.maze.n_states - 1))
    return state + (state >= run.goal)


class Draws:
    """A run's rows of draws. They are the same however many are taken at a time."""

    def __init__(self, run: DqnRun) -> None:
        self._bits = generator(run.stream, "steps").bit_generator
        self._for_losses = generator(run.stream, "losses")
        self.first_state = start_state(run, self.take(1)[0])

    def take(self, steps: int) -> np.ndarray:
        return (
            self._bits.random_raw(steps * DRAWS_PER_STEP // 2).view(np.uint32).reshape(steps, DRAWS_PER_STEP)
        )

    def uniforms(self, steps: int) -> np.ndarray:
        """The losses' random numbers: a stream of their own, so that a loss leaves the DQN's alone."""
        return self._for_losses.random((steps, UNIFORMS_PER_STEP))


def check_steps(steps: int, most: int = MAX_STEPS) -> None:
    if not 1 <= steps <= most:
        raise ProbeError(f"A run takes from 1 to {most:,} steps, not {steps:,}.")


def log_steps(steps: int, fewest: int) -> list[int]:
    """Every 10,000 steps; a run too short for `fewest` such points logs ten evenly spaced ones."""
    if steps >= fewest * LOG_PERIOD:
        return sorted({*range(LOG_PERIOD, steps + 1, LOG_PERIOD), steps})
    return sorted({steps * point // 10 for point in range(1, 11)} - {0})


def recent_return(successes: Sequence[bool]) -> float:
    return sum(successes) / max(len(successes), 1)


def divergence(q_values: np.ndarray, step: int) -> str | None:
    """Why a run with these action values has failed, if it has."""
    largest = np.abs(q_values).max()
    return (
        None if largest < DIVERGED_VALUE else f"diverged by step {step:,} (an action value of {largest:.3g})"
    )
