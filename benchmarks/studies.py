"""What planning, scheduling and storage cost beside a study's runs, and what a second core gains."""

import cProfile
import pstats
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.gpu import EXAMPLES
from probe.cli.output import print_table
from probe.encoders.maze_checkpoint import read_checkpoint
from probe.encoders.representation import load_representations
from probe.runs.ledger import enter
from probe.runs.local import run_pipelines
from probe.runs.opening import open_study
from probe.runs.shards import Shard, Stored, shard_document, shard_records
from probe.runs.study_file import find_study
from probe.runs.survey import Survey
from probe.runs.transfer import learning_curves, subject_of, transfer_run
from probe.runs.transfer_jobs import TransferRequest, left_to_run, transfer_jobs
from probe.tasks.goals import ranked_goals
from probe.training.engines.choice import COMPILED
from probe.training.trainer import Outcome

RUNS = 24


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _command(*arguments: object) -> float:
    """The faster of two, so that the files are in the system's cache."""
    command = [sys.executable, "-m", "probe", *map(str, arguments)]
    return min(_seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(2))


def _fill_with_made_up_results(folder: Path) -> None:
    plan, random = open_study(find_study("thesis"), Path()).plan, np.random.default_rng(0)
    example = read_checkpoint(EXAMPLES[0])
    for entry in plan.entries:
        for seed in entry.seeds:
            made_up = replace(example, weights={"made up": random.random(1)})
            enter(folder, "representation", entry.recipe, Outcome(seed, made_up))
    tasks = ranked_goals(plan.maze)
    for shard, ranks in Survey(plan, folder).wanted.items():
        curves = (random.integers(101, size=(len(tasks), 10)) / 100).tolist()
        results = {
            r: {"row": tasks[r].row, "col": tasks[r].col, "engine": COMPILED, "curve": curves[r]}
            for r in ranks
        }
        shard_records(folder).write(shard.key, shard_document(shard, results))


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
    ((subject, material),) = map(subject_of, load_representations([EXAMPLES[-1]]))
    (shard,) = TransferRequest().shards(subject, material.maze)
    wanted, tasks = {shard: set(range(RUNS))}, ranked_goals(material.maze)[:RUNS]

    def scheduled(workers: int, wanted: dict[Shard, set[int]] = wanted) -> None:
        jobs = transfer_jobs(folder, left_to_run(wanted, Stored()), lambda _: material, COMPILED)
        run_pipelines([(batch for batch in [jobs])], workers, lambda _: None)
        for path in shard_records(folder).read(shard.key).paths:
            path.unlink()

    learning_curves([transfer_run(subject, material, shard.protocol, 1e-3, 0, tasks[0])], 10, COMPILED)
    # Timed within one run, as a machine's speed drifts by more than scheduling costs.
    profile = cProfile.Profile()
    one = _seconds(lambda: profile.runcall(scheduled, 1))
    learning = pstats.Stats(profile).get_stats_profile().func_profiles[learning_curves.__name__].cumtime
    two = _seconds(lambda: scheduled(2))
    start_up = _seconds(lambda: scheduled(2, {shard: {0, 1}})) - learning / RUNS
    rows = [
        ["learning", learning, ""],
        ["with scheduling and storage", one, f"{one / learning - 1:+.1%}"],
        ["in two processes, their start-up included", two, f"{one / two:.2f}× as fast"],
        ["the same, less their start-up", two - start_up, f"{one / (two - start_up):.2f}× as fast"],
    ]
    print_table([f"{RUNS} relu transfer runs", "seconds", ""], rows)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _planning(Path(folder))
        _scheduling(Path(folder))
