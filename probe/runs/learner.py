"""What every learner offers. The defaults suit a head on any network's features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from probe.constants import COMPARING_STEPS, MAX_STEPS, RANDOM_POLICY, RAW, TRANSFER_STEPS
from probe.encoders.adapter import Adapter
from probe.encoders.encoder import Encoder, Representation
from probe.encoders.labels import Label
from probe.networks.adapted import Change
from probe.networks.network import Agent
from probe.runs.record import RunRecord, columns_of
from probe.runs.run import Arm, Key, Outcome, Run, TrainedAgent, arm_of
from probe.store.provenance import digest
from probe.tasks.names import short_name
from probe.tasks.task import Task

if TYPE_CHECKING:
    import pandas as pd

    from probe.encoders.sources import Source
    from probe.training.cloning.demonstrations import Recording

Settings = tuple[tuple[str, Any], ...]
TWIN_SEEDS = 2**30  # so that a twin never has the weights that its encoder started from
_BYTES_PER_RUN = 900  # its share of a record, and its row in runs.csv


@dataclass(frozen=True)
class Options:
    """What a user asked of a learner. What is not given has the learner's default.

    Attributes:
        settings: Changes to its settings, by name.
        in_full: Whether even a short Atari run is evaluated in full, as in a study.
        data: Demonstrations to imitate.
        policy: An agent that plays them.
        demos: The numbers of them to learn from.
    """

    steps: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    head: str | None = None
    step_sizes: str | tuple[float, ...] | None = None
    network: str | None = None
    in_full: bool = False
    data: "Recording | None" = None
    policy: "Source | None" = None
    demos: tuple[int, ...] = ()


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
    """

    jobs: int
    memory: int
    work: list[Work]
    disk_bytes: int


