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
from probe.encoders.representation import from_checkpoint
from probe.runs.baselines import baseline_for, baseline_material
from probe.runs.transfer import (
    Material,
    Protocol,
    Subject,
    learning_curves,
    step_sizes_for,
    subject_of,
    transfer_run,
)
from probe.tasks.goals import select_goals
from probe.tasks.maze import thesis_maze
from probe.training.engines.choice import COMPILED
from probe.training.engines.plain import PlainDQN
from probe.training.run import DqnRun
from probe.training.spec import ACTIVATIONS, make_spec, new_run
from probe.training.trainer import Outcome, Recipe, train

PLAIN_WARM_UP, PLAIN_UPDATES = 100, 2000


def _runs(subject: Subject, material: Material, protocol: Protocol, goals: str) -> list[DqnRun]:
    (step_size,) = step_sizes_for(subject, protocol, "default")
    return [
        transfer_run(subject, material, protocol, step_size, 0, t)
        for t in select_goals(material.maze, [goals])
    ]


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
    outcomes: list[Outcome] = []
    training = cpu_seconds(lambda: outcomes.extend(train(Recipe(spec, maze), [0])))
    checkpoint = outcomes[0].checkpoint
    plain = microseconds_per_update(PlainDQN(new_run(spec, 0, maze)), PLAIN_WARM_UP, PLAIN_UPDATES)
    subject, material = subject_of(from_checkpoint(checkpoint, activation))
    scratch = baseline_for(subject, "scratch", 0, maze)
    scratch_runs = _runs(scratch, baseline_material(scratch, maze), Protocol(encoder="trained"), "rank:86")
    rows = [
        ("training, with its logging", plain, training / checkpoint.training.saved_at * 1e6, None),
        ("Scratch", plain, _whole_runs(scratch_runs), None),
    ]
    runs = _runs(subject, material, Protocol(), "spread:3")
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
