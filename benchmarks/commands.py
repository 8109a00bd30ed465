"""CPU time and peak memory of every command and function, on a small job and on one ten times its size.

Each runs in a process of its own, on one thread, start-up included. A command calls the function of its name.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from probe.cli.output import print_table

EXAMPLES = Path(__file__).parents[1] / "examples" / "encoders"
AGENT = shlex.quote(str(EXAMPLES / "dqn-breakout.zip"))
GAME = "--env MinAtar/Breakout-v1"
POLE = "--env CartPole-v1 --assume activation=relu --jobs 1"
ROOM = "--env MiniGrid-Empty-5x5-v0 --assume activation=relu --jobs 1"

# What is timed, what grows, its small size, and the arguments of `probe` or a Python statement.
# {n} is the size. {x} is 1 or 10, and names the inputs of `_make_inputs` and what earlier jobs left.
JOBS = [
    ("tasks", "cells", 49, "tasks --maze maze{x}.txt"),
    ("train", "steps", 500, "train --steps {n} --jobs 1 --out agents{x}"),
    ("collect", "steps", 5000, f"collect {GAME} --steps {{n}} --out data{{x}}.h5"),
    ("inspect", "steps of data", 5000, "inspect data{x}.h5"),
    ("play", "episodes", 5, f"play {AGENT} {GAME} --episodes {{n}}"),
    ("measure", "transitions", 500, f"measure {AGENT} --data data10.h5 --transitions {{n}}"),
    ("measure", "encoders", 4, "measure poles{x} --env CartPole-v1 --out measured{x}"),
    (
        "measure --test shifts",
        "transitions",
        200,
        f"measure {AGENT} {GAME} --test shifts --transitions {{n}}",
    ),
    ("transfer", "steps", 10_000, f"transfer poles1/a.pt {POLE} --steps {{n}} --out steps{{x}}"),
    (
        "transfer --test",
        "test layouts",
        2,
        "transfer rooms/a.pt --env MiniGrid-DoorKey-6x6-v0@0 --test MiniGrid-DoorKey-6x6-v0@1-{n} "
        "--assume activation=relu --jobs 1 --steps 2000 --out tested{x}",
    ),
    (
        "transfer --learner clone",
        "episodes",
        20,
        f"transfer {AGENT} --learner clone --data data10.h5 --demos {{n}} --jobs 1 --out cloned{{x}}",
    ),
    (
        "transplant",
        "steps",
        200,
        "transplant poles1/a.pt --env CartPole-v1 --frozen --steps {n} --out moved{x}",
    ),
    ("compare", "steps a run", 1000, f"compare rooms {ROOM} --steps {{n}} --tolerance 1 --out compared{{x}}"),
    ("explain", "steps a run", 1000, f"explain rooms/a.pt {ROOM} --steps {{n}} --tolerance 1 --out why{{x}}"),
    ("study --status", "stored runs", 10_380, "study study{x}.toml --status --out stored{x}"),
    ("merge", "stored runs", 10_380, "merge stored{x} --out merged{x}"),
    ("measure into a full folder", "stored runs", 10_380, "measure features.npz --out merged{x}"),
    ("correlate", "encoders", 16, "correlate analysed{x}"),
    ("report", "encoders", 16, "report analysed{x}"),
    ("probe.Results", "stored runs", 10_380, "probe.Results('merged{x}').runs"),
    ("probe.load", "observations", 10_000, "probe.load('rooms/a.pt')(torch.rand({n}, 147))"),
    ("probe.measure", "features", 64, "probe.measure(torch.rand(1000, {n}))"),
]


def _store_made_up_runs(file: Path, folder: Path) -> None:
    import numpy as np

    from probe.encoders.labels import Label
    from probe.runs.run import Outcome
    from probe.runs.study import open_study
    from probe.store.provenance import digest

    study = open_study(file, folder)
    for run in (run for lineage in study.plan for run in lineage.parents):
        study.results.store([Outcome(run, run.record(label=Label(run.name, run.name, digest(run.name))))])
    runs = list(study.survey().runs)
    curves = (np.random.default_rng(0).integers(101, size=(len(runs), 10)) / 100).tolist()
    records = (run.record(score=sum(curve), curve=curve) for run, curve in zip(runs, curves, strict=True))
    study.results.store(list(map(Outcome, runs, records)))


def _make_inputs() -> None:
    import numpy as np
    import torch
    from torch import nn

    from tests.report.simulated import write_study

    def save_networks(folder: str, count: int, inputs: int, actions: int) -> None:
        Path(folder).mkdir()
        for number in range(count):
            network = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, actions))
            name = "".join(chr(ord("a") + int(digit)) for digit in str(number))  # a digit would be a seed
            torch.save(network.state_dict(), f"{folder}/{name}.pt")

    torch.manual_seed(0)
    save_networks("rooms", 2, 147, 7)
    np.savez("features.npz", features=torch.rand(100, 8))
    for times, side in ((1, 7), (10, 22)):
        save_networks(f"poles{times}", 4 * times, 4, 2)
        Path(f"maze{times}.txt").write_text("G" + (("." * side + "\n") * side)[1:])
        study = Path(f"study{times}.toml")
        study.write_text(_STUDY.format(seeds=list(range(4 * times))))
        _store_made_up_runs(study, Path(f"stored{times}"))
        Path(f"analysed{times}").mkdir()
        write_study(Path(f"analysed{times}"), 8 * times, 2, 20)


_STUDY = """
seeds = {seeds}
[[specs]]
activation = "relu"
aux = ["none", "xy", "reward"]
[[transfer]]
goals = "all"
step_sizes = "sweep"
"""


def cost(arguments: list[str], folder: str) -> tuple[float, int]:
    """The CPU seconds and peak megabytes of Python with these arguments."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    with tempfile.TemporaryFile("w+") as said:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=said, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            said.seek(0)
            raise RuntimeError(f"{shlex.join(arguments)} failed:\n{said.read()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def arguments_of(job: str, size: int, times: int) -> list[str]:
    text = job.format(n=size * times, x=times)
    if text.startswith("probe."):
        return ["-c", f"import probe{', torch' * ('torch' in text)}; {text}"]
    return ["-m", "probe", *shlex.split(text)]


def run() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own: a child's peak memory starts from its parent's.
        cost(["-c", "from benchmarks.commands import _make_inputs; _make_inputs()"], folder)
        for name, unit, size, job in JOBS:
            small, large = (cost(arguments_of(job, size, times), folder) for times in (1, 10))
            rows.append([name, f"{size:,} {unit}", f"{small[0]:.1f}", small[1], f"{large[0]:.1f}", large[1]])
    print_table(["what", "small job", "CPU s", "peak MB", "10×: CPU s", "10×: peak MB"], rows)
    print("\nA loop that Numba has yet to compile counts in the first job that needs it.")


if __name__ == "__main__":
    run()
