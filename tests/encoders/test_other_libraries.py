"""Flax, Keras, RLlib, Unity and plain arrays, without those libraries. tests/libraries has the real ones."""

import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import h5py
import msgpack
import numpy as np
import pytest
import tensorstore
import torch
from encoders.references import VECTORS, assert_close, load, mlp, module, outputs, saved
from encoders.test_sb3 import MakesFolder
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, spectral_norm, weight_norm

from probe import ProbeError
from probe.encoders.sources import files_in

X = torch.tensor(VECTORS)


def kernel_and_bias(layer):
    kernel = layer.weight.detach().numpy()
    turned = kernel.T if kernel.ndim == 2 else kernel.transpose(2, 3, 1, 0)
    return {"kernel": turned.copy(), "bias": layer.bias.detach().numpy()}


def flax_tree(network):
    return {"params": {f"Dense_{number}": kernel_and_bias(one) for number, one in enumerate(network[::2])}}


def flat(network, separator):
    layers = flax_tree(network)["params"]
    return {f"{name}{separator}{leaf}": one for name, own in layers.items() for leaf, one in own.items()}


def as_msgpack(path, tree):
    def packed(array):
        return msgpack.ExtType(1, msgpack.packb((array.shape, array.dtype.name, array.tobytes())))

    path.write_bytes(msgpack.packb(tree, default=packed))


def as_orbax(path, network):
    entries = {}
    for name, array in flat(network, ".").items():
        spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(path / name)}}
        store = tensorstore.open(spec, create=True, dtype="float32", shape=array.shape).result()
        store.write(array).result()
        keys = [{"key": key} for key in name.split(".")]
        entries[name] = {"key_metadata": keys, "value_metadata": {"value_type": "jax.Array"}}
    metadata = {"tree_metadata": entries, "store_array_data_equal_to_fill_value": True}
    (path / "_METADATA").write_text(json.dumps(metadata))


def keras_weights(file, network, separator="/"):
    with h5py.File(file, "w") as weights:
        weights.create_group("vars")
        for number, layer in enumerate(network[::2]):
            for place, array in enumerate(kernel_and_bias(layer).values()):
                weights[f"layers{separator}dense{f'_{number}' if number else ''}/vars/{place}"] = array


def as_keras_zip(path, network, activations=("relu", "relu", "linear")):
    """With the backslashes that Keras has written on Windows."""
    layers = [
        {"class_name": "Dense", "config": {"name": name, "activation": activation}}
        for name, activation in zip("zyx", activations, strict=True)
    ]
    keras_weights(weights := io.BytesIO(), network, "\\")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps({"config": {"layers": layers}}))
        archive.writestr("model.weights.h5", weights.getvalue())


def as_keras_2(path, network):
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = [b"input", b"z", b"y", b"x"]
        file.create_group("input")
        for name, layer in zip("zyx", network[::2], strict=True):
            for leaf, array in kernel_and_bias(layer).items():
                file[f"{name}/{name}/{leaf}:0"] = array
            file[name].attrs["weight_names"] = [f"{name}/{leaf}:0".encode() for leaf in ("kernel", "bias")]


def arrays(network):
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def by_hand(network):
    names = [f"{letter}{number}" for number in (1, 2, 3) for letter in "Wb"]
    return dict(zip(names, arrays(network).values(), strict=True))


SAVERS = {
    "msgpack": lambda path, network: as_msgpack(path, flax_tree(network)),
    "safetensors": lambda path, network: save_file(flat(network, ","), path),
    "orbax": as_orbax,
    "pickle": lambda path, network: path.write_bytes(pickle.dumps({"log": np.ones(5), **flax_tree(network)})),
    "pickled state": lambda path, network: path.write_bytes(pickle.dumps(arrays(network), protocol=5)),
    "pickled list": lambda path, network: path.write_bytes(pickle.dumps(list(flat(network, ".").values()))),
    "npz": lambda path, network: np.savez(path, **arrays(network)),
    "npz of kernels": lambda path, network: np.savez_compressed(path, **flat(network, "/")),
    "npz of a dict": lambda path, network: np.savez(path, params=flax_tree(network)),
    "npz of a list": lambda path, network: np.savez(path, *flat(network, ".").values()),
    "npz by hand": lambda path, network: np.savez(path, **by_hand(network)),
    "keras 2": as_keras_2,
    "keras 3": keras_weights,
    "keras zip": as_keras_zip,
}


