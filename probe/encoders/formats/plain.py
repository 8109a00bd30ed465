"""Any network that its weights describe, whatever their names: a chain, a trunk with heads, or several."""

import math
import re

from torch import nn

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.heads import C51_ATOMS, Head, action_sizes, describe_head
from probe.encoders.formats.layers import affine, find_accessories
from probe.encoders.formats.weights import Weights
from probe.encoders.formats.wiring import Wiring, wire
from probe.errors import ProbeError
from probe.networks.blocks import Part, Parts
from probe.networks.conventions import (
    ACTIVATIONS,
    EMBEDDING,
    Conventions,
)
from probe.networks.example import Example
from probe.networks.roles import ADVANTAGE, POLICY, SPREAD, VALUE, container, distinguishing, role, words
from probe.store.text import listed

MOST_LAYERS = 200
_AUXILIARY = {"decoder", "predictor", "reward", "inverse", "forward", "dynamics", "aux", "projection"}
_SIDE_INPUTS = {"cos", "cosine", "tau", "phi", "quantile", "embed", "embedding", "gate", "goal", "skip"}
_DESCRIPTIVE = {"version", "size", "dim", "num", "n", "id", "dummy", "gamma", "seed"}
_SKIPS = re.compile(
    r"(^|[._])(res|resnet|resblocks?|residual|blocks?|attn|attention)(\d|[._])", re.IGNORECASE
)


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


def _heads(paths: list[list[str]], weights: Weights) -> list[Head]:
    names = list(dict.fromkeys(name for path in paths for name in path))
    short = dict(zip(names, distinguishing(names), strict=True))
    heads = []
    for path in paths:
        own = [name for name in path if sum(name in other for other in paths) == 1]
        named = next(filter(None, (role(short[name]) for name in reversed(own))), None)
        heads.append(Head(path, named if len(paths) > 1 else None, weights.shape(path[-1])[0]))
    return heads


def _merit(head: Head, weights: Weights, example: Example | None) -> tuple[bool, ...]:
    """The policy or the Q-network: it takes the observations, and has an output for each action."""
    first = weights.shape(head.path[0])
    takes, acts = True, True
    if example:
        takes = len(first) == 4 or example.shape == () or first[1] == math.prod(example.shape)
        count, width = action_sizes(example)
        acts = head.width in (count, count * C51_ATOMS, width, 2 * width)
    is_auxiliary = bool(set(words(head.name)) & _AUXILIARY)
    named = head.role in (POLICY, ADVANTAGE)
    return takes, head.role not in (VALUE, SPREAD), not is_auxiliary, acts, named, head.width > 1


def _check_others(chosen: Head, others: list[Head], weights: Weights) -> None:
    """Layers that lead nowhere, and are no head or other network, show a graph that is more than a tree."""
    for head in others:
        is_head = head.role or head.width in (1, chosen.width) or set(words(head.name)) & _AUXILIARY
        top = [name.partition(".")[0] for name in distinguishing([head.path[0], chosen.path[0]])]
        is_apart = top[0] != top[1] and not any(name.startswith(f"{top[0]}.") for name in chosen.path)
        if len(weights.shape(head.name)) == 4 or not (is_head or (is_apart and len(head.path) > 1)):
            raise ProbeError(
                f"Its layers do not form a trunk with heads: nothing reads {head.name} "
                f"{weights.shape(head.name)}. {USE_A_FACTORY}"
            )


def _choice_doubt(chosen: Head, others: list[Head], tied: bool, targets: list[str]) -> str | None:
    apart = [head.name for head in others if tied or not head.shares_trunk(chosen)]
    if not apart and not targets:
        return None
    left = listed(apart, 4) if apart else "its target or averaged copy"
    doubt = f"it holds several networks or heads. The one that ends in {chosen.name} is used, and not {left}"
    if any(container(head.path[0]) != container(chosen.path[0]) for head in others if head.name in apart):
        doubt += ". Choose another network with --assume part=PREFIX"
    return doubt


def _decoder(weights: Weights) -> list[str]:
    """An autoencoder's: layers that are named so, and that come back to the width of the input."""
    layers = weights.layers()
    named = [name for name in layers if {"decoder", "dec"} & set(words(name))]
    others = [name for name in layers if name not in named]
    if not (named and others):
        return []
    inputs, last = weights.shape(others[0])[1], weights.shape(named[-1])
    return (
        named if inputs in last[: len(last) // 2] else []
    )  # a transposed convolution has its outputs second


def _constants(weights: Weights) -> list[str]:
    """Single numbers that belong to no layer."""
    homes = {*weights.layers(), *(one.name for one in find_accessories(weights))}
    used = set(weights.tensors) - set(weights.left_over())
    small = [name for name, tensor in weights.tensors.items() if tensor.numel() <= 1 and name not in used]
    return [name for name in small if container(name) not in homes]


def describe(
    weights: Weights, conventions: Conventions, example: Example | None, paths: list[list[str]] | None = None
) -> Blueprint:
    """`paths` lead from the input to each last layer, if the file records them."""
    decoder = [] if paths else _decoder(weights)
    weights.discard_modules(decoder)
    if decoder:
        conventions.assume("output", EMBEDDING)
    names = weights.layers()
    if not 0 < len(names) <= MOST_LAYERS:
        raise ProbeError(
            f"It is no network of 1 to {MOST_LAYERS} convolutions and linear layers: it holds "
            f"{listed(list(weights.tensors))}. {USE_A_FACTORY}"
        )
    shapes = {name: weights.shape(name) for name in names}
    wiring = Wiring(paths, set()) if paths else wire(shapes, math.prod(example.shape) if example else None)
    heads = _heads(wiring.paths, weights)
    if branch := find_branch(heads, weights, example):
        heads = [head for head in heads if head.shares_trunk(branch[1])]
    merits = [_merit(head, weights, example) for head in heads]
    chosen = heads[merits.index(max(merits))]
    blueprint = describe_head(chosen, heads, weights, conventions, example)
    used = {name for path in blueprint.paths for name in path}
    others = [head for head in heads if head.name not in used]
    _check_others(chosen, others, weights)
    blueprint.unused = [name for name in names if name not in used]
    if branch:
        join_branch(branch[0], blueprint, weights, conventions)
    weights.discard(constants := _constants(weights))
    if unexplained := [name for name in constants if not set(words(name)) & _DESCRIPTIVE]:
        blueprint.doubts["constants"] = (
            f"it holds the number(s) {listed(unexplained, 3)}, which are not used. If the network computes "
            "with them, use --model"
        )
    choice = _choice_doubt(chosen, others, merits.count(max(merits)) > 1, weights.targets)
    if choice:
        blueprint.doubts["part"] = choice
    related = {name for head in heads if head.shares_trunk(chosen) for name in head.path}
    if wiring.unsure & (used | related):
        order = " and ".join(", ".join(path) for path in blueprint.paths)
        blueprint.doubts["order"] = (
            f"its layers fit together in several ways, and {order} is a guess. If wrong, use --model"
        )
    short = dict(zip(sorted(used), distinguishing(sorted(used)), strict=True))
    odd = [name for name in sorted(used) if _SKIPS.search(short[name])]
    odd += [name for name in chosen.path[1:-1] if set(words(short[name])) & _SIDE_INPUTS]
    if odd and not paths:
        blueprint.doubts["skips"] = (
            f"the name of {odd[0]} suggests a skip connection, attention or a second input, which weights do "
            "not show, and it is run as a chain without them. If it has any, use --model"
        )
    return blueprint
