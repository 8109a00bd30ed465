"""Training the thesis's DQN on a maze's own goal, and the sweeps that choose its settings."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from probe.data.transitions import held_out_transitions, maze_identity
from probe.encoders.adapter import Adapter
from probe.encoders.formats.own import REPRESENTATION
from probe.encoders.labels import Label
from probe.encoders.maze_checkpoint import (
    Checkpoint,
    Spec,
    read_checkpoint,
    recipe_digest,
    save_checkpoint,
    save_export,
    spec_identity,
    tabulate,
)
from probe.encoders.sources import Source
from probe.networks.agent import feature_width
from probe.runs.learner import Demand, Trainer, Work
from probe.runs.measurement import measurement_key
from probe.runs.record import RunRecord
from probe.runs.run import Arm, Key, Outcome, Run, TrainedAgent
from probe.store.provenance import digest
from probe.tasks.goals import Goal, training_goal
from probe.tasks.maze import Maze
from probe.tasks.names import MAZE_ID
from probe.training.curves import seconds_per_step
from probe.training.engines.choice import COMPILED, stack_size
from probe.training.selection import Request, Trial, select
from probe.training.spec import make_spec, new_run, stacks
from probe.training.trainer import Recipe, train

USUAL_STEPS = 60_000  # until the early save
_LARGEST_COMPILED_STACK = 10


def _maze(run: Run) -> Maze:
    assert isinstance(run.task, Goal)
    return run.task.maze


def _settings(spec: Spec, seed: int, maze: Maze, steps: int, full: bool) -> dict[str, object]:
    return spec_identity(spec) | {"seed": seed, "maze": maze, "steps": steps, "full": full}


def _seconds_per_step(spec: Spec, maze: Maze, device: str) -> float:
    return seconds_per_step(new_run(spec, 0, maze), device)


@dataclass(frozen=True)
class MazeTraining(Trainer):
    """Trains a spec. Its runs are no rows of runs.csv.

    Attributes:
        full: Whether training goes on after the save, for the history's sake.
        is_trial: Whether the run only tries out some settings for a sweep.
    """

    spec: Spec
    full: bool = False
    is_trial: bool = False
    name = "maze-training"

    def __hash__(self) -> int:
        return hash((self.spec.name, self.full))  # a spec holds dicts

    def key(self, run: Run) -> Key:
        settings = (
            run.seed,
            _maze(run).text,
            run.steps,
            self.full,
            "trial" if self.is_trial else "representation",
        )
        return Key(digest([spec_identity(self.spec), *settings]))

    def run_name(self, run: Run) -> str:
        return f"{self.spec.name}-s{run.seed}"

    def describe(self, run: Run) -> RunRecord:
        label, kind = Label(run.name, self.spec.name, ""), "trial" if self.is_trial else "training"
        where = MAZE_ID, MAZE_ID, run.seed, run.steps
        return RunRecord(label, kind, self.name, "", *where, details={"spec": spec_identity(self.spec)})

    def group(self, run: Run, device: str) -> Hashable:
        return run.task, run.steps

    def stack_size(self, runs: Sequence[Run], device: str, workers: int) -> int:
        """As few stacks as keep the workers busy. On the CPU, only losses gain by stacking."""
        if not stacks(self.spec) or (device == COMPILED and not self.spec.losses):
            return 1
        if device != COMPILED:
            return stack_size(new_run(self.spec, runs[0].seed, _maze(runs[0])), device)
        count = max(workers, math.ceil(len(runs) / _LARGEST_COMPILED_STACK))
        return math.ceil(len(runs) / count)

    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        by_seed = {run.seed: run for run in runs}
        recipe = Recipe(self.spec, _maze(runs[0]), runs[0].steps, self.full)
        for seed, checkpoint, error in train(recipe, list(by_seed), device):
            run = by_seed[seed]
            if checkpoint is None:
                yield [Outcome(run, run.record(error=error))]
            else:
                yield [Outcome(run, self.record_in(run, checkpoint), checkpoint, self._news(run, checkpoint))]

    def _news(self, run: Run, checkpoint: Checkpoint) -> str:
        if checkpoint.training.converged:
            return f"{run.name} solved the task by step {checkpoint.training.saved_at:,}."
        news = f"{run.name} had not solved the task by step {run.steps:,}, and is marked as not converged."
        return f"{news} A lower `weight` for its loss may help." if self.spec.losses else news

    def demand(self, run: Run, count: int) -> Demand:
        """A loss is timed once, on its first activation, and counted on top of the network's own time."""
        spec, maze = self.spec, _maze(run)
        steps = count * (run.steps if self.full else min(run.steps, USUAL_STEPS))
        timed: dict[Hashable, Spec] = {("whole", spec.activation): make_spec(spec.activation)}
        if spec.losses:
            timed["loss", spec.aux] = spec
        work = [Work(kind, steps, partial(_seconds_per_step, one, maze)) for kind, one in timed.items()]
        width, pixels = feature_width(spec.activation), math.prod(maze.shape)
        weights = 14_000 + 64 * width + 5 * pixels * (640 if spec.activation == "relu-l" else 32)
        files = 2 * 4 * weights + 100_000 + 1000 * width  # two copies, and the compressed transitions
        return Demand(count, 0, work, count * (files if run.keeps_agent else 1000))

    def trained_arm(self, run: Run, record: RunRecord | None, path: Path | None) -> Arm:
        spec, fingerprint = self.spec, record.label.fingerprint if record else f"untrained {run.name}"
        recipe = recipe_digest(spec, _maze(run), run.steps)
        return Arm(
            Label(
                run.name,
                spec.name,
                fingerprint,
                spec.activation,
                spec.aux,
                run.seed,
                stem=run.name,
                recipe=recipe,
            ),
            Adapter(REPRESENTATION),
            width=feature_width(spec.activation),
            architecture=spec.activation,
            facts={"head": spec.head},
            source=Source(run.name, path) if path else None,
            trained_by=run,
        )

    def read_agent(self, path: Path) -> Checkpoint | None:
        return read_checkpoint(path)

    def save_agent(self, run: Run, agent: TrainedAgent, path: Path) -> None:
        assert isinstance(agent, Checkpoint)
        if path.suffix == ".pt":
            save_checkpoint(agent, path)
            return
        features, q_values = tabulate(agent.network(), agent.maze)
        states, actions, next_states, terminated = held_out_transitions(agent.maze)
        arrays = {
            "observations": agent.maze.images[states],
            "actions": actions,
            "rewards": terminated.astype(np.float32),
            "next_observations": agent.maze.images[next_states],
            "terminated": terminated,
            "features": features[states],
            "next_features": features[next_states],
            "q_values": q_values[states],
        }
        save_export(agent, arrays, path)

    def record_in(self, run: Run, agent: TrainedAgent) -> RunRecord:
        assert isinstance(agent, Checkpoint)
        training = agent.training
        wanted = _settings(self.spec, run.seed, _maze(run), run.steps, self.full)
        had = _settings(agent.spec, agent.seed, agent.maze, training.steps, training.full)
        if had != wanted:
            raise ValueError(
                f"differs from this run in: {', '.join(k for k in wanted if wanted[k] != had[k])}"
            )
        known = self.describe(run)
        details = {**known.details, "converged": training.converged, "saved_at": training.saved_at}
        if not self.is_trial:  # the same weights may come of a shorter or a longer run
            details["history"] = training.history
        score = sum(point["return"] or 0 for point in training.history)
        return replace(
            known, label=replace(known.label, fingerprint=agent.fingerprint), score=score, details=details
        )

    def measurement_key(self, run: Run, fingerprint: str) -> str:
        return measurement_key(fingerprint, REPRESENTATION, maze_identity(_maze(run)))


