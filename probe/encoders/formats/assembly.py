"""From weights to an agent, for every container: finding the network among them, and building it.

A library's layout is an entry in `_LAYOUTS` or in `_blueprint`.
"""

import math
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from probe.encoders.formats import (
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
from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint, follows
from probe.encoders.formats.configs import Config, read_activation
from probe.encoders.formats.input_fitting import fit_input
from probe.encoders.formats.layers import accessories_of, build_layers
from probe.encoders.formats.layouts import cleanrl, kaixhin, pfrl, tianshou, torch_ac
from probe.encoders.formats.normalisation import are_declined, use_stored
from probe.encoders.formats.saved import SavedFile
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.chain import Chain, Layer, Readout
from probe.networks.conventions import ACTIONS, ACTIVATIONS, EMBEDDING, LOGITS, UNSQUASHED, Conventions
from probe.networks.example import Example, check_observations
from probe.networks.network import OUTPUT, Agent, fingerprint_of, last_line
from probe.networks.roles import ADVANTAGE, VALUE
from probe.store.text import listed

_MOST_ACTIVATIONS = 100_000_000
_LAYOUTS = (kaixhin, sb3.recognise, tianshou, pfrl, torch_ac, cleanrl)
_SKRL = re.compile(r"_preprocessor$|\.(log_std_parameter|net_container)\b")


def _check_links(weights: Weights, path: list[str]) -> None:
    if not path:
        raise ProbeError(f"Its layers are incomplete. {USE_A_FACTORY}")
    for before, after in pairwise(path):
        if not follows(weights.shape(before), weights.shape(after)):
            raise ProbeError(
                f"{after} {weights.shape(after)} does not fit after {before} {weights.shape(before)}. "
                f"{USE_A_FACTORY}"
            )


def _readout(
    blueprint: Blueprint, conventions: Conventions, outputs: int, value_outputs: int | None
) -> Readout:
    atoms = blueprint.atoms if blueprint.support is None else len(blueprint.support)
    atoms = value_outputs or atoms
    if atoms > 1 or "atoms" in conventions.given:
        guessed = blueprint.atoms_first  # a Stable-Baselines3 policy without its zip
        atoms = conventions.assume("atoms", atoms) if guessed else conventions.read("atoms", atoms)
    if outputs % atoms or value_outputs not in (None, atoms):
        raise ProbeError(f"Its {outputs} outputs cannot be {atoms} atoms for each action. Check `atoms`.")
    if atoms == 1:
        return Readout(limit=blueprint.limit)
    saved = blueprint.support
    settle = conventions.read if blueprint.quantiles or saved is not None else conventions.assume
    if settle("distribution", "quantiles" if blueprint.quantiles else "categorical") == "quantiles":
        return Readout(atoms, None, blueprint.atoms_first)
    if saved is not None and len(saved) == atoms and "support" not in conventions.given:
        conventions.read("support", saved[[0, -1]].tolist())
        return Readout(atoms, saved)
    low, high = conventions.assume("support", [-10, 10])
    return Readout(atoms, torch.linspace(low, high, atoms))


def _structure(network: Chain) -> object:
    """What tells networks apart beside their weights and conventions, which alone settle a plain chain.

    Stored runs are found by a digest of it, so it cannot change.
    """
    usual = (*ACTIVATIONS.values(), type(None))
    layers = [module for module in network.modules() if isinstance(module, Layer)]
    if not network.readout.limit and all(
        one.front is None and type(one.activation) in usual for one in layers
    ):
        return "chain"
    fields = ("eps", "kernel_size", "stride", "padding", "parts", "limit")
    return [
        [type(module).__name__, *(str(getattr(module, field, "")) for field in fields)]
        for module in network.modules()
    ]


def _guess_doubts(blueprint: Blueprint, conventions: Conventions) -> dict[str, str]:
    doubts = {}
    if conventions.is_guess("activation") and not blueprint.activation_is_fixed:
        doubts["activation"] = (
            f"the activation {conventions['activation']} is a guess, as weights do not record it. "
            "Set it with --assume activation=NAME"
        )
    if conventions.is_guess("support"):
        doubts["support"] = (
            "its atoms are taken to run from -10 to 10, which the file does not say and its action values "
            "depend on. Set them with --assume support=LOW,HIGH"
        )
    if conventions.is_guess("atoms"):
        doubts["atoms"] = f"{conventions['atoms']} atoms per action is a guess. Set it with --assume atoms=N"
    return doubts


def assemble(
    weights: Weights, blueprint: Blueprint, conventions: Conventions, example: Example | None
) -> Agent:
    paths = blueprint.paths
    for path in paths:
        _check_links(weights, path)
        for name in path:
            weights.take_layer(name)
    accessories = accessories_of(weights, blueprint, conventions)
    placed = {f"{one.name}.{leaf}" for one in accessories for leaf in one.tensors}
    left = [name for name in weights.left_over() if name not in placed]
    if left:
        raise ProbeError(
            f"Read as {blueprint.format}, it has tensors left over: {listed(left)}. {USE_A_FACTORY} "
            "Or, if it holds several networks, choose one with --assume part=PREFIX."
        )
    shapes = [weights.shape(name) for name in paths[0]]
    input_shape = fit_input(blueprint, shapes, conventions, example)
    check_observations(input_shape, np.dtype(np.float32))
    if (
        max(shape[0] * math.prod(input_shape[1:]) for shape in shapes if len(shape) == len(shapes[0]))
        > _MOST_ACTIVATIONS
    ):
        raise ProbeError(
            f"One image would take over {_MOST_ACTIVATIONS:,} activations. Use --assume resize=H,W."
        )
    is_continuous = blueprint.output == LOGITS and example and example.action_width
    output = conventions.assume("output", ACTIONS if is_continuous else blueprint.output)
    if output == ACTIONS:
        conventions.assume("squash", UNSQUASHED)
    if blueprint.init:
        conventions.assume("init", blueprint.init)
    dueling = ADVANTAGE in blueprint.streams
    value_outputs = weights.shape(blueprint.streams[VALUE][-1])[0] if dueling else None
    readout = _readout(blueprint, conventions, shapes[-1][0], value_outputs)
    layers = build_layers(weights, blueprint, conventions, accessories)
    streams = {stream: [layers[name] for name in names] for stream, names in blueprint.streams.items()}
    trunk = [layers[name] for name in blueprint.trunk]
    try:
        network = Chain(input_shape, trunk, streams, readout, OUTPUT if output == EMBEDDING else None)
    except RuntimeError as error:
        raise ProbeError(
            f"Read as {blueprint.format}, its layers do not fit ({last_line(error)}). {USE_A_FACTORY}"
        ) from error
    fingerprint = fingerprint_of(_structure(network), network.state_dict().values(), conventions)
    # Trying each activation takes seconds with convolutions, which nearly all have ReLU.
    is_habit = blueprint.activation_is_habit and not blueprint.activation_is_fixed and len(shapes[0]) == 2
    is_habit = is_habit and conventions.is_guess("activation")
    return Agent(
        blueprint.format,
        network,
        conventions,
        fingerprint,
        weights.set_aside,
        _guess_doubts(blueprint, conventions) | blueprint.doubts,
        blueprint.white or 1,
        samples=blueprint.samples,
        spread=blueprint.spread,
        activation_is_habit=is_habit,
        activation_is_open=is_habit and blueprint.activation_is_open,
    )


def _known_layout(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """A library's names are not its alone, so a layout that leaves layers over is another's."""
    for recognise in _LAYOUTS:
        blueprint = recognise(weights, conventions)
        if blueprint:
            left = [name for name in weights.layers() if name not in (*blueprint.layers, *blueprint.unused)]
            return None if any(f"{name}.weight" in weights.left_over() for name in left) else blueprint
    return None


def _blueprint(
    weights: Weights, config: Config, conventions: Conventions, example: Example | None
) -> Blueprint:
    """The network among weights that have PyTorch's names."""
    if "policy" in weights.entries and any(
        _SKRL.search(name) for name in (*weights.entries, *weights.tensors)
    ):
        weights.discard([name for name in weights.tensors if not name.startswith("policy.")])
    weights.unwrap()
    return (
        rsl_rl.describe(weights, conventions, example)
        or rl_games.describe(weights, config, conventions)
        or sample_factory.describe(weights, config, conventions, example)
        or rllib.describe(weights, config, conventions, example)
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
    weights.discard_targets()
    weights.join_noisy_layers()
    weights.fold_normed_weights()
    weights.open_memories()
    blueprint: Blueprint | None
    if container == "sb3" and settings:
        doubts = use_stored(weights, conventions, example)
        blueprint = sb3.describe(weights, settings, path, conventions, example)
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
            blueprint = d3rlpy.describe(weights, settings, conventions, example)
            blueprint = blueprint or _blueprint(weights, config, conventions, example)
        read_activation(config, blueprint, weights, conventions)
    agent = assemble(weights, blueprint, conventions, example)
    return replace(agent, doubts=agent.doubts | doubts)
