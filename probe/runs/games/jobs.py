"""A Rainbow run as a job that stores its own results, and how long some such runs will take."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from probe.encoders.formats.own import own_rainbow
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint
from probe.networks.network import Agent
from probe.networks.rainbow import weights_of
from probe.runs.estimate import Workload
from probe.runs.rainbow.execution import description, execute, save_agent
from probe.runs.rainbow.results import checkpoint_path, keep_record
from probe.runs.rainbow.run import SCRATCH, GameRun
from probe.runs.work import Done, describe
from probe.training.rainbow.game import Diverged, on_one_core

_UNTIMED_STEPS, _TIMED_STEPS = 100, 24
_USUAL_GAME = {True: 1200, False: 300}  # steps, in Atari and elsewhere


def snapshot_path(folder: Path, run: GameRun) -> Path:
    return folder / "snapshots" / f"{run.key}.h5"


@dataclass(frozen=True)
class GameJob:
    """The agent, if it is wanted, goes to `named`, or else under its fingerprint. With `named`, its record is
    kept in its files alone."""

    run: GameRun
    folder: Path
    device: str
    keeps_agent: bool = False
    named: Path | None = None

    def __call__(self) -> Done:
        run, snapshot = self.run, snapshot_path(self.folder, self.run)
        try:
            record, checkpoint = execute(run, snapshot, self.device)
        except Exception as error:  # one failed run must not stop the others
            record = description(run) | {"error": describe(error), "retry": not isinstance(error, Diverged)}
            checkpoint = None
        if checkpoint and self.keeps_agent:
            save_agent(checkpoint, run, self.named or checkpoint_path(self.folder, record))
        if not (self.named and checkpoint):
            keep_record(self.folder, record)
        if not record["retry"]:
            snapshot.unlink(missing_ok=True)
        if record["error"]:
            return Done(1, (f"{run.name} failed: {record['error']}",))
        last = record["scores"][-1]
        return Done(1, (f"{run.name} ended with a score of {sum(last) / len(last):,.1f}.",))


def untrained(run: GameRun) -> Agent:
    """A stand-in for a parent that is yet to be trained."""
    weights = weights_of(run.model(None).chain)
    return own_rainbow(RainbowCheckpoint(run.architecture(None), weights, description(run)), None)


def _seconds(run: GameRun, parent: Agent | None, device: str) -> float:
    """From a few steps before learning starts, and a few after."""
    from probe.training.rainbow.trainer import Trainer  # here, so that planning need not load Numba

    settings = run.settings
    early = {"learning_starts": _UNTIMED_STEPS, "evaluate_every": 10**9, "capacity": 1000, "n_step": 3}
    timed = settings.model_copy(update=early)
    learning = _TIMED_STEPS * min(settings.update_period, 8)
    with on_one_core():
        trainer = Trainer(run.model(parent), run.world.task, timed, _UNTIMED_STEPS + 2 * learning, 0, device)
        clock = time.perf_counter if device.startswith("cuda") else time.thread_time
        marks = [clock() for _ in trainer.run()]
    acting = (marks[_UNTIMED_STEPS - 1] - marks[_UNTIMED_STEPS // 2 - 1]) / (_UNTIMED_STEPS // 2)
    game = min(_USUAL_GAME[run.world.task.lives], settings.longest_game)
    played = (run.steps // settings.evaluate_every + 4) * settings.episodes * game + settings.learning_starts
    return (
        played * acting
        + (run.steps - settings.learning_starts) * (marks[-1] - marks[-1 - learning]) / learning
    )


@dataclass
class GameWorkload(Workload):
    """One run of each kind is timed. Evaluation is a guess, as it lasts as long as the agent does."""

    _timed: dict[object, tuple[GameRun, Callable[[], Agent | None]]] = field(default_factory=dict)

    def add(self, jobs: Iterable[GameJob], parent_of: Callable[[GameRun], Agent | None]) -> None:
        for job in jobs:
            run = job.run
            self.training_runs += run.kind == SCRATCH
            self.transfer_runs += run.kind != SCRATCH
            agent_bytes = 60_000 * run.settings.hidden * (4 if run.network == "canonical" else 1)
            self.disk_bytes += 3000 + job.keeps_agent * agent_bytes
            kind = run.setup, run.steps, run.layers * run.frozen, run.layer, run.head
            self.steps[kind] += run.steps
            self._timed.setdefault(kind, (run, partial(parent_of, run)))

    def seconds(self, device: str) -> float:
        each = self._timed.items()
        return sum(
            self.steps[kind] / run.steps * _seconds(run, parent(), device) for kind, (run, parent) in each
        )
