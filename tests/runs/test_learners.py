"""`probe transfer --learner`, its table, and studies of outside encoders."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from processes import records, start, wait_until
from torch import nn

import probe as api
from probe import memory
from probe.encoders.sources import Source
from probe.runs.experiment import experiment_of
from probe.runs.jobs import run_pipelines
from probe.runs.plan import Lineage
from probe.runs.results import Results
from probe.runs.schedule import Schedule

QUICK = ["--learner", "dqn", "--steps", 400, "--jobs", 1]
POLE = ["--env", "CartPole-v1", *QUICK]
ROOM = ["--env", "MiniGrid-Empty-5x5-v0", *QUICK]
FLAKY = """
import pathlib, gymnasium

class Flaky(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        if seed == 1 and pathlib.Path("broken").exists():
            raise OSError("no licence")
        return super().reset(seed=seed)

def make_env():
    return Flaky(gymnasium.make("CartPole-v1"))
"""


def network(inputs, outputs, seed=0, width=16):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, width), nn.ReLU(), nn.Linear(width, outputs)
    )


@pytest.fixture
def saved(tmp_path):
    def save(name, inputs=4, outputs=2, **options):
        torch.save(network(inputs, outputs, **options).state_dict(), tmp_path / name)
        return name

    return save


def table(folder="analysis"):
    return pd.read_csv(Path(folder, "runs.csv"))


def test_encoders_and_baselines_are_run_stored_and_reported(probe, saved):
    command = ["transfer", saved("a.pt"), saved("b.pt", seed=1), *POLE, "--seeds", "0-1", "--baselines"]
    assert probe(*command, "--dry-run", "--json").json["transfer_runs"] == 10
    assert not Path("analysis").exists()
    runs = probe(*command, "--json").json
    kinds = ["representation", "representation", "untrained", "raw", "random-policy"]
    assert [(run["kind"], run["seed"]) for run in runs] == [(kind, seed) for kind in kinds for seed in (0, 1)]
    for run in runs:
        assert (run["env"], run["task"], run["steps"], len(run["curve"])) == (
            "CartPole-v1",
            "CartPole-v1",
            400,
            10,
        )
        assert run["score"] == pytest.approx(np.mean(run["curve"]))
    assert sorted(table()["score"]) == pytest.approx(sorted(run["score"] for run in runs))
    again = probe(*command)
    assert "To do" not in again.err
    first = next(line.split() for line in again.out.splitlines() if line.startswith("a  "))
    assert first[1] == "2" and f"{np.mean([run['score'] for run in runs[:2]]):.3g}" in first
    measured = probe("measure", "a.pt", "--env", "CartPole-v1", "--transitions", 50, "--json").json
    assert measured[0]["fingerprint"] == runs[0]["fingerprint"]


def test_a_run_is_the_same_in_any_company_with_any_jobs_and_after_an_interruption(
    probe, saved, ctrl_c_after, monkeypatch
):
    both = ["transfer", saved("a.pt"), saved("b.pt", seed=1), *POLE, "--seeds", "0-2", "--trust"]
    assert probe(*both, "--jobs", 2, "--out", "together").code == 0
    assert probe("transfer", "b.pt", *POLE, "--seed", 1).code == 0
    ctrl_c_after(1)
    assert probe(*both).code == 130
    monkeypatch.setattr("probe.runs.progress.run_pipelines", run_pipelines)
    assert len(table()) == 4
    assert "To do: 2 transfer runs" in probe(*both).err
    pd.testing.assert_frame_equal(table(), table("together"))


def test_encoders_that_differ_only_after_their_layer_share_a_baseline(probe, saved):
    paths = saved("a.pt"), saved("b.pt", outputs=3, seed=1), saved("c.pt", width=12)
    runs = probe(
        "transfer", *paths, *POLE, "--assume", "output=q-values", "--baseline", "untrained", "--json"
    ).json
    assert sum(run["kind"] == "untrained" for run in runs) == 2


def test_layouts_and_goals_make_ranked_tasks(probe, saved):
    runs = probe(
        "transfer", saved("a.pt", 147, 7), *ROOM, "--layouts", "0-1", "--goals", "spread:2", "--json"
    ).json
    assert [(run["task"].partition("v0")[2], run["rank"]) for run in runs][:3] == [
        ("@0", 0),
        (runs[1]["task"].partition("v0")[2], 7),
        ("@1", 0),
    ]
    assert "@0+goal=" in runs[1]["task"]
    assert {run["env"] for run in runs} == {"MiniGrid-Empty-5x5-v0"}
    assert "runs live" in probe("transfer", "a.pt", *ROOM, "--dry-run").err


def test_another_layer_has_its_own_name(probe, saved):
    for layer in ([], ["--layer", "0"]):
        assert probe("transfer", saved("a.pt"), *POLE, *layer).code == 0
    assert table()[["name", "width"]].values.tolist() == [["a", 16], ["a:0", 8]]


def test_with_no_reward_nothing_is_ranked(probe, saved):
    command = ["transfer", saved("a.pt", 147, 7), "--env", "MiniGrid-FourRooms-v0@3+max_steps=2", *QUICK]
    said = probe(*command, "--baselines")
    assert said.out.startswith("No run ever saw a reward")
    assert said.out.endswith("runs.csv. `probe report analysis` puts them on a page.\n")
    assert "rank nothing" in probe(*command, "--json").json[0]["notes"]["score"]


def test_a_failed_run_is_tried_again_and_an_edited_environment_is_another(probe, saved):
    Path("mine.py").write_text(FLAKY)
    Path("broken").touch()
    command = ["transfer", saved("a.pt"), "--env", "mine.py:make_env", *QUICK, "--seeds", "0-2"]
    assert probe(*command).refused("OSError: no licence")
    assert table()["score"].isna().tolist() == [False, True, False]
    Path("broken").unlink()
    assert "To do: 1 transfer run" in probe(*command).err
    Path("mine.py").write_text(FLAKY.replace('v1"', 'v1", max_episode_steps=9'))
    assert "To do: 3 transfer runs" in probe(*command).err
    assert table()["task"].value_counts().tolist() == [3, 3]


def test_python_takes_a_module_and_an_environment():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=10)
    runs = api.transfer(
        network(3, 1), env=env, learner="sac", steps=30, settings={"batch_size": 8}, baselines="scratch"
    )
    assert [(run["kind"], run["learner"], run["episodes"]) for run in runs] == [
        ("representation", "sac", 3),
        ("scratch", "sac", 3),
    ]


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        (["--learner", "dqq"], ["Did you mean 'dqn'"]),
        (["--set", "n_steps=3"], ["Did you mean 'n_step'"]),
        (["--set", "gamma=2"], ["Cannot set gamma"]),
        (["--learner", "sac"], ["SAC needs continuous actions"]),
        (["--env", "MountainCarContinuous-v0", "--frame-stack", 2], ["--learner sac or ppo"]),
        (["--env", "MountainCar-v0"], ["(2,)", "takes 4", "--frame-stack 2"]),
        (["--goals", "all"], ["no layouts or goals"]),
        (["--env", "MiniGrid-Empty-5x5-v0@1", "--layouts", 2], ["names its layout"]),
        (["--baseline", "random"], ["random-policy"]),
        (["--step-sizes", "sweep"], ["--step-sizes does not go with the learner dqn"]),
        (["--steps", 10**8, "--set", "capacity=1000000000"], ["GB of memory", "--set capacity"]),
    ],
)
def test_refusals(probe, saved, monkeypatch, arguments, causes):
    monkeypatch.setattr(memory, "memory_limit", lambda: 8e9)
    assert probe("transfer", saved("a.pt"), *POLE, *arguments).refused(*causes)
    assert not Path("analysis").exists()


def test_without_stable_baselines_the_message_says_how_to_get_it(probe, saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    assert probe("transfer", saved("a.pt"), *POLE, "--learner", "ppo").refused('pip install ".[sb3]"')


@pytest.mark.parametrize(
    ("limit", "jobs", "workers"), [(24e9, None, 1), (24e9, 4, 4), (10e9, 4, 1), (1e12, None, 4)]
)
def test_wide_features_run_in_fewer_processes(tmp_path, monkeypatch, limit, jobs, workers):
    monkeypatch.setattr(memory, "memory_limit", lambda: limit)
    monkeypatch.setattr("probe.runs.jobs.cpu_count", lambda: 16)
    wide = [Source(str(seed), network(4, 2, seed, width=3136)) for seed in range(4)]
    runs = experiment_of(wide, "CartPole-v1", seeds=range(8)).runs()
    assert Schedule([Lineage(others=runs)], Results(tmp_path), jobs).workers == workers


STUDY = """
seeds = "0-1"

[[encoders]]
paths = "pole-*.pt"
spec = "pole"
assume = { activation = "tanh" }

[[encoders]]
paths = ["other.pt"]
layer = "0"

[[transfer]]
learner = "dqn"
env = ["CartPole-v1", "mine.py:make_env"]
steps = 400
baselines = "raw"
settings = { n_step = 2 }
"""


def test_a_study_of_outside_encoders_is_sharded_resumed_and_reported(probe, saved):
    Path("lab").mkdir()
    for seed, name in enumerate(["pole-1", "pole-2", "other"]):
        saved(f"lab/{name}.pt", seed=seed)
    Path("lab/study.toml").write_text(STUDY)
    Path("lab/mine.py").write_text(FLAKY)
    study = ["study", "lab/study.toml", "--jobs", 1, "--json"]
    assert probe(*study, "--status").refused("mine.py", "--trust")
    assert probe(*study, "--shard", "0/3").json["transfer"] == {"done": 6, "failed": 0, "left": 10}
    finished = probe(*study).json
    assert finished["transfer"]["done"] == 16
    assert ">pole<" in Path(finished["report"]).read_text()
    rows = table().query("env == 'CartPole-v1'")
    assert dict(rows[["name", "spec"]].values) == {
        "pole-1": "pole",
        "pole-2": "pole",
        "other:0": "other:0",
        "raw": "raw",
    }
    alone = probe(
        "transfer", "lab/pole-2.pt", *POLE, "--assume", "activation=tanh", "--set", "n_step=2", "--seed", 1
    )
    assert alone.code == 0 and "To do" not in alone.err


def test_a_study_transfers_outside_encoders_in_the_maze(probe):
    np.savez("cells.npz", features=np.eye(173)[:, :20])
    Path("study.toml").write_text(
        '[[encoders]]\npaths = "cells.npz"\n'
        '[[transfer]]\ngoals = "spread:2"\nsteps = 100\nbaselines = "untrained"'
    )
    assert (
        probe("study", "study.toml", "--stage", "transfer", "--jobs", 1, "--json").json["transfer"]["done"]
        == 4
    )
    assert pd.read_csv("analysis/representations.csv").set_index("name")["auc"].notna().to_dict() == {
        "cells": True
    }
    assert "To do" not in probe("transfer", "cells.npz", "--goals", "spread:2", "--steps", 100).err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[encoders]]\nlayer = 'fc'", "Give `paths`"),
        ("[[encoders]]\npaths = 'none-*.pt'", "No file matches"),
        ("[[specs]]\n[[transfer]]\nlearner = 'dqn'", "runs on [[encoders]]"),
        (
            "[[encoders]]\npaths = 'a.pt'\n[[transfer]]\nenv = 'CartPole-v1'\nhead = 'linear'",
            "head does not go",
        ),
        (
            "[[encoders]]\npaths = 'a.pt'\n[[transfer]]\nlearner = 'dqn'\nonly = 'b'",
            "Valid: a",
        ),
    ],
)
def test_refused_studies(probe, saved, text, cause):
    saved("a.pt")
    Path("study.toml").write_text(text)
    assert probe("study", "study.toml").refused(cause)


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_same_table(probe, saved):
    command = ["transfer", saved("a.pt"), *POLE, "--seeds", "0-5", "--steps", 5000, "--set", "lanes=2"]
    process = start(*command)
    wait_until(lambda: records("analysis"))
    process.kill()
    process.communicate()
    assert "To do" in probe(*command).err
    assert probe(*command, "--out", "whole").code == 0
    pd.testing.assert_frame_equal(table(), table("whole"))
