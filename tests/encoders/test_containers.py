"""Plain chains, in every wrapping that people save them in; and files that must be refused."""

import argparse
import io
import os
import pickle
import tarfile
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from encoders.references import (
    FLAT,
    FRAMES,
    VECTORS,
    assert_close,
    kaixhin,
    load,
    mlp,
    module,
    nature,
    outputs,
    saved,
)
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn
from torch.torch_version import TorchVersion
from versions import blocked_by

from probe import ProbeError

X = torch.tensor(VECTORS)
IMAGES = FRAMES[:, :3, :20, :20].transpose(0, 2, 3, 1)
PIXELS = torch.tensor(FRAMES[:, :3, :20, :20]) / 255


def renamed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def zeroed(state):
    return {name: tensor * 0 for name, tensor in state.items()}


WRAPPINGS = {
    "bare": lambda state: state,
    "wrapper": lambda state: {"epoch": 3, "loss": torch.tensor(0.1), "model_state_dict": state},
    "target first": lambda state: {"target_net_state_dict": zeroed(state), "policy_net_state_dict": state},
    "lightning": lambda state: {
        "state_dict": renamed(state, "net.") | renamed(zeroed(state), "target_net."),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(3, 3)}}, "param_groups": []}],
    },
    "d3rlpy's target": lambda state: {"q_funcs": state, "targ_q_funcs": zeroed(state)},
    "compiled": lambda state: renamed(state, "module.model._orig_mod.module."),
    "tuple": lambda state: (state, 7),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("legacy", [False, True])
def test_wrappings(tmp_path, wrapping, legacy):
    whole, q, _ = kaixhin()
    bare = load(saved(tmp_path, whole.state_dict()), FRAMES)
    content = WRAPPINGS[wrapping](whole.state_dict())
    agent = load(saved(tmp_path, content, "no-extension", _use_new_zipfile_serialization=not legacy), FRAMES)
    assert_close(outputs(agent, FRAMES), q(torch.tensor(FRAMES) / 255))
    assert (agent.fingerprint, agent.network.profile) == (bare.fingerprint, bare.network.profile)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(tmp_path, dtype):
    network = mlp(4, 8, 2).to(dtype)
    agent = load(saved(tmp_path, network.state_dict()), VECTORS)
    assert_close(outputs(agent, VECTORS), network.float()(X))


def test_tensors_saved_on_a_gpu(tmp_path, monkeypatch):
    network = mlp(4, 8, 2)
    with monkeypatch.context() as patched:
        patched.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        path = saved(tmp_path, network.state_dict())
    assert b"cuda:3" in path.read_bytes()
    assert_close(outputs(load(path, VECTORS), VECTORS), network(X))


def test_safetensors_sorts_its_keys_as_text(tmp_path):
    network = mlp(4, *[8] * 6, 2)  # so that layer 10 is stored before layer 2
    for weight in network.parameters():
        weight.data *= 2
    save_file(network.state_dict(), path := tmp_path / "weights.pt")
    assert_close(outputs(load(path, VECTORS), VECTORS), network(X))


def test_a_torch_file_named_safetensors(tmp_path):
    network = mlp(4, 8, 2)
    agent = load(saved(tmp_path, network.state_dict(), "weights.safetensors"), VECTORS)
    assert_close(outputs(agent, VECTORS), network(X))


@given(
    widths=st.lists(st.integers(20, 40), min_size=1, max_size=4, unique=True),
    names=st.lists(st.text("abq_Z9", min_size=1, max_size=5), min_size=5, max_size=5, unique=True),
    random=st.randoms(),
)
def test_a_chain_is_found_whatever_its_names_and_order(tmp_path_factory, widths, names, random):
    network = mlp(4, *widths, 3)
    layers = [
        renamed(layer.state_dict(), f"{name}.") for name, layer in zip(names, network[::2], strict=False)
    ]
    random.shuffle(layers)
    path = saved(tmp_path_factory.getbasetemp(), {key: layer[key] for layer in layers for key in layer})
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), network(X))
    assert agent.network.default_layer == names[len(widths) - 1]


def test_strides_are_guessed_aloud_and_can_be_given(tmp_path):
    network = nn.Sequential(
        nn.Conv2d(3, 4, 3, 1, 1),
        nn.Tanh(),
        nn.Conv2d(4, 4, 3, 4, 1, bias=False),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(100, 3),
    )
    path = saved(tmp_path, network.state_dict())
    assert "[strides=2,2 padding=1,1] is a guess" in load(path, IMAGES).doubts["strides"]
    agent = load(path, IMAGES, strides="1,4", padding="1,1", activation="tanh")
    assert_close(outputs(agent, IMAGES), network(PIXELS))
    assert agent.doubts.keys() == {"scale", "output"}
    with pytest.raises(ProbeError, match="1 values, but there are 2 convolutions"):
        load(path, IMAGES, strides="2")


