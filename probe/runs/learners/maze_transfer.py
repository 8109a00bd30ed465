"""The thesis's transfer: DQN learns a new goal of a maze, over an encoder or a baseline."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from probe.constants import (
    AUTHORS_LINEAR,
    ENCODER_KIND,
    FROZEN,
    MAZE_LEARNER,
    NARROW,
    RAW,
    SCRATCH,
    TRANSFER_HEADS,
    TRANSFER_STEPS,
    UNTRAINED,
)
from probe.encoders.adapter import Adapter
from probe.encoders.encoder import Encoder, MazeEncoder, Representation, on_maze, open_encoder
from probe.encoders.features import Features, LabelledFeatures
from probe.encoders.formats.own import REPRESENTATION
from probe.encoders.labels import Label
from probe.encoders.maze_checkpoint import Checkpoint, tabulate
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.networks.adapted import Change, adapted, fit_change
from probe.networks.agent import MazeTrunk, QNetwork, feature_width, seeded, value_head
from probe.networks.network import OUTPUT, Agent
from probe.runs.learner import Demand, Learner, Options, Work, cached_digest
from probe.runs.record import RunRecord
from probe.runs.run import Arm, Key, Outcome, Run, arm_of
from probe.store.provenance import digest
from probe.tasks.goals import Goal
from probe.tasks.maze import Maze, network_input, parse_maze, thesis_maze
from probe.tasks.names import MAZE_ID
from probe.tasks.task import Task
from probe.training.curves import learning_curves, seconds_per_step
from probe.training.engines.choice import COMPILED, stack_size
from probe.training.run import DqnRun, log_steps, weights_seed
from probe.training.spec import checked_step_size, one_of

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)
_SWEEPS = {True: (1e-2, 3e-3, 1e-3, 3e-4, 1e-4), False: (1e-3, 3e-4, 1e-4, 3e-5, 1e-5)}
_DEFAULTS = {True: 1e-3, False: 1e-4}
_LEAST_STEPS = 50_000  # in a job over frozen features, so that storing it costs little beside running it
_BYTES_PER_RUN = 400  # its record, and its row in runs.csv
_parsed_maze = lru_cache(maxsize=4)(parse_maze)


def _parts(run: Run) -> tuple[Arm, Goal]:
    assert isinstance(run.task, Goal)
    return arm_of(run), run.task


def _is_frozen(arm: Arm) -> bool:
    return arm.kind != SCRATCH and not arm.adapter.fine_tune


@lru_cache(maxsize=2)
def _trained(arm: Arm, maze: Maze) -> tuple[np.ndarray, Checkpoint | None]:
    """The encoder's table of features, and its weights if it is one of ours."""
    assert arm.source
    if isinstance(arm.source.origin, LabelledFeatures):
        return arm.source.origin.features.features, None
    encoder = open_encoder(arm.source)
    if not isinstance(encoder, MazeEncoder) or encoder.checkpoint.fingerprint != arm.label.fingerprint:
        raise ProbeError(f"{arm.source.origin} no longer holds the weights that were trained.")
    return tabulate(encoder.checkpoint.network(), maze)[0], encoder.checkpoint


def _untrained_table(label: Label, maze: Maze) -> np.ndarray:
    """Of the encoder that this seed's training starts from."""
    with seeded(weights_seed((label.seed or 0,))):
        trunk = MazeTrunk(maze.shape, str(label.activation))
        return tabulate(QNetwork(trunk, value_head(trunk.width, "linear")), maze)[0]


def stored_maze(record: RunRecord) -> Maze:
    return _parsed_maze(record.details["maze"])


def shared_maze(sources: Sequence[Source]) -> Maze:
    """The one that these encoders were trained in, or else the thesis's."""
    mazes = [open_encoder(source).maze or thesis_maze() for source in sources]
    check_one_maze(Path("one folder"), mazes)
    return mazes[0]


def check_one_maze(folder: Path, mazes: Iterable[Maze]) -> None:
    if len(set(mazes)) > 1:
        raise ProbeError(
            f"That would put runs from different mazes in {folder}, where their ranks could not be compared. "
            "Give each maze its own folder with --out."
        )


def _baseline(kind: str, activation: str | None, head: str, seed: int, maze: Maze | None = None) -> Arm:
    """Each seed draws its own, and so has a name of its own."""
    spec = f"{kind}-{activation}" if activation else kind
    label = Label(f"{spec}-s{seed}", spec, digest([spec, seed, maze and maze.text]), activation, None, seed)
    width = feature_width(activation) if activation else maze.background.size if maze else 0
    return Arm(label, Adapter(REPRESENTATION), kind, width, activation or "relu", facts={"head": head})


