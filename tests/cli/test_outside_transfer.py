from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from encoders.references import mlp, saved
from torch import nn

import probe as api
from probe.encoders.encoder import on_maze, open_encoder
from probe.encoders.maze_checkpoint import read_checkpoint
from probe.encoders.sources import Source
from probe.tasks.maze import load_maze, thesis_maze

EXAMPLE = Path(__file__).parents[2] / "checkpoints" / "example-relu.pt"
SHORT = ["--goals", "rank:1-1", "--steps", 3000, "--seed", 0, "--jobs", 1, "--json"]


def test_our_encoder_in_a_strangers_file_learns_the_same_curve(probe, tmp_path):
    network = read_checkpoint(EXAMPLE).network()
    saved(tmp_path, {f"module.{name}": tensor for name, tensor in network.state_dict().items()}, "theirs.pth")
    conventions = ["--assume", "scale=127.5", "--assume", "mean=1", "--layer", "encoder.linear"]
    [ours], [theirs] = (
        probe("transfer", EXAMPLE, *SHORT).json,
        probe("transfer", "theirs.pth", *conventions, *SHORT).json,
    )
    assert theirs["curve"] == ours["curve"]
    assert len(set(ours["curve"])) > 1

    [deeper] = probe("transfer", "theirs.pth", *conventions[:4], *SHORT).json
    table = pd.read_csv("analysis/representations.csv").set_index("name")
    assert table.loc[["theirs:encoder.linear", "theirs"], "auc"].tolist() == pytest.approx(
        [theirs["auc"], deeper["auc"]]
    )
    assert deeper["curve"] != theirs["curve"]


def test_a_table_transfers_and_is_joined_to_its_measurement(probe):
    (ours,) = on_maze(open_encoder(Source("ours", read_checkpoint(EXAMPLE))))
    np.savez("table.npz", features=ours.table[::-1], cells=thesis_maze().cells[::-1])
    np.savez("blind.npz", features=np.ones((173, 4)))
    runs = {run["name"]: run for run in probe("transfer", EXAMPLE, "table.npz", "blind.npz", *SHORT).json}
    assert runs["table"]["curve"] == runs["example-relu"]["curve"]
    assert runs["table"]["auc"] > runs["blind"]["auc"]
    assert probe("measure", "table.npz", "--resamples", 0).code == 0
    row = pd.read_csv("analysis/representations.csv").set_index("name").loc["table", ["sparsity", "auc"]]
    assert row.tolist() == pytest.approx([(ours.features.features == 0).mean(), runs["table"]["auc"]])


def test_what_cannot_be_transferred_is_refused(probe, tmp_path):
    np.savez("short.npz", features=np.eye(20))
    np.savez("astray.npz", features=np.eye(173), cells=thesis_maze().cells + 1)
    assert probe("transfer", "short.npz").refused("20 rows", "173 free cells")
    assert probe("transfer", "astray.npz").refused("`cells`")
    assert probe("transfer", saved(tmp_path, mlp(4, 8, 2).state_dict())).refused(
        "(15, 15, 3)", "takes 4 numbers"
    )


def test_the_api_takes_a_live_module_or_its_table_in_any_maze(tmp_path):
    (maze := tmp_path / "maze.txt").write_text("G..\n.#.\n...")
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(27, 24), nn.Dropout(), nn.ReLU())
    random = torch.get_rng_state()
    options = {"goals": "2,2", "steps": 3000, "maze": maze, "step_sizes": 1e-3, "baselines": "raw"}
    runs = api.transfer(encoder, **options)
    assert (encoder.training, torch.equal(random, torch.get_rng_state())) == (True, True)
    assert [(run["kind"], run["goal"]) for run in runs] == [("representation", [2, 2]), ("raw", [2, 2])]
    assert runs[0]["curve"][-1] > 0.9
    images = torch.tensor(load_maze(maze).images)
    assert api.transfer(encoder.eval()(images / 255), **options)[0]["curve"] == runs[0]["curve"]
