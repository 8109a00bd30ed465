"""An agent has one default layer however it arrives, and its untrained twin is drawn as its library would."""

from pathlib import Path

import numpy as np
import pytest
import torch
from encoders.references import VECTORS, assert_close, load, outputs
from encoders.test_sb3 import CHOICE, IMAGES, SEEN, SMALL, TORQUES, VECTOR, Drawn, Own, Pictures, build
from sb3_contrib import RecurrentPPO
from scipy import stats
from stable_baselines3 import A2C, DQN, PPO, SAC
from torch import nn

from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.live_sb3 import model_source
from probe.networks.example import Example

PICTURES = Pictures.observation_space


def arrivals(model, observations):
    """The agent from its zip, its policy.pth, the live model, its live policy, and a factory."""
    model.save("agent.zip")
    torch.save(model.policy.state_dict(), "policy.pth")
    Path("nets.py").write_text(
        f"from stable_baselines3 import {type(model).__name__} as Algorithm\n"
        "def make():\n    return Algorithm.load('agent.zip', device='cpu').policy\n"
    )
    live = model_source(model, LoadOptions())
    ways = [("agent.zip", LoadOptions()), ("policy.pth", LoadOptions()), (live.origin, live.options)]
    ways += [(model.policy, LoadOptions()), ("agent.zip", LoadOptions(model="nets.py:make"))]
    example = Example(observations, *((3, None) if model.action_space == CHOICE else (None, 2)))
    return [load_agent(source, options, example) for source, options in ways]


@pytest.mark.parametrize(
    ("algorithm", "space", "options", "extractor"),
    [
        (PPO, PICTURES, SMALL, "features_extractor"),
        (A2C, PICTURES, SMALL | {"share_features_extractor": False}, "pi_features_extractor"),
        (DQN, PICTURES, SMALL, "q_net.features_extractor"),
        (SAC, PICTURES, SMALL, "actor.features_extractor"),
        (PPO, VECTOR, {"features_extractor_class": Own}, "features_extractor"),
    ],
)
def test_the_default_layer_is_the_features_extractor(
    tmp_path, monkeypatch, algorithm, space, options, extractor
):
    monkeypatch.chdir(tmp_path)
    policy, observations = ("CnnPolicy", IMAGES) if space is PICTURES else ("MlpPolicy", VECTORS)
    env = Drawn(space, TORQUES if algorithm is SAC else CHOICE)
    model = build(algorithm, policy, env, options | {"net_arch": [8]})
    x = model.policy.obs_to_tensor(observations)[0] / (255 if space is PICTURES else 1)
    for agent in arrivals(model, observations):
        found = outputs(agent, observations, agent.network.default_layer)
        assert_close(found, model.policy.get_submodule(extractor)(x))
        assert agent.network.init == ("orthogonal" if algorithm in (PPO, A2C) else "pytorch")


def test_the_extractor_of_a_dict_joins_its_parts(tmp_path):
    model = build(PPO, "MultiInputPolicy", Drawn(SEEN, CHOICE))
    model.save(path := tmp_path / "agent.zip")
    parts = {"arm": VECTORS[:5], "camera": IMAGES}
    rows = np.hstack([parts[key].reshape(5, -1) for key in SEEN])
    agent = load(path, rows)
    expected = model.policy.extract_features(model.policy.obs_to_tensor(parts)[0])
    assert_close(outputs(agent, rows, agent.network.default_layer), expected)


def test_inspect_gives_each_layers_activation(probe):
    PPO("CnnPolicy", Pictures(), policy_kwargs=SMALL | {"net_arch": [8]}).save("agent.zip")
    layers = probe("inspect", "agent.zip", "--json").json["layers"]
    assert [one["activation"] for one in layers] == 4 * ["relu"] + 2 * ["tanh"] + [None]
    assert "relu" in probe("inspect", "agent.zip").out