@pytest.mark.parametrize("saver", SAVERS)
def test_every_container_gives_the_same_network_and_is_found_in_a_tree(tmp_path, saver):
    network = mlp(4, 8, 8, 3)  # a square kernel does not show which way round it is
    (tmp_path / "logs" / "run").mkdir(parents=True)
    SAVERS[saver](path := tmp_path / "logs" / "run" / "agent.npz", network)
    path.with_name("returns.pkl").write_bytes(pickle.dumps({"returns": np.ones((3, 3))}))
    [found] = files_in(tmp_path / "logs")
    for agent in (load(path, VECTORS), load(found, VECTORS)):
        assert_close(outputs(agent, VECTORS, agent.network.default_layer), network[:-1](X))
        assert agent.fingerprint == load(saved(tmp_path, network.state_dict()), VECTORS).fingerprint


@pytest.mark.parametrize("saver", ["msgpack", "keras 2", "npz"])
def test_a_command_takes_them_as_networks(probe, saver):
    SAVERS[saver](Path("agent.npz"), mlp(4, 8, 6, 2))
    assert probe("inspect", "agent.npz", "--json").json["kind"] == "network"
    [row] = probe("measure", "agent.npz", "--env", "CartPole-v1", "--transitions", 20, "--json").json
    assert row["width"] == 6


@pytest.mark.parametrize("saver", sorted(SAVERS.keys() - {"orbax"}))
def test_a_cut_file_is_refused(tmp_path, saver):
    SAVERS[saver](path := tmp_path / "agent.npz", mlp(4, 8, 8, 3))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ProbeError, match="truncated or damaged"):
        load(path, VECTORS)


def test_orbax_names_a_lost_array_and_its_extra(tmp_path, monkeypatch):
    as_orbax(tmp_path, mlp(4, 8, 3))
    (tmp_path / "Dense_0.bias" / "0").unlink()
    with pytest.raises(ProbeError, match="truncated or damaged"):
        load(tmp_path, VECTORS)
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    with pytest.raises(ProbeError, match=r'pip install "\.\[orbax\]"'):
        load(tmp_path, VECTORS)


def test_nothing_runs_from_a_pickle_or_from_the_settings_beside_it(tmp_path):
    code, tree = MakesFolder(tmp_path / "marker"), flax_tree(mlp(4, 8, 3))
    (tmp_path / "agent.pkl").write_bytes(pickle.dumps(tree | {"extra": code}))
    np.savez(tmp_path / "agent.npz", params=tree | {"extra": code})
    (tmp_path / "cfgs.pkl").write_bytes(pickle.dumps(code))
    (tmp_path / "config.yaml").write_text(
        f"a: !!python/object/apply:os.makedirs ['{code.path}']\nactivation: elu"
    )
    for name in ("agent.pkl", "agent.npz"):
        assert load(tmp_path / name, VECTORS).conventions["activation"] == "elu"
    assert not code.path.exists()


@settings(max_examples=25)
@given(st.integers(5, 12), st.integers(5, 12), st.integers(2, 5), st.integers(1, 3))
def test_same_padding_and_channels_last(tmp_path_factory, height, width, kernel, stride):
    images = np.random.default_rng(0).random((4, height, width, 3), np.float32)
    convolution, amounts = nn.Conv2d(3, 2, kernel, stride), []
    for side in (width, height):
        missing = max((-(-side // stride) - 1) * stride + kernel - side, 0)
        amounts += [missing // 2, (missing + 1) // 2]
    maps = convolution(functional.pad(torch.tensor(images).permute(0, 3, 1, 2), amounts)).relu()
    dense = nn.Linear(maps[0].numel(), 3)
    tree = {"Conv_0": kernel_and_bias(convolution), "Dense_0": kernel_and_bias(dense)}
    as_msgpack(path := tmp_path_factory.getbasetemp() / "convolutional", tree)
    expected = dense(maps.permute(0, 2, 3, 1).flatten(1)).detach()
    np.testing.assert_allclose(
        outputs(load(path, images, strides=stride, padding="same"), images), expected, atol=1e-5
    )


def test_keras_names_each_layers_activation(tmp_path):
    network = mlp(4, 8, 8, 3)
    network[1], network[3] = nn.Tanh(), nn.SiLU()
    as_keras_zip(path := tmp_path / "agent.keras", network, ("tanh", "swish", "softmax"))
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), network(X))
    assert (agent.conventions["output"], agent.doubts) == ("logits", {})


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        spectral_norm,
        parametrizations.spectral_norm,
        weight_norm,
        parametrizations.weight_norm,
        lambda layer: weight_norm(layer, dim=None),
        lambda layer: parametrizations.weight_norm(layer, dim=1),
    ],
)
def test_weights_that_are_stored_in_parts(tmp_path, wrap):
    network = nn.Sequential(wrap(nn.Conv2d(3, 4, 3)), nn.ReLU(), nn.Flatten(), *map(wrap, mlp(36, 3)))
    images = torch.rand(6, 3, 5, 5)
    for weights in network.parameters():
        weights.data *= 1 + torch.rand_like(weights)
    network(images)
    agent = load(saved(tmp_path, network.eval().state_dict()), images.numpy())
    assert_close(outputs(agent, images.numpy()), network(images))


