"""The compiled kernels over whole runs, against the plain DQN, and against Rejax if REJAX_PYTHON is set."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import cpu_seconds, microseconds_per_update
from probe.cli.output import print_table
from probe.constants import TRANSFER_STEPS
from probe.encoders.encoder import on_maze, open_encoder
from probe.encoders.sources import Source
from probe.runs.learners.maze_transfer import GoalRuns, baseline_cut, cut_of
from probe.runs.run import SCRATCH, Cut
from probe.tasks.goals import select_goals
from probe.tasks.maze import thesis_maze
from probe.training.curves import learning_curves
from probe.training.engines.choice import COMPILED
from probe.training.engines.plain import PlainDQN
from probe.training.run import DqnRun
from probe.training.spec import ACTIVATIONS, make_spec, new_run
from probe.training.trainer import Recipe, Trained, train

PLAIN_WARM_UP, PLAIN_UPDATES = 100, 2000


def _runs(cut: Cut, goals: str, baseline: str | None = None) -> list[DqnRun]:
    asked = GoalRuns(select_goals(thesis_maze(), [goals]))
    return [run.learner.dqn_run(run) for run in asked.over(cut, baseline)]


def _whole_runs(runs: list[DqnRun]) -> float:
    learning_curves(runs[:1], 10, COMPILED)  # loads the kernels
    seconds = sum(cpu_seconds(partial(learning_curves, [run], TRANSFER_STEPS, COMPILED)) for run in runs)
    return seconds / (len(runs) * TRANSFER_STEPS) * 1e6


def _rejax(run: DqnRun) -> float | None:
    if not (python := os.environ.get("REJAX_PYTHON")) or run.table is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        task = Path(folder, "task.npz")
        np.savez(
            task, table=run.table, next_state=run.maze.next_state, goal=run.goal, step_size=run.step_size
        )
        command = [python, Path(__file__).with_name("rejax_dqn.py"), task]
        on_one_core = partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
        return float(subprocess.check_output(command, preexec_fn=on_one_core))


def _rows(activation: str) -> list[tuple[str, float, float, float | None]]:
    maze, spec = thesis_maze(), make_spec(activation)
    list(train(Recipe(spec, maze, steps=1), [0]))  # loads the kernels
    outcomes: list[Trained] = []
    training = cpu_seconds(lambda: outcomes.extend(train(Recipe(spec, maze), [0])))
    checkpoint = outcomes[0].checkpoint
    plain = microseconds_per_update(PlainDQN(new_run(spec, 0, maze)), PLAIN_WARM_UP, PLAIN_UPDATES)
    encoder = open_encoder(Source(activation, checkpoint))
    cut = cut_of(encoder, on_maze(encoder))
    scratch_runs = _runs(baseline_cut(cut, SCRATCH, 0, maze), "rank:86", SCRATCH)
    rows = [
        ("training, with its logging", plain, training / checkpoint.training.saved_at * 1e6, None),
        ("Scratch", plain, _whole_runs(scratch_runs), None),
    ]
    runs = _runs(cut, "spread:3")
    cached = microseconds_per_update(PlainDQN(runs[1]), PLAIN_WARM_UP, PLAIN_UPDATES)
    return [("transfer", cached, _whole_runs(runs), _rejax(runs[1])), *rows]


def run() -> None:
    table = [
        [f"{activation}: {work}", round(plain), round(fast, 1), f"{plain / fast:.1f}×"]
        + ([round(rejax), f"{rejax / fast:.1f}×"] if rejax else [None, None])
        for activation in ACTIVATIONS
        for work, plain, fast, rejax in _rows(activation)
    ]
    print_table(["µs per update", "plain", "compiled", "faster by", "Rejax", "faster by"], table)
