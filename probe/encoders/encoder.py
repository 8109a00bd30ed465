"""An encoder, whoever made it: something that turns observations into features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from probe.data.transitions import Transitions, held_out_transitions, maze_transitions
from probe.encoders.encoding import Encoded, encode
from probe.encoders.features import Features, LabelledFeatures, read_features
from probe.encoders.formats import load_agent
from probe.encoders.formats.own import REPRESENTATION, read_own
from probe.encoders.labels import Label
from probe.encoders.maze_checkpoint import Checkpoint, Training, recipe_digest, tabulate
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint, recipe_of
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.networks.example import Example
from probe.networks.network import ALL_LAYERS, Agent
from probe.store.containers import container_of, reading
from probe.store.provenance import digest
from probe.tasks.maze import Maze, thesis_maze
from probe.tasks.names import check_recorded_id

FEATURES_LAYER = "features"
_EPISODE_NAMES = ("episodes", "episode")


@dataclass(frozen=True)
class Representation:
    """One layer of an encoder, on N transitions.

    Attributes:
        features: Of those transitions.
        transitions: None for a file of features, whose states are unknown.
        table: (S, d), the features of every state, if the transitions are a maze's.
        agent: The network, if there is one.
        training: How the agent learned, if it is a maze agent of ours.
        labels: By name, functions that read a label of each transition, (N, ...).
        episodes: (N,), which episode each transition is from, if that is known.
    """

    label: Label
    layer: str
    features: Features
    transitions: Transitions | None = None
    table: np.ndarray | None = None
    default_layer: bool = True
    agent: Agent | None = None
    training: Training | None = None
    labels: Mapping[str, Callable[[], np.ndarray]] = field(default_factory=dict)
    episodes: np.ndarray | None = None

    @property
    def maze(self) -> Maze | None:
        return self.transitions.maze if self.transitions else None

    @property
    def data(self) -> str:
        """The transitions' identity. It is empty for the thesis's maze, and where they are unknown."""
        return self.transitions.identity if self.transitions else ""


class Encoder(ABC):
    """An opened `Source`. Use `open_encoder` to get one.

    Attributes:
        maze: The maze that it was trained in or describes, if its file says so.
    """

    maze: Maze | None = None

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def represent(
        self, transitions: Transitions | None, layer: str | None = None
    ) -> Iterator[Representation]:
        """One representation for each layer that `layer` stands for: a name, `all`, or None for the default.

        Only a table of features does without `transitions`.
        """

    @abstractmethod
    def agent(self, example: Example | None) -> Agent:
        """Its network, fitted to observations like those of `example`. Features alone are refused."""

    def label(self, fingerprint: str) -> Label:
        return self.source.label(fingerprint)

    def home_env(self) -> str | None:
        """The ID of the environment that it was trained in, if its file says so and that is not a maze."""
        return None

    def frames(self) -> str | None:
        """How it wants Atari's screens prepared, if it has a preference."""
        return None


class NetworkEncoder(Encoder):
    """Anything that `load_agent` takes. An agent of ours comes as its `checkpoint`, and is not read again."""

    _fitted: tuple[Example | None, Agent] | None = None

    def __init__(self, source: Source, checkpoint: Checkpoint | RainbowCheckpoint | None = None) -> None:
        super().__init__(source)
        self.checkpoint, self.maze = checkpoint, getattr(checkpoint, "maze", None)

    def _load(self, example: Example | None) -> Agent:
        origin = self.source.origin
        assert not isinstance(origin, LabelledFeatures)
        if isinstance(origin, Agent):
            return origin
        with reading(origin) if isinstance(origin, Path) else nullcontext():
            return load_agent(self.checkpoint or origin, self.source.options, example)

    def agent(self, example: Example | None) -> Agent:
        if self._fitted is None or self._fitted[0] is not example:
            self._fitted = example, self._load(example)
        return self._fitted[1]

    def frames(self) -> str | None:
        given = self.source.options.assume.get("atari")
        if given or not isinstance(self.source.origin, Path | str) or self.source.options.model:
            return str(given) if given else None
        with suppress(ProbeError):  # it is refused when it meets the observations
            return self.agent(None).conventions["atari"]
        return None

    def represent(
        self, transitions: Transitions | None, layer: str | None = None
    ) -> Iterator[Representation]:
        assert transitions is not None
        agent = self.agent(transitions.example)
        fingerprint, default = agent.fingerprint, agent.network.default_layer
        layers = agent.select(layer)
        encoded: Iterable[Encoded] = encode(agent, transitions, layers)
        if not agent.readable and transitions.maze:  # there, all that it could be given can be tried
            first = next(encode(agent, transitions, [default]))
            encoded = [first] if layers == [default] else encoded
            fingerprint = digest(fingerprint, {"table": np.asarray(first.table)})
        label = self.label(fingerprint)
        for name, features, table in encoded:
            yield Representation(
                label,
                name,
                features,
                transitions,
                table,
                default_layer=name == default,
                agent=agent,
                labels=transitions.columns,
                episodes=transitions.episodes,
            )
            del features  # before the next layer's are made