@dataclass(frozen=True)
class Learner(ABC):
    """An algorithm with its settings, as a hashable and picklable value. It knows no folder's contents.

    A new learner needs only a `name` and `learn`.

    Attributes:
        name: What `--learner` calls it.
        takes: The choices that it supports: fields of `Options` and of `Adapter`.
        baselines: Those that it can run.
        usual_baselines: Those that `--baselines` adds.
        needed_baselines: Those without which its runs have no outcome.
        racing_steps: The usual length of a run in `probe compare`. With None, it is as in `probe transfer`.
        racing_head: The head of every encoder there, whichever it was trained with.
        confirming_trials: The fewest in which `probe explain` checks a remedy.
        slots_are_tasks: Whether a record holds one seed's tasks, and not one task's seeds.
        steps_worth_timing: With less work than this, no time is estimated.
    """

    name: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ("settings",)
    baselines: ClassVar[tuple[str, ...]] = ()
    usual_baselines: ClassVar[tuple[str, ...]] = ()
    needed_baselines: ClassVar[tuple[str, ...]] = ()
    racing_steps: ClassVar[int | None] = COMPARING_STEPS
    racing_head: ClassVar[str | None] = None
    confirming_trials: ClassVar[int] = 0
    most_steps: ClassVar[int] = MAX_STEPS
    gives_agents: ClassVar[bool] = False
    slots_are_tasks: ClassVar[bool] = False
    steps_worth_timing: ClassVar[int] = 50_000

    settings: Settings = field(default=(), kw_only=True)

    @abstractmethod
    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        """Yield each run's outcome once, as soon as it is known. It is stored before the next is asked for.

        An outcome does not depend on the other runs. `folder` is the results folder, for snapshots.
        """

    # From what a user asks to runs.

    @classmethod
    def fit(cls, encoder: Encoder, adapter: Adapter, task: Task) -> dict[Arm, Representation | None]:
        """An arm for each layer that `adapter` stands for, with anything that is measured beside its runs."""
        from probe.runs.network_arms import network_arms  # here, as the maze needs no Gymnasium

        return dict.fromkeys(network_arms(encoder, adapter, task))

    @classmethod
    def change(cls, agent: Agent, arm: Arm, task: Task) -> Change:
        """The fitted change of the features that the runs of `arm` have. `agent` is its network."""
        from probe.runs.network_arms import change_of
        from probe.tasks.registry import with_frames

        return change_of(arm, with_frames(task.base, arm.frames))

    @classmethod
    def baseline(cls, kind: str, arm: Arm) -> Arm | None:
        """The baseline to set beside `arm`. None if it has no weights to draw anew."""
        if kind in (RAW, RANDOM_POLICY):
            return Arm(Label(kind, kind, digest([kind])), kind=kind)
        if arm.architecture is None:
            return None
        name, layer = f"{kind}-{arm.architecture[:6]}", Adapter(arm.adapter.layer)
        label = Label(name, name, digest([kind, arm.architecture]))
        return replace(arm, label=label, adapter=layer, kind=kind, default_layer=True, doubts=())

    @classmethod
    def needed_steps(cls, task: Task) -> int | None:
        """The default length of a run in every command, on a task for which the usual ones are too short."""
        return None

    @classmethod
    def usual_seed(cls, arm: Arm) -> int:
        return 0

    @classmethod
    def plan(cls, arm: Arm, task: Task, seed: int, options: Options) -> list[Run]:
        """The runs of one arm on one task with one seed. Only a sweep of settings has several."""
        learner = cls(settings=tuple(sorted(options.settings.items())))
        return [Run(arm, task, learner, options.steps or TRANSFER_STEPS, seed)]

    # From runs to records and rows.

    @property
    def setup(self) -> str:
        return cached_digest(self.name, self.settings)

    def key(self, run: Run) -> Key:
        """Equal for two runs exactly if they would compute the same."""
        arm, where = arm_of(run), (run.task.identity, getattr(run.task, "frames", None))
        what = arm.label.fingerprint, arm.adapter.layer, arm.adapter.name, *filter(None, [arm.shortcuts])
        return Key(cached_digest(*what, *where, self.setup, run.steps), str(run.seed))

    def run_name(self, run: Run) -> str:
        """For messages, and for the files of a trained agent."""
        return f"{arm_of(run).label.name} on {short_name(run.task.id)} with seed {run.seed}"

    def describe(self, run: Run) -> RunRecord:
        """The part of the run's record that is known before it starts."""
        arm, task = arm_of(run), run.task
        return RunRecord(
            *(arm.label, arm.kind, self.name, self.setup, task.base.id, task.id, run.seed, run.steps),
            adapter=arm.adapter,
            default_layer=arm.default_layer,
            task_identity=task.identity if task.identity != task.id else None,
            rank=task.distance,
            width=arm.width or None,
            architecture=arm.architecture,
            extras={"shortcuts": arm.shortcuts} if arm.shortcuts else {},
            details={"settings": dict(self.settings)} if self.settings else {},
        )

    def inherited(self, run: Run) -> dict[str, RunRecord]:
        """By key, any finished runs that the encoder's own file holds."""
        return {}

    @classmethod  # noqa: B027
    def check_record(cls, record: RunRecord) -> None:
        """Raise if a stored record is not one that it could have written."""

    @classmethod
    def encoders_in(cls, records: Sequence[RunRecord]) -> list[Label]:
        return [record.label for record in records]

    @classmethod
    def table(cls, records: Sequence[RunRecord], labels: Mapping[str, Label]) -> "pd.DataFrame":
        """Their rows of runs.csv, in order. `labels` are what encoders are now called, by fingerprint."""
        import pandas as pd  # here, so that a study's status need not load it

        return pd.DataFrame(columns_of(records, labels), dtype=object, copy=False)

    @classmethod
    def document(cls, row: dict[str, Any], record: RunRecord) -> dict[str, Any]:
        """A run's row, as `--json` prints it."""
        return row | {"notes": dict.fromkeys(("score", "curve"), record.error) if record.error else {}}

    # From runs to jobs.

    def check(self, run: Run, at_once: int) -> None:  # noqa: B027
        """Refuse, before any work, a run that could not be done with `at_once` like it in memory."""

    def group(self, run: Run, device: str) -> Hashable:
        """Runs of one learner that agree in this may go into one call of `learn`."""
        return run.key

    def stack_size(self, runs: Sequence[Run], device: str, workers: int) -> int:
        """How many of `runs`, which are one group, should go into each call."""
        return 1

    def demand(self, run: Run, count: int) -> Demand:
        """What `count` runs in the record of `run` will cost."""
        return Demand(count, 0, [], count * _BYTES_PER_RUN)


class Trainer(Learner):
    """A learner whose runs end with an agent, which further runs can take as their encoder."""

    gives_agents = True

    @abstractmethod
    def trained_arm(self, run: Run, record: RunRecord | None, path: Path | None) -> Arm:
        """The agent of a finished run, saved at `path`. With no `record`, a stand-in that matches nothing."""

    @abstractmethod
    def read_agent(self, path: Path) -> TrainedAgent | None:
        """None if the file holds something else."""

    @abstractmethod
    def save_agent(self, run: Run, agent: TrainedAgent, path: Path) -> None:
        """Write the one file that `path`'s suffix stands for: `.pt` or `.h5`."""

    @abstractmethod
    def record_in(self, run: Run, agent: TrainedAgent) -> RunRecord:
        """The run's record, as the agent's file holds it. Raises ValueError if it is of another run."""

    def measurement_key(self, run: Run, fingerprint: str) -> str | None:
        """Of the measurement that belongs with the agent in a results folder, if any does."""
        return None


def trainer_of(run: Run) -> Trainer:
    assert isinstance(run.learner, Trainer)
    return run.learner


@lru_cache(maxsize=256)
def cached_digest(*parts: object) -> str:
    return digest(parts)
