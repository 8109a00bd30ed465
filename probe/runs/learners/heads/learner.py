"""The light learners, as the pipeline sees them. The algorithms are imported only when they are needed."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from probe.encoders.labels import Label
from probe.errors import ProbeError
from probe.memory import check_memory
from probe.runs.run import ENCODER_KIND, FROZEN, SCRATCH, Cut, Demand, Key, Learner, Outcome, Run, Work
from probe.store.provenance import checked_digest, digest
from probe.store.records import Document
from probe.tasks.names import short_name
from probe.training.spec import one_of

DQN, SAC, PPO = ALGORITHMS = ("dqn", "sac", "ppo")
UNTRAINED, RAW, RANDOM_POLICY = USUAL_BASELINES = ("untrained", "raw", "random-policy")
HEAD_BASELINES = (*USUAL_BASELINES, SCRATCH)
_BYTES_PER_RUN = 900  # its share of a record, and its row in learners.csv
_LIVE_RUNS_PER_JOB = 8


@dataclass(frozen=True)
class HeadCut(Cut):
    """The `source` of an untrained twin, or of Scratch, is that of an encoder with their architecture.

    Attributes:
        weights: The fingerprint of the agent that `source` must still give.
        architecture: A digest of what its untrained twin computes, if it can have one.
    """

    default_layer: bool = True
    weights: str | None = None
    architecture: str | None = None


def _cut(run: Run) -> HeadCut:
    assert isinstance(run.encoder, HeadCut)
    return run.encoder


@dataclass(frozen=True)
class HeadLearner(Learner):
    """The runs of one encoder on one task share a record, with a slot for each seed.

    Attributes:
        algorithm: One of `ALGORITHMS`.
        settings: Every one of its settings, by name.
    """

    algorithm: str
    settings: tuple[tuple[str, Any], ...]
    shelf = "heads"
    steps_worth_timing = 20_000

    @property
    def setup(self) -> str:
        return _digest(self.algorithm, self.settings)

    def key(self, run: Run) -> Key:
        cut, task = _cut(run), run.task
        where = task.identity, getattr(task, "frames", None)
        record = _digest(cut.label.fingerprint, cut.layer, *where, run.treatment.kind, self.setup, run.steps)
        return Key(record, str(run.seed))

    def name(self, run: Run) -> str:
        return f"{_cut(run).label.name} on {short_name(run.task.id)} with seed {run.seed}"

    def describe(self, run: Run, device: str) -> Document:
        return {"device": device}

    def heading(self, run: Run) -> Document:
        cut, task = _cut(run), run.task
        return {
            "label": asdict(cut.label),
            "kind": ENCODER_KIND if run.treatment.kind == FROZEN else run.treatment.kind,
            "layer": cut.layer,
            "default_layer": cut.default_layer,
            "width": cut.width,
            "architecture": cut.architecture,
            "env": task.base.id,
            "task": task.id,
            "task_identity": task.identity,
            "frames": getattr(task, "frames", None),
            "rank": task.distance,
            "learner": self.algorithm,
            "settings": dict(self.settings),
            "setup": self.setup,
            "steps": run.steps,
        }

    @staticmethod
    def check_record(record: Document) -> None:
        Label(**record["label"])
        one_of("kind", record["kind"], (ENCODER_KIND, *HEAD_BASELINES))
        one_of("learner", record["learner"], ALGORITHMS)
        checked_digest(record["setup"])
        if not all(isinstance(record[name], str) for name in ("env", "task", "task_identity")):
            raise TypeError("a task's ID is not text")
        for seed, result in record["runs"].items():
            if not seed.isdecimal() or not (result.get("error") or sum(map(abs, result["curve"])) >= 0):
                raise ValueError("a run has neither a curve nor an error")

    def company(self, run: Run, device: str) -> Hashable:
        return run.key.record

    def _runs_per_job(self, run: Run) -> int:
        """A job's waves go one after the other, so wide features never hold more than one wave's memory."""
        if self.algorithm != DQN or run.treatment.kind == SCRATCH:
            return 1
        return max(_LIVE_RUNS_PER_JOB, dict(self.settings)["lanes"])

    def stack_size(self, runs: Sequence[Run], device: str, workers: int) -> int:
        return self._runs_per_job(runs[0])

    def _check_fit(self, run: Run, memory: int) -> None:
        smaller = {DQN: "capacity=N or lanes=1", SAC: "buffer_size=N", PPO: "n_steps=N"}[self.algorithm]
        advice = f"Use fewer --steps, a narrower --layer, or --set {smaller}."
        check_memory(memory, f"The buffer of {_cut(run).label.name} on {run.task.id}", advice)

    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        from probe.runs.learners.heads.opening import open_runs

        opened, by_seed = open_runs(runs[0], device), {run.seed: run for run in runs}
        self._check_fit(runs[0], opened.memory(list(by_seed)))
        for seed, learned in opened.learn(list(by_seed)):
            result = self.describe(by_seed[seed], device) | {"feature_scale": learned.feature_scale}
            if learned.error:
                result |= {"error": learned.error, "retry": learned.may_pass}
            else:
                result |= {"curve": list(learned.curve), "episodes": learned.episodes}
                result["rewarded_steps"] = learned.rewarded_steps
            yield [Outcome(by_seed[seed], result)]

    def demand(self, run: Run, count: int) -> Demand:
        together = min(count, self._runs_per_job(run))
        memory = _memory_of(_Example(_likeness(run), run), together)
        self._check_fit(run, memory)
        timing = partial(_seconds_per_step, run, together)
        return Demand(
            -(-count // together), memory, [Work((*_likeness(run), together), count * run.steps, timing)]
        )

    def work(self, run: Run) -> list[Work]:
        return self.demand(run, 1).work

    def disk_bytes(self, run: Run) -> int:
        return _BYTES_PER_RUN


@lru_cache(maxsize=256)
def _digest(*parts: object) -> str:
    return digest(parts)


def _likeness(run: Run) -> tuple[Hashable, ...]:
    """Runs that agree in this cost about the same. The layouts and goals of one environment do."""
    cut, task = _cut(run), run.task
    kind = FROZEN if run.treatment.kind == UNTRAINED else run.treatment.kind
    return (
        run.learner,
        run.steps,
        kind,
        cut.architecture or cut.label.fingerprint,
        task.base,
        task == task.base,
    )


@dataclass(frozen=True)
class _Example:
    """A run that stands for all those like it."""

    likeness: tuple[Hashable, ...]
    run: Run = field(compare=False)


@lru_cache(maxsize=1024)
def _memory_of(example: _Example, together: int) -> int:
    """Opening the runs also refuses actions and networks that the algorithm cannot take."""
    from probe.runs.learners.heads.opening import open_runs

    return open_runs(example.run, "cpu").memory(range(together))


def _seconds_per_step(run: Run, together: int, device: str) -> float:
    from probe.runs.learners.heads.opening import open_runs

    try:
        return open_runs(run, device).seconds(range(together)) / (together * run.steps)
    except ProbeError:
        raise
    except Exception as error:  # the user's own code may raise anything
        raise ProbeError(f"{run.task.id} failed while it was timed: {error}") from error
