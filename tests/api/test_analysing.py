"""A folder with several datasets, protocols and kinds of run: what `correlate` and `report` use, and say."""

import re
import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from report.simulated import write_study
from torch import nn

from probe import ProbeError, correlate, measure
from probe.report.figures import style

ATARI = Path(__file__).parents[2] / "analysis/atari"
GAMES = pd.read_csv(ATARI / "runs.csv", dtype={"fingerprint": str, "parent_fingerprint": str})
GAMES = GAMES[GAMES["seed"] == 0].reset_index(drop=True)
PARENTS = GAMES[GAMES["kind"] == "scratch"]


def measurements(names, source, transitions=1000, **columns):
    """Rows of representations.csv as the first release wrote them, with a sparsity that counts up."""
    rows = {"name": list(names), "spec": list(names), "fingerprint": [f"{name}0e1" for name in names]}
    rows |= {"layer": "fc", "default_layer": True, "transitions": transitions, "source": source}
    return pd.DataFrame(rows | {"sparsity": np.arange(len(names)) / 8, "diversity": 0.5} | columns)


def save(folder, file, *parts):
    pd.concat(parts).to_csv(folder / file, index=False)


def learner_runs(scores, tasks=("CartPole-v1",), kind="representation", **columns):
    """Two seeds of each name, one point either side of its score."""
    rows = [
        {"name": name, "spec": name, "fingerprint": f"{name}0e1", "task": task, "seed": seed}
        | {"score": score + 2 * seed - 1, "curve": f"{score - 5} {score + 5}"}
        for (name, score), task, seed in product(scores.items(), tasks, range(2))
    ]
    common = {"kind": kind, "learner": "dqn", "env": "CartPole-v1", "steps": 5000, "setup": "0123456789"}
    common["adapter"] = "trained" if kind == "scratch" else "frozen"
    return pd.DataFrame(rows).assign(**common | {"layer": "fc", "architecture": "small"} | columns)


@pytest.mark.parametrize("digests", [False, True])
def test_one_dataset_at_a_time_is_named_and_can_be_chosen(probe, tmp_path, digests):
    first = measurements("abcd", "data-a.npz", diversity=[1, 2, 3, 4])
    second = measurements("efa", "data-b.npz", 50, diversity=[3, 2, 1], default_layer=[True, True, False])
    second = pd.concat([second.assign(layer="conv", default_layer=False, diversity=9), second])
    if digests:
        first["data"], second["data"] = "1e10", "2e10"
    save(tmp_path, "representations.csv", second, first)
    for source in (".", "representations.csv"):
        outcome = probe("correlate", source, "--target", "diversity", "--json")
        assert (outcome.json["n"], outcome.json["data"]) == (4, "data-a.npz")
        assert outcome.json["properties"]["sparsity"]["pearson"] == pytest.approx(1)
        assert "Data: data-a.npz (1,000 transitions)" in outcome.err and "another: data-b.npz" in outcome.err
        other = probe("correlate", source, "--target", "diversity", "--data", "data-b.npz", "--json").json
        assert other["n"] == 3 and other["properties"]["sparsity"]["pearson"] == pytest.approx(-1)
        assert probe("correlate", source, "--data", "c").refused("Valid: data-a.npz, data-b.npz")


def test_datasets_of_one_source_are_told_apart_by_size_or_by_digest(tmp_path):
    random, own = "CartPole-v1, random policy, seed 0", "CartPole-v1, q.pt policy, seed 0"
    parts = measurements("abc", random), measurements("ab", random, 50), measurements("a", own, 50)
    save(tmp_path, "representations.csv", *parts, measurements("x", None))
    names = correlate(tmp_path, target="diversity").origin.datasets
    assert names[0] == "CartPole-v1@1000" and "features" in names
    assert [correlate(tmp_path, target="diversity", data=name).cases.y.size for name in names] == [3, 2, 1, 1]


def test_the_protocol_is_named_and_can_be_chosen(probe, tmp_path):
    folder = write_study(tmp_path / "analysis", 3, 1, 4, [1e-3], extras=False, properties=["orthogonality"])
    finished = pd.read_csv(folder / "runs.csv").assign(steps=3000)
    save(folder, "runs.csv", finished, finished.head(2).assign(steps=100_000, score=1))
    outcome = probe("correlate", "--details")
    assert "Protocol: maze-frozen-nonlinear-3000. Data: maze." in outcome.out and "3 rows" in outcome.out
    assert "--protocol chooses another: maze-frozen-nonlinear-100000." in outcome.err
    assert correlate(folder, protocol="maze-frozen-nonlinear-100000").cases.y.tolist() == [1]
    assert probe("report", "--protocol", "long").refused("Valid: maze-frozen-nonlinear-3000, maze")
    assert probe("correlate", folder / "representations.csv", "--protocol", "x").refused("single table")


@pytest.mark.parametrize("own_data", [False, True])
def test_eight_modules_of_one_class_are_eight_independent_rows(own_data):
    rows, random = [], np.random.default_rng(0)
    for seed in range(8):
        torch.manual_seed(seed)
        network = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        random = random if own_data else np.random.default_rng(0)
        result = measure(network, random.normal(size=(30, 4)).astype("f4"), resamples=0)
        rows.append(result | {"score": 3 * result["sparsity"]})
    analysis = correlate(pd.DataFrame(rows), target="score", properties="sparsity")
    assert len(analysis.cases.y) == analysis.n_groups == 8
    assert analysis.relations["sparsity"].linear.term.value == pytest.approx(3)


