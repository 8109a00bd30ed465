"""An activation is read from a run's settings, found by how the network acts, or asked for."""

import json
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from encoders.references import VECTORS, assert_close, load, mlp, module, outputs, saved
from torch import nn

from probe import ProbeError
from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.playing import best_players
from probe.networks.conventions import ACTIVATIONS
from probe.networks.example import Example

ROWS = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)


def run(folder, files, checkpoint="agent.pt"):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (folder / checkpoint).parent.mkdir(parents=True, exist_ok=True)
    return saved(folder, mlp(4, 8, 6, 3).state_dict(), checkpoint)


@pytest.mark.parametrize(
    ("checkpoint", "name", "content"),
    [
        ("nn/a.pth", "params/agent.yaml", "mlp: {units: [8, 6], activation: elu}\ncnn: {activation: tanh}"),
        ("a.pt", "params/agent.yaml", "actor: {activation: elu}\ncritic: {activation: tanh}"),
        ("a.pt", "params/agent.yaml", "net: [{layers: !!python/tuple [8, 6], activations: [elu, elu]}]"),
        ("a.pt", "cfgs.pkl", pickle.dumps([{}, {"policy": {"activation_fn": nn.ELU}}])),
        ("checkpoint_p0/a.pth", "config.json", json.dumps({"nonlinearity": "elu"}).encode("utf-8-sig")),
        ("agent/final/a.pt", ".hydra/config.yaml", "model: {activation: {_target_: torch.nn.ELU}}"),
        ("a.pt", "config.yaml", "activation_fn: !!python/name:torch.nn.modules.activation.ELU ''"),
        ("a.pt", "config.yaml", "a: {hidden: [9], activation: tanh}\r\nb: {hidden: [8, 6], activation: ELU}"),
        ("a.pt", "config.yml", "activation: elu\nnet: {activation: '${activation}'}".encode("utf-16")),
    ],
)
def test_a_runs_settings_name_the_activation(tmp_path, checkpoint, name, content):
    agent = load(run(tmp_path, {name: content}, checkpoint), VECTORS)
    assert agent.conventions.settled["activation"] == ("elu", "read")
    assert "activation" not in agent.doubts


@pytest.mark.parametrize(
    ("checkpoint", "content"),
    [
        ("first_run/a.pt", "activation: elu"),
        ("a.pt", "hidden_sizes: [64, 64]\nactivation: elu"),
        ("a.pt", "one: {activation: elu}\nother: {activation: tanh}"),
        ("a.pt", "a: &a [*a, *a, *a, *a, *a, *a, *a, *a]"),
    ],
)
def test_settings_that_may_be_anothers_leave_a_guess(tmp_path, checkpoint, content):
    agent = load(run(tmp_path, {"config.yaml": content}, checkpoint), VECTORS)
    assert agent.conventions.settled["activation"] == ("relu", "assumed")


def test_settings_that_cannot_be_followed_are_named(tmp_path):
    path = run(tmp_path, {"config.yaml": "activation: [elu"})
    with pytest.raises(ProbeError, match=r"config\.yaml cannot be read.*--assume activation"):
        load(path, VECTORS)
    assert "config.yaml" in load(path, VECTORS, activation="elu").doubts["config"]
    assert (
        "no statistics" in load(run(tmp_path, {"config.yaml": "normalize_obs: true"}), VECTORS).doubts["mean"]
    )
    path = run(tmp_path, {"config.yaml": "activation: crelu"})
    with pytest.raises(ProbeError, match=r"config\.yaml, its activation is crelu.*--assume activation"):
        load(path, VECTORS)
    assert load(path, VECTORS, activation="elu").conventions["activation"] == "elu"


def test_statistics_that_a_run_did_not_use_are_left_out(tmp_path):
    state = mlp(4, 8, 3).state_dict() | {"obs_mean": torch.ones(4), "obs_std": torch.ones(4)}
    assert load(saved(tmp_path, state), VECTORS).conventions["mean"] == [1] * 4
    (tmp_path / "config.json").write_text('{"normalize_obs": false}')
    assert load(saved(tmp_path, state), VECTORS).conventions["mean"] == [0]


