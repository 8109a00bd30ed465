"""Every learner takes the same requests, and fills the same table."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from brief import BALANCING, BRIEF, CARTPOLE, SMALL_MAZE, q_network
from torch import nn

from probe import Results, compare, report, train, transfer
from probe.errors import ProbeError
from probe.runs.experiment import Experiment
from probe.runs.learner import Learner, Options
from probe.runs.learners import LEARNERS
from probe.runs.run import Outcome
from probe.store.results_reader import read_tables

ASKED = {
    "dqn": {"env": CARTPOLE, "steps": 120, "settings": {"learning_starts": 60, "step_size": 0.01}},
    "ppo": {"env": CARTPOLE, "steps": 96, "settings": {"n_steps": 32, "n_epochs": 1}},
    "sac": {"env": "Pendulum-v1", "steps": 30, "settings": {"batch_size": 8, "learning_starts": 20}},
    "clone": {"env": CARTPOLE, "steps": 20, "data": BALANCING},
    "rainbow": {"env": CARTPOLE, "steps": 60, "settings": BRIEF},
}
POLE = ["--env", CARTPOLE, "--steps", 100, "--jobs", 1]


def save_network(path, seed, **shape):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(q_network(seed, **shape).state_dict(), path)
    return path


@pytest.fixture
def maze_agent(probe):
    Path("maze.txt").write_text(SMALL_MAZE)
    return train(maze="maze.txt", steps=10)[0]["checkpoint"]


@pytest.fixture(params=LEARNERS)
def learn(request, probe):
    """Transfers one encoder with one learner. Returns the encoder's runs, and the others."""
    name = request.param
    if name in ASKED:
        encoder, asked = save_network("q.pt", 0, inputs=3 if name == "sac" else 4), ASKED[name]
    else:
        encoder, asked = request.getfixturevalue("maze_agent"), {"goals": "rank:1", "steps": 100}

    def run(**options):
        runs = transfer(encoder, learner=name, out="analysis", **asked, **options)
        assert {(run["learner"], run["steps"], run["error"]) for run in runs} == {
            (name, asked["steps"], None)
        }
        assert all(np.isfinite([run["score"], *run["curve"]]).all() for run in runs)
        own = [run for run in runs if run["kind"] not in LEARNERS[name].baselines]
        return own, [run for run in runs if run not in own]

    run.learner = LEARNERS[name]
    return run


def test_each_layer_and_seed_is_a_run(learn):
    (usual,), _ = learn(seed=1)
    runs, _ = learn(layer="all", seed="0-1")
    layers = {run["layer"] for run in runs}
    assert len(layers) >= 2
    assert sorted((run["layer"], run["seed"]) for run in runs) == sorted(
        (one, seed) for one in layers for seed in (0, 1)
    )
    (same,) = (run for run in runs if (run["layer"], run["seed"]) == (usual["layer"], 1))
    assert same["curve"] == usual["curve"]
    assert (Results().runs["adapter"] == "frozen").sum() == len(runs)


def test_fine_tuning_is_another_run_and_every_baseline_runs_beside_it(learn):
    if "fine_tune" not in learn.learner.takes:
        pytest.skip("Its encoders are always frozen")
    (frozen,), _ = learn()
    (tuned,), baselines = learn(fine_tune=True, baselines=learn.learner.baselines)
    assert (frozen["adapter"], tuned["adapter"]) == ("frozen", "fine-tuned")
    assert {run["kind"]: run["adapter"] for run in baselines} == {
        kind: "trained" if kind == "scratch" else "frozen" for kind in learn.learner.baselines
    }
    stored = Results().runs.query("kind not in @learn.learner.baselines")
    assert dict(stored[["adapter", "score"]].values) == pytest.approx(
        {"frozen": frozen["score"], "fine-tuned": tuned["score"]}
    )


def test_one_table_holds_every_kind_of_run(probe, maze_agent):
    runs = transfer(maze_agent, "rank:1", steps=100, out="analysis")
    for name, fine_tune in [("dqn", False), ("dqn", True), ("rainbow", False)]:
        runs += transfer(q_network(0), learner=name, fine_tune=fine_tune, out="analysis", **ASKED[name])
    assert [path.name for path in Path("analysis").glob("*.csv") if "curve" in pd.read_csv(path)] == [
        "runs.csv"
    ]
    columns = ["learner", "name", "kind", "adapter", "env", "task", "seed", "steps"]
    stored = Results("analysis").runs.set_index(columns)
    assert len(stored) == len(runs) == 5
    for run in runs:
        row = stored.loc[tuple(run[name] for name in columns)]
        assert [row["score"], *map(float, row["curve"].split())] == pytest.approx(
            [run["score"], *run["curve"]]
        )
    assert probe("report").code == 0


@dataclass(frozen=True)
class Widest(Learner):
    """Scores an encoder by its width, and a little by the seed."""

    name = "widest"

    def learn(self, runs, folder, device):
        for run in runs:
            score = run.arm.width + run.seed / 100
            yield [Outcome(run, run.record({"luck": run.seed}, score=score, curve=[score] * 10))]


def test_a_new_learner_is_one_class_and_one_entry(probe, monkeypatch):
    monkeypatch.setitem(LEARNERS, Widest.name, Widest)
    encoders = {
        name: nn.Sequential(nn.Linear(4, width), nn.ReLU()) for name, width in (("slim", 5), ("broad", 9))
    }
    options = {"env": CARTPOLE, "learner": "widest", "assume": {"output": "features"}, "out": "analysis"}
    runs = transfer(encoders, seed="0-1", **options)
    assert [run["score"] for run in runs] == [5, 5.01, 9, 9.01]
    assert runs.ranking()["best"] == compare(encoders, **options)["best"] == "broad"
    stored = pd.read_csv("analysis/runs.csv")
    assert set(stored["learner"]) == {"widest"} and stored["luck"].equals(stored["seed"])
    page = Path(report("analysis")).read_text()
    assert "broad" in page and "9.01" in page


