"""From a blueprint and its weights to a network: the part that all formats share."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint, follows
from probe.encoders.formats.input_fitting import fit_input
from probe.encoders.formats.weights import Weights, affine, some
from probe.errors import ProbeError
from probe.networks.chain import ADVANTAGE, VALUE, Chain, Layer, Readout
from probe.networks.conventions import ACTIVATIONS, EMBEDDING, FEATURES, Conventions
from probe.networks.inputs import Example, check_observations
from probe.networks.network import ALL_LAYERS, JOINED, OUTPUT, Agent, fingerprint_of
from probe.networks.noisy import NoisyLinear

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
        return Readout()
    saved = blueprint.support
    settle = conventions.read if blueprint.quantiles or saved is not None else conventions.assume
    if settle("distribution", "quantiles" if blueprint.quantiles else "categorical") == "quantiles":
        return Readout(atoms, None, blueprint.atoms_first)
    if saved is not None and len(saved) == atoms and "support" not in conventions.given:
        conventions.read("support", saved[[0, -1]].tolist())
        return Readout(atoms, saved)
    low, high = conventions.assume("support", [-10, 10])
    return Readout(atoms, torch.linspace(low, high, atoms))


def _layers(weights: Weights, blueprint: Blueprint, conventions: Conventions) -> dict[str, Layer]:
    layers, reserved = {}, (OUTPUT, JOINED, ALL_LAYERS, "")
    for path in blueprint.paths:
        for depth, name in enumerate(path):
            tensors = weights.take_layer(name)
            convolves = tensors["weight"].ndim == 4
            stride, padding = (conventions[key][depth] if convolves else 0 for key in ("strides", "padding"))
            module = affine(name, tensors, stride, padding)
            if isinstance(module, NoisyLinear):
                module.noisy = conventions.assume("noise", "off") == "saved"
                if module.noisy and "weight_epsilon" not in tensors:
                    raise ProbeError(f"It has no saved noise for {name}. Leave `noise` off.")
            activation: nn.Module | None = None
            if name in blueprint.always_relu:
                activation = nn.ReLU()
            elif name != path[-1] or conventions["output"] == FEATURES:
                activation = ACTIVATIONS[conventions.assume("activation", blueprint.activation)]()
            layers[name] = Layer(
                f"{name}_layer".lstrip("_") if name in reserved else name, module, activation
            )
    return layers


def assemble(
    weights: Weights, blueprint: Blueprint, conventions: Conventions, example: Example | None
) -> Agent:
    paths = blueprint.paths
    for path in paths:
        _check_links(weights, path)
        for name in path:
            weights.take_layer(name)
    if left := weights.left_over():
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
    output = conventions.assume("output", blueprint.output)
    dueling = ADVANTAGE in blueprint.streams
    value_outputs = weights.shape(blueprint.streams[VALUE][-1])[0] if dueling else None
    readout = _readout(blueprint, conventions, shapes[-1][0], value_outputs)
    layers = _layers(weights, blueprint, conventions)
    streams = {stream: [layers[name] for name in names] for stream, names in blueprint.streams.items()}
    trunk = [layers[name] for name in blueprint.trunk]
    network = Chain(input_shape, trunk, streams, readout, OUTPUT if output == EMBEDDING else None)
    fingerprint = fingerprint_of("chain", network.state_dict().values(), conventions)
    return Agent(
        blueprint.format,
        network,
        conventions,
        fingerprint,
        weights.set_aside,
        blueprint.doubts,
        blueprint.white or 1,
    )
