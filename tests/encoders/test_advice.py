"""Each refusal's advice is followed, and then the network is read rightly."""

import argparse
import pickle
import re
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch
from encoders.references import VECTORS, mlp, module
from encoders.test_other_libraries import (
    Exported,
    arrays,
    as_keras_zip,
    as_msgpack,
    flax_tree,
    kernel_and_bias,
)
from encoders.test_sb3 import Drawn
from gymnasium import spaces
from stable_baselines3 import DQN
from torch import nn

X = torch.tensor(VECTORS)


@pytest.fixture
def user(probe):
    class User:
        def __init__(self):
            self.observe(VECTORS)

        def observe(self, observations):
            np.savez("data.npz", observations=observations)

        def measure(self, *arguments):
            data = [] if "--env" in arguments else ["--data", "data.npz"]
            return probe("measure", *arguments, *data, "--transitions", 40, "--resamples", 0, "--json")

        def is_told(self, advice, *arguments):
            """The words of the refusal that match `advice`."""
            result = self.measure(*arguments)
            assert result.code == 2
            return re.search(advice, " ".join(result.err.split()))[0].split()

        def gets(self, features, *arguments):
            result = self.measure(*arguments)
            assert result.code == 0, result.err
            values = torch.linalg.svdvals(features.detach().flatten(1).double())
            shares = values[values > 0] / values.sum()
            rank = torch.exp(-(shares * shares.log()).sum()).item()
            assert result.json[0]["effective_rank"] == pytest.approx(rank, rel=1e-3)

        def writes_factory(self, **layers):
            """A chain of named layers, each given as code."""
            listed = ", ".join(f"({name!r}, {code})" for name, code in layers.items())
            imports = "from collections import OrderedDict\nfrom torch import nn\n"
            Path("net.py").write_text(
                f"{imports}def make():\n    return nn.Sequential(OrderedDict([{listed}]))\n"
            )
            return "--model", "net.py:make"

    return User()


def test_saving_arrays_another_way(user):
    network = mlp(4, 8, 2)
    features = network[:-1](X)
    np.save("features.npy", features.detach())
    user.is_told(r"np\.savez\(path, features=", "features.npy")
    np.savez("features.npz", features=np.load("features.npy"))
    user.gets(features, "features.npz")

    Path("weights.pkl").write_bytes(pickle.dumps(network.state_dict()))
    user.is_told(r"pickle\.load.*torch\.save", "weights.pkl")
    torch.save(pickle.loads(Path("weights.pkl").read_bytes()), "weights.pt")
    user.gets(features, "weights.pt")

    np.savez("odd.npz", **dict(zip("abcd", arrays(network).values(), strict=True)))
    user.is_told(r"fc1\.weight, fc1\.bias", "odd.npz")
    names = [f"fc{number}.{leaf}" for number in (1, 2) for leaf in ("weight", "bias")]
    np.savez("named.npz", **dict(zip(names, np.load("odd.npz").values(), strict=True)))
    user.gets(features, "named.npz")

    with h5py.File("weights.h5", "w") as file:
        file.update(arrays(network))
    user.is_told(r"fc1\.weight, fc1\.bias", "weights.h5")
    with h5py.File("weights.h5") as file:
        np.savez("copied.npz", **{name: array[:] for name, array in file.items()})
    user.gets(features, "copied.npz")


@pytest.mark.untrusted
@pytest.mark.filterwarnings("ignore")
def test_trusting_a_file_or_saving_its_weights_alone(user):
    network = mlp(4, 8, 2)
    torch.save({"model": network.state_dict(), "args": argparse.Namespace()}, "with_args.pt")
    torch.save(network, "whole.pt")
    torch.jit.script(network).save("script.pt")
    torch.export.save(torch.export.export(network, (X,)), "exported.pt2")
    for name in ("with_args.pt", "whole.pt", "script.pt", "exported.pt2"):
        user.gets(network[:-1](X), name, *user.is_told("--trust", name))


