"""Transfer in the maze over whole runs, against the plain DQN, and against Rejax if REJAX_PYTHON is set."""

import copy
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import cpu_seconds, microseconds_per_update
from probe.cli.output import print_table
from probe.constants import TRANSFER_STEPS
from probe.encoders.sources import Source
from probe.runs.experiment import experiment_of
from probe.training.engines.compiled import CompiledHead
from probe.training.engines.plain import PlainDQN
from probe.training.run import DqnRun

EXAMPLES = Path(__file__).parents[1] / "checkpoints"
ROUNDS, PLAIN_WARM_UP, PLAIN_UPDATES = 40, 10, 100
HEADER = ["µs per update", "plain", "compiled", "faster by", "Rejax", "faster by"]


def goal_runs(source: Source, goals: str, baseline: str | None = None) -> list[DqnRun]:
    experiment = experiment_of([source], goals=[goals], baselines=[baseline] if baseline else [])
    return [run.learner.dqn_run(run) for run in experiment.runs(experiment.arms[-1:])]


def _rejax(run: DqnRun) -> float | None:
    python = os.environ.get("REJAX_PYTHON")
    if not python:
        return None
    with tempfile.TemporaryDirectory() as folder:
        task = Path(folder, "task.npz")
        np.savez(
            task, table=run.table, next_state=run.maze.next_state, goal=run.goal, step_size=run.step_size
        )
        command = [python, Path(__file__).with_name("rejax_dqn.py"), task]
        on_one_core = partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
        return float(subprocess.check_output(command, preexec_fn=on_one_core))


def row(name: str, plain: float, fast: float, rejax: float | None = None) -> list[object]:
    beside = [round(rejax), f"{rejax / fast:.1f}×"] if rejax else [None, None]
    return [name, round(plain), round(fast, 1), f"{plain / fast:.1f}×", *beside]


def transfer_row(name: str, source: Source) -> list[object]:
    """On three goals. The engines take turns, so that a drift in the machine's speed falls on both alike."""
    runs = goal_runs(source, "spread:3")
    CompiledHead(runs[0]).advance(1)  # loads the kernels
    heads, plain = [CompiledHead(run) for run in runs], PlainDQN(copy.deepcopy(runs[1]))
    slow = fast = 0.0
    for _ in range(ROUNDS):
        slow += microseconds_per_update(plain, PLAIN_WARM_UP, PLAIN_UPDATES) / ROUNDS
        fast += sum(cpu_seconds(partial(head.advance, TRANSFER_STEPS // ROUNDS)) for head in heads)
    return row(f"{name}: transfer", slow, fast / (len(runs) * TRANSFER_STEPS) * 1e6, _rejax(runs[1]))


def run() -> None:
    encoders = {name: Source(name, EXAMPLES / f"example-{name}.pt") for name in ("relu", "fta")}
    print_table(HEADER, [transfer_row(name, one) for name, one in encoders.items()])
