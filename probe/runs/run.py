"""A run, and the learner that carries it out. Every command and study is a list of these."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from probe.encoders.labels import Label
from probe.encoders.maze_checkpoint import Checkpoint
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint
from probe.encoders.sources import Source
from probe.store.records import Document
from probe.tasks.task import Task

FROZEN, FINE_TUNED = "frozen", "fine-tuned"
SCRATCH, RANDOM, INPUT = BASELINES = ("scratch", "random", "input")
ENCODER_KIND = "representation"  # in the tables, the `kind` of every run that is no baseline
TRAINING, TRIAL = "training", "trial"
TrainedAgent = Checkpoint | RainbowCheckpoint


class Treatment(NamedTuple):
    """What a run does with its encoder.

    Attributes:
        kind: `FROZEN` or `FINE_TUNED`; one of `BASELINES`, which take its place; `TRAINING`, which makes an
            encoder from nothing; or a `TRIAL` of some training settings.
        layers: How many of the encoder's first layers move into a new network. With 0, it gets a new head.
    """

    kind: str
    layers: int = 0


@dataclass(frozen=True)
class Cut:
    """An encoder, up to the layer that a run takes from it.

    Attributes:
        width: The number of features there.
        head: The kind of value head that it was trained with.
        source: Where a job finds it. A baseline has none, and nor has an encoder that is yet to be trained.
        trained_by: In that last case, the run that will train it.
    """

    label: Label
    layer: str | None = None
    width: int = 0
    head: str = "nonlinear"
    source: Source | None = field(default=None, compare=False)
    trained_by: "Run | None" = field(default=None, compare=False)


class Key(NamedTuple):
    """Where a run's result is kept. Runs with a `slot` share their `record` with others."""

    record: str
    slot: str | None = None


class Run(NamedTuple):
    """One learner on one task, with one seed. It is picklable.

    Attributes:
        encoder: None if the run starts from nothing.
        learner: The algorithm, with all of its settings.
        steps: Of the environment.
        keeps_agent: Whether the weights that it ends with are saved. It takes a `Trainer`.
    """

    encoder: Cut | None
    task: Task
    treatment: Treatment
    learner: "Learner"
    steps: int
    seed: int
    keeps_agent: bool = False

    @property
    def key(self) -> Key:
        """It follows from the encoder's fingerprint and from every setting, and from no name."""
        return self.learner.key(self)

    @property
    def name(self) -> str:
        return self.learner.name(self)

    @property
    def is_training(self) -> bool:
        return self.treatment.kind in (TRAINING, TRIAL)


class Outcome(NamedTuple):
    """How a run ended.

    Attributes:
        result: What is stored. A failed run has an `error`, and with `retry` its cause may pass.
        agent: The weights that it ended with, if the learner is a `Trainer`.
        message: A line for the user.
    """

    run: Run
    result: Document
    agent: TrainedAgent | None = None
    message: str | None = None


class Work(NamedTuple):
    """A part of a run's cost. One of each `kind` is timed, and stands for the others.

    Attributes:
        steps: How much of it the run has.
        seconds_per_step: Times it briefly on the device that it is given.
    """

    kind: Hashable
    steps: int
    seconds_per_step: Callable[[str], float]


class Demand(NamedTuple):
    """What some runs of one record ask of the machine.

    Attributes:
        jobs: The most that they can be cut into.
        memory: The bytes that one of those holds, if that is worth counting.
        work: Of them all.
    """

    jobs: int
    memory: int
    work: list[Work]


class Learner(ABC):
    """An algorithm with its settings, as a hashable and picklable value. It knows no folder's contents.

    Attributes:
        shelf: The folder of its records, inside a results folder.
        steps_worth_timing: With less work than this, no time is estimated.
    """

    shelf: ClassVar[str]
    steps_worth_timing: ClassVar[int] = 50_000

    @abstractmethod
    def key(self, run: Run) -> Key:
        """Equal for two runs exactly if they would compute the same."""

    @abstractmethod
    def name(self, run: Run) -> str:
        """For messages, and for the files of a trained agent."""

    @abstractmethod
    def describe(self, run: Run, device: str) -> Document:
        """The part of the run's result that is known before it starts."""

    def heading(self, run: Run) -> Document:
        """What the runs that share a record have in common."""
        return {}

    @staticmethod
    @abstractmethod
    def check_record(record: Document) -> None:
        """Raise if a record on its shelf is not one that it could have written."""

    def check(self, run: Run, at_once: int) -> None:  # noqa: B027
        """Refuse, before any work, a run that could not be done with `at_once` like it in memory."""

    def company(self, run: Run, device: str) -> Hashable:
        """Runs of one learner that agree in this may go into one call of `learn`."""
        return run.key

    def stack_size(self, runs: Sequence[Run], device: str, workers: int) -> int:
        """How many of `runs`, which are one company, should go into each call."""
        return 1

    @abstractmethod
    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        """Yield each run's outcome once, as soon as it is known. It is stored before the next is asked for.

        An outcome does not depend on the other runs. `folder` is the results folder, for snapshots.
        """

    @abstractmethod
    def work(self, run: Run) -> list[Work]:
        """What the run will cost in time."""

    def demand(self, run: Run, count: int) -> Demand:
        """Of `count` runs in the record of `run`. Runs that share their work cost less than each alone."""
        return Demand(count, 0, [work._replace(steps=count * work.steps) for work in self.work(run)])

    @abstractmethod
    def disk_bytes(self, run: Run) -> int:
        """About how much the run will store."""


class Trainer(Learner):
    """A learner whose runs end with an agent, which further runs can take as their encoder."""

    @abstractmethod
    def cut(self, run: Run, result: Document | None, path: Path | None) -> Cut:
        """The agent of a finished run, saved at `path`. With no `result`, a stand-in that matches nothing."""

    @abstractmethod
    def read_agent(self, path: Path) -> TrainedAgent | None:
        """None if the file holds something else."""

    @abstractmethod
    def save_agent(self, run: Run, agent: TrainedAgent, path: Path) -> None:
        """Write the one file that `path`'s suffix stands for: `.pt` or `.h5`."""

    @abstractmethod
    def result_in(self, run: Run, agent: TrainedAgent) -> Document:
        """The run's result, as the agent's file holds it. Raises ValueError if it is of another run."""

    def measurement_key(self, run: Run, fingerprint: str) -> str | None:
        """Of the measurement that belongs with the agent in a results folder, if any does."""
        return None