def test_a_factory_for_what_weights_do_not_describe(user):
    network = nn.Sequential(nn.Linear(4, 8), nn.RMSNorm(8), nn.ReLU(), nn.Linear(8, 2))
    features, ends = network[:-1](X), {"0": "nn.Linear(4, 8)", "1": "nn.RMSNorm(8)", "2": "nn.ReLU()"}
    torch.save(network.state_dict(), "rms.pt")
    user.is_told("left over.*--model FILE", "rms.pt")
    user.gets(features, "rms.pt", *user.writes_factory(**ends, **{"3": "nn.Linear(8, 2)"}))


def test_a_factory_for_flax(user):
    network = nn.Sequential(nn.Linear(4, 8), nn.GroupNorm(2, 8), nn.ReLU(), nn.Linear(8, 2))
    norm = {"scale": network[1].weight.data.uniform_(0.5, 2).numpy(), "bias": np.zeros(8, np.float32)}
    tree = {
        "Dense_0": kernel_and_bias(network[0]),
        "GroupNorm_0": norm,
        "Dense_1": kernel_and_bias(network[3]),
    }
    as_msgpack(Path("agent.msgpack"), {"params": tree})
    user.is_told("--model FILE", "agent.msgpack")
    layers = {"Dense_0": "nn.Linear(4, 8)", "GroupNorm_0": "nn.GroupNorm(2, 8)", "relu": "nn.ReLU()"}
    user.gets(network[:-1](X), "agent.msgpack", *user.writes_factory(**layers, Dense_1="nn.Linear(8, 2)"))


def test_a_factory_for_an_activation_that_probe_lacks(user):
    network = mlp(4, 8, 8, 2, activation=nn.Softsign)
    as_keras_zip(Path("agent.keras"), network, ("softsign", "softsign", "linear"))
    user.is_told("softsign.*--model FILE", "agent.keras")
    layers = {"z": "nn.Linear(4, 8)", "a": "nn.Softsign()", "y": "nn.Linear(8, 8)", "b": "nn.Softsign()"}
    user.gets(network[:-1](X), "agent.keras", *user.writes_factory(**layers, x="nn.Linear(8, 2)"))

    options = {"activation_fn": nn.Softsign, "net_arch": [8]}
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=1, policy_kwargs=options, device="cpu")
    model.save("agent.zip")
    user.is_told("softsign.*--model FILE", "agent.zip")
    factory = user.writes_factory(**{"0": "nn.Linear(4, 8)", "1": "nn.Softsign()", "2": "nn.Linear(8, 2)"})
    user.gets(model.q_net.q_net[:-1](X), "agent.zip", *factory)


@pytest.mark.parametrize("place", ["first", "last"])
def test_saying_where_a_branch_is(user, place):
    x, side, main = torch.randn(40, 24), nn.Sequential(*mlp(20, 16, 8), nn.ReLU()), mlp(12, 32, 2)
    torch.save(module(scan=side, net=main).state_dict(), "agent.pt")
    user.observe(x.numpy())
    user.is_told(r"scan\.0 to scan\.2.*net\.0.*--model", "agent.pt")
    joined = [x[:, :4], side(x[:, 4:])] if place == "last" else [side(x[:, :20]), x[:, 20:]]
    advice = "--assume", *user.is_told(f"branch={place}", "agent.pt"), "--assume", "activation=relu"
    user.gets(main[:-1](torch.cat(joined, 1)), "agent.pt", *advice)


