"""Any network that its weights describe, whatever their names: a chain, a trunk with heads, or several."""

import math
import re
from typing import NamedTuple

from probe.encoders.formats.accessories import FRONT, find_accessories
from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.outputs import C51_ATOMS, action_sizes, likely_output, output_doubt
from probe.encoders.formats.weights import Weights, container, some
from probe.encoders.formats.wiring import wire
from probe.errors import ProbeError
from probe.networks.conventions import (
    ACTIONS,
    EMBEDDING,
    FEATURES,
    LOGITS,
    Q_VALUES,
    TANH,
    TANH_SCALED,
    UNSQUASHED,
    Conventions,
)
from probe.networks.inputs import Example
from probe.networks.roles import ACTION_VALUE, ADVANTAGE, POLICY, SPREAD, VALUE, distinguishing, role, words

MOST_LAYERS = 200
_SUPPORTS = {"support", "supports", "atoms", "z"}
_BOUNDS = {"action_scale", "action_bias", "max_action", "action_high", "action_low", "act_limit"}
_BOOKKEEPING = {"alpha", "temp", "temperature", "step", "steps", "count", "epoch"}
_AUXILIARY = {"decoder", "predictor", "reward", "inverse", "forward", "dynamics", "aux", "projection"}
_SIDE_INPUTS = {"cos", "cosine", "tau", "phi", "quantile", "embed", "embedding", "gate", "goal", "skip"}
_SKIPS = re.compile(
    r"(^|[._])(res|resnet|resblocks?|residual|blocks?|attn|attention)(\d|[._])", re.IGNORECASE
)


class Head(NamedTuple):
    """A last layer, with the `path` of layers from the input up to it."""

    path: list[str]
    role: str | None
    width: int

    @property
    def name(self) -> str:
        return self.path[-1]

    def shares_trunk(self, other: "Head") -> bool:
        return self.path[0] == other.path[0]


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


def _value_head(chosen: Head, heads: list[Head]) -> Head | None:
    """The state's value in the same network: one number, or for a dueling network one per atom."""
    for head in heads:
        together = head.shares_trunk(chosen) or chosen.role == ADVANTAGE
        per_atom = chosen.role != POLICY and head.width < chosen.width and chosen.width % head.width == 0
        if head is not chosen and together:
            if head.role == VALUE and (head.width == 1 or per_atom):
                return head
            if head.role is None and head.width == 1 < chosen.width:
                return head
    return None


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


def _loose(weights: Weights) -> tuple[list[str], list[str], list[str]]:
    """Tensors that are no layer's: the spread of a policy's actions, their bounds, and counters."""
    layers = set(weights.layers())
    leaves = {name: name.rpartition(".")[2] for name in weights.tensors if container(name) not in layers}
    leaves = {name: leaf for name, leaf in leaves.items() if not leaf.startswith(("running_", "num_batches"))}
    spreads = [name for name, leaf in leaves.items() if role(name) == SPREAD and not weights.owner(name)]
    bounds = [name for name, leaf in leaves.items() if leaf in _BOUNDS]
    counters = [name for name, leaf in leaves.items() if set(words(leaf)) & _BOOKKEEPING]
    return spreads, bounds, [name for name in counters if weights.tensors[name].numel() == 1]


def _streams(chosen: Head, value: Head | None, stream: str) -> tuple[list[str], dict[str, list[str]]]:
    if value is None:
        return chosen.path, {}
    trunk = [name for name in chosen.path if name in value.path]
    return trunk, {stream: chosen.path[len(trunk) :], VALUE: value.path[len(trunk) :]}