def training_runs(recipe: Recipe, seeds: Sequence[int]) -> Sequence[Run]:
    goal, learner = training_goal(recipe.maze), MazeTraining(recipe.spec, recipe.full)
    return [Run(None, goal, learner, recipe.steps, seed, keeps_agent=True) for seed in seeds]


class Choice(NamedTuple):
    """How far a sweep has come.

    Attributes:
        parents: The runs with the chosen settings. None while `trials` are left, or if no setting will do.
        trials: The runs that it needs next.
        rows: A row for each setting that was tried.
    """

    parents: Sequence[Run] | None
    trials: Sequence[Run] = ()
    rows: Sequence[dict[str, Any]] = ()


def sweep(request: Request, parents: Sequence[Run], ended: Callable[[Run], RunRecord | None]) -> Choice:
    """The thesis's selection of the settings that `request` leaves open. `ended` gives a trial's result."""

    def trials_of(spec: Spec) -> list[Run]:
        learner = MazeTraining(spec, full=True, is_trial=True)
        return [Run(None, run.task, learner, run.steps, run.seed) for run in parents]

    def known(spec: Spec) -> list[Trial] | None:
        results = list(filter(None, map(ended, trials_of(spec))))
        if len(results) < len(parents):
            return None
        return [Trial(one.score or 0, one.details.get("converged", False)) for one in results]

    selection = select(request, known)
    if selection.chosen is None:
        waiting = [run for spec in selection.waiting for run in trials_of(spec) if not ended(run)]
        return Choice(None, waiting, selection.rows)
    learner = parents[0].learner
    assert isinstance(learner, MazeTraining)
    chosen = replace(learner, spec=selection.chosen)
    return Choice([run._replace(learner=chosen) for run in parents], (), selection.rows)