class MazeEncoder(NetworkEncoder):
    checkpoint: Checkpoint

    def label(self, fingerprint: str) -> Label:
        spec, training = self.checkpoint.spec, self.checkpoint.training
        return replace(
            super().label(fingerprint),
            spec=spec.name,
            activation=spec.activation,
            aux=spec.aux,
            seed=self.checkpoint.seed,
            step=training.saved_at,
            recipe=recipe_digest(spec, self.checkpoint.maze, training.steps),
        ).in_spec(self.source.spec)

    def represent(
        self, transitions: Transitions | None, layer: str | None = None
    ) -> Iterator[Representation]:
        assert transitions is not None
        checkpoint = self.checkpoint
        if transitions.maze != checkpoint.maze or layer not in (None, REPRESENTATION):
            for one in super().represent(transitions, layer):
                yield replace(one, training=checkpoint.training)
            return
        # In one batch, as in training: transfer amplifies the rounding of a table.
        table, q_values = tabulate(checkpoint.network(), checkpoint.maze)
        tabled = _tabled(self.label(checkpoint.fingerprint), REPRESENTATION, transitions, table, q_values)
        yield replace(tabled, agent=self.agent(transitions.example), training=checkpoint.training)


class RainbowEncoder(NetworkEncoder):
    checkpoint: RainbowCheckpoint

    def label(self, fingerprint: str) -> Label:
        record = self.checkpoint.record
        return replace(
            super().label(fingerprint),
            spec=record["spec"],
            seed=record["seed"],
            step=record["steps"],
            recipe=recipe_of(record),
        ).in_spec(self.source.spec)

    def home_env(self) -> str:
        with reading(Path(self.source.path or self.source.name)):
            return check_recorded_id(self.checkpoint.record["env"], self.source.options.trust)


class FeatureTable(Encoder):
    """Features that were computed elsewhere. With a row for each cell of a maze, they can be transferred."""

    def __init__(self, source: Source, contents: LabelledFeatures) -> None:
        super().__init__(source)
        self._features, self._others = contents
        self.maze = thesis_maze() if "cells" in self._others else None

    def agent(self, example: Example | None) -> Agent:
        raise ProbeError(f"{self.source.name} holds features, and no network to run on new observations.")

    def represent(
        self, transitions: Transitions | None, layer: str | None = None
    ) -> Iterator[Representation]:
        if layer not in (None, ALL_LAYERS, FEATURES_LAYER):
            raise ProbeError(
                f"{self.source.name} holds features and no network, so it has no layer {layer!r}."
            )
        if transitions and transitions.maze and self._features.next_features is None:
            yield self.as_table(transitions.maze)
            return
        # The same features with other labels give other results.
        others = {f"label {name}": array for name, array in self._others.items()}
        yield Representation(
            self.label(digest("features", self._features.arrays() | others)),
            FEATURES_LAYER,
            self._features,
            labels={name: array.copy for name, array in self._others.items() if name not in _EPISODE_NAMES},
            episodes=self._others.get("episodes", self._others.get("episode")),
        )

    def as_table(self, maze: Maze) -> Representation:
        """Its rows are the free cells: in reading order, or in that of the array `cells`."""
        name, given, cells = self.source.name, self._features, self._others.get("cells", maze.cells)
        if len(given.features) != maze.n_states:
            raise ProbeError(
                f"{name} has {len(given.features):,} rows of features, but the maze has {maze.n_states} free "
                "cells. A table needs one row for each, in reading order."
            )
        order = np.lexsort(cells.T[::-1]) if cells.shape == maze.cells.shape else None
        if order is None or not np.array_equal(cells[order], maze.cells):
            raise ProbeError(f"`cells` in {name} must give the row and column of each free cell once.")
        table, q_values = given.features[order], None if given.q_values is None else given.q_values[order]
        label = self.label(digest("features", Features(table, None, q_values).arrays()))
        return _tabled(label, FEATURES_LAYER, maze_transitions(maze), table, q_values)


def maze_features(maze: Maze, table: np.ndarray, q_values: np.ndarray | None) -> Features:
    """Tables by state, looked up on the maze's fixed transitions."""
    states, _, next_states, _ = held_out_transitions(maze)
    return Features(table[states], table[next_states], None if q_values is None else q_values[states])


def _tabled(
    label: Label, layer: str, transitions: Transitions, table: np.ndarray, q_values: np.ndarray | None
) -> Representation:
    assert transitions.maze
    return Representation(
        label,
        layer,
        maze_features(transitions.maze, table, q_values),
        transitions,
        table.astype(np.float32),
        labels=transitions.columns,
        episodes=transitions.episodes,
    )


def read_encoder(source: Source) -> Encoder:
    contents = source.origin
    if isinstance(contents, Path) and not source.options.model:
        path = contents
        contents = read_own(path)
        if contents is None and container_of(path) in ("hdf5", "npz"):
            contents = read_features(path)
    if isinstance(contents, Checkpoint):
        return MazeEncoder(source, contents)
    if isinstance(contents, RainbowCheckpoint):
        return RainbowEncoder(source, contents)
    if isinstance(contents, LabelledFeatures):
        return FeatureTable(source, contents)
    return NetworkEncoder(source)


@lru_cache(maxsize=32)
def open_encoder(source: Source) -> Encoder:
    """As `read_encoder`, but once in a process for all the runs of a command."""
    return read_encoder(source)


def on_maze(encoder: Encoder, maze: Maze | None = None, layer: str | None = None) -> Iterator[Representation]:
    """Each layer that `layer` stands for, with a table of every state's features.

    By default the maze is the encoder's own, or the thesis's.
    """
    maze = maze or encoder.maze or thesis_maze()
    for found in encoder.represent(maze_transitions(maze), layer):
        if found.table is None:  # features with successors are taken for a table only where one is needed
            assert isinstance(encoder, FeatureTable)
            yield encoder.as_table(maze)
        elif found.default_layer:
            yield found
        else:
            yield replace(found, label=found.label.at_layer(found.layer), default_layer=True, training=None)
