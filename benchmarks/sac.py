"""`--learner sac` on Pendulum over whole runs, against RLtools if RLTOOLS_PYTHON is set, and in `compare`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.timing import cpu_seconds
from probe.cli.output import print_table
from probe.networks.agent import seeded
from probe.tasks.registry import find_task
from probe.training.heads.inputs import raw_features, survey
from probe.training.heads.returns import PARTS
from probe.training.heads.sac import FrozenSac
from probe.training.heads.settings import sac_settings

ENV, STEPS, EPISODE_STEPS, SEEDS = "Pendulum-v1", 10_000, 200, range(8)
SIZES_OF_RLTOOLS = {"batch_size": 256, "n_step": 1, "learning_starts": 256}
ENCODER_WIDTHS = (4, 16, 64, 256)


def _ours(changes: dict[str, int], seed: int) -> tuple[float, np.ndarray]:
    """The CPU seconds of one run by itself, and its curve."""
    task, outcomes = find_task(ENV), {}
    runs = FrozenSac(task, raw_features(survey(task).observation_space), sac_settings(STEPS, changes), STEPS)
    runs.seconds([seed])  # loads the kernels
    return cpu_seconds(lambda: outcomes.update(runs.learn([seed]))), np.array(outcomes[seed].curve)


def _rltools(python: str, seed: int) -> tuple[float, np.ndarray]:
    command = [python, Path(__file__).with_name("rltools_sac.py"), str(STEPS), str(seed)]
    printed = subprocess.check_output(command, env=os.environ | {"MKL_NUM_THREADS": "1"}, text=True)
    if "MKL found" not in printed:
        raise SystemExit('Without MKL, RLtools is no fair baseline. Install "rltools[mkl]".')
    result = json.loads(printed.splitlines()[-1])
    returns = np.reshape(result["returns"][: STEPS // EPISODE_STEPS], (PARTS, -1))
    return result["seconds"], returns.mean(axis=1)


def _mean_and_error(values: np.ndarray) -> str:
    return f"{values.mean():.0f} ± {values.std(ddof=1) / len(values) ** 0.5:.0f}"


def print_runs() -> None:
    """The learners take turns, so that a drift in the machine's speed falls on all alike."""
    learners = {
        "probe, at the sizes of RLtools": partial(_ours, SIZES_OF_RLTOOLS),
        "probe": partial(_ours, {}),
    }
    if python := os.environ.get("RLTOOLS_PYTHON"):
        learners = {"RLtools": partial(_rltools, python)} | learners
    turns, rows = [[learn(seed) for learn in learners.values()] for seed in SEEDS], []
    for name, runs in zip(learners, zip(*turns, strict=True), strict=True):
        seconds, curves = map(np.array, zip(*runs, strict=True))
        returns = curves.mean(axis=1), curves[:, PARTS // 2 :].mean(axis=1)
        rows.append([name, round(seconds.mean() / STEPS * 1e6), *map(_mean_and_error, returns)])
    print_table(["", "µs per step", "mean return", "in the second half"], rows)


def print_comparison() -> None:
    """The whole command, on random encoders of two layers that differ in their number of features."""
    with tempfile.TemporaryDirectory() as folder, seeded(0):
        paths = [Path(folder, f"width-{width}.pt") for width in ENCODER_WIDTHS]
        for path, width in zip(paths, ENCODER_WIDTHS, strict=True):
            torch.save(
                nn.Sequential(nn.Linear(3, 64), nn.Linear(64, width), nn.Linear(width, 1)).state_dict(), path
            )
        options = ["--env", ENV, "--steps", str(STEPS), "--assume", "activation=relu", "--jobs", "2"]
        start, before = time.monotonic(), sum(os.times()[2:4])
        subprocess.run([sys.executable, "-m", "probe", "compare", *paths, *options], cwd=folder, check=True)
        seconds, of_cpu = time.monotonic() - start, sum(os.times()[2:4]) - before
        print(f"That took {seconds:.0f} s, and {of_cpu:.0f} CPU seconds.")


def run() -> None:
    print_runs()
    print_comparison()
