"""Against Flax, Orbax and Brax."""

import pickle

import flax
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import torch
from brax.training.acme import running_statistics
from brax.training.agents.ppo import networks as brax_networks
from encoders.references import FRAMES, VECTORS, assert_close, load, outputs
from flax import linen as nn
from flax import nnx
from flax.training.train_state import TrainState
from flax.traverse_util import flatten_dict
from safetensors.flax import save_file

GRIDS = np.random.default_rng(0).integers(0, 2, (6, 10, 10, 4)).astype(bool)
KEY = jax.random.key(0)


def shaken(tree):
    """As if trained: no bias is zero, and no scale is one."""
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: x + 0.02 * random.normal(size=x.shape).astype(np.float32), tree)


def assert_same(agent, observations, features, output):
    found = agent.run(observations, [agent.network.default_layer, "output"])
    assert_close(found[agent.network.default_layer], torch.tensor(np.array(features)))
    assert_close(found["output"], torch.tensor(np.array(output)))


class Mlp(nn.Module):
    widths: tuple = (8, 8, 8)
    norm: type | None = None

    @nn.compact
    def __call__(self, x):
        for width in self.widths:
            x = nn.Dense(width)(x)
            if self.norm:
                x = (self.norm(use_running_average=True) if self.norm is nn.BatchNorm else self.norm())(x)
            x = nn.relu(x)
        return x, nn.Dense(3)(x)


def train_state(variables):
    return TrainState.create(apply_fn=None, params=variables, tx=optax.adam(1e-3))


def with_manager(path, variables):
    with ocp.CheckpointManager(path) as manager:
        manager.save(5, args=ocp.args.StandardSave(train_state(variables)))
    return path / "5"


SAVERS = {
    "msgpack": lambda path, tree: path.write_bytes(flax.serialization.to_bytes(tree)),
    "train state": lambda path, tree: path.write_bytes(flax.serialization.to_bytes(train_state(tree))),
    "safetensors": lambda path, tree: save_file(flatten_dict(tree, sep=","), path),
    "pickle": lambda path, tree: path.write_bytes(pickle.dumps(tree)),
    "frozen": lambda path, tree: path.write_bytes(pickle.dumps(flax.core.freeze(tree), protocol=5)),
    "flat npz": lambda path, tree: np.savez(path, **flatten_dict(tree, sep="/")),
    "whole npz": lambda path, tree: np.savez(path, params=tree),
    "orbax": lambda path, tree: ocp.PyTreeCheckpointer().save(path, tree),
    "plain zarr": lambda path, tree: ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=False)).save(
        path, tree
    ),
    "zarr 3": lambda path, tree: ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_zarr3=True)).save(
        path, tree
    ),
}


@pytest.mark.parametrize("norm", [None, nn.LayerNorm, nn.BatchNorm])
@pytest.mark.parametrize("saver", [*SAVERS, "manager"])
def test_every_container(tmp_path, saver, norm):
    network, path = Mlp(norm=norm), tmp_path / "saved.npz"
    variables = shaken(network.init(KEY, VECTORS))
    if saver == "manager":
        path = with_manager(path, variables)
    else:
        SAVERS[saver](path, variables)
    assert_same(load(path, VECTORS), VECTORS, *network.apply(variables, VECTORS))


@pytest.mark.parametrize("seed", range(10))
def test_chains_of_any_depth(tmp_path, seed):
    random = np.random.default_rng(seed)
    network = Mlp(tuple(random.choice([16, 32], random.integers(1, 13)).tolist()))
    SAVERS["msgpack"](path := tmp_path / "saved", variables := shaken(network.init(KEY, VECTORS)))
    assert_same(load(path, VECTORS), VECTORS, *network.apply(variables, VECTORS))


