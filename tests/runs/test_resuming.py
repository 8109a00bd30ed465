"""However a study is interrupted or divided, it ends with the same tables."""

import errno
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pandas as pd
import pytest
from processes import finish, records, start, survivors, tables, wait_until

from probe import Results
from probe.store import atomic

ONE = ("--jobs", 1)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("probe.report.page.write_report", lambda folder, **_: folder)


@pytest.fixture
def copied(probe, straight):
    shutil.copytree(straight, "analysis")


def test_a_study_runs_everything_and_reports(probe, study, straight):
    status = probe("study", study, "--status", "--json", "--out", straight).json
    assert status["training"] == {"done": 6, "failed": 0, "left": 0}
    assert status["transfer"] == {"done": (6 + 2) * 4 * 2, "failed": 0, "left": 0}
    assert pd.read_csv(straight / "representations.csv")["auc"].notna().sum() == 6
    assert pd.read_csv(straight / "runs.csv")["score"].nunique() > 10
    assert "relu-xy" in (straight / "report.html").read_text()
    assert len(records(straight, "maze-dqn")) == (6 + 2) * 2


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_sigkill_at_random_moments(probe, study, expected, kills):
    moments = random.Random(kills)
    while kills:
        before = set(Path().rglob("*.*"))
        process = start("study", study, "--jobs", 2)
        wait_until(lambda: process.poll() is not None or set(Path().rglob("*.*")) - before)  # noqa: B023
        time.sleep(moments.random() * 0.2)
        process.kill()
        wait_until(lambda: not survivors(process), seconds=30)  # noqa: B023
        _, errors = process.communicate()
        if process.returncode == -signal.SIGKILL:
            kills -= 1
        else:  # a fast machine ends the study with kills to spare, so it starts over
            assert process.returncode == 0, errors
            assert tables("analysis") == expected
            shutil.rmtree("analysis")
    assert probe("study", study, *ONE).code == 0
    assert tables("analysis") == expected


@pytest.mark.parametrize("stored", [0, 1])
def test_ctrl_c_leaves_tables_of_the_agents_trained_so_far(probe, study, ctrl_c_after, stored):
    ctrl_c_after(stored)
    assert probe("study", study, *ONE).code == 130
    trained = probe("study", study, "--status", "--json").json["training"]["done"]
    assert bool(trained) == bool(stored)
    assert len(Results().measurements) == trained


def test_two_copies_at_once(probe, study, straight, expected):
    for process in [start("study", study, *ONE) for _ in range(2)]:
        finish(process)
    assert tables("analysis") == expected
    assert [path.name for path in records("analysis")] == [path.name for path in records(straight)]


def test_three_parts_merged(probe, study, expected):
    done = [
        probe("study", study, "--shard", f"{i}/3", "--out", i, "--json", *ONE).json["transfer"]["done"]
        for i in (1, 2, 3)
    ]
    assert sum(done) == 64
    assert all(done)
    assert probe("merge", 1, 2, 3).code == 0
    assert tables("analysis") == expected
    assert "To do" not in probe("study", study).err


def test_parts_of_each_stage_in_one_folder(probe, study, expected):
    for stage in ("train", "transfer"):
        for part in (0, 1):
            assert not Path("analysis/runs.csv").exists()
            assert probe("study", study, "--stage", stage, "--shard", f"{part}/2", *ONE).code == 0
    assert tables("analysis") == expected


def test_a_merge_keeps_two_sets_of_weights_under_one_name(probe, study, copied):
    changed = study.read_text().replace("steps = 200", "steps = 100").replace("0-1", "0")
    study.with_name("shorter.toml").write_text(changed)
    probe("study", study.with_name("shorter.toml"), "--out", "other", *ONE)
    assert "2 sets of weights are named relu-none-s0" in probe("merge", "other").err
    runs = pd.read_csv("analysis/runs.csv")
    assert runs[runs["name"].str.startswith("relu-none-s0@")].groupby("name").size().tolist() == [8, 8]
    assert probe("merge", "nowhere").refused("nowhere", "not a results folder")


@pytest.mark.parametrize(
    ("old", "new", "to_do", "rows"),
    [
        ('"0-1"', '"0-2"', "3 training runs and 32 transfer runs", 96),
        ('"spread:4"', '["spread:4", "rank:1"]', "16 transfer runs", 80),
        ("[1e-3, 1e-4]", "[1e-3, 3e-4]", "32 transfer runs", 64),
        ('aux = "xy"', 'aux = "xy"\nsettings = {weight = 1}', "2 training runs and 16 transfer runs", 64),
    ],
)
def test_a_changed_study_runs_only_what_is_new(probe, study, copied, old, new, to_do, rows):
    shutil.copy(study.with_name("maze.txt"), ".")
    Path("changed.toml").write_text(study.read_text().replace(old, new))
    before = {path: path.stat().st_mtime_ns for path in Path("analysis/checkpoints").rglob("*.pt")}
    assert f"To do: {to_do}." in probe("study", "changed.toml", *ONE).err
    assert len(pd.read_csv("analysis/runs.csv")) == rows
    assert before == {path: path.stat().st_mtime_ns for path in before}


