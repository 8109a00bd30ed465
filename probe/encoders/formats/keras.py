"""Keras's files: HDF5 with a whole model or its weights alone, and the `.keras` zip.

A model's description says which layer feeds which, and what follows each.
"""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from torch import nn

from probe.encoders.formats import plain
from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.configs import activation_named
from probe.encoders.formats.geometry import Pool
from probe.encoders.formats.heads import MOST_ACTIONS
from probe.encoders.formats.layers import BATCH_NORM, LAYER_NORM, Accessory
from probe.encoders.formats.pickles import walk
from probe.encoders.formats.weights import Weights, check_weight_count
from probe.errors import ProbeError
from probe.networks.conventions import (
    ACTIONS,
    ACTIVATIONS,
    FEATURES,
    LOGITS,
    Q_VALUES,
    SAME,
    TANH_SCALED,
    Conventions,
)
from probe.networks.example import Example
from probe.networks.initialising import GLOROT
from probe.networks.roles import container, natural
from probe.store.arrays import hdf5_columns
from probe.store.columns import Column

Layers = dict[str, list[Column]]
_LEAVES = {(2,): ["kernel"], (2, 1): ["kernel", "bias"], (4,): ["kernel"], (4, 1): ["kernel", "bias"]}
_LEAVES |= {(1, 1): ["scale", "bias"], (1, 1, 1, 1): ["scale", "bias", "mean", "var"]}
_WEIGHTED = ("Dense", "Conv2D")
_IDLE = ("InputLayer", "Flatten", "Dropout", "SpatialDropout2D", "GaussianNoise", "Identity")
_NORMS = {"BatchNormalization": BATCH_NORM, "LayerNormalization": LAYER_NORM}
_POOLS = {"MaxPooling2D": nn.MaxPool2d, "AveragePooling2D": nn.AvgPool2d}
_EPSILON = 1e-3


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


def _listed(group: h5py.Group) -> Layers:
    """Up to Keras 2, attributes list the layers and their arrays."""
    layers: Layers = {}
    for layer in map(_text, group.attrs["layer_names"]):
        columns = hdf5_columns(group[layer])
        names = [name for name in map(_text, group[layer].attrs.get("weight_names", ())) if name in columns]
        homes = [container(name.replace("/", ".")) for name in names]
        for name, home in zip(names, homes, strict=True):
            is_a_model = len(set(homes)) > 1
            layers.setdefault(home if is_a_model else layer, []).append(columns[name])
    return layers


def _numbered(file: h5py.File) -> Layers:
    """In Keras 3, a layer's group is named after its class, and its arrays are numbered."""
    layers: Layers = {}
    columns = hdf5_columns(file)
    for name in sorted(columns, key=natural):
        *path, _, _ = re.split(r"[/\\]", name)
        if "/vars/" in name and not re.match("optimizer|metrics", name):
            parts = [part for part in path if part not in ("layers", "_layer_checkpoint_dependencies")]
            layers.setdefault(".".join(parts), []).append(columns[name])
    return layers


def _layers_of(model: dict[str, Any]) -> list[dict[str, Any]]:
    """The descriptions of a model's layers."""
    config = model["config"]
    return config if isinstance(config, list) else config.get("layers", [])


def _given_names(model: dict[str, Any]) -> dict[str, str]:
    """For each group of Keras 3, the layer's own name."""
    seen, names = Counter[str](), {}
    for layer in _layers_of(model):
        kind = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer["class_name"]).lower()
        names[f"{kind}_{seen[kind]}" if seen[kind] else kind] = layer["config"]["name"]
        seen[kind] += 1
    return names


def _arrays(file: h5py.File, model: dict[str, Any] | None) -> dict[str, np.ndarray]:
    group = file.get("model_weights", file)
    if "layer_names" in group.attrs:
        layers = _listed(group)
    else:
        names = _given_names(model) if model else {}
        layers = {names.get(name, name): arrays for name, arrays in _numbered(file).items()}
    check_weight_count(one.shape for own in layers.values() for one in own)
    arrays: dict[str, np.ndarray] = {}
    for layer, own in layers.items():
        leaves = _LEAVES.get(tuple(len(one.shape) for one in own), [f"array{n}" for n in range(len(own))])
        arrays |= {f"params.{layer}.{leaf}": one[:] for leaf, one in zip(leaves, own, strict=True)}
    return arrays


