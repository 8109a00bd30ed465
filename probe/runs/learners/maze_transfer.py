"""The thesis's transfer: DQN learns a new goal of a maze, over an encoder or a baseline."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from torch import nn

from probe.constants import AUTHORS_LINEAR, NARROW, TRANSFER_HEADS, TRANSFER_STEPS
from probe.encoders.encoder import Encoder, MazeEncoder, Representation, open_encoder
from probe.encoders.features import Features, LabelledFeatures
from probe.encoders.formats.own import REPRESENTATION
from probe.encoders.labels import Label
from probe.encoders.maze_checkpoint import Checkpoint, tabulate
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.networks.agent import MazeTrunk, QNetwork, feature_width, seeded, value_head
from probe.runs.run import (
    BASELINES,
    ENCODER_KIND,
    FINE_TUNED,
    FROZEN,
    INPUT,
    SCRATCH,
    Cut,
    Key,
    Learner,
    Outcome,
    Run,
    Treatment,
    Work,
)
from probe.runs.run_set import OnTasks, RunSet
from probe.store.provenance import digest
from probe.store.records import Document
from probe.tasks.goals import Goal
from probe.tasks.maze import Maze, network_input, parse_maze
from probe.training.curves import learning_curves, seconds_per_step
from probe.training.engines.choice import COMPILED, stack_size
from probe.training.run import DqnRun, check_steps, weights_seed
from probe.training.spec import checked_step_size, one_of

_SWEEPS = {True: (1e-2, 3e-3, 1e-3, 3e-4, 1e-4), False: (1e-3, 3e-4, 1e-4, 3e-5, 1e-5)}
_DEFAULTS = {True: 1e-3, False: 1e-4}
_LEAST_STEPS = 50_000  # in a job over frozen features, so that storing it costs little beside running it
_BYTES_PER_RUN = 270  # its record, and its row in transfer.csv
_ENCODER_IS = {SCRATCH: "trained", FINE_TUNED: FINE_TUNED}  # and in every other run, frozen
_parsed_maze = lru_cache(maxsize=4)(parse_maze)


def _parts(run: Run) -> tuple[Cut, Goal]:
    assert run.encoder and isinstance(run.task, Goal)
    return run.encoder, run.task


def _is_frozen(treatment: Treatment) -> bool:
    return treatment.kind not in _ENCODER_IS


@lru_cache(maxsize=64)
def _record_key(*settings: object) -> str:
    return digest(settings)


@lru_cache(maxsize=2)
def _trained(cut: Cut, maze: Maze) -> tuple[np.ndarray, Checkpoint | None]:
    """The encoder's table of features, and its weights if it is one of ours."""
    assert cut.source
    if isinstance(cut.source.origin, LabelledFeatures):
        return cut.source.origin.features.features, None
    encoder = open_encoder(cut.source)
    if not isinstance(encoder, MazeEncoder) or encoder.checkpoint.fingerprint != cut.label.fingerprint:
        raise ProbeError(f"{cut.source.origin} no longer holds the weights that were trained.")
    return tabulate(encoder.checkpoint.network(), maze)[0], encoder.checkpoint


def _untrained_table(label: Label, maze: Maze) -> np.ndarray:
    """Of the encoder that this seed's training starts from."""
    with seeded(weights_seed((label.seed or 0,))):
        trunk = MazeTrunk(maze.shape, str(label.activation))
        return tabulate(QNetwork(trunk, value_head(trunk.width, "linear")), maze)[0]


def stored_maze(record: Document) -> Maze:
    return _parsed_maze(record["maze"])


def check_one_maze(folder: Path, mazes: Iterable[Maze]) -> None:
    if len(set(mazes)) > 1:
        raise ProbeError(
            f"That would put runs from different mazes in {folder}, where their ranks could not be compared. "
            "Give each maze its own folder with --out."
        )


