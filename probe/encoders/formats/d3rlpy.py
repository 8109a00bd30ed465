"""d3rlpy 2's agents: a `.d3` file with its configuration, or the weights alone from `save_model`."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.normalisation import Statistics, are_declined
from probe.encoders.formats.pickles import read_inert
from probe.encoders.formats.saved import check_file, load_pickled
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.conventions import (
    ACTIONS,
    ACTIVATIONS,
    LOGITS,
    Q_VALUES,
    TANH,
    TANH_SCALED,
    Conventions,
)
from probe.networks.example import Example

_ENCODER = r"_encoder\.(_layers|_cnn_layers|_last_layers)\.\d+"
_FIRST_Q = r"q_funcs\.0"
Settings = dict[str, Any]


def read_d3(path: Path, trust: bool) -> tuple[object, Settings]:
    content = read_inert(path.read_bytes())
    check_file(weights := io.BytesIO(content["torch"]))
    return load_pickled(weights, trust), json.loads(content["config"])


def _read_scaler(scaler: Settings, conventions: Conventions) -> None:
    kind, given = scaler["type"], scaler["params"]
    conventions.read("scale", 255 if kind == "pixel" else 1)
    if kind in ("none", "pixel") or are_declined(conventions):
        return
    if kind == "standard":
        mean, std = np.array(given["mean"]), np.array(given["std"]) + given["eps"]
    elif kind == "min_max":
        low, high = np.array(given["minimum"]), np.array(given["maximum"])
        mean, std = (high + low) / 2, (high - low) / 2
    else:
        raise ProbeError(f"Its observation scaler, {kind}, is not one that probe has. {USE_A_FACTORY}")
    Statistics(mean, std).settle(conventions, certain=True)


def _read_settings(blueprint: Blueprint, settings: Settings, conventions: Conventions) -> None:
    options = settings["config"]["params"]
    encoder = (options.get("actor_encoder_factory") or options["encoder_factory"])["params"]
    activation = encoder.get("activation", "").replace("swish", "silu")
    if (
        activation not in ACTIVATIONS
        or encoder.get("exclude_last_activation")
        or encoder.get("last_activation")
    ):
        raise ProbeError(f"Its encoder, or its activation, is not a usual one. {USE_A_FACTORY}")
    conventions.read("activation", activation)
    conventions.read("output", blueprint.output)
    conventions.read("gamma", options["gamma"])
    blueprint.input_shape = tuple(settings["observation_shape"])
    if len(blueprint.input_shape) == 3:
        strides = [stride for _, _, stride in encoder.get("filters", [])] or [4, 2, 1]
        conventions.read("strides", strides)
        conventions.read("padding", [0] * len(strides))
        blueprint.white = 1 if options["observation_scaler"]["type"] == "pixel" else 255
    _read_scaler(options["observation_scaler"], conventions)
    if blueprint.output == ACTIONS and options["action_scaler"]["type"] == "none":
        conventions.read("squash", TANH)
    elif blueprint.output == ACTIONS:
        conventions.assume("squash", TANH_SCALED)  # it scales to its dataset's range, and not to the bounds


def _blueprint(weights: Weights, example: Example | None) -> Blueprint | None:
    layers = weights.layers()
    # `imitator` is a behaviour-cloning policy, unless there is a Q-function that it only restricts.
    owner = next(
        (one for one in ("policy", _FIRST_Q, "imitator") if weights.layers(rf"{one}\.{_ENCODER}")), None
    )
    if owner is None:
        return None
    samples_quantiles = weights.layers(rf"{owner}\._embed")
    decodes_actions = (
        weights.layers(r"vae_decoder\..+") and "log_temp" not in weights.entries
    )  # BEAR does not
    if samples_quantiles or decodes_actions:
        raise ProbeError(
            f"This d3rlpy agent (IQN, BCQ or PLAS) is more than a chain of layers. {USE_A_FACTORY}"
        )
    trunk = weights.layers(rf"{owner}\.{_ENCODER}", rf"{owner}\.(_fc|_mu)")
    continuous = (
        trunk[-1].endswith("_mu")
        or bool(example and example.action_width)
        or "targ_policy" in weights.entries
    )
    output = Q_VALUES if owner == _FIRST_Q else ACTIONS if continuous else LOGITS
    weights.discard([name for name in weights.tensors if name.endswith(("._logstd", "._parameter"))])
    blueprint = Blueprint("d3rlpy", trunk, output=output, norm="after", white=None)
    if owner == _FIRST_Q and weights.layers(r"q_funcs\.1\._fc|imitator\._fc"):
        blueprint.doubts["part"] = (
            "it acts by several networks together, and only the first Q-function is used"
        )
    if weights.layers(r"vae_decoder\..+"):
        blueprint.doubts["part"] = "BEAR takes the best of several sampled actions, and here their mean"
    return blueprint.leave_the_rest(layers)


def describe(
    weights: Weights, settings: Settings | None, conventions: Conventions, example: Example | None
) -> Blueprint | None:
    blueprint = _blueprint(weights, example)
    if blueprint is None:
        if settings:
            raise ProbeError(
                f"The layers of a d3rlpy {settings['config']['type']} agent cannot be read. {USE_A_FACTORY}"
            )
        return None
    actions = example.action_count if example else None
    if settings:
        if blueprint.output == LOGITS and not settings["config"]["type"].startswith("discrete"):
            blueprint.output = ACTIONS
        _read_settings(blueprint, settings, conventions)
        actions = settings["action_size"]
    elif not (are_declined(conventions) or conventions["mean"]):
        blueprint.doubts["mean"] = (
            "d3rlpy's save_model leaves out the observation scaler, and none is assumed. Save the agent with "
            "save(), or if it had no scaler use --assume statistics=none"
        )
    if blueprint.output == ACTIONS:
        conventions.assume("squash", TANH)
    if blueprint.output == Q_VALUES and actions and weights.shape(blueprint.trunk[-1])[0] % actions == 0:
        blueprint.atoms, blueprint.quantiles = weights.shape(blueprint.trunk[-1])[0] // actions, True
    return blueprint
