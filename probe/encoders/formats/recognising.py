"""The step that all containers share: finding the network among weights. A new layout is an entry here."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from probe.encoders.formats import (
    cleanrl,
    d3rlpy,
    flax,
    keras,
    plain,
    rl_games,
    rllib,
    rsl_rl,
    sample_factory,
    sb3,
    unity,
)
from probe.encoders.formats.assembly import assemble
from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.configs import Config, read_activation
from probe.encoders.formats.layouts import kaixhin, pfrl, tianshou, torch_ac
from probe.encoders.formats.normalisation import are_declined, use_stored
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import Conventions
from probe.networks.inputs import Example
from probe.networks.network import Agent
from probe.store.containers import Container

_LAYOUTS = (kaixhin, sb3.recognise, tianshou, pfrl, torch_ac, cleanrl.recognise)
_SKRL = re.compile(r"_preprocessor$|\.(log_std_parameter|net_container)\b")


class SavedFile(NamedTuple):
    """`content` is all that the file held, and `settings` the agent's, if its container keeps them apart."""

    path: Path
    container: Container
    content: object
    settings: dict[str, Any] | None


def _known_layout(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """A library's names are not its alone, so a layout that leaves layers over is another's."""
    for recognise in _LAYOUTS:
        blueprint = recognise(weights, conventions)
        if blueprint:
            left = [name for name in weights.layers() if name not in (*blueprint.layers, *blueprint.unused)]
            return None if any(f"{name}.weight" in weights.left_over() for name in left) else blueprint
    return None


def _blueprint(
    weights: Weights,
    path: Path,
    config: Config,
    d3_settings: dict[str, Any] | None,
    conventions: Conventions,
    example: Example | None,
) -> Blueprint:
    """The network among weights that have PyTorch's names."""
    blueprint = d3rlpy.describe(weights, d3_settings, conventions, example)
    if blueprint:
        return blueprint
    if "policy" in weights.entries and any(
        _SKRL.search(name) for name in (*weights.entries, *weights.tensors)
    ):
        weights.discard([name for name in weights.tensors if not name.startswith("policy.")])
    weights.unwrap()
    return (
        rsl_rl.describe(weights, conventions, example)
        or rl_games.describe(weights, config, conventions)
        or sample_factory.describe(weights, config, conventions, example)
        or rllib.describe(weights, path, config, conventions, example)
        or _known_layout(weights, conventions)
        or plain.describe(weights, conventions, example)
    )


def _use_statistics(
    weights: Weights, config: Config, conventions: Conventions, example: Example | None
) -> dict[str, str]:
    """Standardise observations as the checkpoint and its run's settings say. Returns the doubts."""
    if sample_factory.is_its(weights):
        sample_factory.read_scale(config, conventions)
    setting = config.normalises()
    doubts = use_stored(weights, conventions, example, setting.value if setting else None)
    if setting and setting.value and not (conventions["mean"] or are_declined(conventions) or doubts):
        doubts["mean"] = (
            f"{setting.source} says {setting.path[-1]}, but the checkpoint has no statistics. "
            "Give them with --assume mean=... --assume std=..., or use --assume statistics=none"
        )
    return doubts


def network_in(weights: Weights, file: SavedFile, conventions: Conventions, example: Example | None) -> Agent:
    """The policy or the Q-network that the weights hold, by its library's layout or else by its shapes."""
    path, container, saved, settings = file
    zip_settings = settings if container == "sb3" else None
    weights.discard_targets()
    weights.join_noisy_layers()
    weights.fold_normed_weights()
    weights.open_memories()
    blueprint: Blueprint | None
    if zip_settings:
        doubts = use_stored(weights, conventions, example)
        blueprint = sb3.describe(weights, zip_settings, path, conventions, example)
    elif blueprint := unity.describe(weights, conventions):
        doubts = {}
    else:
        config, is_flax = Config(path, saved), weights.channels_last and container != "keras"
        if is_flax:
            flax.prepare(weights)
        doubts = _use_statistics(weights, config, conventions, example)
        if container == "keras":
            blueprint = keras.describe(weights, settings or {}, conventions, example)
        elif is_flax:
            blueprint = flax.describe(weights, conventions, example)
        else:
            blueprint = _blueprint(weights, path, config, settings, conventions, example)
        read_activation(config, blueprint, weights, conventions)
    agent = assemble(weights, blueprint, conventions, example)
    return replace(agent, doubts=agent.doubts | doubts)