def _describe_output(
    chosen: Head, heads: list[Head], weights: Weights, conventions: Conventions, example: Example | None
) -> Blueprint:
    spreads, bounds, counters = _loose(weights)
    weights.discard([*spreads, *bounds, *counters])
    supports = [name for name in weights.tensors if name.rpartition(".")[2] in _SUPPORTS]
    support = weights.take(supports[0]).flatten() if supports else None
    value = _value_head(chosen, heads)
    has_spread_head = any(head.role == SPREAD for head in heads)
    count, width = action_sizes(example)
    continuous = not count and bool(width or spreads or bounds or has_spread_head)
    duels = chosen.role in (ADVANTAGE, ACTION_VALUE) or bool(value and value.width > 1)
    duels = conventions.given.get("output", Q_VALUES if duels and not continuous else None) == Q_VALUES
    ends_in_norm = any(one.layer == chosen.name and one.place != FRONT for one in find_accessories(weights))
    if chosen.width == count * C51_ATOMS and support is None and value is None:
        conventions.assume("atoms", C51_ATOMS)
    is_gaussian = chosen.width == 2 * width and not (spreads or has_spread_head)
    if conventions["atoms"] or support is not None or duels:
        output = Q_VALUES
    elif len(weights.shape(chosen.name)) == 4 or ends_in_norm:
        output = FEATURES
    elif chosen.role == POLICY or value or spreads or bounds or has_spread_head or is_gaussian:
        output = ACTIONS if continuous else LOGITS
    else:
        output = likely_output(chosen.width, example)
    trunk, streams = _streams(chosen, value, ADVANTAGE if duels else POLICY)
    kind = "a dueling network" if ADVANTAGE in streams else "a network with several heads"
    blueprint = Blueprint(
        kind if any(head.shares_trunk(chosen) for head in heads if head is not chosen) else "a plain chain",
        trunk,
        streams,
        output,
        activation="tanh" if spreads and continuous else "relu",  # PPO's habit
        white=None,
        atoms=conventions["atoms"] or 1,
        support=support,
    )
    output = conventions.assume("output", output)
    if output == ACTIONS:
        if is_gaussian:
            weights.keep_first_half(chosen.name)
        squash = TANH_SCALED if bounds or has_spread_head or is_gaussian else TANH
        conventions.assume("squash", UNSQUASHED if spreads and not bounds else squash)
    is_named = chosen.role == POLICY or "adv" in chosen.name.lower() or has_spread_head or support is not None
    if "output" not in conventions.given and (is_gaussian or output == EMBEDDING or not is_named):
        blueprint.doubts["output"] = output_doubt(output, chosen.width, halved=is_gaussian)
    return blueprint


def _choice_doubt(chosen: Head, others: list[Head], tied: bool, targets: list[str]) -> str | None:
    apart = [head.name for head in others if tied or not head.shares_trunk(chosen)]
    if not apart and not targets:
        return None
    left = some(apart, 4) if apart else "its target or averaged copy"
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


def describe(weights: Weights, conventions: Conventions, example: Example | None) -> Blueprint:
    decoder = _decoder(weights)
    weights.discard_modules(decoder)
    if decoder:
        conventions.assume("output", EMBEDDING)
    names = weights.layers()
    if not 0 < len(names) <= MOST_LAYERS:
        raise ProbeError(
            f"It is no network of 1 to {MOST_LAYERS} convolutions and linear layers: it holds "
            f"{some(list(weights.tensors))}. Describe it in Python, and pass it with --model FILE.py:FACTORY."
        )
    wiring = wire(
        {name: weights.shape(name) for name in names}, math.prod(example.shape) if example else None
    )
    heads = _heads(wiring.paths, weights)
    merits = [_merit(head, weights, example) for head in heads]
    chosen = heads[merits.index(max(merits))]
    blueprint = _describe_output(chosen, heads, weights, conventions, example)
    used = {name for path in blueprint.paths for name in path}
    others = [head for head in heads if head.name not in used]
    _check_others(chosen, others, weights)
    blueprint.unused = [name for name in names if name not in used]
    choice = _choice_doubt(chosen, others, merits.count(max(merits)) > 1, weights.targets)
    if choice:
        blueprint.doubts["part"] = choice
    related = {name for head in heads if head.shares_trunk(chosen) for name in head.path}
    if wiring.unsure & (used | related):
        paths = " and ".join(", ".join(path) for path in blueprint.paths)
        blueprint.doubts["order"] = (
            f"its layers fit together in several ways, and {paths} is a guess. If wrong, use --model"
        )
    short = dict(zip(sorted(used), distinguishing(sorted(used)), strict=True))
    odd = [name for name in sorted(used) if _SKIPS.search(short[name])]
    odd += [name for name in chosen.path[1:-1] if set(words(short[name])) & _SIDE_INPUTS]
    if odd:
        blueprint.doubts["skips"] = (
            f"the name of {odd[0]} suggests a skip connection, attention or a second input, which weights do "
            "not show, and it is run as a chain without them. If it has any, use --model"
        )
    return blueprint
