"""`--learner dqn`, `sac` and `ppo`: a light head on an encoder's features, in any environment.

The algorithms are imported only when they are needed, as the maze needs no Gymnasium.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

from probe.constants import (
    BASELINES,
    COMPARING_SAC_STEPS,
    ENCODER_KIND,
    LAYOUT_SET_STEPS,
    RANDOM_POLICY,
    RAW,
    SCRATCH,
    TRANSFER_STEPS,
    UNTRAINED,
)
from probe.errors import ProbeError
from probe.memory import check_memory
from probe.runs.learner import TWIN_SEEDS, Demand, Learner, Options, Work
from probe.runs.record import RunRecord
from probe.runs.run import Arm, Outcome, Run, arm_of
from probe.tasks.task import Task

if TYPE_CHECKING:
    from probe.training.heads.base import HeadRuns
    from probe.training.heads.returns import Learned

_LIVE_RUNS_PER_JOB = 8


class HeadLearner(Learner):
    """Its `settings` are every one of the algorithm's.

    Attributes:
        smaller_buffer: The setting that saves memory.
    """

    takes = ("settings", "fine_tune", "change", "test")
    baselines = BASELINES
    usual_baselines = (UNTRAINED, RAW, RANDOM_POLICY)
    steps_worth_timing = 20_000
    smaller_buffer: ClassVar[str]

    @classmethod
    def plan(cls, arm: Arm, task: Task, seed: int, options: Options) -> list[Run]:
        from probe.tasks.registry import with_frames
        from probe.training.heads.algorithms import settings_of

        steps = options.steps or cls.needed_steps(task) or TRANSFER_STEPS
        settings = settings_of(cls.name, task, steps, options.settings).model_dump()
        learner = cls(settings=tuple(sorted(settings.items())))
        return [Run(arm, with_frames(task, arm.frames), learner, steps, seed)]

    @classmethod
    def document(cls, row: dict[str, Any], record: RunRecord) -> dict[str, Any]:
        document = super().document(row, record)
        if not record.error and not record.extras.get("episodes"):
            document["notes"]["score"] = "No episode ended, so this is the return so far"
        return document

    def open(self, run: Run, device: str) -> "HeadRuns":
        """The runs that differ from `run` only in their seeds."""
        from probe.runs.network_arms import adapted_agent
        from probe.training.heads.algorithms import frozen_runs, unfrozen_runs
        from probe.training.heads.base import EachSeed
        from probe.training.heads.baselines import random_policy
        from probe.training.heads.inputs import raw_features, survey
        from probe.training.heads.networks import frozen_features, untrained

        arm, task, settings = arm_of(run), run.task, dict(self.settings)
        if arm.kind == RANDOM_POLICY:
            return random_policy(task, run.steps)
        if arm.kind == RAW:
            return frozen_runs(
                self.name, task, raw_features(survey(task).observation_space), settings, run.steps
            )
        given, layer = adapted_agent(arm, task)
        if arm.kind == UNTRAINED and "lanes" in settings:
            settings["lanes"] = 1

        def runs_of(seed: int) -> "HeadRuns":
            agent = given if arm.kind == ENCODER_KIND else untrained(given, TWIN_SEEDS + seed)
            if arm.kind == SCRATCH or arm.adapter.fine_tune:
                return unfrozen_runs(self.name, task, agent, layer, settings, run.steps)
            return frozen_runs(self.name, task, frozen_features(agent, layer, device), settings, run.steps)

        return runs_of(0) if arm.kind == ENCODER_KIND else EachSeed(runs_of)

    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        opened, by_seed = self.open(runs[0], device), {run.seed: run for run in runs}
        self._check_fit(runs[0], opened.memory(list(by_seed)))
        for seed, learned in opened.learn(list(by_seed)):
            yield [Outcome(by_seed[seed], record_of(by_seed[seed], learned))]

    def group(self, run: Run, device: str) -> Hashable:
        return run.key.record

    def stack_size(self, runs: Sequence[Run], device: str, workers: int) -> int:
        """A job's waves go one after the other, so wide features never hold more than one wave's memory."""
        arm, lanes = arm_of(runs[0]), dict(self.settings).get("lanes")
        if not lanes or arm.kind == SCRATCH or arm.adapter.fine_tune:
            return 1
        return max(_LIVE_RUNS_PER_JOB, lanes)

    def _check_fit(self, run: Run, memory: int) -> None:
        advice = f"Use fewer --steps, a narrower --layer, or --set {self.smaller_buffer}."
        check_memory(memory, f"The buffer of {arm_of(run).label.name} on {run.task.id}", advice)

    def demand(self, run: Run, count: int) -> Demand:
        arm, task = arm_of(run), run.task
        together = min(count, self.stack_size([run], "cpu", 1))
        network = arm.kind, replace(arm.adapter, layer=None), arm.architecture or arm.label.fingerprint
        # The layouts and goals of one environment cost about the same.
        example = _Example((self, run.steps, *network, task.base, task == task.base, together), run, together)
        self._check_fit(run, memory := _memory_of(example))
        work = Work(example.likeness, count * run.steps, partial(_seconds_per_step, example))
        return super().demand(run, count)._replace(jobs=-(-count // together), memory=memory, work=[work])


def record_of(run: Run, learned: "Learned") -> RunRecord:
    """What a head's run came to, with its returns on the run's tests."""
    from probe.tasks.held_out import without_trained_layouts
    from probe.tasks.registry import with_frames
    from probe.training.heads.inputs import survey
    from probe.training.heads.playing import mean_return

    extras: dict[str, Any] = {"feature_scale": learned.feature_scale}
    if learned.error:
        return run.record(extras, error=learned.error, retry=learned.may_pass)
    extras |= {"episodes": learned.episodes, "rewarded_steps": learned.rewarded_steps}
    played = [run.task, *(without_trained_layouts(test, [run.task])[0] for test in run.tests)]
    ceilings = [survey(task).ceiling for task in played]
    ceiling = None if None in ceilings else max(map(float, filter(None, ceilings)), default=0.0)
    record = run.record(extras, score=fmean(learned.curve), curve=list(learned.curve), ceiling=ceiling)
    frames = arm_of(run).frames
    return run.tested(
        record, lambda task: mean_return(learned.policy, with_frames(task, frames), run.seed, run.steps)
    )


class Dqn(HeadLearner):
    name, smaller_buffer = "dqn", "capacity=N or lanes=1"

    @classmethod
    def needed_steps(cls, task: Task) -> int | None:
        from probe.tasks.shifts import is_set_of_rooms

        return LAYOUT_SET_STEPS if is_set_of_rooms(task) and task.table() else None


class Sac(HeadLearner):
    name, smaller_buffer = "sac", "buffer_size=N or lanes=1"
    racing_steps = COMPARING_SAC_STEPS


class Ppo(HeadLearner):
    name, smaller_buffer = "ppo", "n_steps=N"


@dataclass(frozen=True)
class _Example:
    """A job of `together` runs like `run`, which stands for all those with its `likeness`."""

    likeness: Hashable
    run: Run = field(compare=False)
    together: int

    def open(self, device: str) -> "HeadRuns":
        assert isinstance(self.run.learner, HeadLearner)
        return self.run.learner.open(self.run, device)


@lru_cache(maxsize=1024)
def _memory_of(example: _Example) -> int:
    """Opening the runs also refuses actions and networks that the algorithm cannot take."""
    return example.open("cpu").memory(range(example.together))


def _seconds_per_step(example: _Example, device: str) -> float:
    try:
        return example.open(device).seconds(range(example.together)) / (example.together * example.run.steps)
    except ProbeError:
        raise
    except Exception as error:  # the user's own code may raise anything
        raise ProbeError(f"{example.run.task.id} failed while it was timed: {error}") from error
