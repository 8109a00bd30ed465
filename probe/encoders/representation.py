"""A representation, whoever made it, and how files become one."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from probe.data.dataset import Transitions, maze_transitions
from probe.data.maze import held_out_transitions
from probe.encoders.encoding import encode
from probe.encoders.features import ARRAYS, Features, read_features
from probe.encoders.formats import NETWORK_CONTAINERS, LoadOptions, checkpoint_in, load_agent
from probe.encoders.formats.own import REPRESENTATION
from probe.encoders.maze_checkpoint import Checkpoint, read_checkpoint, tabulate
from probe.encoders.rainbow_checkpoint import rainbow_env, read_rainbow
from probe.errors import ProbeError
from probe.metrics import Sample
from probe.networks.conventions import assumptions
from probe.networks.network import ALL_LAYERS, Agent
from probe.networks.traced import Function
from probe.store.containers import container_of, reading
from probe.store.provenance import digest
from probe.tasks.maze import Maze, thesis_maze
from probe.tasks.names import MAZE_ID

log = logging.getLogger(__name__)
SUFFIXES = (".pt", ".pth", ".h5", ".npz")
_NOT_NETWORKS = ("metrics.pth", "optimizer.pt", "target_model.pt")  # which libraries save beside theirs
FEATURES_LAYER = "features"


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
    """`sample` is what is measured. `table` (states, d), its features in `maze`, is what is transferred.

    `data` stands for the transitions; it is empty for the thesis's maze, and where they are unknown.
    `details` say how the features were obtained.
    """

    label: Label
    layer: str
    sample: Sample
    maze: Maze | None = None
    table: np.ndarray | None = None
    checkpoint: Checkpoint | None = None
    data: str = ""
    default_layer: bool = True
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """A file, a live module or function, features, or (None) whatever `--model` builds."""

    name: str
    origin: Path | Function | Features | None


def label_of(checkpoint: Checkpoint, name: str) -> Label:
    spec = checkpoint.spec
    return Label(name, spec.name, checkpoint.fingerprint, spec.activation, spec.aux, checkpoint.seed)


def maze_sample(maze: Maze, features: np.ndarray, q_values: np.ndarray | None) -> Sample:
    """Tables by state, looked up on the maze's held-out transitions."""
    states, _, next_states, _ = held_out_transitions(maze)
    return Sample(features[states], features[next_states], None if q_values is None else q_values[states])


def maze_data(maze: Maze) -> str:
    return "" if maze == thesis_maze() else digest(maze.text)


def from_checkpoint(checkpoint: Checkpoint, name: str) -> Representation:
    maze = checkpoint.maze
    features, q_values = tabulate(checkpoint.network(), maze)
    sample = maze_sample(maze, features, q_values)
    return Representation(
        label_of(checkpoint, name), REPRESENTATION, sample, maze, features, checkpoint, maze_data(maze)
    )


def from_sample(sample: Sample, name: str) -> Representation:
    arrays = {key: array for key in ARRAYS if (array := getattr(sample, key)) is not None}
    return Representation(Label(name, name, digest("features", arrays)), FEATURES_LAYER, sample)


def check_features_layer(name: str, layer: str | None) -> None:
    if layer not in (None, ALL_LAYERS, FEATURES_LAYER):
        raise ProbeError(f"{name} holds features and no network, so it has no layer {layer!r}.")


def from_table(features: Features, name: str, maze: Maze) -> Representation:
    """A row of features per free cell: in reading order, or in that of the array `cells`."""
    sample, cells = features.sample, features.others.get("cells", maze.cells)
    if len(sample.features) != maze.n_states:
        raise ProbeError(
            f"{name} has {len(sample.features):,} rows of features, but the maze has {maze.n_states} free "
            "cells. A table needs one row for each, in reading order."
        )
    order = np.lexsort(cells.T[::-1]) if cells.shape == maze.cells.shape else None
    if order is None or not np.array_equal(cells[order], maze.cells):
        raise ProbeError(f"`cells` in {name} must give the row and column of each free cell once.")
    table, q_values = sample.features[order], None if sample.q_values is None else sample.q_values[order]
    return replace(
        from_sample(Sample(table, None, q_values), name),
        sample=maze_sample(maze, table, q_values),
        maze=maze,
        table=table.astype(np.float32),
        data=maze_data(maze),
    )


def from_agent(
    agent: Agent,
    name: str,
    transitions: Transitions,
    layer: str | None = None,
    checkpoint: Checkpoint | None = None,
) -> Iterator[Representation]:
    """One for each layer that `layer` stands for."""
    label = label_of(checkpoint, name) if checkpoint else Label(name, name, agent.fingerprint)
    details = {
        "format": agent.format,
        "source": transitions.source,
        "conventions": agent.conventions.document(),
    }
    maze = transitions.maze
    for found, sample, table, data in encode(agent, transitions, agent.select(layer)):
        default = found == agent.network.default_layer
        yield Representation(
            label,
            found,
            sample,
            maze,
            table,
            checkpoint,
            maze_data(maze) if maze else data,
            default,
            details,
        )
        del sample


