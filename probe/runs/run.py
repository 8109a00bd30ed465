"""A run: one learner on one task, over an encoder or a baseline."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from probe.constants import ENCODER_KIND, SCRATCH
from probe.encoders.adapter import Adapter
from probe.encoders.labels import Label
from probe.encoders.maze_checkpoint import Checkpoint
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint
from probe.encoders.sources import Source
from probe.runs.record import DONE, FAILED, TEST_VERSIONS, RunRecord
from probe.tasks.task import Task

if TYPE_CHECKING:
    from probe.runs.learner import Learner

TrainedAgent = Checkpoint | RainbowCheckpoint


@dataclass(frozen=True)
class Arm:
    """One side of an experiment: an encoder behind its adapter, or a baseline.

    Attributes:
        kind: `representation` for an encoder, or else the baseline's name.
        width: The number of features at the adapter's layer.
        architecture: What it shares with its `untrained` and `scratch` baselines.
        frames: How it wants Atari's screens prepared.
        shortcuts: What is given up to encode faster, such as precision, in words.
        facts: Whatever else its learner found out about the encoder.
        source: Where a job finds the encoder. A baseline may take its shape from there.
        trained_by: If the encoder is yet to be trained, the run that will do so.
        doubts: What may be wrong with the way that the encoder was read.
    """

    label: Label
    adapter: Adapter = field(default_factory=Adapter)
    kind: str = ENCODER_KIND
    width: int = 0
    architecture: str | None = None
    default_layer: bool = True
    frames: str | None = None
    shortcuts: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict, hash=False)
    source: Source | None = field(default=None, compare=False)
    trained_by: "Run | None" = field(default=None, compare=False)
    doubts: tuple[str, ...] = field(default=(), compare=False)


class Key(NamedTuple):
    """Where a run's result is kept. Runs with a `slot` share their `record` file with others."""

    record: str
    slot: str = ""


class Run(NamedTuple):
    """One learner on one task, with one seed. It is picklable.

    Attributes:
        arm: None if the run starts from nothing.
        learner: The algorithm, with all of its settings.
        steps: Of the environment.
        keeps_agent: Whether the weights that it ends with are saved. It takes a `Trainer`.
        tests: The tasks on which its head is played once it has learned. They are no part of its key.
    """

    arm: Arm | None
    task: Task
    learner: "Learner"
    steps: int
    seed: int
    keeps_agent: bool = False
    tests: tuple[Task, ...] = ()

    @property
    def key(self) -> Key:
        """It follows from the encoder's fingerprint and from every setting, and from no name."""
        return self.learner.key(self)

    @property
    def name(self) -> str:
        return self.learner.run_name(self)

    @property
    def is_training(self) -> bool:
        return self.learner.gives_agents and (self.arm is None or self.arm.kind == SCRATCH)

    def is_ended_by(self, record: RunRecord) -> bool:
        """Whether that leaves nothing to do. A finished run is made again for a test that it lacks."""
        versions = record.details.get(TEST_VERSIONS, {})
        tested = (
            one.id in record.tests and versions.get(one.id, one.id) == one.identity for one in self.tests
        )
        return record.state == FAILED or (record.state == DONE and all(tested))

    def tested(self, record: RunRecord, mean_return: Callable[[Task], float]) -> RunRecord:
        """`record`, with the head's `mean_return` on each test task and on its own, if it has any tests."""
        if not self.tests:
            return record
        from probe.tasks.held_out import without_trained_layouts  # here, as the maze needs no Gymnasium

        tests = {one.id: mean_return(without_trained_layouts(one, [self.task])[0]) for one in self.tests}
        versions = {one.id: one.identity for one in self.tests if one.identity != one.id}
        extras = record.extras | {"train_score": mean_return(self.task)}
        return replace(record, tests=tests, extras=extras, details=record.details | {TEST_VERSIONS: versions})

    def record(self, extras: Mapping[str, Any] = {}, **result: Any) -> RunRecord:
        """Its record, with a `result` such as its `score` and `curve`, or its `error`."""
        known = self.learner.describe(self)
        return replace(known, extras={**known.extras, **extras}, **result)


class Outcome(NamedTuple):
    """How a run ended.

    Attributes:
        agent: The weights that it ended with, if the learner is a `Trainer`.
        message: A line for the user.
    """

    run: Run
    record: RunRecord
    agent: TrainedAgent | None = None
    message: str | None = None


def arm_of(run: Run) -> Arm:
    assert run.arm
    return run.arm