@pytest.mark.parametrize("kind", [["maze-dqn"], ["maze-training"], [None, "measurements"]])
def test_a_damaged_file_is_named_and_repaired(probe, study, expected, copied, kind):
    victim = records("analysis", *kind)[0]
    victim.write_bytes(victim.read_bytes().replace(b"0", b"1"))
    assert probe("study", study, "--status", "--json").json["damaged"] == [str(victim)]
    assert str(victim) in probe("study", study, *ONE).err
    assert tables("analysis") == expected
    assert probe("study", study, "--status", "--json").json["damaged"] == []


def test_a_damaged_checkpoint_is_named_and_trained_again(probe, study, expected, copied):
    for path in records("analysis", "maze-dqn"):
        path.unlink()
    (victim,) = Path("analysis").rglob("relu-xy-s1.pt")
    victim.write_bytes(victim.read_bytes()[:5000])
    assert str(victim) in probe("study", study, *ONE).err
    assert tables("analysis") == expected


@pytest.mark.parametrize("room", [5, 12])
def test_a_full_disk_is_named_and_nothing_finished_is_lost(probe, study, expected, monkeypatch, room):
    writes, sync = iter(range(room)), os.fsync

    def fill_up(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(atomic.os, "fsync", fill_up)
        assert probe("study", study, *ONE).refused("Cannot write analysis/", "No space left")
    assert len([path for path in Path("analysis").rglob("*") if path.is_file()]) == room
    assert probe("study", study, *ONE).code == 0
    assert tables("analysis") == expected


FLAKY = """
from pathlib import Path
from probe.training.auxiliary import AuxiliaryLoss
class Flaky(AuxiliaryLoss):
    def forward(self, batch):
        return float(Path("scale.txt").read_text()) * batch.features(batch.states).mean()
"""
FAILING = """
training = {steps = 100}
specs = [{aux = "flaky.py:Flaky"}, {step_size = [1e4, 1e-4]}]
transfer = {goals = "rank:0", steps = 200, step_sizes = [1e-3, 1e6]}
"""


def test_failures_are_recorded_and_only_passing_ones_are_tried_again(probe):
    Path("flaky.py").write_text(FLAKY)
    Path("study.toml").write_text(FAILING)
    first = probe("study", "study.toml", *ONE)
    assert first.code == 1
    assert all(cause in first.out for cause in ('flaky.py", line 6', "FileNotFoundError", "diverged"))
    assert pd.read_csv("analysis/runs.csv")["score"].notna().tolist() == [True, False]
    assert probe("study", "study.toml", "--stage", "train", *ONE).code == 1
    Path("scale.txt").write_text("1")
    second = probe("study", "study.toml", "--json", *ONE)
    assert "To do: 1 training run and 2 transfer runs." in second.err
    assert second.json["training"] == {"done": 2, "failed": 1, "left": 0}
    assert second.json["transfer"] == {"done": 2, "failed": 2, "left": 0}
    Path("flaky.py").write_text(FLAKY.replace("mean", "sum"))
    assert probe("study", "study.toml", "--status", "--json").json["training"]["left"] == 1


def test_a_study_that_selects(probe, study):
    shutil.copy(study.with_name("maze.txt"), ".")
    Path("study.toml").write_text(
        'maze = "maze.txt"\ntraining = {steps = 2000, select = true}\n[specs]\n'
        '[transfer]\ngoals = "rank:1"\nsteps = 100\nonly = "relu-none"'
    )
    assert probe("study", "study.toml", *ONE).code == 0
    chosen = pd.read_csv("analysis/selection.csv").query("chosen")["spec"].tolist()
    assert pd.read_csv("analysis/runs.csv")["spec"].tolist() == chosen
    assert "To do" not in probe("study", "study.toml", *ONE).err


def test_results_of_old_settings_stay_out_of_the_tables_until_asked_for(probe, study, expected, copied):
    shutil.copy(study.with_name("maze.txt"), ".")
    Path("changed.toml").write_text(
        study.read_text().replace("steps = 200", "steps = 100").replace("0-1", "0")
    )
    old = sorted(Path("analysis").rglob("relu-xy-s1.pt"))
    assert "left out of its tables" in probe("study", "changed.toml", *ONE).err
    assert probe("measure", *old).code == 0
    names = pd.read_csv("analysis/representations.csv")["name"].tolist()
    assert names == ["fta-none-s0", "relu-none-s0", "relu-xy-s0", "relu-xy-s1"]
    assert json.loads(Path("analysis/summary.json").read_text())["settings"]["specs"][0]["steps"] == 100
    assert len(probe("measure", "analysis/checkpoints", "--json", "--resamples", 0, "--out", "all").json) == 9
    assert "To do" not in probe("study", study).err
    assert tables("analysis") == expected


def test_a_shorter_run_to_the_same_weights_leaves_the_longer_history(probe, study):
    shutil.copy(study.with_name("maze.txt"), ".")
    lengths = []
    for full in ("true", "false", "true"):
        text = f'maze = "maze.txt"\ntransfer = []\n[specs]\nstep_size = 1e-3\nsteps = 5000\nfull = {full}'
        Path("study.toml").write_text(text)
        assert probe("study", "study.toml", *ONE).code == 0
        lengths.append(len(pd.read_csv("analysis/training.csv")))
    assert lengths[1] < lengths[0] == lengths[2] == 11


def test_a_merge_repairs_a_damaged_file(probe, straight, expected, copied):
    records("analysis")[0].write_text("{")
    assert "Copied 1 file(s)" in probe("merge", straight).out
    assert tables("analysis") == expected