def test_constants_beside_the_weights_are_set_aside_and_a_doubtful_one_is_named(tmp_path):
    network = mlp(4, 8, 3)
    agent = load(saved(tmp_path, network.state_dict() | {"version_number": torch.ones(1)}), VECTORS)
    assert_close(outputs(agent, VECTORS), network(X))
    assert "constants" not in agent.doubts
    assert (
        "gain"
        in load(saved(tmp_path, network.state_dict() | {"gain": torch.ones(())}), VECTORS).doubts["constants"]
    )


def test_unity_divides_its_variance_by_its_steps(tmp_path):
    body, head = mlp(4, 8, 8, activation=nn.SiLU), nn.Linear(8, 2)
    scaler = module(
        running_mean=torch.ones(4), running_variance=torch.ones(4), normalization_steps=torch.tensor(9)
    )
    policy = module(
        version_number=torch.ones(1),
        network_body=module(
            processors=nn.ModuleList([module(normalizer=scaler)]), _body_endoder=module(seq_layers=body)
        ),
        action_model=module(_continuous_distribution=module(mu=head, log_sigma=torch.zeros(1, 2))),
    )
    agent = load(
        saved(tmp_path, {"Policy": policy.state_dict(), "Optimizer:critic": body.state_dict()}), VECTORS
    )
    assert_close(outputs(agent, VECTORS), head(functional.silu(body((3 * (X - 1)).clamp(-5, 5)))) / 3)
    assert not agent.doubts


class Exported(nn.Module):
    """It takes two sensors, a mask and a memory, and returns a constant, a drawn action and its memory."""

    def __init__(self):
        super().__init__()
        self.body, self.cell, self.head = nn.Linear(4, 8), nn.GRUCell(8, 8), nn.Linear(8, 5)

    def forward(self, first, second, mask, state, unused):
        state = self.cell(self.body(torch.cat([first, second], 1)).tanh(), state)
        logits = self.head(state) * mask - 1e8 * (1 - mask)
        drawn = [torch.multinomial(part.softmax(1), 1) for part in logits.split([3, 2], 1)]
        return torch.ones(1), torch.cat(drawn, 1), state, unused


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_policy_with_a_sampler_and_further_inputs(tmp_path):
    policy, names = Exported(), ["obs_0", "obs_1", "action_masks", "recurrent_in", "state_ins"]
    torch.onnx.export(
        policy,
        (X[:1, :3], X[:1, 3:], torch.ones(1, 5), torch.zeros(1, 8), torch.zeros(1)),
        path := tmp_path / "policy.onnx",
        input_names=names,
        output_names=["version", "actions", "recurrent_out", "state_outs"],
        dynamic_axes={name: {0: "batch"} for name in names},
        dynamo=False,
    )
    agent, hidden = load(path, VECTORS), policy.body(X).tanh()
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), policy.cell(hidden))
    shares = [part.log_softmax(1) for part in policy.head(policy.cell(hidden)).split([3, 2], 1)]
    assert_close(outputs(agent, VECTORS), torch.cat(shares, 1))
    assert (agent.conventions["output"], agent.samples) == ("logits", True)
    layer, in_episode = agent.network.default_layer, agent.network.remembering()
    _, second = (in_episode.run(X[step : step + 1], [layer])[layer] for step in (0, 1))
    torch.testing.assert_close(second, policy.cell(hidden[1:2], policy.cell(hidden[:1])))
    with pytest.raises(ProbeError, match="obs_0, obs_1, each flattened"):
        load(path, VECTORS[:, :3])


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_output_that_is_named_actions_is_no_encoders(tmp_path):
    network = mlp(4, 32, 23)
    torch.onnx.export(network, X[:1], path := tmp_path / "robot.onnx", output_names=["actions"], dynamo=False)
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), network[:-1](X))


def test_purejaxrl_has_tanh_and_gives_logits(tmp_path):
    actor = mlp(4, 8, 8, 2, activation=nn.Tanh)
    as_msgpack(path := tmp_path / "checkpoint", flax_tree([*actor, None, *mlp(4, 8, 8, 1)]))
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), actor(X))
    assert agent.conventions["output"] == "logits"