def gaussian(activation):
    torch.manual_seed(0)
    return module(actor=mlp(4, 32, 32, 2, activation=ACTIVATIONS[activation]), log_std=torch.zeros(2))


def test_a_policy_with_no_usual_activation_is_asked_about_but_can_be_inspected(probe, tmp_path):
    np.savez("data.npz", observations=VECTORS)
    command = ["measure", path := saved(tmp_path, gaussian("elu").state_dict()), "--data", "data.npz"]
    assert probe(*command).refused("--assume activation=NAME")
    assert probe(*command, "--assume", "activation=elu").code == 0
    assert probe("inspect", path).code == 0


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu", "silu"])
def test_recorded_actions_show_the_activation_unless_they_are_anothers(tmp_path, activation):
    policy = gaussian(activation)
    path, means = saved(tmp_path, policy.state_dict()), policy.actor(torch.tensor(ROWS)).detach().numpy()
    actions = means + 0.3 * means.std(axis=0) * np.random.default_rng(0).normal(size=means.shape)
    agent = load_agent(path, LoadOptions(), Example(VECTORS, None, 2, demonstrations=lambda: (ROWS, actions)))
    assert agent.conventions.settled["activation"] == (activation, "tested")
    assert_close(outputs(agent, VECTORS), policy.actor(torch.tensor(VECTORS)))
    assert (
        agent.fingerprint
        == load_agent(path, LoadOptions({"activation": activation}), Example(VECTORS, None, 2)).fingerprint
    )
    with pytest.raises(ProbeError, match="--assume activation=NAME"):
        load_agent(
            path, LoadOptions(), Example(VECTORS, None, 2, demonstrations=lambda: (ROWS, actions[::-1]))
        )


def balancer():
    """Under tanh the second unit gives 1, which the bias cancels. Under the others it swamps the first."""
    lean = torch.tensor([0.1, 0.5, 10, 2])
    state = {"0.weight": torch.stack([lean, 0 * lean]), "0.bias": torch.tensor([0.0, 50])}
    return state | {"2.weight": torch.tensor([[0.0, 0], [1, 1]]), "2.bias": torch.tensor([0.0, -1])}


def test_play_finds_the_only_activation_that_balances_the_pole(probe, tmp_path):
    played = probe(
        "play", saved(tmp_path, balancer()), "--env", "CartPole-v1", "--episodes", 1, "--json"
    ).json
    assert played["conventions"]["activation"] == {"value": "tanh", "source": "tested"}
    assert played["mean_return"] == 500


def test_luck_seldom_overrules_the_usual_activation(tmp_path):
    example, found = Example(VECTORS, 2, contest=partial(best_players, "CartPole-v1")), []
    for seed in range(20):
        torch.manual_seed(seed)
        barely_trained = {name: 1.1 * one for name, one in mlp(4, 16, 16, 2).state_dict().items()}
        agent = load_agent(saved(tmp_path, barely_trained), LoadOptions(), example)
        found.append(agent.conventions["activation"])
    assert found == ["relu"] * 20


def test_measure_and_transfer_find_the_activation_too(probe, tmp_path):
    policy = gaussian("elu")
    np.savez("data.npz", observations=ROWS, actions=policy.actor(torch.tensor(ROWS)).detach())
    assert (
        "taken to be elu" in probe("measure", saved(tmp_path, policy.state_dict()), "--data", "data.npz").err
    )
    cartpole = [saved(tmp_path, balancer(), "balancer.pt"), "--env", "CartPole-v1"]
    assert "taken to be tanh" in probe("measure", *cartpole, "--transitions", 20).err
    assert "taken to be tanh" in probe("transfer", *cartpole, "--steps", 100, "--seeds", 1, "--jobs", 1).err
