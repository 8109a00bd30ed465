import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from processes import finish, records, start, survivors, wait_until

from probe import Results

EXAMPLES = Path(__file__).parents[2] / "checkpoints"
RELU, FTA = EXAMPLES / "example-relu.pt", EXAMPLES / "example-fta.pt"
SHORT = ("--steps", 1000, "--jobs", 1, "--json")


def test_the_three_main_commands(probe):
    Path("checkpoints").mkdir()
    for example in (RELU, FTA):
        shutil.copy(example, "checkpoints")
    (measured,) = probe("measure", "checkpoints/example-fta.pt", "--json").json
    assert 0.85 <= measured["sparsity"] <= 0.87
    runs = probe("transfer", "--goals", "all", "--steps", 100, "--jobs", 1, "--json").json
    assert [(run["name"], run["rank"]) for run in runs] == [
        (f"example-{a}", r) for a in ("fta", "relu") for r in range(173)
    ]
    assert {(run["name"], run["step_size"]) for run in runs} == {
        ("example-fta", 1e-4),
        ("example-relu", 1e-3),
    }
    assert runs[0]["goal"] == [9, 9]
    scores = pd.read_csv("analysis/representations.csv", index_col="name")["auc"]
    assert scores["example-fta"] == pytest.approx(sum(run["auc"] for run in runs[:173]) / 173)
    assert probe("correlate", "--json").json["n"] == 2


def test_a_frozen_representation_learns_its_own_goal_again(probe):
    (run,) = probe("transfer", RELU, "--goals", "9,9", "--steps", 30_000, "--json").json
    assert len(run["curve"]) == 10
    assert run["curve"][0] < 0.9 < run["curve"][-1]
    assert run["auc"] == pytest.approx(sum(run["curve"]))


def test_only_new_runs_are_made_and_a_rename_is_not_new(probe):
    first = probe("transfer", RELU, "--goals", "rank:0-1", *SHORT).json
    shutil.copy(RELU, "renamed.pt")
    wider = probe("transfer", "renamed.pt", "--goals", "rank:0-2", *SHORT)
    assert "To do: 1 transfer run." in wider.err
    assert [run["curve"] for run in wider.json[:2]] == [run["curve"] for run in first]
    assert set(pd.read_csv("analysis/runs.csv")["name"]) == {"renamed"}


def test_other_weights_at_an_old_path_get_their_own_runs_and_replace_the_old_ones(probe):
    for example in (RELU, FTA):
        shutil.copy(example, "mine.pt")
        outcome = probe("transfer", "mine.pt", "--goals", "rank:0", "--step-sizes", "1e-3", *SHORT)
        assert "To do: 1 transfer run." in outcome.err
    new, old = pd.read_csv("analysis/runs.csv").to_dict("records")
    assert (new["name"], new["activation"], pd.isna(new["replaced"])) == ("mine", "fta", True)
    assert (old["name"], old["replaced"]) == (f"mine@{old['fingerprint'][:8]}", True)