def test_an_encoder_without_a_head_is_taken_whole(tmp_path):
    network = mlp(4, 8, 32)
    path = saved(tmp_path, network.state_dict())
    for assume, expected in (({}, network(X).relu()), ({"output": "embedding"}, network(X))):
        agent = load(path, VECTORS, **assume)
        assert_close(outputs(agent, VECTORS, agent.network.default_layer), expected)
        assert not agent.has_q_values


def test_one_of_several_networks(tmp_path):
    actor, critic = mlp(4, 8, 2), mlp(4, 6, 1)
    path = saved(tmp_path, {"state_dict": module(critic=critic, actor=actor).state_dict()})
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), actor(X))
    assert "ends in actor.2 is used, and not critic.2. Choose another" in agent.doubts["part"]
    assert_close(outputs(load(path, VECTORS, part="critic"), VECTORS), critic(X))
    with pytest.raises(ProbeError, match="No key starts with 'act'"):
        load(path, VECTORS, part="act")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"norm.weight": torch.ones(8)}, r"left over: norm\.weight"),
        ({"module.0.bias": torch.ones(8)}, r"both named 0\.bias"),
        ({"0.bias": torch.ones(9)}, r"bias of shape \(9,\)"),
        ({"2.weight": torch.full((2, 8), torch.nan)}, r"2\.weight has NaN"),
        ({"2.weight": torch.zeros(1).expand(10**6, 10**6)}, "claims 1,000,000,000,042 weights"),
    ],
)
def test_loading_is_strict(tmp_path, change, message):
    with pytest.raises(ProbeError, match=message):
        load(saved(tmp_path, mlp(4, 8, 2).state_dict() | change), VECTORS)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path),)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.untrusted
def test_code_runs_only_with_trust(tmp_path, legacy):
    network, marker = mlp(4, 8, 2), tmp_path / "marker"
    content = {"model": network.state_dict(), "extra": MakesFolder(marker)}
    path = saved(tmp_path, content, _use_new_zipfile_serialization=not legacy)
    with pytest.raises(ProbeError, match=blocked_by(r"os\.makedirs") + ".*--trust"):
        load(path, VECTORS)
    assert not marker.exists()
    assert_close(outputs(load(path, VECTORS, trust=True), VECTORS), network(X))
    assert marker.exists()


@pytest.mark.untrusted
@pytest.mark.parametrize("version", ["2.4.0", "2.9.1+cpu", "2.10.0a0+git1234"])
def test_before_torch_2_10_no_pickle_is_loaded_without_trust(tmp_path, monkeypatch, version):
    network = mlp(4, 8, 2)
    path = saved(tmp_path, network.state_dict())
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert_close(outputs(load(path, VECTORS, trust=True), VECTORS), network(X))
    monkeypatch.setattr(torch, "load", pytest.fail)
    with pytest.raises(ProbeError, match=r"before 2\.10.*published holes.*--trust"):
        load(path, VECTORS)
    for source in (tmp_path / "model.safetensors", network):
        assert_close(outputs(load(source, VECTORS), VECTORS), network(X))
    assert load(Path(__file__).parents[2] / "checkpoints/example-fta.pt", None).format == "probe fta-none"


@pytest.mark.untrusted
def test_refusals_name_what_blocked_them(tmp_path):
    content = {"state_dict": mlp(4, 8, 2).state_dict(), "args": argparse.Namespace(), "best": np.float64(1)}
    with pytest.raises(ProbeError, match=blocked_by(r"unpickling argparse\.Namespace, which")):
        load(saved(tmp_path, content), VECTORS)
    with pytest.raises(ProbeError, match=blocked_by("newer pickle protocol") + ".*--trust"):
        load(saved(tmp_path, content, pickle_protocol=4), VECTORS)
    (tmp_path / "buffer.pkl").write_bytes(pickle.dumps(OrderedDict()))
    with pytest.raises(ProbeError, match="no network's weights"):
        load(tmp_path / "buffer.pkl", VECTORS, trust=True)
    with pytest.raises(ProbeError, match=r"no network's weights\. It holds: steps and rewards"):
        load(saved(tmp_path, {"steps": [1], "rewards": [[0.5]]}), VECTORS, trust=True)


@pytest.mark.parametrize("legacy", [False, True])
@given(share=st.floats(0.02, 0.99))
def test_a_cut_file_is_called_truncated(tmp_path_factory, legacy, share):
    whole = io.BytesIO()
    torch.save(mlp(4, 8, 2).state_dict(), whole, _use_new_zipfile_serialization=not legacy)
    path = tmp_path_factory.getbasetemp() / "cut.pt"
    path.write_bytes(whole.getvalue()[: int(share * whole.tell())])
    with pytest.raises(ProbeError, match="truncated or damaged"):
        load(path, VECTORS)


def test_a_changed_byte_is_noticed(tmp_path):
    network = mlp(4, 8, 2)
    path = saved(tmp_path, network.state_dict())
    weights = network[0].weight.detach().numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, weights[::-1]))
    with pytest.raises(ProbeError, match="wrong checksum"):
        load(path, VECTORS)