def assert_drawn_alike(ours, theirs):
    assert ours.shape == theirs.shape
    assert stats.ks_2samp(ours.detach().flatten(), theirs.detach().flatten()).pvalue > 1e-4
    if ours.ndim == 2 and min(ours.shape) > 30:  # orthogonal or not
        spectra = [torch.linalg.svdvals(one.detach()) for one in (ours, theirs)]
        assert (spectra[0] - spectra[1]).abs().max() < 0.2 * spectra[1].max()


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (PPO, "CnnPolicy", {}),
        (PPO, "CnnPolicy", {"ortho_init": False}),
        (A2C, "MlpPolicy", {}),
        (RecurrentPPO, "MlpLstmPolicy", {"lstm_hidden_size": 32}),
        (DQN, "CnnPolicy", {}),
        (SAC, "MlpPolicy", {}),
    ],
)
def test_an_untrained_twin_is_like_a_new_model_of_its_library(tmp_path, algorithm, policy, options):
    space, observations = (PICTURES, IMAGES) if policy == "CnnPolicy" else (VECTOR, VECTORS)
    env, options = Drawn(space, TORQUES if algorithm is SAC else CHOICE), options | {"net_arch": [64, 64]}
    trained = build(algorithm, policy, env, options)
    trained.save(path := tmp_path / "agent.zip")
    small = {"buffer_size": 10} if algorithm in (DQN, SAC) else {}
    new = algorithm(policy, env, policy_kwargs=options, seed=1, device="cpu", **small).policy.state_dict()
    chain = load(path, observations).network.untrained(0)
    layers = [one for one in chain.modules() if hasattr(one, "affine")]
    for layer in layers:
        for role, tensor in layer.affine.named_parameters():
            name = f"{layer.name}.{role}"
            assert_drawn_alike(tensor, new[name if name in new else f"{name}_ih_l0"])
    assert len(layers) > 2
    if algorithm is not RecurrentPPO:
        for name, tensor in (
            load(trained.policy, observations).network.untrained(0).module().named_parameters()
        ):
            assert_drawn_alike(tensor, new[name])


@pytest.mark.filterwarnings("ignore")
def test_an_exported_policy_keeps_its_extractor_and_its_initialisation(tmp_path):
    class Logits(nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, x):
            return self.policy.action_net(self.policy.mlp_extractor(self.policy.features_extractor(x))[0])

    policy = build(PPO, "MlpPolicy", Drawn(VECTOR, CHOICE), {"features_extractor_class": Own}).policy
    torch.onnx.export(Logits(policy), torch.zeros(1, 4), path := tmp_path / "agent.onnx", dynamo=False)
    agent = load(path, VECTORS)
    expected = policy.features_extractor(torch.tensor(VECTORS))
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), expected)
    [head] = [one for one in agent.network.untrained(0).model.graph.initializer if one.dims == [3, 64]]
    weight = np.frombuffer(head.raw_data, np.float32).reshape(3, 64)
    np.testing.assert_allclose(weight @ weight.T, 0.01**2 * np.eye(3), atol=1e-9)


def test_cleanrls_ppo_and_torch_ac_are_drawn_by_their_own_rules(tmp_path):
    def three(outputs):
        return nn.Sequential(
            nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
        )

    torch.save(nn.ModuleDict({"critic": three(1), "actor": three(2)}).state_dict(), tmp_path / "ppo.pt")
    twin = load(tmp_path / "ppo.pt", VECTORS).network.untrained(0)
    for stream, last in (("policy", 0.01), ("value", 1)):
        for layer, gain in zip(twin.streams[stream], (2**0.5, 2**0.5, last), strict=True):
            assert torch.linalg.svdvals(layer.affine.weight).detach() == pytest.approx(gain, rel=1e-4)
            assert not layer.affine.bias.any()

    sizes = {0: (3, 16), 3: (16, 32), 5: (32, 64)}
    model = {"image_conv": nn.ModuleDict({str(at): nn.Conv2d(*pair, 2) for at, pair in sizes.items()})}
    for name, width in (("actor", 7), ("critic", 1)):
        model[name] = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, width))
    torch.save({"model_state": nn.ModuleDict(model).state_dict()}, tmp_path / "status.pt")
    twin = load(tmp_path / "status.pt", np.ones((3, 7, 7, 3), np.uint8)).network.untrained(0)
    assert twin.streams["policy"][0].affine.weight.norm(dim=1).detach() == pytest.approx(1)
    assert twin.trunk[0].affine.bias.any()
