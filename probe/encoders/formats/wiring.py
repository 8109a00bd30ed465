"""Which layer feeds which. Shapes say what is possible, and names what is meant."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from probe.encoders.formats.blueprint import follows
from probe.networks.network import Shape
from probe.networks.roles import (
    ACTION_VALUE,
    MEANS,
    POLICY,
    SPREAD,
    VALUE,
    container,
    distinguishing,
    natural,
    position,
    roles,
    shared_depth,
    words,
)

_MOST_TRIES = 5000
Shapes = Mapping[str, Shape]


class Wiring(NamedTuple):
    """`paths` lead from an input to each last layer. Those in `unsure` could be fed by another layer."""

    paths: list[list[str]]
    unsure: set[str]


def _side(name: str) -> tuple[str, ...]:
    """The branch that a name places a layer on, from the general to the specific. Empty if it names none."""
    found = set(roles(name))
    if found and found <= {VALUE, ACTION_VALUE}:
        return (VALUE, ACTION_VALUE) if ACTION_VALUE in found else (VALUE,)
    if not found or found & {VALUE, ACTION_VALUE}:
        return ()
    if SPREAD in found:
        return POLICY, SPREAD
    return (POLICY, "mean") if set(words(name)) & MEANS else (POLICY,)


def _are_rivals(one: str, other: str) -> bool:
    """Whether their names put them on different branches."""
    return any(
        ours != theirs for ours, theirs in zip(*map(_side, distinguishing([one, other])), strict=False)
    )


def _may_feed(before: str, after: str, shapes: Shapes) -> bool:
    if before == after or not follows(shapes[before], shapes[after]):
        return False
    ours, theirs = map(_side, distinguishing([before, after]))
    return not theirs or theirs[: len(ours)] == ours


def _series(name: str) -> str | None:
    """The same for layers that are numbered in turn, such as fc1 and fc2. In q1_fc, 1 numbers a copy."""
    match = re.fullmatch(r"(.*?)\d+([^\d.]*)", name)
    if not match or (match[2] and roles("".join(words(match[1].rpartition(".")[2])[-1:]))):
        return None
    return f"{match[1]}#{match[2]}"


def _successors(names: Sequence[str]) -> dict[str, str]:
    """For each numbered layer, the next of its series."""
    numbered = sorted(filter(_series, names), key=lambda name: (_series(name), natural(name)))
    return {one: other for one, other in itertools.pairwise(numbered) if _series(one) == _series(other)}


def _chains(chain: list[str], rest: list[str], feeds: Mapping[str, set[str]]) -> Iterator[list[str]]:
    """Every order in which layers fit one another, those nearest to the file's first."""
    yield chain
    for name in rest:
        if not chain or name in feeds[chain[-1]]:
            yield from _chains([*chain, name], [other for other in rest if other != name], feeds)


def _single_chain(names: list[str], shapes: Shapes, starts: Collection[str]) -> Wiring | None:
    """Names count against a link only if the later layer could start a network of its own."""
    inputs = Counter(shape[1:] for shape in shapes.values())
    feeds = {
        one: {
            other
            for other in names
            if _may_feed(one, other, shapes)
            or (follows(shapes[one], shapes[other]) and inputs[shapes[other][1:]] == 1)
        }
        for one in names
    }
    tried = itertools.islice(_chains([], names, feeds), _MOST_TRIES)
    chains = [chain for chain in tried if len(chain) == len(names)]
    # Where there are as many actions as observations, head, trunk and other head fit in a row.
    chains = [one for one in chains if one[0] in starts] or [
        one for one in chains if not _are_rivals(one[0], one[-1])
    ]
    if not chains:
        return None
    successors = _successors(names)

    def broken(chain: list[str]) -> list[str]:
        following = dict(itertools.pairwise(chain))
        return [name for name in successors if following.get(name) != successors[name]]

    # Positions in an nn.Sequential are certain. Other numbers are only a habit, like the order of the file.
    chain = min(chains, key=lambda one: sum(position(name) is not None for name in broken(one)))
    rivals = [other for other in chains if other is not chain and len(broken(other)) <= len(broken(chain))]
    unsure = {name for other in rivals for name, instead in zip(chain, other, strict=True) if name != instead}
    for before, after in itertools.pairwise(chain):
        narrows = shapes[before][0] < shapes[before][1]
        if narrows and shapes[after][1:] == shapes[chain[0]][1:] and container(before) != container(after):
            unsure.add(after)  # it may be the start of a second network
    return Wiring([chain], unsure)