def contents_of(source: Source, options: LoadOptions) -> Checkpoint | Features | None:
    """A maze agent of ours, or features; None for any other network."""
    if not isinstance(source.origin, Path) or options.model:
        return source.origin if isinstance(source.origin, Features) else None
    if checkpoint := read_checkpoint(source.origin):
        return checkpoint
    holds_arrays = container_of(source.origin) in ("hdf5", "npz") and not read_rainbow(source.origin)
    return read_features(source.origin) if holds_arrays else None


def own_env(source: Source, options: LoadOptions) -> str | None:
    if not isinstance(source.origin, Path) or options.model:
        return None
    return rainbow_env(source.origin, options.trust)


def _holds_network(path: Path) -> bool:
    with suppress(ProbeError):
        return container_of(path) in NETWORK_CONTAINERS
    return False


def find_files(paths: Sequence[Path]) -> list[Path]:
    """`paths`, with each folder replaced by the representations directly in it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        with reading(path):
            members = [
                one for one in sorted(path.iterdir()) if one.name[0] != "." and one.name not in _NOT_NETWORKS
            ]
        inside = [one for one in members if one.is_file() and (one.suffix in SUFFIXES or _holds_network(one))]
        inside = inside or sorted(path.glob(f"{'[0-9a-f]' * 16}/*.pt"))  # a study's, by fingerprint
        if not inside:
            raise ProbeError(f"{path} holds no checkpoints or features files. Make some with `probe train`.")
        files += inside
    return files


def find_sources(paths: Sequence[Path], options: LoadOptions) -> list[Source]:
    """Named by the file's stem, after as many of its folders as it takes to tell it from the others."""
    if options.model and not paths:
        return [Source(options.model.rpartition(":")[2], None)]
    files = list(dict.fromkeys(find_files(paths)))
    for file in files:
        container_of(file)  # so that a missing file is named before any slow work
    parts = {file: (*file.absolute().parent.parts, file.stem) for file in files}
    depths = {one: 2 if checkpoint_in(file.parent) == file else 1 for file, one in parts.items()}
    while True:
        names = {one: "/".join(one[-depth:]) for one, depth in depths.items()}
        counts = Counter(names.values())
        if not (alike := [one for one, name in names.items() if counts[name] > 1]):
            return [Source(names[parts[file]], file) for file in files]
        depths |= {one: depths[one] + 1 for one in alike}


def _standing_alone(representation: Representation) -> Representation:
    """Runs are scored by name, so another layer of the same weights needs a name of its own."""
    label, layer = representation.label, representation.layer
    named = replace(label, name=f"{label.name}:{layer}", spec=f"{label.spec}:{layer}")
    label = replace(named, fingerprint=digest([label.fingerprint, layer]))
    return replace(representation, label=label, checkpoint=None, default_layer=True)


def on_maze(
    source: Source, options: LoadOptions, maze: Maze | None, layer: str | None = None
) -> Representation:
    """A representation with a table, for transfer. The default maze of our agents is their own."""
    contents = contents_of(source, options)
    if isinstance(contents, Features):
        check_features_layer(source.name, layer)
        return from_table(contents, source.name, maze or thesis_maze())
    if contents and maze in (None, contents.maze) and layer in (None, REPRESENTATION):
        return from_checkpoint(contents, source.name)
    transitions = maze_transitions(maze or (contents.maze if contents else thesis_maze()))
    assert not isinstance(source.origin, Features)
    agent = load_agent(source.origin, options, transitions.example)
    agent.warn(source.name)
    if len(agent.select(layer)) > 1:
        raise ProbeError(
            f"Transfer takes one layer at a time. Name one of: {', '.join(agent.select(layer))}."
        )
    if guesses := assumptions(agent.conventions.document()):
        log.info(f"{source.name} is read as {agent.format}, assuming {guesses}.")
    representation = next(from_agent(agent, source.name, transitions, layer, contents))
    return representation if representation.default_layer else _standing_alone(representation)


def load_representations(
    paths: Sequence[Path],
    options: LoadOptions | None = None,
    maze: Maze | None = None,
    layer: str | None = None,
) -> Iterator[Representation]:
    """On the maze, one at a time, and each once: a `.pt` and its `.h5` hold the same weights."""
    options, seen = options or LoadOptions(), set()
    for source in find_sources(paths, options):
        if (env := own_env(source, options)) not in (None, MAZE_ID):
            advice = f"{source.origin} is from {env}, and cannot see the maze. Transfer it with --env ID."
            if source.origin in paths:
                raise ProbeError(advice)
            log.warning(advice)
            continue
        representation = on_maze(source, options, maze, layer)
        if representation.label.fingerprint not in seen:
            seen.add(representation.label.fingerprint)
            yield representation