@dataclass(frozen=True)
class MazeTransfer(Learner):
    """The features are left as they are, since their geometry is what the thesis studies."""

    head: str
    step_size: float

    name = MAZE_LEARNER
    takes = ("head", "step_sizes", "fine_tune", "change")
    baselines = usual_baselines = (SCRATCH, UNTRAINED, RAW)
    racing_steps, racing_head = TRANSFER_STEPS, "nonlinear"
    confirming_trials = 20  # as a gain differs much from goal to goal
    slots_are_tasks = True

    @classmethod
    def fit(cls, encoder: Encoder, adapter: Adapter, task: Task) -> dict[Arm, Representation | None]:
        """Jobs get the table, or the weights if they are ours: a live function could not be sent to them."""
        assert isinstance(task, Goal)
        if (env := encoder.home_env()) not in (None, MAZE_ID):
            logger.warning(f"{encoder.source.origin} is from {env}, and cannot see the maze. Use --env ID.")
            return {}
        found: dict[Arm, Representation | None] = {}
        for one in on_maze(encoder, task.maze, adapter.layer):
            assert one.table is not None
            label, own, table = one.label, replace(adapter, layer=one.layer), one.table
            if adapter.change:
                agent = one.agent or encoder.agent(None)
                change = cls.change(agent, Arm(label, own), task)
                table = adapted(agent, one.layer, change).run(task.maze.images)[OUTPUT]
            head, source = "nonlinear", Source(label.name, LabelledFeatures(Features(table), {}))
            is_as_trained = one.training and task.maze == encoder.maze and not adapter.change
            if isinstance(encoder, MazeEncoder) and is_as_trained:
                head, source = encoder.checkpoint.spec.head, Source(label.name, encoder.checkpoint)
            elif adapter.fine_tune:
                raise ProbeError(
                    f"{label.name} cannot be fine-tuned under the thesis's protocol: only probe's own "
                    "checkpoints can. Add --learner dqn."
                )
            if one.agent and not found:
                one.agent.announce(encoder.source.name)
            doubts = tuple(one.agent.doubts.values()) if one.agent else ()
            architecture = label.activation or "relu"  # someone else's encoder meets the baselines of `relu`
            arm = Arm(label, own, ENCODER_KIND, table.shape[1], architecture, facts={"head": head})
            found[replace(arm, source=source, doubts=doubts)] = one
        return found

    @classmethod
    def change(cls, agent: Agent, arm: Arm, task: Task) -> Change:
        assert isinstance(task, Goal)
        return fit_change(
            arm.adapter.change, agent, str(arm.adapter.layer), task.maze.images, is_sample=False
        )

    @classmethod
    def baseline(cls, kind: str, arm: Arm) -> Arm:
        return _baseline(
            kind, None if kind == RAW else arm.architecture, arm.facts["head"], cls.usual_seed(arm)
        )

    @classmethod
    def usual_seed(cls, arm: Arm) -> int:
        """The one that it was trained with. An outside encoder's only names it, and so changes no run."""
        return 0 if arm.label.series else arm.label.seed or 0

    @classmethod
    def plan(cls, arm: Arm, task: Task, seed: int, options: Options) -> list[Run]:
        assert isinstance(task, Goal)
        if arm.kind != ENCODER_KIND:
            arm = _baseline(arm.kind, arm.label.activation, arm.facts["head"], seed, task.maze)
        head, sizes = one_of("head", options.head or arm.facts["head"], TRANSFER_HEADS), options.step_sizes
        if not isinstance(sizes, tuple):
            narrow = arm.width <= NARROW and _is_frozen(arm)
            sizes = _SWEEPS[narrow] if sizes else (_DEFAULTS[narrow],)
        return [Run(arm, task, cls(head, size), options.steps or TRANSFER_STEPS, seed) for size in sizes]

    @property
    def setup(self) -> str:
        return self.head

    def key(self, run: Run) -> Key:
        arm, goal = _parts(run)
        encoder = "trained" if arm.kind == SCRATCH else arm.adapter.name
        protocol = self.head, encoder, run.steps, self.step_size, run.seed
        record = cached_digest(arm.label.fingerprint, arm.adapter.layer, goal.maze.text, *protocol)
        return Key(record, str(goal.rank))

    def run_name(self, run: Run) -> str:
        arm, goal = _parts(run)
        return f"{arm.label.name} on rank {goal.rank} at step size {self.step_size:g}"

    def describe(self, run: Run) -> RunRecord:
        arm, goal = _parts(run)
        extras = {"activation": arm.label.activation, "aux": arm.label.aux, "head": self.head}
        return replace(
            super().describe(run),
            ceiling=float(len(log_steps(run.steps, fewest=10))),
            extras={**extras, "row": goal.row, "col": goal.col, "step_size": self.step_size},
            details={"maze": goal.maze.text},
        )

    @classmethod
    def check_record(cls, record: RunRecord) -> None:
        stored_maze(record)
        one_of("head", record.extras["head"], TRANSFER_HEADS)

    @classmethod
    def table(cls, records: Sequence[RunRecord], labels: Mapping[str, Label]) -> "pd.DataFrame":
        from probe.stats.scores import relative_to_scratch
        from probe.store.run_tables import tidy_runs

        rows = super().table(records, labels)
        return rows.assign(relative_to_scratch=relative_to_scratch(tidy_runs(rows)))

    @classmethod
    def document(cls, row: dict[str, Any], record: RunRecord) -> dict[str, Any]:
        notes = dict.fromkeys(("score", "auc", "curve"), record.error) if record.error else {}
        if row["relative_to_scratch"] is None:
            notes["relative_to_scratch"] = (
                record.error or "Scratch has no score above 0 here; --baselines runs it"
            )
        thesis = {"auc": row["score"], "goal": [row["row"], row["col"]], "encoder": row["adapter"]}
        return {"activation": None, "aux": None} | row | thesis | {"notes": notes}

    def dqn_run(self, run: Run) -> DqnRun:
        """What the engines take. A stand-in for an agent that is yet to be trained gets untrained weights."""
        arm, goal = _parts(run)
        maze, state = goal.maze, goal.maze.state_at(goal.row, goal.col)
        table, checkpoint = None, None
        if arm.source:
            table, checkpoint = _trained(arm, maze)
        elif arm.kind == RAW:
            table = network_input(maze.images).reshape(maze.n_states, -1)
        elif _is_frozen(arm):
            table = _untrained_table(arm.label, maze)
        with seeded(weights_seed((run.seed, state))):
            trunk: nn.Module = nn.Identity()
            if not _is_frozen(arm):
                table = None
                trunk = (
                    checkpoint.network().encoder
                    if checkpoint
                    else MazeTrunk(maze.shape, str(arm.label.activation))
                )
            network = QNetwork(
                trunk, value_head(arm.width, "nonlinear" if self.head == "nonlinear" else "linear")
            )
        usual = DqnRun(maze, state, network, self.step_size, (run.seed, state), table, self.head == "linear")
        if self.head != AUTHORS_LINEAR:
            return usual
        if _is_frozen(arm):
            return replace(usual, target_period=1)
        return replace(usual, annealed=True, target_period=256)

    def group(self, run: Run, device: str) -> Hashable:
        arm = arm_of(run)
        if device == COMPILED:
            return run.key.record
        return arm.width, run.steps, None if _is_frozen(arm) else arm.label.spec

    def stack_size(self, runs: Sequence[Run], device: str, workers: int) -> int:
        if device != COMPILED:
            return stack_size(self.dqn_run(runs[0]), device)
        return min(max(_LEAST_STEPS // runs[0].steps, 1), 32) if _is_frozen(arm_of(runs[0])) else 1

    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        curves = learning_curves([self.dqn_run(run) for run in runs], runs[0].steps, device)
        yield [
            Outcome(run, run.record(error=curve.error))
            if curve.returns is None
            else Outcome(run, run.record(score=round(sum(curve.returns), 10), curve=curve.returns))
            for run, curve in zip(runs, curves, strict=True)
        ]

    def _seconds_per_step(self, run: Run, device: str) -> float:
        return seconds_per_step(self.dqn_run(run), device)

    def demand(self, run: Run, count: int) -> Demand:
        arm = arm_of(run)
        activation = arm.label.activation
        kind = (FROZEN, activation, arm.width, self.head) if _is_frozen(arm) else ("whole", activation)
        work = Work(kind, count * run.steps, partial(self._seconds_per_step, run))
        return Demand(count, 0, [work], count * _BYTES_PER_RUN)


def parse_step_sizes(given: str | float | Sequence[float]) -> str | tuple[float, ...] | None:
    """None for `default`, or else `sweep`, or the numbers."""
    if isinstance(given, str) and (word := given.strip().lower()) in ("default", "sweep"):
        return word if word == "sweep" else None
    parts = given.replace(",", " ").split() if isinstance(given, str) else np.ravel(np.array(given, object))
    if not len(parts):
        raise ProbeError("No step size is given. Use default, sweep, or numbers such as 3e-4,1e-3.")
    return tuple(dict.fromkeys(map(checked_step_size, parts)))
