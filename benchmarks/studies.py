"""What planning, scheduling and storage cost beside a study's runs, and what a second core gains."""

import cProfile
import pstats
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.gpu import EXAMPLES, example_runs
from probe.cli.output import print_table
from probe.encoders.labels import Label
from probe.runs.jobs import jobs_for, run_pipelines
from probe.runs.results import RUNS, Results
from probe.runs.run import Outcome, Run
from probe.runs.study import open_study
from probe.runs.study_file import find_study
from probe.store.provenance import digest
from probe.training.curves import learning_curves
from probe.training.engines.choice import COMPILED

RUN_COUNT = 24


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _command(*arguments: object) -> float:
    """The faster of two, so that the files are in the system's cache."""
    command = [sys.executable, "-m", "probe", *map(str, arguments)]
    return min(_seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(2))


def _fill_with_made_up_results(folder: Path) -> None:
    study, random = open_study(find_study("thesis"), folder), np.random.default_rng(0)
    for run in (run for lineage in study.plan for run in lineage.parents):
        study.results.store([Outcome(run, run.record(label=Label(run.name, run.name, digest(run.name))))])
    runs = list(study.survey().runs)
    curves = (random.integers(101, size=(len(runs), 10)) / 100).tolist()
    study.results.store(
        [
            Outcome(run, run.record(score=sum(curve), curve=curve))
            for run, curve in zip(runs, curves, strict=True)
        ]
    )


def _planning(folder: Path) -> None:
    rows = [["probe --help", _command("--help")]]
    rows += [
        [f"probe study thesis {flag}", _command("study", "thesis", flag, "--out", folder)]
        for flag in ("--dry-run", "--status")
    ]
    _fill_with_made_up_results(folder)
    rows.append(["the same, with every run stored", _command("study", "thesis", "--status", "--out", folder)])
    print_table(["start-up included", "seconds"], rows)
    print(f"{len(list(folder.rglob('*.json'))):,} files of runs and trainings\n")


def _scheduling(folder: Path) -> None:
    """The shortest real runs, stored in the full folder, are the worst case."""
    runs, results = example_runs(EXAMPLES[-1])[:RUN_COUNT], Results(folder)

    def scheduled(workers: int, some: list[Run] = runs) -> None:
        run_pipelines([iter([jobs_for(results, some, COMPILED)])], workers, lambda _: None)
        for path in dict(results.shelf(RUNS).contents(runs[0].key.record)):
            path.unlink()

    learning_curves([runs[0].learner.dqn_run(runs[0])], 10, COMPILED)
    # Timed within one run, as a machine's speed drifts by more than scheduling costs.
    profile = cProfile.Profile()
    one = _seconds(lambda: profile.runcall(scheduled, 1))
    learning = pstats.Stats(profile).get_stats_profile().func_profiles[learning_curves.__name__].cumtime
    two = _seconds(lambda: scheduled(2))
    start_up = _seconds(lambda: scheduled(2, runs[:2])) - learning / RUN_COUNT
    rows = [
        ["learning", learning, ""],
        ["with scheduling and storage", one, f"{one / learning - 1:+.1%}"],
        ["in two processes, their start-up included", two, f"{one / two:.2f}× as fast"],
        ["the same, less their start-up", two - start_up, f"{one / (two - start_up):.2f}× as fast"],
    ]
    print_table([f"{RUN_COUNT} relu transfer runs", "seconds", ""], rows)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _planning(Path(folder))
        _scheduling(Path(folder))
