import io
import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from encoders.references import VECTORS, mlp, saved
from torch import nn

from probe.encoders.encoder import on_maze, open_encoder
from probe.encoders.maze_checkpoint import read_checkpoint, save_checkpoint
from probe.encoders.sources import Source
from probe.metrics import Sample, array_metrics, compute_metrics
from probe.networks.agent import MazeTrunk, QNetwork, value_head
from probe.tasks.maze import parse_maze, thesis_maze

EXAMPLE = Path(__file__).parents[2] / "checkpoints" / "example-fta.pt"
NEXT = np.roll(VECTORS, 1, axis=1) / 9 + VECTORS


@pytest.fixture
def network(probe, tmp_path):
    """`net.pt`, and `data.npz` to measure it on."""
    made = mlp(4, 12, 8, 2)
    saved(tmp_path, made.state_dict(), "net.pt")
    labels = {"episodes": np.arange(40) // 5, "speed": VECTORS[:, 1]}
    np.savez("data.npz", observations=VECTORS, next_observations=NEXT, **labels)
    return made


def assert_properties(result, sample):
    expected = compute_metrics(Sample(**sample.arrays()), array_metrics())[0]
    for name, value in expected.items():
        assert result[name] == (None if value is None else pytest.approx(value, rel=1e-4)), name


@torch.no_grad()
def sample_of(encoder, network):
    x, following = torch.tensor(VECTORS), torch.tensor(NEXT)
    return Sample(encoder(x).numpy(), encoder(following).numpy(), network(x).numpy())


def test_a_profile_by_depth(probe, network):
    first, second = probe("measure", "net.pt", "--data", "data.npz", "--layer", "all", "--json").json
    assert [(one["layer"], one["default_layer"]) for one in (first, second)] == [("0", False), ("2", True)]
    assert_properties(first, sample_of(network[:2], network))
    assert_properties(second, sample_of(network[:4], network))
    assert first["cka"]["net:2"] == second["cka"]["net:0"] < 1
    assert probe("measure", "net.pt", "--data", "data.npz", "--layer", "7").refused(
        "Unknown layer '7'", "0, 2"
    )


def test_results_keep_their_conventions_and_one_default_row(probe, network):
    np.savez("other.npz", observations=NEXT, next_observations=VECTORS)
    for data in ("data.npz", "other.npz", "data.npz"):
        assert probe("measure", "net.pt", "--data", data, "--assume", "activation=tanh").code == 0
    table = pd.read_csv("analysis/representations.csv")
    assert sorted(table["source"]) == ["data.npz", "other.npz"]
    assert table["default_layer"].sum() == 1
    assert table["conventions"].str.contains("activation=tanh (given)", regex=False).all()
    assert (table["orthogonality_sd"] > 0).all()
    record = json.loads(next(Path("analysis/measurements").iterdir()).read_text())
    assert record["details"]["conventions"]["scale"] == {"value": 1, "source": "assumed"}


def test_without_action_values_or_successors_the_reason_is_given(probe, network):
    np.savez("states.npz", observations=VECTORS)
    [result] = probe(
        "measure",
        "net.pt",
        "--data",
        "states.npz",
        "--assume",
        "output=logits",
        "--td-interference",
        "--json",
    ).json
    for name in ("lipschitz", "complexity_reduction", "diversity", "td_interference"):
        assert result[name] is None
        assert "action values" in result["notes"][name]
    assert result["dynamics_awareness"] is None
    assert "no next observations" in result["notes"]["dynamics_awareness"]


def test_encoders_measured_together_see_the_same_transitions(probe, network, tmp_path):
    for folder, factor in (("a", 1), ("b", 2), ("c", 4)):
        scaled = {
            name: tensor * (factor if name[0] == "4" else 1) for name, tensor in network.state_dict().items()
        }
        (tmp_path / folder).mkdir()
        saved(tmp_path / folder, scaled, "model.pth")
    results = probe("measure", "a", "b", "c", "--env", "CartPole-v1", "--transitions", 30, "--json").json
    assert [one["name"] for one in results] == ["a/model", "b/model", "c/model"]
    assert len({one["orthogonality"] for one in results}) == 1
    assert [one["complexity_reduction"] for one in results] == pytest.approx([0.75, 0.5, 0])
    assert results[0]["cka"]["c/model"] == pytest.approx(1)


def test_the_probe_and_the_untrained_twin(probe, network, tmp_path):
    network[0].weight.data[:] = 0
    network[0].weight.data[:, 1], network[0].bias.data[:] = torch.linspace(1, 2, 12), 9  # speed, and no zeros
    saved(tmp_path, network.state_dict(), "net.pt")
    arguments = ["measure", "net.pt", "--data", "data.npz", "--layer", "0", "--vs-random", "--label"]
    [result] = probe(*arguments, "speed", "--json").json
    assert (result["sparsity"], result["probe_speed"]) == (0, pytest.approx(1, abs=1e-3))
    assert 0.3 < result["untrained"]["sparsity"] < 0.7
    assert result["probes"]["speed"]["baseline"] < 0
    assert "untrained" in probe(*arguments, "all").out
    assert pd.read_csv(io.StringIO(probe(*arguments, "all", "--csv").out))["name"].tolist() == [
        "net",
        "net untrained",
    ]
    assert len(pd.read_csv("analysis/representations.csv")) == 1
    assert probe(*arguments, "sped").refused("Did you mean 'speed'")


def test_our_own_agent_is_measured_as_in_training(probe):
    [result] = probe("measure", EXAMPLE, "--json").json
    checkpoint = read_checkpoint(EXAMPLE)
    assert_properties(result, next(on_maze(open_encoder(Source("", checkpoint)))).features)
    assert (result["layer"], result["normalization"]) == ("representation", "thesis")
    assert result["complexity_reduction"] == 1 - result["lipschitz"] / 0.35973
    assert result["interference"] == checkpoint.training.interference
    [first] = probe("measure", EXAMPLE, "--layer", "conv1", "--resamples", 0, "--json").json
    assert (first["width"], first["sparsity_sd"]) == (32 * 14 * 14, None)
    assert (
        probe("play", EXAMPLE, "--env", "probe/Maze-v0", "--epsilon", 0.1, "--json").json["mean_return"]
        >= 0.9
    )


def test_a_maze_encoder_and_its_table_measure_alike(probe, tmp_path):
    maze, encoder = thesis_maze(), nn.Sequential(nn.Flatten(), *mlp(675, 16, 24), nn.ReLU())
    saved(tmp_path, encoder.state_dict(), "encoder.pt")
    order = np.random.default_rng(0).permutation(173)
    np.savez(
        "table.npz",
        features=encoder(torch.tensor(maze.images) / 255).detach()[order],
        cells=maze.cells[order],
    )
    from_weights, from_table = probe("measure", "encoder.pt", "table.npz", "--resamples", 0, "--json").json
    for name in ("dynamics_awareness", "orthogonality", "sparsity"):
        assert from_weights[name] == pytest.approx(from_table[name], rel=1e-3)
    assert from_weights["cka"]["table"] == pytest.approx(1)


def test_a_features_file_with_labels(probe):
    with h5py.File("mine.h5", "w") as file:
        file.update(features=VECTORS, next_features=NEXT, side=VECTORS[:, 0] > 0, episodes=np.arange(40) // 4)
    [result] = probe("measure", "mine.h5", "--label", "side", "--json").json
    assert_properties(result, Sample(VECTORS, NEXT))
    assert result["probe_side"] >= 0.85


def cut(write):
    def write_half(path):
        write(path)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    return write_half


def npz(**arrays):
    def write(path):
        with path.open("wb") as file:
            np.savez(file, **arrays)

    return write


def hdf5(shape):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("features", shape, "f", chunks=True)[0, 0] = 1

    return write


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "holds no checkpoints"),
        (cut(lambda path: path.write_bytes(EXAMPLE.read_bytes())), "truncated"),
        (cut(npz(features=VECTORS)), "truncated"),
        (cut(hdf5((99, 99))), "truncated"),
        (lambda path: path.write_text("name,score\na,1\n"), "not a checkpoint"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS pointer"),
        (npz(observations=VECTORS), "--data"),
        (npz(features=np.where(VECTORS > 2, np.nan, VECTORS)), "NaN"),
        (npz(features=VECTORS, q_values=VECTORS[1:]), "39 rows"),
        (npz(features=np.array([[{}], [{}]])), "Python objects"),
        (hdf5((10**9, 10**6)), "limit is 100,000 rows"),
        (lambda path: torch.save(mlp(4, 8, 2).state_dict(), path), "give --env ID or --data FILE"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(probe, write, cause):
    write(Path("[bad].pt"))
    assert probe("measure", "[bad].pt").refused("[bad]", cause)


def test_nan_observations_are_blamed_on_the_data(probe, network):
    np.savez("nan.npz", observations=np.where(VECTORS > 2, np.nan, VECTORS))
    assert probe("measure", "net.pt", "--data", "nan.npz").refused("nan.npz has NaN")


def test_an_unwritable_folder(probe, network):
    assert probe("measure", "net.pt", "--data", "data.npz", "--out", "net.pt/results").refused(
        "Cannot write to"
    )


def test_finished_results_outlive_a_later_refusal(probe, network):
    Path("notes.pt").write_text("not a network")
    assert probe("measure", "net.pt", "notes.pt", "--data", "data.npz").refused("notes.pt")
    assert pd.read_csv("analysis/representations.csv")["name"].tolist() == ["net"]


def test_inspect_marks_each_convention(probe, network):
    found = probe("inspect", "net.pt", "--assume", "activation=elu", "--assume", "strides=2", "--json").json
    assert [(one["name"], one["shape"]) for one in found["layers"]] == [
        ("0", [12]),
        ("2", [8]),
        ("output", [2]),
    ]
    assert found["conventions"]["activation"] == {"value": "elu", "source": "given"}
    assert found["conventions"]["scale"] == {"value": 1, "source": "assumed"}
    assert "ignored" in found["notes"]["strides"]
    assert probe("inspect", EXAMPLE, "--json").json["conventions"]["padding"] == {
        "value": [1, 2],
        "source": "read",
    }
    assert "Episodes: 8\nSteps: 40\n" in probe("inspect", "data.npz").out


@pytest.mark.parametrize("text", ["G..\n.#.\n...", "G....\n..#.."])
def test_our_agent_in_a_maze_no_taller_than_its_channels(probe, text):
    maze, example = parse_maze(text), read_checkpoint(EXAMPLE)
    encoder = MazeTrunk(maze.shape, "fta")
    state = QNetwork(encoder, value_head(encoder.width, "nonlinear")).state_dict()
    checkpoint = replace(example, maze=maze, weights={name: tensor.numpy() for name, tensor in state.items()})
    save_checkpoint(checkpoint, Path("small.pt"))
    [result] = probe("measure", "small.pt", "--resamples", 0, "--json").json
    assert_properties(result, next(on_maze(open_encoder(Source("", checkpoint)))).features)


def test_two_files_of_one_name_are_told_apart(probe):
    np.savez("same.npz", features=VECTORS)
    with h5py.File("same.h5", "w") as file:
        file["features"] = NEXT
    assert [one["name"] for one in probe("measure", ".", "--json").json] == ["same.h5", "same.npz"]


def test_a_number_of_transitions_that_the_maze_cannot_give_is_warned_of(probe):
    asked, default = (
        probe("measure", EXAMPLE.parent, "--resamples", 0, "--json", *more)
        for more in (["--transitions", 50], [])
    )
    assert asked.json == default.json
    assert (
        asked.err.count("fixed set of 1,000 transitions, not on 50") == 1 and "fixed set" not in default.err
    )


def test_two_output_formats_are_refused(probe):
    result = probe("measure", EXAMPLE, "--json", "--csv")
    assert result.code == 2 and "--json or --csv" in result.err
