"""A result stays with its encoder, however the commands are grouped or ordered."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from brief import BRIEFLY, CARTPOLE, SMALL_MAZE, q_network, save_table
from encoders.references import kaixhin
from processes import tables
from torch import nn

from probe.tasks.registry import find_task

EXAMPLE = Path(__file__).parents[2] / "checkpoints" / "example-relu.pt"
QUICK = ("--resamples", 0)
LOSS = """
from probe.training.auxiliary import AuxiliaryLoss

class Small(AuxiliaryLoss):
    defaults = {"weight": 0.1}

    def forward(self, batch):
        return batch.features(batch.states).pow(POWER).mean()
"""


def representations(folder="analysis"):
    return pd.read_csv(f"{folder}/representations.csv", index_col="name")


@pytest.mark.parametrize("seed", range(2))
def test_one_command_a_loop_any_order_and_a_merge_give_the_same_tables(probe, seed):
    Path("maze.txt").write_text(SMALL_MAZE)
    pool = [
        "a/model.npz",
        "b/model.npz",
        "c/b/model.npz",
        "a/lr0.001",
        "a/lr0.01",
        "b/other.npz",
        "b/other.h5",
    ]
    generator = random.Random(seed)
    paths = [save_table(path, place, states=11) for place, path in enumerate(pool)]
    paths = generator.sample(paths, 6)
    options = ["--maze", "maze.txt", "--goals", "spread:2", "--steps", 600, "--step-sizes", "1e-2,1e-3"]

    def transfer(some, out):
        assert probe("transfer", *some, *options, "--jobs", 1, "--out", out).code == 0

    transfer(paths, "together")
    transfer(generator.sample(paths, 6), "shuffled")
    for path in generator.sample(paths, 6):
        transfer([path], "loop")
    for place, path in enumerate(paths):
        transfer([path], f"part{place % 3}")
    assert probe("merge", *generator.sample(["part0", "part1", "part2"], 3), "--out", "merged").code == 0
    assert tables("together") == tables("shuffled") == tables("loop") == tables("merged")

    runs, rows = pd.read_csv("loop/runs.csv"), representations("loop")
    assert len(set(rows.index)) == len(set(rows["spec"])) == 6
    assert not any("@" in name for name in rows.index)
    best = runs.groupby(["name", "rank"])["score"].max().groupby("name").mean()
    assert best.nunique() > 1
    assert rows["auc"].to_dict() == pytest.approx(best.to_dict())


def test_transplants_in_a_loop_are_named_after_their_parents_folders(probe):
    for seed in range(2):
        Path(f"run{seed}").mkdir()
        torch.save(q_network(seed).state_dict(), f"run{seed}/model.pt")
        assert probe("transplant", f"run{seed}/model.pt", "--env", CARTPOLE, "--frozen", *BRIEFLY).code == 0
    games = pd.read_csv("analysis/runs.csv")
    assert sorted(games["parent"]) == ["run0/model", "run1/model"]
    assert games["spec"].nunique() == games["name"].nunique() == 2


def test_names_keep_what_tells_files_apart(probe):
    paths = [
        save_table(path, seed) for seed, path in enumerate(["lr0.001", "lr0.01", "model.npz", "model.h5"])
    ]
    assert [one["name"] for one in probe("measure", *paths, *QUICK, "--json").json] == paths


@pytest.mark.parametrize("change", ["the loss", "the steps"])
def test_another_recipe_under_one_name_is_another_spec(probe, change):
    Path("maze.txt").write_text(SMALL_MAZE)
    for folder, (power, steps) in {
        "old": (2, 60),
        "new": (4, 60) if change == "the loss" else (2, 90),
    }.items():
        Path("mine.py").write_text(LOSS.replace("POWER", str(power)))
        options = ["--maze", "maze.txt", "--steps", steps, "--seeds", "0-1", "--jobs", 1, "--out", folder]
        assert probe("train", "--aux", "mine.py:Small", *options).code == 0
    assert probe("transfer", "old", "new", "--goals", "rank:0", "--steps", 100, "--jobs", 1).code == 0
    rows = representations()
    assert rows.groupby("spec")["seed"].apply(sorted).tolist() == [[0, 1], [0, 1]]
    assert (rows.groupby("spec")["path"].apply(lambda paths: len({Path(p).parent for p in paths})) == 1).all()


def test_equal_features_with_other_labels_are_two_rows(probe):
    generator = np.random.default_rng(0)
    features, episodes = generator.normal(size=(500, 8)), np.arange(500) // 10
    np.savez("labelled.npz", features=features, episodes=episodes, y=features[:, 0])
    np.savez("noise.npz", features=features, episodes=episodes, y=generator.normal(size=500))
    probe("measure", "labelled.npz", "--label", "y", *QUICK)
    probe("measure", "noise.npz", *QUICK)
    rows = representations()
    assert rows.loc["labelled", "probe_y"] == pytest.approx(1, abs=1e-3)
    assert np.isnan(rows.loc["noise", "probe_y"])


@pytest.mark.parametrize("other", [["--goals", "rank:0"], ["--goals", "spread:4", "--steps", 900]])
def test_a_score_does_not_change_with_another_encoders_runs(probe, other):
    Path("maze.txt").write_text(SMALL_MAZE)
    *first, last = (save_table(f"t{seed}.npz", seed, states=11) for seed in range(3))
    common = ["--maze", "maze.txt", "--steps", 600, "--jobs", 1]
    probe("transfer", *first, "--goals", "spread:4", *common)
    before = representations()["auc"]
    probe("transfer", last, *common, *other)
    assert before.gt(0).all()
    assert representations()["auc"][before.index].equals(before)


def test_every_factory_is_measured(probe):
    np.savez("data.npz", observations=np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32))
    for file, width in (("a", 3), ("b", 5)):
        Path(f"{file}.py").write_text(
            f"import torch\n\ndef {file}{file}():\n    return torch.nn.Linear(4, {width})"
        )
    found = probe("measure", "--model", "a.py:aa", "--model", "b.py:bb", "--data", "data.npz", "--json").json
    assert [(one["name"], one["width"]) for one in found] == [("aa", 3), ("bb", 5)]


def test_no_similarity_is_given_between_unrelated_states(probe):
    np.savez("f.npz", features=np.random.default_rng(0).normal(size=(1000, 8)))
    outcome = probe("measure", EXAMPLE, "f.npz", *QUICK, "--json")
    for one in outcome.json:
        assert not any(value for name, value in (one.get("cka") or {}).items() if name != one["name"])
        assert "same transitions" in one["notes"]["cka"]


def test_each_atari_encoder_sees_its_own_frames_in_any_order(probe):
    torch.save(kaixhin()[0].state_dict(), "rainbow.pt")
    layers = (
        nn.Conv2d(4, 8, 8, 4),
        nn.ReLU(),
        nn.Conv2d(8, 8, 4, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(648, 3),
    )
    torch.save(nn.Sequential(*layers).state_dict(), "plain.pt")

    def measured(*paths):
        options = [
            "--env",
            "ALE/Freeway-v5",
            "--transitions",
            8,
            *QUICK,
            "--out",
            "out-" + "-".join(paths),
            "--json",
        ]
        return {
            one["name"]: (one["source"], one["orthogonality"])
            for one in probe("measure", *paths, *options).json
        }

    alone = measured("rainbow.pt") | measured("plain.pt")
    assert alone["rainbow"][0] != alone["plain"][0]
    assert measured("rainbow.pt", "plain.pt") == measured("plain.pt", "rainbow.pt") == alone


def test_equal_states_with_other_labels_are_other_data(probe):
    generator = np.random.default_rng(0)
    states, episodes = generator.normal(size=(500, 4)).astype(np.float32), np.arange(500) // 10
    torch.save(q_network(0).state_dict(), "q.pt")
    for name, labels in {"labelled": states[:, 0], "noise": generator.normal(size=500)}.items():
        np.savez(name, observations=states, episodes=episodes, y=labels)
        for out in (name, "both"):
            probe("measure", "q.pt", "--data", f"{name}.npz", "--label", "y", *QUICK, "--out", out)
    probe("merge", "noise", "labelled", "--out", "merged")
    rows = representations("both").set_index("source")
    assert rows.loc["noise.npz", "probe_y"] < 0.1 < 0.5 < rows.loc["labelled.npz", "probe_y"]
    assert rows["data"].nunique() == 2
    assert tables_of("merged") == tables_of("both")
    assert not Path("both/kept").exists()


def tables_of(folder):
    return Path(folder, "representations.csv").read_text()


def test_a_study_keeps_an_earlier_commands_runs_and_its_own_specs_through_later_ones(probe, monkeypatch):
    monkeypatch.setattr("probe.api.analysing.report", lambda folder: folder)
    Path("maze.txt").write_text(SMALL_MAZE)
    options = ["--maze", "maze.txt", "--steps", 600, "--jobs", 1]
    probe("transfer", save_table("a.npz", 0, 11), "--goals", "spread:3", *options)
    study = 'maze = "maze.txt"\nseeds = 0\n[[encoders]]\npaths = "a.npz"\nspec = "mine"\n'
    Path("study.toml").write_text(study + '[[transfer]]\ngoals = "rank:0"\nsteps = 600\nbaselines = []')
    assert probe("study", "study.toml", "--jobs", 1).code == 0
    before = representations().loc["a", ["spec", "auc"]].tolist()
    assert probe("measure", save_table("b.npz", 1, 11), "a.npz", "--maze", "maze.txt", *QUICK).code == 0
    assert representations().loc["a", ["spec", "auc"]].tolist() == before
    assert (before[0], len(pd.read_csv("analysis/runs.csv"))) == ("mine", 3)


def test_editing_what_an_environment_imports_makes_another_task(probe):
    made = f"def make():\n    from settings import LENGTH\n    return gymnasium.make('{CARTPOLE}')"
    Path("my_env.py").write_text(f"import gymnasium\n{made}")
    identities = set()
    for length in (1, 2):
        Path("settings.py").write_text("from deeper import LENGTH")
        Path("deeper.py").write_text(f"LENGTH = {length}")
        identities.add(find_task("my_env.py:make").identity)
    assert len(identities) == 2


def test_rainbow_meets_only_the_scratch_of_its_own_version_of_an_environment(probe):
    torch.save(q_network(0).state_dict(), "q.pt")
    for limit in (3, 5):
        Path("pole.py").write_text(f"import gymnasium\nmake = lambda: gymnasium.make('{CARTPOLE}', {limit})")
        head, _ = probe(
            "transfer", "q.pt", "--env", "pole.py:make", "--learner", "rainbow", *BRIEFLY, "--json"
        ).json
        assert (head["final"], head["auc_ratio"]) == (limit, 1)
