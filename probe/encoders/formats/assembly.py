"""From a blueprint and its weights to a network: the part that all formats share."""

import math
from itertools import pairwise

import numpy as np
import torch

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint, follows
from probe.encoders.formats.input_fitting import fit_input
from probe.encoders.formats.keys import some
from probe.encoders.formats.layers import accessories_of, build_layers
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.chain import Chain, Layer, Readout
from probe.networks.conventions import ACTIONS, ACTIVATIONS, EMBEDDING, LOGITS, UNSQUASHED, Conventions
from probe.networks.inputs import Example, check_observations
from probe.networks.network import OUTPUT, Agent, fingerprint_of, last_line
from probe.networks.roles import ADVANTAGE, VALUE

_MOST_ACTIVATIONS = 100_000_000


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
    """What tells networks apart beside their weights and conventions. For most there is nothing."""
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
            f"Read as {blueprint.format}, it has tensors left over: {some(left)}. {USE_A_FACTORY} "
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
