"""Stable-Baselines3's zips. Their pickled parts are never decoded: the fields beside them say enough."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.geometry import Geometry
from probe.encoders.formats.saved import check_file, load_pickled
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.chain import POLICY, VALUE
from probe.networks.conventions import ACTIONS, ACTIVATIONS, LOGITS, Q_VALUES, Conventions
from probe.networks.inputs import stored_layout

_EXTRACTOR = r"features_extractor\..+"
_NATURE = Geometry([4, 2, 1], [0, 0, 0])


def read_zip(path: Path, trust: bool) -> tuple[object, dict[str, Any]]:
    """The policy's weights, and the agent's settings."""
    with zipfile.ZipFile(path) as archive:
        check_file(policy := io.BytesIO(archive.read("policy.pth")))
        return load_pickled(policy, trust), json.loads(archive.read("data"))


def _actor_critic(weights: Weights) -> Blueprint:
    weights.discard([name for name in weights.tensors if name == "log_std"])
    copies = {name: name[3:] for name in weights.tensors if name.startswith(("pi_features", "vf_features"))}
    if all(torch.equal(weights.tensors[copy], weights.tensors[name]) for copy, name in copies.items()):
        weights.discard(list(copies))
    else:
        weights.discard(sorted(set(copies.values())))
    streams = {
        POLICY: weights.layers(f"pi_{_EXTRACTOR}", r"mlp_extractor\.policy_net\.\d+", "action_net"),
        VALUE: weights.layers(f"vf_{_EXTRACTOR}", r"mlp_extractor\.value_net\.\d+", "value_net"),
    }
    trunk = weights.layers(_EXTRACTOR, r"mlp_extractor\.shared_net\.\d+")
    return Blueprint("Stable-Baselines3 PPO or A2C", trunk, streams, LOGITS, activation="tanh")


def recognise(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """By the keys alone, so that a `policy.pth` taken out of its zip is known too."""
    if weights.has("action_net", "value_net"):
        blueprint = _actor_critic(weights)
    elif weights.has("q_net.q_net.0"):
        blueprint = Blueprint(
            "Stable-Baselines3 DQN", weights.layers(rf"q_net\.{_EXTRACTOR}", r"q_net\.q_net\.\d+")
        )
    elif weights.has("quantile_net.quantile_net.0"):
        trunk = weights.layers(rf"quantile_net\.{_EXTRACTOR}", r"quantile_net\.quantile_net\.\d+")
        blueprint = Blueprint("Stable-Baselines3 QR-DQN", trunk, atoms=200, quantiles=True, atoms_first=True)
    else:
        return None
    blueprint.always_relu = weights.layers(r".*features_extractor\.(cnn|linear)\.\d+")
    return blueprint


def _read_observations(
    space: dict[str, Any], options: dict[str, Any], blueprint: Blueprint, conventions: Conventions
) -> None:
    kind = space[":type:"].rpartition(".")[2].rstrip("'>")
    if kind == "Discrete":
        conventions.read("one-hot", int(space["n"]))
    elif kind not in ("Box", "MultiBinary"):
        raise ProbeError(f"Its observations are a {kind} space, and not one array. {USE_A_FACTORY}")
    elif shape := tuple(space.get("_shape") or space["shape"]):
        if len(shape) == 3 and space["dtype"] == "uint8":
            blueprint.white = 1 if options.get("normalize_images", True) else 255
            shape = (shape[2], *shape[:2]) if stored_layout(shape) == "hwc" else shape
            conventions.read("layout", "chw")
        else:
            conventions.read("scale", 1)
        blueprint.input_shape, blueprint.scale_is_read = shape, True


def describe(weights: Weights, settings: dict[str, Any], path: Path, conventions: Conventions) -> Blueprint:
    if (blueprint := recognise(weights, conventions)) is None:
        policy = settings["policy_class"].get("__module__", "unknown")
        raise ProbeError(f"Its policy ({policy}) is not that of DQN, QR-DQN, PPO or A2C. {USE_A_FACTORY}")
    options, actions = settings.get("policy_kwargs") or {}, settings["action_space"]
    _read_observations(settings["observation_space"], options, blueprint, conventions)
    if blueprint.always_relu and "NatureCNN" in options.get("features_extractor_class", "NatureCNN"):
        conventions.read("strides", _NATURE.strides)
        conventions.read("padding", _NATURE.padding)
    elif "features_extractor_class" in options:
        blueprint.doubts["extractor"] = (
            "its features extractor is the author's own, and is taken for a plain chain"
        )
    activation = re.sub(r".*\.|'>", "", options.get("activation_fn", blueprint.activation)).lower()
    if activation not in ACTIVATIONS and "activation" not in conventions.given:
        raise ProbeError(f"Its activation, {activation}, is not one that probe has. {USE_A_FACTORY}")
    hidden = {name for path in blueprint.paths for name in path[:-1]}
    if hidden <= set(blueprint.always_relu):
        activation, blueprint.always_relu = "relu", ()
    conventions.read("activation", activation)
    if blueprint.quantiles:
        conventions.read("atoms", weights.shape(blueprint.trunk[-1])[0] // int(actions["n"]))
    if blueprint.output != Q_VALUES and "box.Box" in actions[":type:"]:
        blueprint.output = ACTIONS
    conventions.read("output", blueprint.output)
    conventions.read("gamma", float(settings["gamma"]))
    # On-policy agents keep the original observation only under VecNormalize.
    normalised = blueprint.output != Q_VALUES and settings.get("_last_original_obs") is not None
    beside = [*path.parent.glob("vecnormalize.pkl"), *(path.parent / path.stem).glob("vecnormalize.pkl")]
    if (normalised or beside) and "mean" not in conventions.given:
        blueprint.doubts["mean"] = (
            "it seems to have been trained under VecNormalize, whose statistics are not in the zip. "
            "Give them with --assume mean=... --assume std=... --assume clip=10"
        )
    return blueprint