def test_measurements_meet_rainbows_runs_by_fingerprint(probe, tmp_path):
    save(tmp_path, "runs.csv", GAMES)
    labelled = measurements(
        "xyz", "labelled.npz", fingerprint=list(PARENTS["fingerprint"]), probe_y=[1, 2, 4]
    )
    save(
        tmp_path,
        "representations.csv",
        labelled,
        labelled.assign(layer="conv", default_layer=False, probe_y=0),
    )
    children = GAMES[GAMES["kind"] != "scratch"]
    expected = children["parent_fingerprint"].map(labelled.set_index("fingerprint")["probe_y"])
    # The stored ratios are against Scratch on all the seeds. The children have ten evaluations.
    areas = GAMES["curve"].map(lambda curve: sum(map(float, curve.split()[:10])))
    ratios = areas[children.index] / children["env"].map(areas[PARENTS.index].set_axis(PARENTS["env"]))
    for source in (".", "runs.csv"):
        found = probe("correlate", source, "--properties", "probe_y", "--json").json
        assert (found["protocol"], found["data"], found["n"], found["n_groups"]) == (
            "rainbow",
            "labelled.npz",
            12,
            3,
        )
        assert found["properties"]["probe_y"]["pearson"] == pytest.approx(expected.corr(ratios))
    assert probe("correlate", ".", "--json").json["data"] == "cut"


def test_one_maze_run_does_not_hide_the_games(tmp_path):
    write_study(tmp_path, 1, 1, 1, [1e-3], extras=False)
    save(tmp_path, "runs.csv", pd.read_csv(tmp_path / "runs.csv"), GAMES)
    found = correlate(tmp_path)
    assert (found.origin.protocol, len(found.cases.y)) == ("rainbow", 12)
    assert correlate(tmp_path, target="near").origin.protocol == "maze-frozen-nonlinear-100000"
    assert correlate(tmp_path, data="maze").origin.protocol == "maze-frozen-nonlinear-100000"


def test_a_light_learners_runs_are_scored_like_the_mazes(tmp_path):
    save(tmp_path, "representations.csv", measurements("abc", "CartPole-v1, random policy, seed 0"))
    scratch = learner_runs({"scratch": 50}, kind="scratch")
    large = learner_runs({"c": 300}, architecture="large")
    large_scratch = learner_runs({"scratch-large": 75}, kind="scratch", architecture="large")
    save(tmp_path, "runs.csv", large, learner_runs({"a": 100, "b": 150}), scratch, large_scratch)
    found = correlate(tmp_path)
    assert (
        found.cases.y.tolist() == [100, 150, 300] and found.origin.protocol == "dqn-CartPole-v1-5000-012345"
    )
    assert correlate(tmp_path, target="relative_to_scratch").cases.y.tolist() == [2, 3, 4]
    with pytest.raises(ProbeError, match="no ranks"):
        correlate(tmp_path, target="far")


def test_the_advice_names_the_files_and_the_environment_where_they_are_known(tmp_path):
    rows = measurements("ab", "replay.h5", env="Acrobot-v1", path=["my runs/a.pt", "b.pt"], data="1e10")
    save(tmp_path, "representations.csv", rows)
    with pytest.raises(ProbeError) as refusal:
        correlate(tmp_path)
    command = shlex.split(re.search("`(.*)`", str(refusal.value))[1])
    assert command == ["probe", "compare", "my runs/a.pt", "b.pt", "--env", "Acrobot-v1"]


def test_one_page_has_a_section_for_each_thing_in_the_folder(probe, tmp_path, monkeypatch):
    monkeypatch.setattr(style, "DPI", 10)  # to be quick
    folder = write_study(tmp_path / "analysis", 1, 1, 1, [1e-3], extras=False, properties=["orthogonality"])
    in_maze = pd.read_csv(folder / "runs.csv")
    games = GAMES[GAMES["env"] == GAMES["source"].fillna(GAMES["env"])]
    games = games[games["env"] == "ALE/Berzerk-v5"]
    others = measurements("ab", "CartPole-v1, random policy, seed 0"), measurements("a", "../../<b>.npz")
    save(folder, "representations.csv", pd.read_csv(folder / "representations.csv"), *others)
    save(folder, "runs.csv", in_maze, games, learner_runs({"a": -100, "b": 150}))
    assert probe("report").out == "analysis/report.html\n"
    page = (folder / "report.html").read_text()
    expected = ["dqn-cartpole-v1-ranking", "ranking", "maze", "miahi", "dqn-cartpole-v1", "rainbow"]
    expected += ["rainbow-properties", "tyo-lipton", "data-b-npz", "games-ranking"]
    assert re.findall('<section id="(.*?)"', page) == expected
    assert "measurements on ../../&lt;b&gt;.npz" in page and "--data ../../" not in page
    assert pd.read_csv(folder / "tables/dqn-cartpole-v1-specs.csv")["mean"].tolist() == [150, -100]
    assert {"specs.csv", "games-children.csv", "data-b-npz-representations.csv"} < {
        path.name for path in (folder / "tables").iterdir()
    }

    save(folder, "runs.csv", in_maze)
    probe("report")
    assert not [*folder.glob("*/dqn-*"), *folder.glob("*/games-*")]


@pytest.mark.parametrize("first", ["import probe", "import probe.report.figures"])
def test_report_is_a_function_and_a_package_in_any_order(first):
    """With a stand-in for the function, which takes seconds to import."""
    program = f"""{first}
import sys, types, probe
sys.modules["probe.api.analysing"] = types.SimpleNamespace(report=lambda folder, out: folder + out)
assert probe.report("a", out="b") == "ab"
import probe.report.figures
from probe import report
assert report("c", out="d") == "cd" and probe.report.figures.__name__ == "probe.report.figures"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_parents_without_children_are_not_said_to_lack_a_baseline(probe, tmp_path):
    save(tmp_path, "runs.csv", PARENTS)
    assert probe("correlate", ".").refused("No Rainbow child has finished")
