"""Keras's files: HDF5 with a whole model or its weights alone, and the `.keras` zip."""

import io
import json
import re
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from probe.encoders.formats.keys import container, natural
from probe.encoders.formats.weights import check_weight_count
from probe.store.arrays import hdf5_columns
from probe.store.columns import Column

Layers = dict[str, list[Column]]
_LEAVES = {(2,): ["kernel"], (2, 1): ["kernel", "bias"], (4,): ["kernel"], (4, 1): ["kernel", "bias"]}
_LEAVES |= {(1, 1): ["scale", "bias"], (1, 1, 1, 1): ["scale", "bias", "mean", "var"]}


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


def layers_of(model: dict[str, Any]) -> list[dict[str, Any]]:
    """The descriptions of a model's layers."""
    config = model["config"]
    return config if isinstance(config, list) else config.get("layers", [])


def _given_names(model: dict[str, Any]) -> dict[str, str]:
    """For each group of Keras 3, the layer's own name."""
    seen, names = Counter[str](), {}
    for layer in layers_of(model):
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