def test_results_do_not_depend_on_jobs(probe):
    common = ("transfer", RELU, "--goals", "spread:2", "--step-sizes", "sweep", "--steps", 2000, "--json")
    runs = probe(*common, "--jobs", 1, "--out", "one").json
    assert runs == probe(*common, "--jobs", 2, "--out", "two").json
    assert sorted(run["step_size"] for run in runs if run["rank"] == 0) == [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
    assert len({tuple(run["curve"]) for run in runs}) > 2


def test_the_stacked_engine_gives_each_run_its_own_result(probe):
    Path("maze.txt").write_text("...\n.#G\n...")
    probe("train", "--maze", "maze.txt", "--steps", 10, "--seeds", "0-1", "--jobs", 1)
    common = ("transfer", "--head", "linear", "--steps", 300, "--jobs", 1, "--json")
    stacked = probe(*common, "--device", "cpu-stacked", "--out", "stacked").json
    assert stacked == probe(*common).json
    assert len({tuple(run["curve"]) for run in stacked}) == 16


def test_baselines_and_the_ratio_to_scratch(probe):
    Path("maze.txt").write_text("...\n.#G\n...")
    probe("train", "--maze", "maze.txt", "--steps", 100, "--jobs", 1)
    runs = {run["name"]: run for run in probe("transfer", "--goals", "0,0", "--baselines", *SHORT).json}
    encoders = {name: run["encoder"] for name, run in runs.items()}
    assert encoders == {
        "relu-none-s0": "frozen",
        "scratch-relu-s0": "trained",
        "untrained-relu-s0": "frozen",
        "raw-s0": "frozen",
    }
    both = probe("transfer", "--goals", "spread:2", "--baseline", "scratch", "--steps", 300, "--jobs", 1)
    means = pd.read_csv("analysis/runs.csv").query("steps == 300").groupby("kind")["score"].mean()
    for name, kind in {"relu-none-s0": "representation", "scratch": "scratch"}.items():
        assert any(
            line.startswith(f"{name} ") and f" {means[kind]:.3g} " in line for line in both.out.splitlines()
        )
    (later,) = probe("transfer", "--goals", "0,0", "--fine-tune", *SHORT).json
    assert (later["encoder"], later["step_size"]) == ("fine-tuned", 1e-4)
    assert later["relative_to_scratch"] == pytest.approx(later["auc"] / runs["scratch-relu-s0"]["auc"])
    (linear,) = probe("transfer", "--goals", "0,0", "--head", "linear", *SHORT).json
    assert (linear["head"], linear["relative_to_scratch"]) == ("linear", None)
    assert probe("transfer", RELU, *SHORT).refused("different mazes")


def test_a_diverged_run_has_an_error_and_no_score(probe):
    outcome = probe("transfer", RELU, "--goals", "rank:0", "--step-sizes", "1e-3,1e6", *SHORT)
    sound, diverged = outcome.json
    assert sound["error"] is None
    assert (diverged["auc"], diverged["curve"]) == (None, None)
    assert "diverged" in diverged["notes"]["auc"]
    assert "1 run failed" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([RELU, "--goals", "2,0"], "in a wall"),
        ([RELU, "--step-sizes", "fast"], "step size cannot be 'fast'"),
        ([RELU, "--baseline", "scrach"], "Did you mean 'scratch'"),
        ([RELU, "--head", "lin"], "Did you mean 'linear'"),
        ([RELU, "--out", RELU / "inside"], "Cannot write to"),
        (["gone.pt"], "gone.pt"),
        ([], "checkpoints"),
    ],
)
def test_wrong_arguments(probe, arguments, cause):
    assert probe("transfer", *arguments).refused(cause)


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_keeps_what_was_finished(probe, jobs):
    process = start("transfer", RELU, "--steps", 50_000, "--jobs", jobs)
    wait_until(lambda: records("analysis"))
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=300)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert 1 <= len(pd.read_csv("analysis/runs.csv")) < 173
    wait_until(lambda: not survivors(process), seconds=30)


@pytest.mark.parametrize("stored", [0, 1])
def test_ctrl_c_tabulates_runs_that_were_stored_but_not_yet_reported(probe, ctrl_c_after, stored):
    ctrl_c_after(stored)
    assert probe("transfer", RELU, "--steps", 50_000).code == 130
    assert len(Results().runs) == stored


SIGNALLED_AT_START = """
import os, signal, sys
if any("LokyProcess" in argument for argument in sys.orig_argv):
    open("signalled", "w").close()
    os.kill(os.getpid(), signal.SIGINT)
"""


def test_a_worker_that_is_still_starting_leaves_ctrl_c_to_the_command(probe):
    Path("sitecustomize.py").write_text(SIGNALLED_AT_START)
    arguments = RELU, "--goals", "spread:2", "--steps", 100, "--jobs", 2
    finish(start("transfer", *arguments, env=os.environ | {"PYTHONPATH": str(Path.cwd())}))
    assert Path("signalled").exists()
    assert len(pd.read_csv("analysis/runs.csv")) == 2


def test_help_and_the_maze_path_import_little():
    script = """if True:
        import sys
        sys.modules["gymnasium"] = None
        from probe.cli import app
        app(["--help"], standalone_mode=False)
        assert not {"torch", "numpy", "pandas"} & set(sys.modules)
        import probe.api.studies
        assert not {"numba", "pandas"} & set(sys.modules)
        import probe.api.training, probe.api.transferring
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).stderr == b""


def test_correlate_and_report_start_without_pytorch():
    script = "import sys, probe.api.analysing, probe.report.page; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
