"""A network that sends some of its inputs through an encoder, and joins the result to the others."""

import math

from torch import nn

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.heads import Head
from probe.encoders.formats.layers import affine
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.blocks import Part, Parts
from probe.networks.conventions import ACTIVATIONS, Conventions
from probe.networks.inputs import Example


def find_branch(heads: list[Head], weights: Weights, example: Example | None) -> tuple[Head, Head] | None:
    """An encoder of some inputs, and a network that takes its outputs with the remaining inputs."""
    inputs = math.prod(example.shape) if example else 0
    firsts = {head.name: weights.shape(head.path[0]) for head in heads}
    if not inputs or any(len(shape) == 4 or shape[1] == inputs for shape in firsts.values()):
        return None
    pairs = [
        (side, main)
        for side in heads
        for main in heads
        if side.width > 1 and not side.shares_trunk(main)
        if 0 < firsts[main.name][1] - side.width == inputs - firsts[side.name][1]
    ]
    return max(pairs, key=lambda pair: pair[1].width > 1, default=None)


def join_branch(side: Head, blueprint: Blueprint, weights: Weights, conventions: Conventions) -> None:
    """Put the encoder in front of the network. Nothing in the weights says which inputs are its own."""
    first = blueprint.layers[0]
    encoded, direct = weights.shape(side.path[0])[1], weights.shape(first)[1] - side.width
    if not {"branch", "activation"} <= conventions.given.keys():
        raise ProbeError(
            f"It has two input branches: {side.path[0]} to {side.name} encode {encoded} values, and {first} "
            f"takes the result with {direct} others. Its weights do not say in which order. If the encoded "
            "values come last, both in an observation and where they are joined, use --assume branch=last "
            f"--assume activation=NAME. If they come first, use branch=first. Otherwise: {USE_A_FACTORY}"
        )
    activation = ACTIVATIONS[conventions.assume("activation", None)]
    layers = [affine(name, weights.take_layer(name), 0, 0) for name in side.path]
    encoder = nn.Sequential(*(part for layer in layers for part in (layer, activation())))
    order = 1 if conventions.assume("branch", None) == "last" else -1
    blueprint.front = Parts([Part((direct,)), Part((encoded,))][::order], [nn.Identity(), encoder][::order])
    blueprint.input_shape = (direct + encoded,)
