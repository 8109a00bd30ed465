"""The Python API does what the commands do."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from brief import BRIEF, BRIEFLY, CARTPOLE, SMALL_MAZE, q_network, save_table

from probe import ProbeError, measure, merge, study, train, transfer, transplant


@pytest.fixture
def maze(probe):
    Path("maze.txt").write_text(SMALL_MAZE)
    return "maze.txt"


def test_training_and_fine_tuning_in_a_maze(probe, maze):
    (agent,) = train(maze=maze, steps=50, seeds=1)
    assert probe("train", "--maze", maze, "--steps", 50, "--seeds", 1, "--json").json == [agent]
    (tuned,) = transfer(agent["checkpoint"], "rank:1", steps=300, fine_tune=True)
    options = ["--goals", "rank:1", "--steps", 300, "--fine-tune", "--jobs", 1, "--json"]
    assert probe("transfer", *options).json == [tuned]
    assert (tuned["encoder"], tuned["seed"]) == ("fine-tuned", 1)


def test_transplanting(probe):
    (parent,) = train(CARTPOLE, steps=60, settings=BRIEF | {"hidden": 16})
    (child,) = transplant(parent["checkpoint"], CARTPOLE, layers=1, steps=60, settings=BRIEF)
    assert not Path("analysis").exists()
    options = ["--env", CARTPOLE, "--layers", 1, "--frozen", *BRIEFLY, "--json"]
    assert probe("transplant", parent["checkpoint"], *options).json["curve"] == child["curve"]


def test_an_environment_can_be_named_or_made():
    named, made = (
        transfer(q_network(0), env=env, learner="rainbow", steps=60, settings=BRIEF)
        for env in (CARTPOLE, lambda: gymnasium.make(CARTPOLE))
    )
    assert [run["kind"] for run in named] == ["transfer", "scratch"]
    assert [run["curve"] for run in made] == [run["curve"] for run in named]


def test_a_dry_run_counts_what_is_left_and_writes_nothing(probe, maze):
    command = ["transfer", save_table("t.npz", 0, 11), "--maze", maze, "--steps", 100, "--jobs", 1, "--json"]
    assert probe(*command, "--dry-run").json["transfer_runs"] == 11
    assert not Path("analysis").exists()
    probe(*command, "--goals", "spread:3")
    assert transfer("t.npz", maze=maze, steps=100, out="analysis", dry_run=True)["transfer_runs"] == 8


def test_a_study_in_parts(maze):
    text = 'maze = "maze.txt"\nseeds = 0\ntraining = {steps = 10}\n[[specs]]\nactivation = ["relu", "fta"]\n'
    Path("study.toml").write_text(text + '[[transfer]]\ngoals = "spread:2"\nsteps = 100\nbaselines = []')
    for part in (1, 2):
        assert not study("study.toml", shard=f"{part}/2", out=f"part{part}")["finished"]
    assert merge(["part1", "part2"], "whole") > 0
    assert study("study.toml", status=True, out="whole")["transfer"] == {"done": 4, "failed": 0, "left": 0}


def test_one_folder_holds_mazes_datasets_and_games(probe, maze):
    tables = [save_table(f"t{seed}.npz", seed, 11) for seed in range(4)]
    transfer(tables, "spread:2", maze=maze, steps=600, out="mixed")
    before = pd.read_csv("mixed/representations.csv", index_col="name")["auc"]
    measure(q_network(0), env=CARTPOLE, count=20, out="mixed")
    transfer(q_network(0), env=CARTPOLE, learner="rainbow", steps=60, settings=BRIEF, out="mixed")
    after = pd.read_csv("mixed/representations.csv", index_col="name")
    assert after["auc"][before.index].equals(before)
    (run,) = pd.read_csv("mixed/runs.csv").query("kind == 'transfer'").to_dict("records")
    assert after.loc[run["parent"], "env"] == CARTPOLE
    assert probe("correlate", "mixed", "--json").json["n"] == 4


def test_numpys_integers_are_whole_numbers(maze):
    table = save_table("t.npz", 0, 11)
    plain, numpys = (
        transfer(table, "rank:0", maze=maze, steps=kind(100), seed=kind(1), jobs=kind(1))
        for kind in (int, np.int64)
    )
    assert plain == numpys
    assert measure(table, seed=np.int64(1), resamples=np.int32(5)) == measure(table, seed=1, resamples=5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 1.5}, "seed"),
        ({"steps": 0}, "steps"),
        ({"network": "mlp"}, "--learner rainbow"),
        ({"fine_tune": True}, "own"),
    ],
)
def test_wrong_arguments(maze, options, cause):
    with pytest.raises(ProbeError, match=cause):
        transfer(save_table("t.npz", 0, 11), maze=maze, **options)