def test_an_archive_that_claims_too_much_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "bomb.pt", "w") as archive:
        archive.writestr("bomb/data.pkl", b"")
        archive.filelist[0].file_size = 10**12
    with pytest.raises(ProbeError, match="claims 1,000,000,000,000 bytes"):
        load(path, VECTORS)


def test_an_order_that_the_file_does_not_settle_is_called_a_guess(tmp_path):
    layers = dict(
        zip(["first", "second", "third", "fourth", "last"], mlp(4, 8, 8, 8, 8, 2)[::2], strict=True)
    )
    in_order = load(saved(tmp_path, module(**layers).state_dict()), VECTORS)
    assert "first, second, third, fourth, last is a guess" in in_order.doubts["order"]
    save_file(module(**layers).state_dict(), path := tmp_path / "sorted.safetensors")
    assert "first, fourth, second, third, last is a guess" in load(path, VECTORS).doubts["order"]


def test_images_with_many_channels_last(tmp_path):
    grids = np.random.default_rng(0).random((5, 4, 4, 9), np.float32) - 0.5
    network = nn.Sequential(nn.Conv2d(9, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    path = saved(tmp_path, network.state_dict())
    agent = load(path, grids)
    assert_close(outputs(agent, grids), network(torch.tensor(grids).permute(0, 3, 1, 2)))
    assert "stored" not in agent.doubts


@pytest.mark.parametrize("stored", ["chw", "hwc"])
def test_the_layout_of_a_cube_is_guessed_aloud(tmp_path, stored):
    planes = np.random.default_rng(0).random((16, 6, 6, 6)) < np.linspace(0, 0.5, 6)[:, None, None]
    grids = planes.transpose(0, 2, 3, 1) if stored == "hwc" else planes
    network = nn.Sequential(nn.Conv2d(6, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))
    agent = load(path := saved(tmp_path, network.state_dict()), grids)
    assert_close(outputs(agent, grids), network(torch.tensor(planes).float()))
    assert "--assume stored=" in agent.doubts["stored"]
    assert "stored" not in load(path, grids, stored=stored).doubts


def test_a_published_networks_padding_is_a_guess_in_an_unknown_file(tmp_path):
    network = nn.Sequential(*nature(padding=1), nn.Linear(FLAT, 2))  # the sizes are the same without padding
    path = saved(tmp_path, network.state_dict())
    assert "[strides=4,2,1 padding=0,0,0] is a guess" in load(path, FRAMES).doubts["strides"]
    agent = load(path, FRAMES, strides="4,2,1", padding="1,0,0")
    assert_close(outputs(agent, FRAMES), network(torch.tensor(FRAMES) / 255))
    assert "strides" not in agent.doubts


def test_pooling_can_be_given(tmp_path):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(324, 2))
    agent = load(saved(tmp_path, network.state_dict()), IMAGES, pooling=2, strides=1, padding=0)
    assert_close(outputs(agent, IMAGES), network(PIXELS))


def test_a_size_that_the_weights_do_not_settle_is_not_quoted(tmp_path):
    network = nn.Sequential(nn.Conv2d(2, 4, 6, 2), nn.Conv2d(4, 4, 6, 4), nn.Linear(324, 2))
    path = saved(tmp_path, network.state_dict())
    with pytest.raises(ProbeError, match=r"2 channel\(s\), of a size that its weights do not settle"):
        load(path, FRAMES)
    assert "19 × 19, is a guess" in load(path, None).doubts["input"]


def test_a_network_of_stacked_observations_says_how_many(tmp_path):
    with pytest.raises(ProbeError, match=r"12 is 3 × 4.*--frame-stack 3"):
        load(saved(tmp_path, mlp(12, 8, 2).state_dict()), VECTORS)


@pytest.mark.parametrize("legacy", [False, True])
def test_numpys_numbers_need_no_trust(tmp_path, legacy):
    network = mlp(4, 8, 2)
    beside = {"best": np.float64(3), "step": np.int32(1), "returns": np.ones((2, 3)), "tags": np.array(["a"])}
    as_arrays = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    as_arrays["0.weight"] = np.asfortranarray(as_arrays["0.weight"], ">f8")
    for state in (network.state_dict(), as_arrays):
        path = saved(tmp_path, {"weights": state, **beside}, _use_new_zipfile_serialization=not legacy)
        assert_close(outputs(load(path, VECTORS), VECTORS), network(X))


@pytest.mark.untrusted
def test_code_inside_a_numpy_array_still_needs_trust(tmp_path):
    marker = tmp_path / "marker"
    content = {"weights": mlp(4, 8, 2).state_dict(), "extra": np.array([MakesFolder(marker)])}
    with pytest.raises(ProbeError, match=blocked_by(r"os\.makedirs") + ".*--trust"):
        load(saved(tmp_path, content), VECTORS)
    assert not marker.exists()


def test_the_old_tar_format_is_named(tmp_path):
    with tarfile.open(path := tmp_path / "ancient.pkl", "w") as archive:
        for name in ("sys_info", "pickle", "tensors", "storages"):
            archive.addfile(tarfile.TarInfo(name))
    with pytest.raises(ProbeError, match="old tar format"):
        load(path, None)