def _merit(before: str, after: str, shapes: Shapes, ends_series: bool) -> tuple[int, ...]:
    """How likely `before` is to feed `after`, with the strongest evidence first."""
    ours, theirs = distinguishing([before, after])
    same_branch = len(_side(ours)) if _side(theirs) else -len(_side(ours))
    fits_exactly = len(shapes[before]) == len(shapes[after])  # a convolution fits many linear layers
    copies = [re.findall(r"\d+(?=[._])", name) for name in (ours, theirs)]
    same_copy = bool(copies[0]) and copies[0] == copies[1]
    return shared_depth([before, after]), same_branch, fits_exactly, ends_series, same_copy


def _tree(names: list[str], shapes: Shapes, starts: Collection[str]) -> Wiring:
    feeds = {one: {other for other in names if _may_feed(one, other, shapes)} for one in names}
    successors = {one: other for one, other in _successors(names).items() if other in feeds[one]}
    in_series = {other: one for one, other in successors.items()}
    likeliest: dict[str, list[str]] = {}
    for name in names:
        fitting = [in_series[name]] if name in in_series else [one for one in names if name in feeds[one]]
        if name in starts and name not in in_series:
            # A narrow layer before one that takes the observation is a head.
            fitting = [one for one in fitting if shapes[one][0] >= shapes[one][1]]
        merit = {one: _merit(one, name, shapes, one not in successors) for one in fitting}
        likeliest[name] = [one for one in fitting if merit[one] == max(merit.values())]
    paths = {name: [name] for name in names if not likeliest[name]}
    unsure = {name for name in names if len(likeliest[name]) > 1}
    while len(paths) < len(names):
        pending = [name for name in names if name not in paths]
        ready = [name for name in pending if paths.keys() & set(likeliest[name])]
        if not ready:  # the likeliest feeders go round in a circle
            first = next((name for name in pending if name not in in_series), pending[0])
            placed = [path for name, path in paths.items() if first in feeds[name]]
            paths[first] = [*max(placed, key=len, default=[]), first]
            unsure.add(first)
            continue
        name = min(ready, key=lambda one: not feeds[one])  # hidden layers before the heads that may read them
        feeder = max((one for one in likeliest[name] if one in paths), key=lambda one: len(paths[one]))
        paths[name] = [*paths[feeder], name]
    for before, after in {pair for path in paths.values() for pair in itertools.pairwise(path)}:
        if _series(before) and _series(before) == _series(after) and natural(before) > natural(after):
            unsure = set(names)  # their numbers, which settled the other links, do not follow their order
    inner = {name for path in paths.values() for name in path[:-1]}
    return Wiring([paths[name] for name in names if name not in inner], unsure)


def wire(shapes: Shapes, inputs: int | None = None) -> Wiring:
    """`shapes` are those of each layer's weight, in the file's order. An observation has `inputs` values."""
    slots = {name: index for index, name in enumerate(shapes)}
    for home in {container(name) for name in shapes}:
        members = [name for name in shapes if container(name) == home and position(name) is not None]
        slots |= zip(sorted(members, key=natural), [slots[name] for name in members], strict=True)
    names = sorted(shapes, key=lambda name: (-len(shapes[name]), slots[name]))
    starts = {name for name in names if shapes[name][1:] == (inputs,) and len(shapes[names[0]]) == 2}
    return _single_chain(names, shapes, starts) or _tree(names, shapes, starts)
