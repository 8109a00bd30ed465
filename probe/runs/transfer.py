"""Transfer: a new head learns a new goal, over a representation or a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import nn

from probe.constants import NARROW, TRANSFER_STEPS
from probe.encoders.maze_checkpoint import Checkpoint
from probe.encoders.representation import Label, Representation
from probe.errors import ProbeError
from probe.networks.agent import MazeTrunk, QNetwork, seeded, value_head
from probe.networks.threads import one_thread
from probe.tasks.goals import Goal
from probe.tasks.maze import Maze
from probe.training.engines.choice import open_engine
from probe.training.run import DqnRun, check_steps, divergence, log_steps, recent_return, weights_seed
from probe.training.spec import checked_step_size

_SWEEPS = {True: (1e-2, 3e-3, 1e-3, 3e-4, 1e-4), False: (1e-3, 3e-4, 1e-4, 3e-5, 1e-5)}
_DEFAULTS = {True: 1e-3, False: 1e-4}


@dataclass(frozen=True)
class Subject:
    """What is transferred, by name: enough to plan its runs and to find their results."""

    label: Label
    layer: str
    width: int
    kind: str = "representation"
    head: str = "nonlinear"  # the one it was trained with


@dataclass(frozen=True)
class Material:
    """What a subject's runs start from: a `table` to freeze, a `checkpoint` to fine-tune, or neither."""

    maze: Maze
    table: np.ndarray | None = None
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True)
class Protocol:
    """`encoder` is `frozen`, `fine-tuned`, or `trained` from nothing."""

    head: str = "nonlinear"
    encoder: str = "frozen"
    steps: int = TRANSFER_STEPS

    def __post_init__(self) -> None:
        check_steps(self.steps)


class Curve(NamedTuple):
    """The logged returns, or why there are none."""

    returns: list[float] | None
    error: str | None = None


def subject_of(representation: Representation) -> tuple[Subject, Material]:
    label, maze, table = representation.label, representation.maze, representation.table
    if maze is None or table is None:
        raise ProbeError(
            f"{label.name} cannot be transferred: that takes its features in every state of a maze."
        )
    checkpoint = representation.checkpoint
    head = checkpoint.spec.head if checkpoint else "nonlinear"
    return Subject(label, representation.layer, table.shape[1], head=head), Material(maze, table, checkpoint)


def parse_step_sizes(given: str | Sequence[float]) -> str | tuple[float, ...]:
    """`default`, `sweep`, or the numbers."""
    if isinstance(given, str) and given.strip().lower() in ("default", "sweep"):
        return given.strip().lower()
    parts = given.replace(",", " ").split() if isinstance(given, str) else given
    if not len(parts):
        raise ProbeError("No step size is given. Use default, sweep, or numbers such as 3e-4,1e-3.")
    return tuple(dict.fromkeys(map(checked_step_size, parts)))


def step_sizes_for(
    subject: Subject, protocol: Protocol, choice: str | tuple[float, ...]
) -> tuple[float, ...]:
    if not isinstance(choice, str):
        return choice
    narrow = subject.width <= NARROW and protocol.encoder == "frozen"
    return _SWEEPS[narrow] if choice == "sweep" else (_DEFAULTS[narrow],)


def transfer_run(
    subject: Subject, material: Material, protocol: Protocol, step_size: float, seed: int, task: Goal
) -> DqnRun:
    maze = material.maze
    goal = maze.state_at(task.row, task.col)
    with seeded(weights_seed((seed, goal))):
        if protocol.encoder == "frozen":
            encoder: nn.Module = nn.Identity()
        elif material.checkpoint:
            encoder = material.checkpoint.network().encoder
        else:
            encoder = MazeTrunk(maze.shape, str(subject.label.activation))
        network = QNetwork(encoder, value_head(subject.width, protocol.head))
    table = material.table if protocol.encoder == "frozen" else None
    return DqnRun(maze, goal, network, step_size, (seed, goal), table, annealed=protocol.head == "linear")


def learning_curves(runs: Sequence[DqnRun], steps: int, device: str) -> list[Curve]:
    """Advance `runs` together. One that diverges has an error instead of returns."""
    returns: list[list[float]] = [[] for _ in runs]
    errors: list[str | None] = [None] * len(runs)
    with one_thread():
        engine, step = open_engine(runs, device), 0
        for stop in log_steps(steps, fewest=10):
            engine.advance(stop - step)
            step = stop
            for place, agent in enumerate(engine.agents):
                returns[place].append(recent_return(agent.successes()))
                errors[place] = errors[place] or divergence(agent.target_values(), step)
            if all(errors):
                break
    return [Curve(None if error else curve, error) for curve, error in zip(returns, errors, strict=True)]