class Convolutional(nn.Module):
    layers: tuple
    padding: str

    @nn.compact
    def __call__(self, x):
        for channels, kernel, stride in self.layers:
            x = nn.relu(nn.Conv(channels, (kernel, kernel), stride, self.padding)(x))
        return Mlp((16,))(x.reshape(len(x), -1))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(
    ("observations", "layers"),
    [
        (FRAMES, ((4, 8, 4), (6, 4, 2), (5, 3, 1))),
        (GRIDS, ((6, 3, 1),)),
        (GRIDS[:, :9], ((6, 2, 1), (5, 3, 1))),
        (GRIDS, ((6, 3, 2),)),
    ],
)
def test_convolutions_with_either_padding(tmp_path, observations, layers, padding):
    x = observations.transpose(0, 2, 3, 1) / 255 if observations is FRAMES else observations.astype("f4")
    network = Convolutional(layers, padding)
    SAVERS["msgpack"](path := tmp_path / "saved", variables := shaken(network.init(KEY, x)))
    assert_same(load(path, observations), observations, *network.apply(variables, x))


class ActorCritic(nn.Module):
    """As PureJaxRL writes it: two networks, numbered as one."""

    @nn.compact
    def __call__(self, x):
        hidden = nn.tanh(nn.Dense(8)(x))
        hidden = nn.tanh(nn.Dense(8)(hidden))
        means = nn.Dense(2)(hidden)
        self.param("log_std", nn.initializers.zeros, (2,))
        for width in (8, 8, 1):
            x = nn.Dense(width)(nn.tanh(x))
        return hidden, means


def test_an_actor_beside_its_critic(tmp_path):
    variables = shaken(ActorCritic().init(KEY, VECTORS))
    SAVERS["train state"](path := tmp_path / "saved", variables)
    assert_same(load(path, VECTORS), VECTORS, *ActorCritic().apply(variables, VECTORS))


class Pqn(nn.Module):
    @nn.compact
    def __call__(self, x):
        nn.BatchNorm(use_running_average=True)(x)
        x = nn.relu(nn.LayerNorm()(nn.Conv(6, (3, 3), padding="VALID")(x / 255)))
        x = nn.relu(nn.LayerNorm()(nn.Dense(16)(x.reshape(len(x), -1))))
        return x, nn.Dense(3)(x)


def test_pqn_divides_even_zeros_and_ones(tmp_path):
    variables = Pqn().init(KEY, GRIDS.astype("f4"))
    variables["params"] = shaken(variables["params"]) | {"BatchNorm_0": variables["params"]["BatchNorm_0"]}
    SAVERS["safetensors"](path := tmp_path / "saved", variables["params"])
    assert_same(load(path, GRIDS), GRIDS, *Pqn().apply(variables, GRIDS.astype("f4")))


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.first, self.second = nnx.Linear(4, 8, rngs=rngs), nnx.Linear(8, 6, rngs=rngs)
        self.head = nnx.Linear(6, 3, rngs=rngs)


def test_nnx(tmp_path):
    network = Nnx(nnx.Rngs(0))
    nnx.update(network, shaken(nnx.state(network)))
    SAVERS["orbax"](tmp_path / "saved", nnx.state(network))
    hidden = nnx.relu(network.second(nnx.relu(network.first(VECTORS))))
    assert_same(load(tmp_path / "saved", VECTORS), VECTORS, hidden, network.head(hidden))


@pytest.mark.parametrize("saver", ["pickle", "orbax"])
def test_brax(tmp_path, saver):
    networks = brax_networks.make_ppo_networks(4, 2, running_statistics.normalize)
    statistics = running_statistics.update(running_statistics.init_state(jax.numpy.zeros(4)), 3 * VECTORS + 1)
    weights = (
        statistics,
        *(shaken(one.init(KEY)) for one in (networks.policy_network, networks.value_network)),
    )
    SAVERS[saver](tmp_path / "saved", weights)
    actions, _ = brax_networks.make_inference_fn(networks)(weights, deterministic=True)(VECTORS, KEY)
    assert_close(
        np.tanh(outputs(load(tmp_path / "saved", VECTORS), VECTORS)), torch.tensor(np.array(actions))
    )