def test_the_keyword_frame_stack_gives_the_runs_that_the_flag_gives(probe):
    path, test = save_network("a.pt", 0, inputs=8), f"{CARTPOLE}+shift=noise:0.1"
    (flagged,) = probe("transfer", path, *POLE, "--frame-stack", 2, "--test", test, "--json").json
    (run,) = transfer(path, env=CARTPOLE, steps=100, frame_stack=2, test=test)
    assert run["task"] == f"{CARTPOLE}+frame_stack=2"
    assert (run["curve"], run["tests"]) == (flagged["curve"], flagged["tests"])
    with pytest.raises(ProbeError, match="--frame-stack goes with --env or --data"):
        transfer(path, frame_stack=2)


def test_fine_tuning_needs_no_learner_to_be_named(probe):
    (run,) = probe("transfer", save_network("a.pt", 0), *POLE, "--fine-tune", "--json").json
    assert (run["learner"], run["adapter"]) == ("dqn", "fine-tuned")


def test_the_advice_for_an_encoder_that_the_thesis_cannot_fine_tune_works(probe):
    save_network("outside.pt", 0, inputs=675, actions=4)
    command = ["transfer", "outside.pt", "--goals", "rank:0", "--steps", 50, "--fine-tune", "--jobs", 1]
    assert probe(*command).refused("Add --learner dqn")
    assert probe(*command, "--learner", "dqn", "--json").json[0]["adapter"] == "fine-tuned"


def test_transfer_takes_what_was_measured_and_correlate_follows(probe):
    save_network("ckpt.pt", 0, inputs=675, actions=4)
    assert probe("measure", "ckpt.pt", "--resamples", 0).code == 0
    runs = probe("transfer", "--goals", "spread:2", "--steps", 100, "--jobs", 1, "--json").json
    assert [run["name"] for run in runs] == ["ckpt", "ckpt"]
    assert probe("correlate").code == 0


def test_retrained_weights_replace_the_old_ones_in_answers(probe):
    for first in (0, 2):
        for seed in (0, 1):
            save_network(f"mine/seed{seed}/model.pt", first + seed)
        latest = probe("transfer", "mine", *POLE, "--json").json
    assert len(Results().runs) == 4
    shown = read_tables(Path("analysis")).runs
    assert sorted(shown["fingerprint"]) == sorted(run["fingerprint"] for run in latest)
    assert set(shown["spec"]) == {"mine"}


def test_specs_that_start_from_the_same_weights_each_keep_that_checkpoint(probe):
    for seed, spec in enumerate(["aux", "plain"], 1):
        save_network(f"agents/{spec}/seed0/step_0.pt", 0)
        save_network(f"agents/{spec}/seed0/step_50.pt", seed)
    assert probe("measure", "agents", "--env", CARTPOLE, "--transitions", 20, "--resamples", 0).code == 0
    rows = Results().measurements
    assert sorted(rows[["spec", "step"]].values.tolist()) == [
        ["aux", 0],
        ["aux", 50],
        ["plain", 0],
        ["plain", 50],
    ]


def test_seeds_from_two_copies_of_a_project_merge_into_one_spec(probe):
    for seed, place in enumerate(["home/project", "work/project"]):
        save_network(f"{place}/agents/mine/seed{seed}/model.pt", seed)
        with contextlib.chdir(place):
            assert probe("transfer", "agents", *POLE).code == 0
    assert probe("merge", "home/project/analysis", "work/project/analysis").code == 0
    runs = Results().runs
    assert (runs["spec"].nunique(), runs["fingerprint"].nunique()) == (1, 2)


STUDY = f'[[encoders]]\npaths = "agents"\n[[transfer]]\nenv = "{CARTPOLE}"\nsteps = 100\nseeds = 0\n'


def test_a_study_leaves_a_races_rows_in_the_table(probe):
    raced = probe("compare", save_network("raced.pt", 0), *POLE, "--minutes", 1e-9, "--json").json["runs"]
    save_network("agents/other.pt", 1)
    Path("study.toml").write_text(STUDY)
    for _ in range(2):
        assert probe("study", "study.toml", "--stage", "transfer", "--jobs", 1).code == 0
        assert len(Results().runs) == raced + 1


def test_a_study_chooses_among_the_specs_that_its_paths_give(probe):
    for seed, path in enumerate(["a/seed0", "a/seed1", "b/seed0", "b/seed1"]):
        save_network(f"agents/{path}/model.pt", seed)
    Path("study.toml").write_text(STUDY + 'only = "b"')
    assert probe("study", "study.toml", "--stage", "transfer", "--jobs", 1).code == 0
    assert Results().runs["spec"].tolist() == ["b", "b"]


def test_an_edited_environment_loses_no_row_and_is_said_to_lose_none(probe):
    save_network("a.pt", 0)
    for limit in (5, 7):
        Path("pole.py").write_text(f"import gymnasium\nmake = lambda: gymnasium.make('{CARTPOLE}', {limit})")
        outcome = probe("transfer", "a.pt", *POLE, "--env", "pole.py:make")
    assert Results().runs["task"].nunique() == 2
    assert "are gone" not in outcome.err and not Path("analysis/kept").exists()


def test_rainbow_may_run_for_longer_than_a_light_head():
    options = Options(steps=200_000_000)
    assert Experiment(LEARNERS["rainbow"], [], options=options).options.steps == 200_000_000
    with pytest.raises(ProbeError, match="1 to 100,000,000 steps"):
        Experiment(LEARNERS["dqn"], [], options=options)
