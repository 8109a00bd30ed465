"""Our own maze agents, and their files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from probe.networks.agent import MazeTrunk, QNetwork, seeded, value_head
from probe.networks.threads import one_thread
from probe.store.containers import reading
from probe.store.provenance import digest
from probe.store.weights import export_weights, read_weights, save_weights
from probe.tasks.maze import Maze, network_input, parse_maze

FORMAT = "probe-checkpoint"
Setting = bool | int | float | str


class LossSpec(BaseModel):
    """`source` is a built-in name or `FILE.py:Class`; `code` is a digest of a user's file."""

    model_config = ConfigDict(frozen=True)

    source: str
    settings: dict[str, Setting]
    code: str | None = None


class Spec(BaseModel):
    """A recipe for a representation, with every default filled in. Seeds are its repetitions."""

    model_config = ConfigDict(frozen=True)

    name: str
    activation: Literal["relu", "relu-l", "fta"]
    eta: float
    aux: str
    losses: tuple[LossSpec, ...]
    head: Literal["nonlinear", "linear"]
    step_size: float


def spec_identity(spec: Spec) -> dict[str, Any]:
    """What makes two specs the same. A user's loss counts by its code, wherever the file lies."""
    losses = [loss.model_dump() | {"source": loss.source.rpartition(":")[2]} for loss in spec.losses]
    return spec.model_dump() | {"losses": losses}


def recipe_digest(spec: Spec, maze: Maze, steps: int) -> str:
    """Stands for all that decides an agent's weights but its seed."""
    return digest([spec_identity(spec), maze.text, steps])


class Training(BaseModel):
    """What was asked of the trainer, and what came of it. `history` has a row per logged step."""

    steps: int
    full: bool
    engine: str
    saved_at: int
    converged: bool
    interference: float | None
    history: list[dict[str, int | float | None]]


@dataclass(frozen=True)
class Checkpoint:
    spec: Spec
    seed: int
    maze: Maze
    training: Training
    weights: Mapping[str, np.ndarray]

    @property
    def name(self) -> str:
        return f"{self.spec.name}-s{self.seed}"

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the function that the network computes."""
        return digest([self.spec.activation, self.spec.eta, self.maze.text], self.weights)

    def network(self) -> QNetwork:
        with seeded(0):
            encoder = MazeTrunk(self.maze.shape, self.spec.activation, self.spec.eta)
            network = QNetwork(encoder, value_head(encoder.width, self.spec.head))
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network


def tabulate(network: QNetwork, maze: Maze) -> tuple[np.ndarray, np.ndarray]:
    """Features (states, d) and action values (states, 4)."""
    with torch.no_grad(), one_thread():
        features = network.encoder(torch.from_numpy(network_input(maze.images)))
        return features.numpy(), network.head(features).numpy()


def _description(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "spec": checkpoint.spec.model_dump(mode="json"),
        "seed": checkpoint.seed,
        "maze": checkpoint.maze.text,
        "training": checkpoint.training.model_dump(mode="json"),
    }


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    save_weights(path, FORMAT, _description(checkpoint), checkpoint.weights)


def save_export(checkpoint: Checkpoint, arrays: Mapping[str, np.ndarray], path: Path) -> None:
    export_weights(path, FORMAT, _description(checkpoint), checkpoint.weights, arrays)


def read_checkpoint(path: Path) -> Checkpoint | None:
    """The maze agent in a `.pt` or `.h5` of ours, or None if the file is something else."""
    if (content := read_weights(path, FORMAT)) is None:
        return None
    with reading(path):
        spec, training = Spec(**content["spec"]), Training(**content["training"])
        return Checkpoint(
            spec, int(content["seed"]), parse_maze(content["maze"]), training, content["weights"]
        )
