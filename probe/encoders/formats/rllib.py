"""RLlib's default modules, and the fully connected network of its older stack."""

from contextlib import suppress

from probe.encoders.formats.blueprint import Blueprint, actor_critic, split_gaussian_head
from probe.encoders.formats.configs import Config, known_activation
from probe.encoders.formats.normalisation import are_declined
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import ACTIVATIONS, Q_VALUES, SCALED, TANH_SCALED, Conventions
from probe.networks.example import Example
from probe.networks.roles import ADVANTAGE, VALUE

_MLP = r"\.net\.mlp\.\d+"
_OLD = r"(\.\d+)?\._model\.0"
_FILTERS = "env_runner/env_to_module_connector/state.pkl"
_MOST_FILTER_BYTES = 1 << 24


def _is_filtered(config: Config) -> bool:
    for folder in config.path.absolute().parents[:5]:
        with suppress(OSError), (folder / _FILTERS).open("rb") as file:
            return b"MeanStdFilter" in file.read(_MOST_FILTER_BYTES)
    return bool(config.get("observation_filter", "NoFilter") != "NoFilter")


def _blueprint(weights: Weights) -> Blueprint | None:
    shared = weights.layers(rf"encoder(\.encoder)?{_MLP}")
    value = weights.layers(rf"vf{_MLP}")
    if advantage := weights.layers(rf"af{_MLP}"):
        streams = {ADVANTAGE: advantage, VALUE: value} if value else {}
        return Blueprint("RLlib DQN", shared if value else shared + advantage, streams, Q_VALUES, white=None)
    if head := weights.layers(rf"pi{_MLP}"):
        policy = shared + weights.layers(rf"(encoder\.actor_encoder|pi_encoder){_MLP}") + head
        critic = shared + weights.layers(rf"encoder\.critic_encoder{_MLP}") + value
        return actor_critic("RLlib", weights, policy, critic if value else [])
    if weights.has("_logits._model.0", "_hidden_layers.0._model.0"):
        body = weights.layers(f"_hidden_layers{_OLD}")
        critic = (weights.layers(f"_value_branch_separate{_OLD}") or body) + weights.layers(
            f"_value_branch{_OLD}"
        )
        return actor_critic("RLlib", weights, [*body, "_logits._model.0"], critic)
    return None


def describe(
    weights: Weights, config: Config, conventions: Conventions, example: Example | None
) -> Blueprint | None:
    blueprint = _blueprint(weights)
    if blueprint is None:
        return None
    weights.discard([name for name in weights.tensors if "log_std_clip" in name])
    blueprint.unused = [*blueprint.unused, *weights.layers(r"_?(target|qf).*")]
    blueprint.activation = "tanh"
    if config.find("ctor_args_and_kwargs") and not config.find("fcnet_activation"):
        conventions.read("activation", "tanh")  # its settings are there, and leave the default
    named = config.find("head_fcnet_activation")
    in_heads = [
        name for one in blueprint.paths for name in one[:-1] if name.startswith(("pi.", "vf.", "af."))
    ]
    blueprint.endings = {
        name: ACTIVATIONS[known_activation(named[0]) if named else "relu"]() for name in in_heads
    }
    if blueprint.output == Q_VALUES:
        conventions.read("output", Q_VALUES)
    else:
        if example and example.action_width:  # it learns actions from -1 to 1, which SAC squashes
            is_sac = blueprint.layers[0].startswith("pi_encoder")
            conventions.assume("squash", TANH_SCALED if is_sac else SCALED)
        split_gaussian_head(blueprint, weights, conventions, example)
    if _is_filtered(config) and not (are_declined(conventions) or conventions["mean"]):
        blueprint.doubts["mean"] = (
            "it was trained under RLlib's MeanStdFilter, whose statistics are not read. Give them with "
            "--assume mean=... --assume std=..."
        )
    return blueprint
