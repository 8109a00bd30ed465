"""The actor-critic of rl_games, as Isaac Gym and Isaac Lab train it."""

from probe.encoders.formats.blueprint import Blueprint, actor_critic, give_actions
from probe.encoders.formats.configs import Config, activation_named
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import LOGITS, SCALED, TANH_SCALED, Conventions
from probe.networks.network import Spread

_NAME = r"a2c_network\."


def _body(weights: Weights, owner: str, memory: str, memory_first: bool | None) -> list[str]:
    convolutions, dense = (weights.layers(rf"{_NAME}{owner}_{kind}\.\d+") for kind in ("cnn", "mlp"))
    recurrent = weights.layers(rf"{_NAME}{memory}\.rnn(\.l\d+)?")
    if recurrent and dense and memory_first is None:
        memory_first = weights.shape(recurrent[0])[1] != weights.shape(dense[-1])[0]
    return convolutions + (recurrent + dense if memory_first else dense + recurrent)


def describe(weights: Weights, config: Config, conventions: Conventions) -> Blueprint | None:
    first = weights.layers(rf"(.+\.)?{_NAME}(mu|logits(\.0)?)")
    if not first:
        return None
    # The critic of an asymmetric run, and what adversarial motion priors add, are other networks.
    weights.discard(
        [name for name in weights.tensors if name.startswith("assymetric_vf_nets.") or "._disc_" in name]
    )
    weights.rebase(first[0].partition("a2c_network.")[0])
    weights.join(weights.layers(rf"{_NAME}logits\.\d+"), "a2c_network.logits")
    memory_first = config.get("before_mlp")
    body, [head] = _body(weights, "actor", "(a_)?rnn", memory_first), weights.layers(f"{_NAME}(mu|logits)")
    own = _body(weights, "critic", "c_rnn", memory_first)
    critic = (own or body) + weights.layers(f"{_NAME}value")
    blueprint = actor_critic("rl_games", weights, [*body, head], critic)
    blueprint.activation = "elu"
    blueprint.unused = [*blueprint.unused, *weights.layers(f"{_NAME}sigma")]
    for letter, owner in (("", "rnn"), ("a_", "a_rnn"), ("c_", "c_rnn")):
        for memory in weights.layers(rf"{_NAME}{owner}\.rnn(\.l\d+)?")[-1:]:
            blueprint.norms_after[f"a2c_network.{letter}layer_norm"] = memory
    if head.endswith("logits"):
        conventions.read("output", LOGITS)
        return blueprint
    log_std = weights.take_optional("a2c_network.sigma")
    squashes = activation_named(config.get("mu_activation")) == "tanh"
    conventions.read("squash", TANH_SCALED if squashes else SCALED)
    give_actions(blueprint, None if log_std is None else Spread(log_std), conventions)
    return blueprint
