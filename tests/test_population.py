"""The archive of agents that `make claims` fills."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import probe
from analysis.claims.population import families, follows_second_rule, main, pilot_score, strongest
from probe.encoders.maze_checkpoint import read_checkpoint, tabulate
from probe.encoders.stored_agents import FOLDER, read_agents, read_records

ROOT = Path(__file__).parents[1]
STUDY = """
maze = "maze.txt"
seeds = "{seeds}"
transfer = []
training.steps = {steps}
specs = [
    {{ activation = ["relu", "relu-l"] }},
    {{ activation = "fta", eta = 0.4 }},
    {{ head = "linear", step_size = [1e-9, 1e-3, 1e9] }},
    {{ activation = "relu-l", head = "linear", step_size = 1e9 }},
]
"""


def fill(folder, seeds="3", steps=400, **options):
    (folder / "maze.txt").write_text("....\n.#.G")
    (folder / "study.toml").write_text(STUDY.format(seeds=seeds, steps=steps))
    main(str(folder / "study.toml"), folder, jobs=1, **options)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("population"))


@pytest.fixture
def clone(trained, tmp_path):
    shutil.copy(trained / "agents.npz", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "tolerance"), [("relu-none-s3", 0), ("fta-eta0.4-none-s3", 0), ("relu-l-none-s3", 0.05)]
)
def test_the_archive_holds_what_the_weights_give(trained, name, tolerance):
    agent, checkpoint = read_agents(trained)[name], read_checkpoint(trained / f"checkpoints/{name}.pt")
    features, q_values = tabulate(checkpoint.network(), checkpoint.maze)
    assert np.abs(agent.features - features).max() <= tolerance * features.std(axis=0).max()
    np.testing.assert_array_equal(agent.q_values, q_values)
    assert agent.record["fingerprint"] == checkpoint.fingerprint
    assert agent.record["history"] == checkpoint.training.history
    assert agent.record["converged"] == checkpoint.training.converged


@pytest.mark.parametrize(("bias", "kept_as"), [(None, np.float16), (100.0, np.float32)])
def test_wide_features_are_rounded_only_if_the_states_stay_apart(trained, tmp_path, bias, kept_as):
    saved = torch.load(trained / "checkpoints/relu-l-none-s3.pt")
    saved["weights"]["encoder.linear.bias"].zero_()
    saved["weights"]["encoder.linear.weight"].normal_(generator=torch.Generator().manual_seed(0))
    if bias:
        saved["weights"]["encoder.linear.bias"].fill_(bias)
    (tmp_path / "checkpoints").mkdir()
    torch.save(saved, tmp_path / "checkpoints/relu-l-none-s3.pt")
    assert np.load(fill(tmp_path, train=False) / "agents.npz")["relu-l-none-s3/units"].dtype == kept_as


@pytest.mark.parametrize("name", ["relu-none-s3", "fta-eta0.4-none-s3"])
def test_transfer_from_the_archive_equals_transfer_from_the_weights(trained, name):
    options = {"goals": "spread:3", "steps": 1500, "maze": trained / "maze.txt", "seed": 3}
    theirs, ours = (
        [run["curve"] for run in probe.transfer(encoder, **options)]
        for encoder in (trained / f"checkpoints/{name}.pt", read_agents(trained)[name].features)
    )
    assert ours == theirs
    assert np.ptp(ours) > 0


def test_only_the_step_size_with_the_best_pilots_is_trained(trained):
    table = pd.read_csv(trained / "agents.csv").query("family == 'relu-none-linear'")
    scores = table[table["pilot"]].groupby("step_size")["pilot_score"].agg(["mean", "size"])
    assert scores["size"].to_dict() == {1e-9: 2, 1e-3: 2, 1e9: 2}
    assert scores["mean"][1e9] == 0 < scores["mean"].max()
    assert table[~table["pilot"]]["step_size"].tolist() == [scores["mean"].idxmax()]
    assert not any(name.endswith(("-s0", "-s1")) for name in read_agents(trained))


def test_a_pilot_that_solves_the_task_gets_full_marks_for_the_rest():
    history = [{"step": step, "return": value} for step, value in [(0, 0), (10_000, 0.25), (20_000, 1)]]
    assert pilot_score({"error": None, "steps": 50_000, "history": history}) == 0.25 + 1 + 3


@pytest.mark.parametrize(
    ("most_weight", "failing_beta", "chosen"),
    [
        (1.0, None, {"weight": 0.1, "beta": 20}),
        (1e-3, 0.1, {"weight": 1e-3, "beta": 0.01}),
        (1e-6, 5, {"weight": 1e-6, "beta": 1}),  # although 10 and 20 would pass
        (1e-7, None, None),
    ],
)
def test_the_strongest_settings_that_pass_are_chosen(most_weight, failing_beta, chosen):
    assert strongest(lambda tried: tried["weight"] <= most_weight and tried["beta"] != failing_beta) == chosen


def test_settings_of_cr_o_that_its_pilots_do_not_choose_are_refused(tmp_path):
    (tmp_path / "maze.txt").write_text("....\n.#.G")
    (tmp_path / "study.toml").write_text(
        'maze = "maze.txt"\nseeds = 12\ntransfer = []\ntraining.steps = 40\n'
        'specs = [{ aux = "cr-o", settings = { weight = 0.01, beta = 1 } }]'
    )
    with pytest.raises(probe.ProbeError, match="its pilots choose nothing"):
        main(str(tmp_path / "study.toml"), tmp_path, jobs=1)
    table = pd.read_csv(tmp_path / "agents.csv")
    assert table["pilot"].all() and table["seed"].tolist() == [0] * 6  # one failure for each weight


def test_a_clone_without_weights_trains_only_what_is_missing(trained, clone):
    assert sum(bool(record["error"]) for record in read_records(clone).values()) == 3  # they diverged
    fill(clone)
    assert not (clone / "checkpoints").exists()
    assert (clone / "agents.csv").read_text() == (trained / "agents.csv").read_text()
    fill(clone, seeds="3-4")
    assert Counter(path.stem[-3:] for path in clone.glob("checkpoints/*.pt")) == {"-s4": 4}
    assert read_records(clone).items() >= read_records(trained).items()
    assert len(read_agents(clone)) == 8


def test_finished_agents_are_collected_without_training(trained, tmp_path, capsys):
    fill(tmp_path, seeds="3-4", weights=trained / "checkpoints", train=False)
    assert (tmp_path / "agents.npz").read_bytes() == (trained / "agents.npz").read_bytes()
    assert "5 of the 10 agents" in capsys.readouterr().out


def test_agents_of_other_settings_are_refused(trained, clone):
    with pytest.raises(probe.ProbeError, match="holds relu-none-s3 with other settings"):
        fill(clone, steps=500)
    (clone / "agents.npz").unlink()
    with pytest.raises(probe.ProbeError, match="was trained with other settings"):
        fill(clone, steps=500, weights=trained / "checkpoints")


def test_the_preset_has_fresh_seeds_and_fits_the_published_archive(tmp_path):
    for candidates in families("thesis-claims"):
        first = 12 if follows_second_rule(candidates[0]) else 3  # from 12, they are outside the population
        assert all(entry.seeds[:5] == tuple(range(first, first + 5)) for entry in candidates)
    for path in (ROOT / FOLDER).glob("agents.*"):
        assert path.stat().st_size < 15e6
        shutil.copy(path, tmp_path)
    main(out=tmp_path, train=False)  # it refuses an agent whose settings are no longer the preset's
