"""Any chain of convolutions and linear layers, whatever their names."""

import itertools
import re
from collections.abc import Iterator

from probe.encoders.formats.blueprint import Blueprint, follows
from probe.encoders.formats.outputs import likely_output
from probe.encoders.formats.weights import Weights, some
from probe.errors import ProbeError
from probe.networks.conventions import FEATURES, Q_VALUES, Conventions
from probe.networks.inputs import Example
from probe.networks.network import Shape

MOST_LAYERS = 200
_MOST_TRIES = 5000
_C51_ATOMS = 51


def _chains(chain: list[str], rest: dict[str, Shape], last: Shape | None) -> Iterator[list[str]]:
    """Every order in which layers fit one another, those nearest to the file's first."""
    yield chain
    for name, shape in rest.items():
        if last is None or follows(last, shape):
            yield from _chains([*chain, name], {key: rest[key] for key in rest if key != name}, shape)


def describe(weights: Weights, conventions: Conventions, example: Example | None) -> Blueprint:
    names = weights.layers()
    if not 0 < len(names) <= MOST_LAYERS:
        raise ProbeError(
            f"It is no chain of 1 to {MOST_LAYERS} convolutions and linear layers: it holds "
            f"{some(list(weights.tensors))}. Describe it in Python, and pass it with --model FILE.py:FACTORY."
        )
    shapes = {name: weights.shape(name) for name in sorted(names, key=lambda name: -len(weights.shape(name)))}
    chains = list(itertools.islice(_chains([], shapes, None), _MOST_TRIES))
    trunk = max(chains, key=len)
    swappable = {
        a for chain in chains if len(chain) == len(trunk) for a, b in zip(trunk, chain, strict=True) if a != b
    }
    numbered = len({re.sub(r"\d+", "", name) for name in swappable}) <= 1
    doubts = {}
    if not numbered and not (weights.ordered and trunk == names):
        doubts["order"] = (
            f"its layers fit in several orders, and {', '.join(trunk)} is a guess. If wrong, use --model"
        )
    width, *_ = last = shapes[trunk[-1]]
    if example and example.action_count and width == example.action_count * _C51_ATOMS:
        conventions.assume("atoms", _C51_ATOMS)
    output = (
        Q_VALUES if conventions["atoms"] else FEATURES if len(last) == 4 else likely_output(width, example)
    )
    return Blueprint(
        "a plain chain", trunk, output=output, white=None, atoms=conventions["atoms"] or 1, doubts=doubts
    )