def test_assuming_what_is_advised(user):
    network = mlp(4, 8, 2)
    features, state = network[:-1](X), network.state_dict()
    torch.save(state | {"obs_mean": torch.zeros(4), "obs_std": torch.full((4,), torch.nan)}, "nan.pt")
    user.gets(features, "nan.pt", *user.is_told("--assume statistics=none", "nan.pt"))

    torch.save(module(actor=network, world=module(table=torch.ones(3, 3, 3))).state_dict(), "parts.pt")
    user.is_told("--assume part=PREFIX", "parts.pt")
    user.gets(features, "parts.pt", "--assume", "part=actor")

    as_msgpack(Path("gaussian"), {"params": flax_tree(network)["params"] | {"log_std": np.zeros(2)}})
    user.is_told("--assume activation=NAME", "gaussian")
    user.gets(features, "gaussian", "--assume", "activation=relu")


def test_fitting_the_observations(user):
    network = nn.Sequential(nn.Conv2d(3, 2, 8, 4), nn.ReLU(), nn.Flatten(), *mlp(18, 8, 2))
    torch.save(network.state_dict(), "images.pt")
    images = torch.rand(40, 4, 16, 16)
    user.observe(images.numpy())
    user.is_told("channels=0,1,2", "images.pt")
    user.gets(network[:-1](images[:, :3]), "images.pt", "--assume", "channels=0,1,2", "--assume", "strides=4")


@pytest.mark.parametrize(
    ("inputs", "env", "advice"),
    [
        (12, "CartPole-v1", r"--frame-stack \d"),
        (2835, "MiniGrid-Empty-5x5-v0", "--env-arg wrapper=FlatObsWrapper"),
    ],
)
def test_changing_the_environment(user, inputs, env, advice):
    torch.save(mlp(inputs, 32, 2).state_dict(), "agent.pt")
    command = "agent.pt", "--env", env
    assert user.measure(*command, *user.is_told(advice, *command)).json[0]["width"] == 32


@pytest.mark.filterwarnings("ignore")
def test_joining_the_parts_of_an_observation(user):
    policy, names = Exported(), ["obs_0", "obs_1", "action_masks", "recurrent_in", "state_ins"]
    example = X[:1, :3], X[:1, 3:], torch.ones(1, 5), torch.zeros(1, 8), torch.zeros(1)
    returned = ["version", "actions", "recurrent_out", "state_outs"]
    torch.onnx.export(policy, example, "agent.onnx", input_names=names, output_names=returned, dynamo=False)
    np.savez("data.npz", **{"observations/rays": VECTORS[:, :3], "observations/speed": VECTORS[:, 3:]})
    user.is_told("--observation-key A,B", "agent.onnx", "--observation-key", "rays")
    user.gets(policy.cell(policy.body(X).tanh()), "agent.onnx", "--observation-key", "rays,speed")


@pytest.mark.filterwarnings("ignore")
def test_giving_observations_to_a_network_whose_input_is_unknown(probe):
    torch.save(nn.Sequential(nn.Conv2d(4, 2, 3), nn.Flatten(), nn.Linear(2 * 48, 2)).state_dict(), "agent.pt")
    assert probe("inspect", "agent.pt").refused("Give --data or --env")
    np.savez("data.npz", observations=np.random.default_rng(0).random((9, 10, 8, 4)))
    assert probe("inspect", "agent.pt", "--data", "data.npz", "--json").json["input_shape"] == [4, 10, 8]


def test_playing_under_the_advised_assumption(probe, monkeypatch):
    unbounded = gymnasium.envs.registration.EnvSpec(
        "Unbounded-v0", lambda: Drawn(spaces.Box(-1, 1, (4,)), spaces.Box(-np.inf, np.inf, (2,)))
    )
    monkeypatch.setitem(gymnasium.registry, unbounded.id, unbounded)
    torch.save(mlp(4, 8, 2).state_dict(), "agent.pt")
    for env, wrong in (("CartPole-v1", "output=other"), (unbounded.id, "squash=scaled")):
        command = "play", "agent.pt", "--env", env, "--episodes", 1
        refusal = probe(*command, "--assume", wrong)
        advice = re.findall(r"--assume \w+=[\w-]+", " ".join(refusal.err.split()))[-1].split()
        assert (refusal.code, probe(*command, *advice).code) == (2, 0)
