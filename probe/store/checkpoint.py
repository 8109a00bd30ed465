"""Our own agents on disk: `NAME.pt`, and `NAME.h5` for reading without PyTorch."""

import io
import json
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from probe.envs.maze import Maze, parse_maze
from probe.errors import ProbeError
from probe.networks.agent import Encoder, QNetwork, seeded, value_head
from probe.store.atomic import write_bytes
from probe.store.containers import container_of, reading
from probe.store.provenance import FORMAT_VERSION, check_version, digest, library_versions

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
            encoder = Encoder(self.maze.shape, self.spec.activation, self.spec.eta)
            network = QNetwork(encoder, value_head(encoder.width, self.spec.head))
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network


def _description(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "spec": checkpoint.spec.model_dump(mode="json"),
        "seed": checkpoint.seed,
        "maze": checkpoint.maze.text,
        "training": checkpoint.training.model_dump(mode="json"),
        "versions": library_versions(),
    }


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    weights = {name: torch.tensor(array) for name, array in checkpoint.weights.items()}
    content = io.BytesIO()
    torch.save(
        {"format": FORMAT, "format_version": FORMAT_VERSION, **_description(checkpoint), "weights": weights},
        content,
    )
    write_bytes(path, content.getvalue())


def save_export(checkpoint: Checkpoint, arrays: Mapping[str, np.ndarray], path: Path) -> None:
    content = io.BytesIO()  # HDF5 does not recover from a full disk, so it never sees the disk
    with h5py.File(content, "w") as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
        for name, value in _description(checkpoint).items():
            file.attrs[name] = json.dumps(value)
        for name, array in checkpoint.weights.items():
            file.create_dataset(f"weights/{name}", data=array, fletcher32=True)
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip", fletcher32=True)
    write_bytes(path, content.getvalue())


def _read_export(path: Path) -> dict[str, Any] | None:
    with h5py.File(path, "r", locking=False) as file:
        if file.attrs.get("format") != FORMAT:
            return None
        check_version(path, file.attrs.get("format_version"))
        content = {name: json.loads(file.attrs[name]) for name in ("spec", "seed", "maze", "training")}
        return content | {"weights": {name: data[()] for name, data in file["weights"].items()}}


def _read_torch(path: Path) -> dict[str, Any] | None:
    with zipfile.ZipFile(path) as archive:
        description = next(member for member in archive.namelist() if member.endswith("/data.pkl"))
        if FORMAT.encode() not in archive.read(description):
            return None
        if damaged := archive.testzip():  # torch.load does not check the archive's checksums
            raise zipfile.BadZipFile(f"wrong checksum of {damaged}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        return None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        return None
    check_version(path, content.get("format_version"))
    return content | {"weights": {name: tensor.numpy() for name, tensor in content["weights"].items()}}


def read_checkpoint(path: Path) -> Checkpoint | None:
    """The agent in a `.pt` or `.h5` of ours, or None if the file is something else."""
    reader = {"hdf5": _read_export, "torch": _read_torch}.get(container_of(path))
    with reading(path):
        if reader is None or (content := reader(path)) is None:
            return None
        for name, array in content["weights"].items():
            if not np.isfinite(array).all():
                raise ProbeError(f"{path} has NaN or infinite weights in {name}.")
        spec, training = Spec(**content["spec"]), Training(**content["training"])
        return Checkpoint(
            spec, int(content["seed"]), parse_maze(content["maze"]), training, content["weights"]
        )
