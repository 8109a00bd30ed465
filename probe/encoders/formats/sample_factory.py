"""The default actor-critic of Sample Factory 2, for one array of observations."""

from probe.encoders.formats.blueprint import Blueprint, actor_critic, give_actions, split_gaussian_head
from probe.encoders.formats.configs import Config, known_activation
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import Conventions
from probe.networks.example import Example
from probe.networks.network import Spread

_HEAD, _LOG_STD = "action_parameterization.distribution_linear", "action_parameterization.learned_stddev"
_STRIDES = {(32, 64, 128): [4, 2, 2], (16, 32): [4, 2], (32, 64, 64): [4, 2, 1]}  # by channels


def is_its(weights: Weights) -> bool:
    return any(name.endswith(_HEAD) for name in weights.layers())


def read_scale(config: Config, conventions: Conventions) -> None:
    """It shifts and divides observations before it standardises them."""
    if scale := config.number("obs_scale"):
        conventions.read("scale", scale)


def _body(weights: Weights, owner: str) -> list[str]:
    parts = (r"enc\.conv_head", r"enc\.mlp_layers", "mlp_head")
    encoder = [rf"{owner}encoder\.encoders\.\w+\.{part}\.\d+" for part in parts]
    return weights.layers(*encoder, rf"{owner}core\.core(\.l\d+)?", rf"{owner}decoder\.mlp\.\d+")


def describe(
    weights: Weights, config: Config, conventions: Conventions, example: Example | None
) -> Blueprint | None:
    """None for an encoder of its author's own, which is then read by its shapes."""
    if not weights.has(_HEAD):
        return None
    for setting in [] if "activation" in conventions.given else config.find("nonlinearity")[:1]:
        conventions.read("activation", known_activation(setting))
    body, own = _body(weights, "(actor_)?"), _body(weights, "critic_")
    if set(weights.layers()) - {*body, *own, _HEAD, "critic_linear"}:
        return None
    critic = (own or body) + weights.layers("critic_linear")
    blueprint = actor_critic("Sample Factory", weights, [*body, _HEAD], critic)
    blueprint.activation, blueprint.samples = "elu", True
    channels = tuple(weights.shape(name)[0] for name in body if len(weights.shape(name)) == 4)
    if channels in _STRIDES:
        conventions.read("strides", _STRIDES[channels])
        conventions.read("padding", [0] * len(channels))
    if shift := config.number("obs_subtract_mean"):
        mean = [one + shift / (conventions["scale"] or 1) for one in conventions["mean"] or [0]]
        conventions.settled.pop("mean", None)
        conventions.read("mean", mean)
    log_std = weights.take_optional(_LOG_STD)
    if log_std is None:
        split_gaussian_head(blueprint, weights, conventions, example)
    else:
        give_actions(blueprint, Spread(log_std), conventions)
    return blueprint
