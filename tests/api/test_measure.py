import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from encoders.references import VECTORS, mlp
from torch import nn

import probe
from probe.encoders import encoding

EXAMPLE = Path(__file__).parents[2] / "checkpoints" / "example-relu.pt"
X = torch.tensor(VECTORS)
EPISODES = {"observations": VECTORS, "episodes": np.arange(40) // 8}
QUICK = {"resamples": 0}
COMPARED = ("dynamics_awareness", "orthogonality", "sparsity", "effective_rank")


def test_a_module_a_function_and_an_array_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = mlp(4, 12, 8, 2)
    features = network[:2](X)
    rows = np.flatnonzero(np.arange(40) % 8 < 7)
    results = [
        probe.measure({"features": features[rows], "next_features": features[rows + 1]}, **QUICK),
        probe.measure(network, EPISODES, layer="0", **QUICK),
        probe.measure(network, EPISODES, layer="1", **QUICK),  # the ReLU module itself
        probe.measure(network, (X[rows], X[rows + 1]), layer="all", **QUICK)["layers"]["0"],
        probe.measure(network[:2], EPISODES, **QUICK),
        probe.measure(lambda x: network[:2](x).numpy(), EPISODES, **QUICK),
        probe.measure(features, EPISODES, **QUICK),
    ]
    for result in results[1:]:
        assert [result[name] for name in COMPARED] == pytest.approx(
            [results[0][name] for name in COMPARED], rel=1e-5
        )
    both = probe.measure(lambda x: {"features": network[:2](x), "q_values": network(x)}, EPISODES, **QUICK)
    assert both["lipschitz"] == pytest.approx(results[1]["lipschitz"])
    assert not list(tmp_path.iterdir())


def learning_data(rows=80):
    random = np.random.default_rng(0)
    states = random.normal(size=(rows, 4)).astype(np.float32)
    return {
        "observations": states,
        "next_observations": states + 0.1,
        "actions": random.integers(2, size=rows),
    }


def test_a_live_module_is_left_as_it_was():
    network = nn.Sequential(
        nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2)
    ).double()
    network[3].eval()
    network[0].bias.requires_grad_(False)
    hook = network[2].register_forward_hook(lambda *_: None)
    network(X.double()).sum().backward()
    before, gradient, random = (
        copy.deepcopy(network.state_dict()),
        network[0].weight.grad.clone(),
        torch.get_rng_state(),
    )

    def assert_untouched():
        assert [part.training for part in network.modules()] == [True, True, True, True, False, True]
        assert [list(part._forward_hooks) for part in network] == [[], [], [hook.id], [], []]
        torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
        assert torch.equal(network[0].weight.grad, gradient)
        assert not network[0].bias.requires_grad
        assert torch.equal(torch.get_rng_state(), random)
        assert torch.is_grad_enabled()

    data = learning_data() | {"rewards": np.ones(80)}
    result = probe.measure(network, data, layer="all", vs_random=True, td_interference=True, **QUICK)
    assert result["untrained"]["orthogonality"] != result["orthogonality"]
    assert result["td_interference"] != 0
    assert_untouched()
    with pytest.raises(probe.ProbeError, match="shape"):
        probe.measure(network, VECTORS[:, :3])
    assert_untouched()


def test_td_interference_is_the_harm_to_transitions_that_are_not_updated():
    """With no discount, each period moves Q toward the trained rewards by 64 Adam steps of about 1e-4."""
    data = {"observations": np.ones((96, 1), np.float32), "actions": np.zeros(96, int)}
    data["next_observations"] = data["observations"]
    held_out = np.random.default_rng(0).permutation(96)[:32]
    network = nn.Linear(1, 2, bias=False)
    nn.init.zeros_(network.weight)
    for reward, expected in ((-100, 2 * 100 * 64e-4), (100, -2 * 100 * 64e-4)):
        data["rewards"] = np.full(96, 100.0)
        data["rewards"][held_out] = reward
        with torch.no_grad():
            result = probe.measure(
                network, data, td_interference=True, assume={"gamma": 0, "output": "q-values"}
            )
        assert result["td_interference"] == pytest.approx(expected, rel=0.01)
        assert result["interference"] is None


def test_batches_are_bounded_and_repeats_are_encoded_once(monkeypatch):
    monkeypatch.setattr(encoding, "_BATCH_VALUES", 4 * 20)
    monkeypatch.setattr(encoding, "_VALUES_PER_PASS", 1)
    states = np.random.default_rng(0).integers(0, 3, (300, 4)).astype(np.float32)
    batches = []

    def encoder(x):
        batches.append(x.numpy())
        return x.exp()

    result = probe.measure(encoder, (states[:-1], states[1:]), **QUICK)
    direct = probe.measure({"features": np.exp(states[:-1]), "next_features": np.exp(states[1:])}, **QUICK)
    assert [result[name] for name in COMPARED] == pytest.approx([direct[name] for name in COMPARED], rel=1e-5)
    assert max(map(len, batches)) <= 20
    assert len(np.unique(states, axis=0)) <= sum(map(len, batches)) < 200


def test_the_maze_path_needs_no_gymnasium_and_importing_needs_no_torch():
    code = (
        "import sys; sys.modules['gymnasium'] = None; import probe.cli; assert 'torch' not in sys.modules;"
        f"import probe; print(probe.measure({str(EXAMPLE)!r}, 'probe/Maze-v0', resamples=0)['width'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "32\n", done.stderr


def test_correlate():
    table = pd.DataFrame({"sparsity": np.arange(12.0), "auc": -(np.arange(12.0) ** 3)})
    assert probe.correlate(table).relations["sparsity"].correlations["spearman"].value == pytest.approx(-1)
