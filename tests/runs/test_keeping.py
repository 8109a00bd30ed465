"""No command loses what a folder holds, and damage is named."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from brief import BRIEF, CARTPOLE, q_network, save_table
from processes import records, tables

from probe.training.rainbow import trainer

QUICK = ("--resamples", 0)


@pytest.fixture
def copied(probe, straight):
    shutil.copytree(straight, "analysis")
    return Path("analysis")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [["measure", "t.npz"], ["transfer", "t.npz", "--goals", "rank:0", "--steps", 100], ["study", "quick"]],
)
def test_a_folder_of_tables_alone_is_left_as_it_is(probe, straight, command):
    shutil.copytree(straight, "published", ignore=shutil.ignore_patterns("*-*.json"))
    before = contents("published")
    save_table("t.npz", 0)
    assert probe(*command, "--out", "published").refused("published", "would be lost")
    assert contents("published") == before


def test_rows_whose_records_are_gone_are_kept(probe, copied):
    before = Path("analysis/runs.csv").read_text()
    records("analysis", "maze-dqn")[0].unlink()
    outcome = probe("measure", save_table("t.npz", 0), *QUICK)
    (kept,) = Path("analysis/kept").glob("runs-*.csv")
    assert kept.read_text() == before
    assert str(kept) in outcome.err


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.assign(mine="good"),
        lambda table: table.assign(name="renamed"),
        lambda table: pd.concat([table, table.assign(name="added", fingerprint="mine")]),
    ],
)
def test_an_edited_table_is_set_aside_and_named(probe, edit):
    probe("measure", save_table("a.npz", 0), *QUICK)
    path = Path("analysis/representations.csv")
    edit(pd.read_csv(path)).to_csv(path, index=False)
    edited = path.read_text()
    outcome = probe("measure", save_table("b.npz", 1), *QUICK)
    (kept,) = Path("analysis/kept").iterdir()
    assert kept.read_text() == edited
    assert str(kept) in outcome.err
    assert list(pd.read_csv(path)["name"]) == ["a", "b"]


def test_tables_that_only_grow_leave_no_copies(probe):
    for seed in range(3):
        assert probe("measure", save_table(f"run{seed}/model.npz", seed), *QUICK).code == 0
    assert not Path("analysis/kept").exists()


def test_a_name_that_is_not_utf8_is_escaped(probe):
    assert probe("measure", save_table(os.fsdecode(b"caf\xe9.npz"), 0), *QUICK).code == 0
    assert probe("measure", save_table("tea.npz", 1), *QUICK).code == 0
    assert list(pd.read_csv("analysis/representations.csv")["name"]) == ["caf\\xe9", "tea"]


@pytest.mark.parametrize("damage", ["", '{"format_version": 1, "sett', "[]", "\0\0\0"])
def test_a_damaged_summary_is_repaired(probe, study, copied, expected, damage, monkeypatch):
    monkeypatch.setattr("probe.api.analysing.report", lambda folder: folder)
    Path("analysis/summary.json").write_text(damage)
    outcome = probe("study", study, "--stage", "report")
    assert outcome.code == 0
    assert "summary.json is damaged" in outcome.err
    assert json.loads(Path("analysis/summary.json").read_text())["settings"]["specs"]
    assert tables("analysis") == expected


def test_a_truncated_checkpoint_is_named_by_status_and_repaired(probe, study, copied, monkeypatch):
    monkeypatch.setattr("probe.api.analysing.report", lambda folder: folder)
    path = next(copied.glob("checkpoints/*/*.pt"))
    whole = path.read_bytes()
    path.write_bytes(whole[:1000])
    status = probe("study", study, "--status")
    assert path.name in status.out + status.err
    assert probe("study", study, "--stage", "train", "--jobs", 1).code == 0
    assert probe("measure", path, *QUICK, "--out", "elsewhere").code == 0


def test_a_damaged_snapshot_is_named_and_its_run_starts_again(probe, monkeypatch):
    monkeypatch.setattr(trainer, "LEG_STEPS", 60)
    monkeypatch.setattr(trainer, "SNAPSHOT_SECONDS", 0)
    command = ["train", "--env", CARTPOLE, "--steps", 180, "--jobs", 1, "--json"]
    command += [f"--set={name}={value}" for name, value in BRIEF.items()]
    (straight,) = probe(*command, "--out", "straight").json
    run = trainer.RainbowLoop.run

    def stopped(*arguments):
        yield from islice(run(*arguments), 130)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer.RainbowLoop, "run", stopped)
        assert probe(*command).code == 130
    (snapshot,) = Path("checkpoints/snapshots").iterdir()
    with snapshot.open("r+b") as file:
        file.seek(snapshot.stat().st_size // 3)
        file.write(bytes(4096))
    again = probe(*command)
    assert f"{snapshot.name} is damaged" in again.err
    assert again.json[0]["fingerprint"] == straight["fingerprint"]


def with_little_room():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def test_collecting_onto_a_full_disk_leaves_no_partial_file(tmp_path):
    command = [sys.executable, "-m", "probe", "collect", "--env", CARTPOLE, "--out", "d.h5"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=with_little_room)
    assert (ended.returncode, list(tmp_path.iterdir())) == (2, []), ended.stderr
    assert "Cannot write d.h5" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_measuring_again_erases_no_value(probe):
    features = np.random.default_rng(0).normal(size=(200, 8))
    np.savez("f.npz", features=features, episodes=np.arange(200) // 10, y=features[:, 0], z=features[:, 1])
    probe("measure", "f.npz", "--label", "y")
    probe("measure", "f.npz", "--label", "z", *QUICK)
    (row,) = pd.read_csv("analysis/representations.csv").to_dict("records")
    assert (row["probe_y"], row["probe_z"]) == pytest.approx((1, 1), abs=1e-3)
    assert row["orthogonality_sd"] > 0


def test_a_merge_does_not_replace_tables_that_stand_alone(probe, straight):
    shutil.copytree(straight, "published", ignore=shutil.ignore_patterns("*-*.json"))
    assert probe("merge", straight, "--out", "published").refused("would be lost")


def test_a_learners_row_whose_record_is_gone_is_kept(probe):
    torch.save(q_network(0).state_dict(), "q.pt")
    for env in (CARTPOLE, "CartPole-v0"):
        probe("transfer", "q.pt", "--env", env, "--learner", "dqn", "--steps", 100, "--jobs", 1)
    records("analysis")[0].unlink()
    probe("measure", save_table("t.npz", 0), *QUICK)
    (kept,) = Path("analysis/kept").iterdir()
    assert len(pd.read_csv(kept)) == 2