@dataclass(frozen=True)
class MazeTransfer(Learner):
    """The runs of one encoder under one setting share a record, with a slot for each goal's rank."""

    head: str
    step_size: float
    shelf = "runs"

    def key(self, run: Run) -> Key:
        cut, goal = _parts(run)
        protocol = self.head, _ENCODER_IS.get(run.treatment.kind, FROZEN), run.steps, self.step_size, run.seed
        return Key(_record_key(cut.label.fingerprint, cut.layer, goal.maze.text, *protocol), str(goal.rank))

    def name(self, run: Run) -> str:
        cut, goal = _parts(run)
        return f"{cut.label.name} on rank {goal.rank} at step size {self.step_size:g}"

    def describe(self, run: Run, device: str) -> Document:
        goal = _parts(run)[1]
        return {"row": goal.row, "col": goal.col, "engine": device}

    def heading(self, run: Run) -> Document:
        (cut, goal), kind = _parts(run), run.treatment.kind
        return {
            "subject": {
                "label": asdict(cut.label),
                "layer": cut.layer,
                "width": cut.width,
                "kind": kind if kind in BASELINES else ENCODER_KIND,
                "head": self.head if kind in BASELINES else cut.head,
            },
            "maze": goal.maze.text,
            "protocol": {"head": self.head, "encoder": _ENCODER_IS.get(kind, FROZEN), "steps": run.steps},
            "step_size": self.step_size,
            "seed": run.seed,
        }

    @staticmethod
    def check_record(record: Document) -> None:
        Label(**record["subject"]["label"])
        stored_maze(record)
        one_of("kind", record["subject"]["kind"], (ENCODER_KIND, *BASELINES))
        one_of("head", record["protocol"]["head"], TRANSFER_HEADS)
        one_of("encoder", record["protocol"]["encoder"], (FROZEN, *_ENCODER_IS.values()))

    def dqn_run(self, run: Run) -> DqnRun:
        """What the engines take. A stand-in for an agent that is yet to be trained gets untrained weights."""
        cut, goal = _parts(run)
        maze, state = goal.maze, goal.maze.state_at(goal.row, goal.col)
        table, checkpoint = None, None
        if cut.source:
            table, checkpoint = _trained(cut, maze)
        elif run.treatment.kind == INPUT:
            table = network_input(maze.images).reshape(maze.n_states, -1)
        elif _is_frozen(run.treatment):
            table = _untrained_table(cut.label, maze)
        with seeded(weights_seed((run.seed, state))):
            trunk: nn.Module = nn.Identity()
            if not _is_frozen(run.treatment):
                table = None
                trunk = (
                    checkpoint.network().encoder
                    if checkpoint
                    else MazeTrunk(maze.shape, str(cut.label.activation))
                )
            network = QNetwork(
                trunk, value_head(cut.width, "nonlinear" if self.head == "nonlinear" else "linear")
            )
        usual = DqnRun(maze, state, network, self.step_size, (run.seed, state), table, self.head == "linear")
        if self.head != AUTHORS_LINEAR:
            return usual
        if _is_frozen(run.treatment):
            return replace(usual, target_period=1)
        return replace(usual, annealed=True, target_period=256)

    def company(self, run: Run, device: str) -> Hashable:
        if device == COMPILED:
            return run.key.record
        cut = _parts(run)[0]
        return cut.width, run.steps, None if _is_frozen(run.treatment) else cut.label.spec

    def stack_size(self, runs: Sequence[Run], device: str, workers: int) -> int:
        if device != COMPILED:
            return stack_size(self.dqn_run(runs[0]), device)
        return min(max(_LEAST_STEPS // runs[0].steps, 1), 32) if _is_frozen(runs[0].treatment) else 1

    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        curves = learning_curves([self.dqn_run(run) for run in runs], runs[0].steps, device)
        endings = ({"error": curve.error} if curve.error else {"curve": curve.returns} for curve in curves)
        yield [Outcome(run, self.describe(run, device) | one) for run, one in zip(runs, endings, strict=True)]

    def _seconds_per_step(self, run: Run, device: str) -> float:
        return seconds_per_step(self.dqn_run(run), device)

    def work(self, run: Run) -> list[Work]:
        cut = _parts(run)[0]
        kind: Hashable = ("whole", cut.label.activation)
        if _is_frozen(run.treatment):
            kind = (FROZEN, cut.label.activation, cut.width, self.head)
        return [Work(kind, run.steps, partial(self._seconds_per_step, run))]

    def disk_bytes(self, run: Run) -> int:
        return _BYTES_PER_RUN


def cut_of(encoder: Encoder, representation: Representation) -> Cut:
    """Jobs get the table, or the weights if they are ours: a live function could not be sent to them."""
    label, table = representation.label, representation.table
    assert table is not None
    head, source = "nonlinear", Source(label.name, LabelledFeatures(Features(table), {}))
    if isinstance(encoder, MazeEncoder) and representation.training and representation.maze == encoder.maze:
        head, source = encoder.checkpoint.spec.head, Source(label.name, encoder.checkpoint)
    return Cut(label, representation.layer, table.shape[1], head, source)


def baseline_cut(cut: Cut, kind: str, seed: int, maze: Maze) -> Cut:
    """The baseline with `cut`'s activation and head. Someone else's encoder is set beside `relu`."""
    activation = None if kind == INPUT else cut.label.activation or "relu"
    spec = f"{kind}-{activation}" if activation else kind
    label = Label(f"{spec}-s{seed}", spec, digest([spec, seed, maze.text]), activation, None, seed)
    width = feature_width(activation) if activation else maze.background.size
    return Cut(label, REPRESENTATION, width, cut.head)


def parse_step_sizes(given: str | float | Sequence[float]) -> str | tuple[float, ...]:
    """`default`, `sweep`, or the numbers."""
    if isinstance(given, str) and given.strip().lower() in ("default", "sweep"):
        return given.strip().lower()
    parts = given.replace(",", " ").split() if isinstance(given, str) else np.ravel(np.array(given, object))
    if not len(parts):
        raise ProbeError("No step size is given. Use default, sweep, or numbers such as 3e-4,1e-3.")
    return tuple(dict.fromkeys(map(checked_step_size, parts)))


@dataclass(frozen=True)
class GoalRuns:
    """What was asked for in a maze. `head` and `seeds` default to those that an encoder was trained with."""

    goals: Sequence[Goal]
    step_sizes: str | tuple[float, ...] = "default"
    steps: int = TRANSFER_STEPS
    head: str | None = None
    fine_tune: bool = False
    seeds: Sequence[int] | None = None

    def __post_init__(self) -> None:
        check_steps(self.steps)

    def seeds_for(self, cut: Cut) -> Sequence[int]:
        # The seed in an outside encoder's file or path only names it, and so changes no run.
        return self.seeds or [0 if cut.label.series else cut.label.seed or 0]

    def learners(self, cut: Cut, treatment: Treatment) -> list[MazeTransfer]:
        head, step_sizes = one_of("head", self.head or cut.head, TRANSFER_HEADS), self.step_sizes
        if isinstance(step_sizes, str):
            narrow = cut.width <= NARROW and _is_frozen(treatment)
            step_sizes = _SWEEPS[narrow] if step_sizes == "sweep" else (_DEFAULTS[narrow],)
        return [MazeTransfer(head, size) for size in step_sizes]

    def treatment(self, baseline: str | None = None) -> Treatment:
        return Treatment(baseline or (FINE_TUNED if self.fine_tune else FROZEN))

    @cached_property
    def _goals_by_slot(self) -> dict[str | None, Goal]:
        return {str(goal.rank): goal for goal in self.goals}

    def over(self, cut: Cut, baseline: str | None = None) -> RunSet:
        """The runs of an encoder, or of the `baseline` that `cut` stands for."""
        treatment = self.treatment(baseline)
        if treatment.kind == FINE_TUNED and cut.source and isinstance(cut.source.origin, LabelledFeatures):
            raise ProbeError(f"{cut.label.name} cannot be fine-tuned: only probe's own checkpoints can.")
        seeds = replace(self, seeds=None).seeds_for(cut) if baseline else self.seeds_for(cut)
        runs = RunSet()
        for seed, learner, goal in product(seeds, self.learners(cut, treatment), self.goals[:1]):
            first = Run(cut, goal, treatment, learner, self.steps, seed)
            runs.add_record(first.key.record, OnTasks(first, self._goals_by_slot))
        return runs