def read_keras(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays under Flax's names, and the model's description, which is empty if the file has none."""
    if not h5py.is_hdf5(path):
        with zipfile.ZipFile(path) as archive:
            model = json.loads(archive.read("config.json"))
            with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
                return _arrays(file, model), model
    with h5py.File(path, "r", locking=False) as file:
        model = json.loads(file.attrs.get("model_config", "{}"))
        return _arrays(file, model), model


class _Node(NamedTuple):
    kind: str
    config: dict[str, Any]
    inputs: list[str]


def _named_in(structure: object, names: Collection[str]) -> list[str]:
    return list(dict.fromkeys(one for _, one in walk(structure) if isinstance(one, str) and one in names))


def _graph(model: dict[str, Any]) -> dict[str, _Node]:
    graph: dict[str, _Node] = {}
    for layer in _layers_of(model):
        inbound = layer.get("inbound_nodes")
        inputs = list(graph)[-1:] if inbound is None else _named_in(inbound, graph)
        graph[layer.get("name") or layer["config"]["name"]] = _Node(
            layer["class_name"], layer["config"], inputs
        )
    return graph


def _refusal(node: _Node, what: str = "") -> ProbeError:
    what = what or "is not one that probe has"
    return ProbeError(f"Its layer {node.config['name']} ({node.kind}) {what}. {USE_A_FACTORY}")


def _before(name: str, graph: dict[str, _Node]) -> tuple[str | None, list[_Node]]:
    """The weighted layer that feeds this one, if any does, and the steps between them."""
    steps: list[_Node] = []
    while inputs := graph[name].inputs:
        if len(inputs) > 1:
            raise _refusal(graph[name], "joins several branches")
        name = inputs[0]
        if graph[name].kind in _WEIGHTED:
            return name, steps
        steps.insert(0, graph[name])
    return None, steps


def _activation(node: _Node) -> nn.Module | None:
    config, name = node.config, node.config.get("activation")
    if node.kind in ("LeakyReLU", "ELU"):
        return getattr(nn, node.kind)(config.get("negative_slope", config.get("alpha")))
    if node.kind == "ReLU" and not any(
        config.get(key) for key in ("max_value", "negative_slope", "threshold")
    ):
        return nn.ReLU()
    if name == "linear":
        return None
    if name == "leaky_relu":
        return nn.LeakyReLU(0.2)
    if node.kind not in (*_WEIGHTED, "Activation") or activation_named(name) not in ACTIVATIONS:
        raise _refusal(node, f"has the activation {name}, which probe has not" if name else "")
    return ACTIVATIONS[str(activation_named(name))]()


def _square(node: _Node, key: str) -> int:
    sizes = set(node.config.get(key) or node.config["pool_size"])
    if len(sizes) > 1:
        raise _refusal(node, f"has unequal {key}")
    return int(sizes.pop())


def _step(node: _Node, weights: Weights, convolves: bool) -> nn.Module | None:
    if node.kind in _IDLE:
        return None
    if node.kind in _POOLS and node.config["padding"] == "valid":
        return _POOLS[node.kind](_square(node, "pool_size"), _square(node, "strides"))
    if node.kind in _NORMS:
        name = node.config["name"]
        own = [key for key in weights.tensors if container(key) == name]
        tensors = {key.rpartition(".")[2]: weights.tensors[key] for key in own}
        if node.kind == "BatchNormalization" and "running_var" not in tensors:
            raise _refusal(node, "lacks its scale or its shift")
        norm = Accessory(name, _NORMS[node.kind], tensors).build(weights, convolves, node.config["epsilon"])
        for key in own:
            del weights.tensors[key]
        return norm
    return _activation(node)


def _read_input(steps: list[_Node], conventions: Conventions) -> None:
    """A Lambda here is code that is not run. It usually divides pixels, which stays a guess."""
    for node in steps:
        if node.kind == "Rescaling":
            conventions.read("scale", 1 / node.config["scale"])
            conventions.read("mean", [-node.config.get("offset", 0)])
        elif node.kind not in (*_IDLE, "Lambda", "Reshape", "Permute"):
            raise _refusal(node)


def _read_output(heads: list[str], graph: dict[str, _Node], outputs: int, conventions: Conventions) -> None:
    """By the widest head's activation, and by whether a value is added to it."""
    head = max(heads, key=lambda name: graph[name].config.get("units", 0))
    after = [node for node in graph.values() if node.inputs == [head]]
    endings = {node.config.get("activation") or node.kind.lower() for node in (graph[head], *after)}
    if "softmax" in endings:
        conventions.read("output", LOGITS)
    elif "tanh" in endings and conventions.assume("output", ACTIONS) == ACTIONS:
        conventions.assume("squash", TANH_SCALED)
    elif len(heads) == 2 and outputs == 1:
        conventions.assume("output", Q_VALUES)
    elif "relu" in endings and graph[head].config.get("units", 0) > MOST_ACTIONS:
        conventions.assume("output", FEATURES)


def _read_endings(
    blueprint: Blueprint, endings: dict[str, list[nn.Module]], conventions: Conventions
) -> None:
    """The commonest activation is the convention. Layers that differ from it, or do more, keep their own."""
    usual = {repr(kind()): name for name, kind in ACTIVATIONS.items()}
    used = {name: parts for name, parts in endings.items() if name in blueprint.layers}
    counts = Counter(usual[repr(part)] for parts in used.values() for part in parts if repr(part) in usual)
    commonest = next(iter(counts.most_common()), ("relu", 0))[0]
    if counts:
        conventions.read("activation", commonest)
    blueprint.activation_is_fixed = True
    blueprint.endings = {
        name: nn.Sequential(*parts)
        for name, parts in used.items()
        if [usual.get(repr(part)) for part in parts] != [commonest]
    }


def _read_convolutions(blueprint: Blueprint, graph: dict[str, _Node], conventions: Conventions) -> None:
    names = [name for name in blueprint.paths[0] if graph[name].kind == "Conv2D"]
    nodes, pools = [graph[name] for name in names], []
    for name, node in zip(names, nodes, strict=True):
        if set(node.config.get("dilation_rate", [1])) != {1} or node.config.get("groups", 1) != 1:
            raise _refusal(node, "is dilated or grouped")
        ending = blueprint.endings.get(name, nn.Sequential()).children()
        own = [Pool(one.kernel_size, one.stride) for one in ending if type(one) in _POOLS.values()]  # type: ignore[arg-type]
        pools.append(own[0] if own else Pool())
    if nodes:
        conventions.read("strides", [_square(node, "strides") for node in nodes])
        conventions.read("padding", [SAME if node.config["padding"] == "same" else 0 for node in nodes])
        orders = {node.config.get("data_format") for node in graph.values() if node.kind == "Flatten"}
        is_turned = nodes[0].config.get("data_format") == "channels_first"
        blueprint.pools, blueprint.channels_last = pools, is_turned == ("channels_first" in orders)


def _described(
    weights: Weights, model: dict[str, Any], conventions: Conventions, example: Example | None
) -> Blueprint:
    graph, paths, endings = _graph(model), dict[str, list[str]](), dict[str, list[nn.Module]]()
    for node in graph.values():
        if "layers" in node.config:
            raise _refusal(node, "is a model within the model")
    lambdas = []
    for name in [name for name, node in graph.items() if node.kind in _WEIGHTED]:
        feeder, steps = _before(name, graph)
        paths[name] = [*paths[feeder], name] if feeder else [name]
        if feeder is None:
            _read_input(steps, conventions)
            lambdas += [node.config["name"] for node in steps if node.kind == "Lambda"]
        elif feeder not in endings:
            parts = [_activation(graph[feeder])]
            parts += [_step(node, weights, graph[feeder].kind == "Conv2D") for node in steps]
            endings[feeder] = [part for part in parts if part is not None]
    heads = [name for name in paths if name not in endings]
    outputs = (
        _named_in(model["config"]["output_layers"], graph) if "output_layers" in model["config"] else [0]
    )
    _read_output(heads, graph, len(outputs), conventions)
    blueprint = plain.describe(weights, conventions, example, [paths[name] for name in heads])
    blueprint.channels_last = True
    _read_endings(blueprint, endings, conventions)
    _read_convolutions(blueprint, graph, conventions)
    if lambdas:
        blueprint.doubts["code"] = (
            f"its layer {lambdas[0]} is code, which is not run. If it scales the input, use --assume scale=N"
        )
    return blueprint


def describe(
    weights: Weights, model: dict[str, Any], conventions: Conventions, example: Example | None
) -> Blueprint:
    """`model` is its description. One that is written as a class lists no layers, and so says nothing."""
    if model and any(layer["class_name"] in _WEIGHTED for layer in _layers_of(model)):
        blueprint = _described(weights, model, conventions, example)
    else:
        blueprint = plain.describe(weights, conventions, example)
        blueprint.channels_last = True
    blueprint.format, blueprint.init, blueprint.norm_epsilon = "Keras", GLOROT, _EPSILON
    return blueprint
