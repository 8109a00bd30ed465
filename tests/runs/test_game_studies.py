from pathlib import Path

import pandas as pd
import pytest

from probe import Results

STUDY = """
games = ["CartPole-v1"]
settings = { hidden = 16, episodes = 3, longest_game = 40, transitions = 20, evaluate_every = 40, batch = 8 }
parents = { steps = 120, seeds = "0-1" }

[[children]]
layers = [1, 2]
encoder = "frozen"
"""


@pytest.fixture
def study(probe):
    Path("games.toml").write_text(STUDY)
    return lambda *arguments: probe("study", "games.toml", "--jobs", 1, *arguments)


@pytest.mark.parametrize("preset", ["tyo-lipton", "tyo-lipton-data-efficient", "tyo-lipton-smoke"])
def test_the_papers_grid_has_111_runs(probe, preset):
    status = probe("study", preset, "--status", "--json").json
    assert (status["training"]["left"], status["transfer"]["left"]) == (3, 108)


@pytest.mark.parametrize("stored", [0, 1])
def test_ctrl_c_leaves_a_table_of_what_was_stored(study, ctrl_c_after, stored):
    ctrl_c_after(stored)
    assert study().code == 130
    assert len(Results().runs) == stored


def test_parts_merge_into_the_whole_and_nothing_is_done_twice(probe, study):
    assert study().code == 0
    assert "Does Rainbow learn faster" in Path("analysis/report.html").read_text()
    assert len(table := pd.read_csv("analysis/runs.csv")) == 2 + 4
    assert table.loc[table["kind"] == "transplant", "auc_ratio"].notna().all()
    for part in (1, 2):
        assert study("--shard", f"{part}/2", "--out", f"part{part}").code == 0
    assert probe("merge", "part1", "part2", "--out", "merged").code == 0
    assert Path("merged/runs.csv").read_text() == Path("analysis/runs.csv").read_text()
    status = study("--status", "--json", "--out", "merged").json
    assert (status["training"]["left"], status["transfer"]["left"]) == (0, 0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("layers =", "layer =", "layers"),
        ("[1, 2]", "[1, 7]", "Cannot move 7"),
        ('"CartPole-v1"', '"CartPole-v1", "Acrobot-v1"', "shape"),
        ('"frozen"', '"froze"', "frozen"),
        ("hidden", "hiden", "hidden"),
        ("parents =", "seeds = 1\nparents =", "'seeds' does not go with `games`"),
        ('games = ["CartPole-v1"]', "", "'children' needs a list of `games`"),
        ("layers =", "sources = 'Acrobot-v1'\nlayers =", "Unknown source"),
        ("layers =", "seeds = 'parnet'\nlayers =", "parnet"),
    ],
)
def test_a_mistake_is_refused_before_any_training(study, old, new, cause):
    Path("games.toml").write_text(STUDY.replace(old, new))
    assert study().refused(cause)
    assert not list(Path().glob("analysis/runs/*"))


def test_a_child_can_take_its_parents_seed(study):
    Path("games.toml").write_text(STUDY + 'seeds = "parent"\nscratch = false\n')
    assert study().code == 0
    children = pd.read_csv("analysis/runs.csv").query("kind == 'transplant'")
    assert sorted(zip(children["parent"].str[-2:], children["seed"], strict=True)) == [
        ("s0", 0),
        ("s0", 0),
        ("s1", 1),
        ("s1", 1),
    ]
