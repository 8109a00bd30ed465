"""Each of the smaller commands has a function, which gives what its `--json` prints."""

import pydoc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from brief import CARTPOLE, SMALL_MAZE, q_network, save_table

import probe as api

FEATURES = {
    "features": np.array([[1.0, 0], [3, 0], [0, 8]]),
    "next_features": np.array([[2.0, 0], [3, 0], [0, 5]]),
}


@pytest.fixture
def agent(probe):
    torch.save(q_network(0).state_dict(), "q.pt")
    return "q.pt"


def test_inspect(probe, agent):
    found = api.inspect(agent, env=CARTPOLE)
    assert found == probe("inspect", agent, "--env", CARTPOLE, "--json").json
    assert [layer["shape"] for layer in found["layers"]][:2] == [[16], [16]]
    with pytest.raises(api.ProbeError, match="Name a file"):
        api.inspect()


def test_play(probe, agent):
    played = api.play(agent, CARTPOLE, episodes=3, seed=1)
    assert played == probe("play", agent, "--env", CARTPOLE, "--episodes", 3, "--seed", 1, "--json").json
    assert len(played["returns"]) == 3
    with pytest.raises(api.ProbeError, match="epsilon"):
        api.play(agent, CARTPOLE, epsilon=2)


def test_collect(probe, agent):
    collected = api.collect(CARTPOLE, "function.h5", steps=40, policy=agent)
    assert (
        probe("collect", "--env", CARTPOLE, "--steps", 40, "--policy", agent, "--out", "command.h5").code == 0
    )
    assert (collected["path"], collected["steps"]) == ("function.h5", 40)
    with h5py.File("function.h5") as ours, h5py.File("command.h5") as theirs:
        assert (ours["terminated"][:-1] | ours["truncated"][:-1]).sum() + 1 == collected["episodes"] > 1
        np.testing.assert_equal(ours["observations"][:], theirs["observations"][:])


def test_tasks(probe):
    Path("maze.txt").write_text(SMALL_MAZE)
    goals = api.tasks("maze.txt")
    assert goals == probe("tasks", "--maze", "maze.txt", "--json").json
    assert (len(goals), goals[0]["row"], goals[0]["col"], len(api.tasks())) == (11, 1, 3, 173)


def test_results_has_a_folders_runs_and_measurements(probe):
    with pytest.raises(api.ProbeError, match="no results folder"):
        _ = api.Results().runs
    runs = api.transfer(save_table("t.npz", 0), "spread:2", steps=100, out="analysis")
    results = api.Results("analysis")
    assert results.runs["score"].tolist() == pytest.approx([run["score"] for run in runs])
    assert results.measurements[["name", "width"]].values.tolist() == [["t", 32]]


def largest(features):
    return features.max()


def drift(features, next_features):
    return np.abs(next_features - features).sum()


def test_a_users_metric_is_a_function():
    found = api.measure(FEATURES, metrics=[largest, drift], resamples=0)
    assert (found["largest"], found["drift"]) == (8, 4)
    assert api.measure(FEATURES, metrics={"peak": largest}, resamples=0)["peak"] == 8
    lacking = api.measure(FEATURES["features"], metrics=drift, resamples=0)
    assert lacking["drift"] is None and "next_features" in lacking["notes"]["drift"]


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ({"sparsity": largest}, "name of its own"),
        (lambda features: 1, "name of its own"),
        ({"odd": lambda features: 1 / 0}, "odd failed"),
    ],
)
def test_a_faulty_metric_is_named(metrics, cause):
    with pytest.raises(api.ProbeError, match=cause):
        api.measure(FEATURES, metrics=metrics, resamples=0)


def test_a_users_metric_is_shown_and_stored_by_the_command(probe):
    Path("mine.py").write_text("def largest(features):\n    return features.max()")
    np.savez("f.npz", **FEATURES)
    assert "largest" in probe("measure", "f.npz", "--metric", "mine.py:largest", "--resamples", 0).out
    assert api.Results().measurements["largest"].tolist() == [8]


@pytest.mark.parametrize("name", ["compare", "explain", "transfer", "measure"])
def test_help_names_every_keyword_and_no_other_is_taken(name):
    function = getattr(api, name)
    shown = pydoc.plain(pydoc.render_doc(function))
    assert all(f"{keyword}:" in shown for keyword in ("layer", "maze", "policy", "trust", "out"))
    assert "**" not in shown
    with pytest.raises(TypeError, match="step_count"):
        function(FEATURES, step_count=1)
