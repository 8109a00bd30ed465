"""`probe explain` finds faults that were planted, and what it saves is what it ran."""

import numpy as np
import onnx
import pytest
import torch

import probe as api

KEY, LOCK, *LAMPS = np.indices((4, 4, 2, 2, 2, 2)).reshape(6, -1)
OBSERVATIONS = np.column_stack([np.eye(4)[KEY], np.eye(4)[LOCK], *LAMPS]).astype(np.float32)
FAULTS = ["conditioning", "layer", "information"]
BRIEFLY = {"steps": 1500, "settings": {"learning_starts": 100}, "assume": {"activation": "relu"}}


@pytest.fixture(scope="module")
def locks(tmp_path_factory):
    """One choice among three, which pays if it is (key + lock) % 3. The lamps do not matter."""
    path = tmp_path_factory.mktemp("task") / "locks.npz"
    ends = {"next_states": np.zeros((256, 3), int), "terminated": np.ones((256, 3), bool)}
    rewards = np.eye(3)[(KEY + LOCK) % 3]
    np.savez(path, observations=OBSERVATIONS, rewards=rewards, starts=np.full(256, 1 / 256), **ends)
    return str(path)


def planted(path, fault=None, seed=0):
    """Two layers that each turn the observation, which loses nothing, but for the `fault`."""
    random = np.random.default_rng(seed)
    first, last, turn = (np.linalg.qr(random.normal(size=(12, 12)))[0] for _ in range(3))
    without_lock = np.diag([1] * 4 + [0] * 4 + [1] * 4)
    if fault == "conditioning":
        last = last @ np.diag(np.logspace(-4, 0, 12)) @ turn
    elif fault == "layer":
        last = last @ without_lock @ first.T
    elif fault == "information":
        first = first @ without_lock
    above_zero = np.full(12, 3.0)  # so that no ReLU cuts anything off
    layers = {"early": (first, above_zero), "late": (last, above_zero - last @ above_zero)}
    layers["q"] = turn[:3], np.zeros(3)
    weights = {
        f"{name}.{part}": torch.tensor(array, dtype=torch.float32)
        for name, arrays in layers.items()
        for part, array in zip(("weight", "bias"), arrays, strict=True)
    }
    torch.save(weights, path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_in_nine_of_ten_seeds(locks, tmp_path, fault):
    paths = [planted(tmp_path / f"{seed}.pt", fault, seed) for seed in range(10)]
    found = [api.explain(path, locks, seed=seed, **BRIEFLY) for seed, path in enumerate(paths)]
    causes = [one["encoders"][0]["cause"] for one in found]
    assert causes.count(fault) >= 9


def test_a_sound_encoder_is_kept_as_it_is(locks, tmp_path):
    (entry,) = api.explain(planted(tmp_path / "sound.pt"), locks, **BRIEFLY)["encoders"]
    assert (entry["cause"], entry["remedy"]) == ("none", None)
    assert entry["answer"].startswith("Keep it as it is.")


def test_the_answer_comes_first_and_asking_again_runs_nothing(probe, locks):
    asked = ["explain", planted("late.pt", "layer"), "--env", locks, "--against", planted("sound.pt")]
    asked += ["--steps", 1500, "--set", "learning_starts=100", "--assume", "activation=relu", "--jobs", 1]
    assert probe(*asked).out.startswith("Cut it at `early`: it scores")
    runs = api.Results("analysis").runs
    (entry,) = probe(*asked, "--json").json["encoders"]
    assert api.Results("analysis").runs.equals(runs)
    (remedy,) = (one for one in entry["changes"] if one["change"] == entry["remedy"])
    assert remedy["confirmed"]
    assert remedy["gap_closed"] == pytest.approx(1, abs=0.2)
    # The gain that is printed is of seeds that had no part in the choice.
    fresh = runs[runs["seed"] >= 500_000].groupby("layer")["score"].mean()
    assert remedy["gain"] == pytest.approx(fresh["early"] - fresh["late"])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_saved_encoder_gives_the_features_that_its_runs_had(locks, tmp_path, fault):
    path, saved, out = planted(tmp_path / "planted.pt", fault), tmp_path / "repaired.pt", tmp_path / "results"
    (entry,) = api.explain(path, locks, save=saved, out=out, **BRIEFLY)["encoders"]
    assert entry["cause"] == fault
    path.unlink()
    runs = api.Results(out).runs.query("seed >= 500_000 and (adapter != 'frozen' or layer != 'late')")
    run, module = runs.iloc[0], api.load(saved)
    assert module(OBSERVATIONS).shape == (256, module.features_dim)
    asked = {"env": locks, "seed": int(run["seed"]), "steps": 1500, "settings": BRIEFLY["settings"]}
    for encoder in (saved, lambda observations: module(observations).numpy()):
        (again,) = (one for one in api.transfer(encoder, **asked) if one["kind"] == run["kind"])
        assert again["score"] == pytest.approx(run["score"], rel=1e-6)


@pytest.fixture
def saved(locks, tmp_path):
    api.explain(planted(tmp_path / "late.pt", "layer"), locks, save=tmp_path / "repaired.pt", **BRIEFLY)
    return tmp_path / "repaired.pt"


def test_a_saved_encoder_takes_no_other_assumption_and_reads_no_other_file(saved):
    with pytest.raises(api.ProbeError, match="fitted with another activation"):
        api.load(saved, assume={"activation": "tanh"})
    features, content = api.load(saved, assume={"activation": "relu"})(OBSERVATIONS), torch.load(saved)
    content["record"]["assume"]["statistics"] = str(saved.with_name("elsewhere.pkl"))
    torch.save(content, saved)
    assert api.load(saved)(OBSERVATIONS).equal(features)


def test_an_onnx_encoder_with_its_weights_beside_it_is_explained_and_saved(locks, tmp_path):
    path, saved, network = tmp_path / "net.onnx", tmp_path / "repaired.pt", torch.nn.Linear(12, 32)
    tensors = [
        onnx.helper.make_tensor_value_info(name, 1, ["N", width]) for name, width in [("x", 12), ("y", 32)]
    ]
    weights = onnx.numpy_helper.from_array(network.weight.T.numpy(force=True), "w")
    nodes = [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])]
    graph = onnx.helper.make_graph(nodes, "net", tensors[:1], tensors[1:], [weights])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, path, save_as_external_data=True, location="net.onnx.data", size_threshold=0)
    asked = BRIEFLY | {"assume": {"output": "embedding"}}
    assert api.explain(path, locks, save=saved, tolerance=10, **asked)["encoders"][0]["cause"] == "none"
    assert api.load(saved)(OBSERVATIONS).numpy() == pytest.approx(
        OBSERVATIONS @ network.weight.T.numpy(force=True), abs=1e-5
    )


def test_when_a_remedy_fails_on_fresh_seeds_the_next_is_tried(locks, tmp_path, monkeypatch):
    """Both the earlier layer and the raw observation give back what the last layer loses."""
    holds = iter([False, True])
    monkeypatch.setattr("probe.runs.explanation.is_confirmed", lambda gain: next(holds))
    (entry,) = api.explain(planted(tmp_path / "late.pt", "layer"), locks, **BRIEFLY)["encoders"]
    checked = {one["change"]: one["confirmed"] for one in entry["changes"] if one["fresh"]}
    assert checked == {"layer early": False, "with-raw": True}
    assert (entry["cause"], entry["remedy"]) == ("information", "with-raw")
