"""From observations on disk to features, a batch at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from probe.data.transitions import Transitions
from probe.encoders.features import Features, check_size
from probe.errors import ProbeError
from probe.networks.network import CRITIC, Agent
from probe.networks.threads import one_thread
from probe.tracking import track

_BATCH_VALUES = 1 << 20
_MOST_BATCH_ROWS = 1024
_VALUES_PER_PASS = 64_000_000  # layers share a pass over the observations while their features fit in this


class Encoded(NamedTuple):
    """`table` has the features of every state of a maze."""

    layer: str
    features: Features
    table: np.ndarray | None


def batch_size(agent: Agent, transitions: Transitions) -> int:
    values = max(math.prod(agent.network.input_shape), math.prod(transitions.observations.shape[1:]))
    return min(max(_BATCH_VALUES // values, 2), _MOST_BATCH_ROWS)


def _encode_rows(
    agent: Agent, transitions: Transitions, rows: np.ndarray, layers: Sequence[str]
) -> dict[str, np.ndarray]:
    """Each distinct observation runs once: rounding varies with the batch, and repeats must be alike."""
    stored, positions, stored_index = np.unique(rows, return_index=True, return_inverse=True)
    shapes = agent.network.shapes | {CRITIC: (1,)}
    found = {name: np.empty((len(rows), math.prod(shapes[name])), np.float32) for name in layers}
    first_position: dict[bytes, int] = {}
    contents, size = [], batch_size(agent, transitions)
    starts = range(0, len(stored), size)
    for start in track(starts, len(starts), f"Encoding {len(stored):,} observations"):
        observations, places = transitions.read(stored[start : start + size]), positions[start : start + size]
        contents += transitions.digests(stored[start : start + size], observations)
        new = places == [
            first_position.setdefault(*pair) for pair in zip(contents[start:], places, strict=True)
        ]
        if new.any():
            for name, values in agent.run(observations[new], layers).items():
                if values.shape[1] != found[name].shape[1]:
                    raise ProbeError(f"The width of layer {name} changes from batch to batch.")
                found[name][places[new]] = values
    origins = np.array([first_position[content] for content in contents])[stored_index]
    repeats = np.flatnonzero(origins != np.arange(len(rows)))
    for part in np.array_split(repeats, len(repeats) // _MOST_BATCH_ROWS + 1):
        for values in found.values():
            values[part] = values[origins[part]]
    return found


def _passes(widths: dict[str, int], rows: int) -> list[list[str]]:
    passes, room = list[list[str]](), 0
    for name, width in widths.items():
        if width * rows > room:
            passes.append([])
            room = _VALUES_PER_PASS
        passes[-1].append(name)
        room -= width * rows
    return passes


def encode(agent: Agent, transitions: Transitions, layers: Sequence[str]) -> Iterator[Encoded]:
    """An actor-critic's `q_values` have one column, which is its critic's value."""
    values_layer = agent.values_layer
    n, maze = len(transitions.rows), transitions.maze
    widths = {name: math.prod(agent.network.shapes[name]) for name in layers}
    for name, width in widths.items():
        check_size(name, (n, width))
    parts = [transitions.rows, transitions.next_rows, maze and np.arange(maze.n_states)]
    rows = np.concatenate([part for part in parts if part is not None])
    for names in _passes(widths, len(rows)):
        wanted = list(dict.fromkeys([*names, values_layer] if values_layer else names))
        with one_thread() if maze else nullcontext():  # transfer amplifies a table's rounding
            found = _encode_rows(agent, transitions, rows, wanted)
        q_values = found[values_layer][:n] if values_layer else None
        for name in names:
            values = found.pop(name)
            following = None if transitions.next_rows is None else values[n : 2 * n]
            table = values[2 * n :].copy() if maze else None
            yield Encoded(name, Features(values[:n], following, q_values), table)
            del values, following  # before the next pass allocates
