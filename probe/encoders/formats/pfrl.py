"""PFRL's DQN, dueling DQN and Rainbow."""

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import Conventions
from probe.networks.initialising import LECUN
from probe.networks.roles import ADVANTAGE, VALUE


def _blueprint(weights: Weights) -> Blueprint | None:
    if weights.has("0.layers.0", "0.output", "1"):
        if "2.bias" in weights.tensors and "1.bias" not in weights.tensors:  # Double DQN's one shared bias
            weights.tensors["1.bias"] = weights.tensors.pop("2.bias").expand(weights.shape("1")[0])
        return Blueprint("PFRL DQN", weights.layers(r"0\.layers\.\d+", r"0\.output", "1"))
    if weights.has("conv_layers.0", "main_stream", "a_stream", "v_stream"):
        weights.split("main_stream", ("main_stream.advantage", "main_stream.value"))
        streams = {ADVANTAGE: ["main_stream.advantage", "a_stream"], VALUE: ["main_stream.value", "v_stream"]}
        return Blueprint("PFRL Rainbow", weights.layers(r"conv_layers\.\d+"), streams)
    if weights.has("conv_layers.0", "a_stream.output", "v_stream.output"):
        streams = {ADVANTAGE: weights.layers(r"a_stream\..+"), VALUE: weights.layers(r"v_stream\..+")}
        return Blueprint("PFRL dueling DQN", weights.layers(r"conv_layers\.\d+"), streams)
    return None


def recognise(weights: Weights, conventions: Conventions) -> Blueprint | None:
    blueprint = _blueprint(weights)
    if blueprint:
        blueprint.activation_is_fixed, blueprint.frames, blueprint.init = True, "pfrl", LECUN
    return blueprint
