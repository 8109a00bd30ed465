"""A representation, whoever made it, and how files become one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from probe.envs.maze import Maze
from probe.envs.transitions import held_out_transitions
from probe.errors import ProbeError
from probe.networks.tabulate import tabulate
from probe.properties import Sample
from probe.store.checkpoint import Checkpoint, read_checkpoint
from probe.store.containers import reading
from probe.store.features import ARRAYS, read_features
from probe.store.provenance import digest

SUFFIXES = (".pt", ".h5", ".npz")


@dataclass(frozen=True)
class Label:
    """Who a result is about. Results are keyed by `fingerprint`; the rest is for people."""

    name: str
    spec: str
    fingerprint: str
    activation: str | None = None
    aux: str | None = None
    seed: int | None = None


@dataclass(frozen=True)
class Representation:
    """`sample` is what is measured. `table` (states, d), its features in `maze`, is what is transferred."""

    label: Label
    layer: str
    sample: Sample
    maze: Maze | None = None
    table: np.ndarray | None = None
    checkpoint: Checkpoint | None = None


def label_of(checkpoint: Checkpoint, name: str) -> Label:
    spec = checkpoint.spec
    return Label(name, spec.name, checkpoint.fingerprint, spec.activation, spec.aux, checkpoint.seed)


def maze_sample(maze: Maze, features: np.ndarray, q_values: np.ndarray | None) -> Sample:
    """Tables by state, looked up on the maze's held-out transitions."""
    states, _, next_states, _ = held_out_transitions(maze)
    return Sample(features[states], features[next_states], None if q_values is None else q_values[states])


def from_checkpoint(checkpoint: Checkpoint, name: str) -> Representation:
    features, q_values = tabulate(checkpoint.network(), checkpoint.maze)
    sample = maze_sample(checkpoint.maze, features, q_values)
    return Representation(
        label_of(checkpoint, name), "representation", sample, checkpoint.maze, features, checkpoint
    )


def from_sample(sample: Sample, name: str) -> Representation:
    arrays = {key: array for key in ARRAYS if (array := getattr(sample, key)) is not None}
    return Representation(Label(name, name, digest("features", arrays)), "features", sample)


def load_representation(path: Path) -> Representation:
    if checkpoint := read_checkpoint(path):
        with reading(path):
            return from_checkpoint(checkpoint, path.stem)
    if sample := read_features(path):
        return from_sample(sample, path.stem)
    raise ProbeError(f"{path} is neither a probe checkpoint nor an .npz or .h5 file with `features`.")


def find_files(paths: Sequence[Path]) -> list[Path]:
    """`paths`, with each folder replaced by the representations directly in it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
        elif inside := sorted(p for p in path.iterdir() if p.suffix in SUFFIXES and p.name[0] != "."):
            files += inside
        else:
            raise ProbeError(f"{path} holds no {', '.join(SUFFIXES)} files. Make some with `probe train`.")
    return files


def load_representations(paths: Sequence[Path]) -> Iterator[Representation]:
    """One at a time, and each once: a `.pt` and its `.h5` hold the same weights."""
    seen = set()
    for path in find_files(paths):
        representation = load_representation(path)
        if representation.label.fingerprint not in seen:
            seen.add(representation.label.fingerprint)
            yield representation
