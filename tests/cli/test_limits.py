"""Odd numbers, odd places and slow work give a result or the true cause."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from brief import SMALL_MAZE, scratch_run

from probe import __file__ as package_file
from probe.cli import COMMANDS

FEATURES = np.random.default_rng(0).normal(size=(300, 8))
KRULL = "ALE/Krull-v5"


@pytest.mark.parametrize(("scale", "cause"), [(1e-200, "Multiply them"), (1e39, "Divide them")])
def test_features_out_of_range_are_refused_for_their_size(probe, scale, cause):
    np.savez("f.npz", features=FEATURES * scale)
    assert probe("measure", "f.npz").refused("f.npz", cause)


@pytest.mark.parametrize("scale", [1e-90, 1e-30, 1e30])
def test_features_in_range_measure_alike_at_any_scale(probe, scale):
    for name, factor in (("plain", 1), ("scaled", scale)):
        np.savez(name, features=FEATURES * factor, next_features=np.roll(FEATURES, 1, axis=0) * factor)
    plain, scaled = probe("measure", "plain.npz", "scaled.npz", "--resamples", 0, "--json").json
    for name in ("orthogonality", "dynamics_awareness", "effective_rank", "srank"):
        assert scaled[name] == pytest.approx(plain[name], abs=1e-6)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_named():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "probe", "tasks", "--json"]
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 2
    assert "No space left" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_kernels_run_where_nothing_can_be_cached(tmp_path):
    """Files stand where the caches' folders would go, which stops even root."""
    shutil.copytree(
        Path(package_file).parent, tmp_path / "probe", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in ("probe/kernels/__pycache__", "home"):
        (tmp_path / blocked).touch()
    (tmp_path / "open.txt").write_text("G" + "\n".join(["." * 21] * 21)[1:])
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    code = "import probe.kernels.transfer; from probe.cli import main; main()"
    command = [sys.executable, "-c", code, "tasks", "--maze", "open.txt", "--json"]
    ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def test_slow_measuring_gives_an_estimate_and_progress(probe, monkeypatch):
    for name in ("_QUICK_SECONDS", "_WORTH_SAYING_SECONDS", "_SECONDS_BETWEEN_LINES"):
        monkeypatch.setattr(f"probe.tracking.{name}", 0)
    np.savez("f.npz", features=np.random.default_rng(0).normal(size=(5000, 4)))
    shares = re.findall(r"5,000 states: (\d+)% done, and about \d+ s left", probe("measure", "f.npz").err)
    assert sorted(shares, key=int) == shares
    assert shares[0] != shares[-1] == "100"


def test_a_short_atari_run_evaluates_less(probe):
    short = ["--steps", 30, "--set=longest_game=5", "--set=transitions=2", "--set=hidden=16", "--jobs", 1]
    (run,) = probe("train", "--env", KRULL, *short, "--json").json
    scores = torch.load(run["checkpoint"], weights_only=True)["record"]["scores"]
    assert {len(games) for games in scores} == {1}


def test_an_estimate_counts_evaluation():
    few, many = (scratch_run(KRULL, 0, 300, changes={"episodes": episodes}) for episodes in (1, 10))
    assert many.learner.demand(many, 1).work[0].steps > 5 * few.learner.demand(few, 1).work[0].steps > 5 * 300


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_flags_without_a_value(probe, command):
    outcome = probe(command, "--help")
    assert (outcome.code, "bool" in outcome.out.lower()) == (0, False)


def test_interference_is_never_below_zero(probe):
    Path("maze.txt").write_text(SMALL_MAZE)
    probe("train", "--maze", "maze.txt", "--steps", 300, "--seeds", "0-3", "--jobs", 1)
    assert min(one["interference"] for one in probe("measure", "checkpoints", "--json").json) == 0


def test_the_version_is_the_one_to_cite(probe):
    citation = (Path(__file__).parents[2] / "CITATION.cff").read_text()
    assert f"\nversion: {probe('--version').out.removeprefix('probe ')}" in citation


@pytest.mark.parametrize("command", ["compare", "transfer"])
def test_help_gives_the_length_of_runs_on_a_layout_set(probe, command):
    assert "200000" in probe(command, "--help").out
