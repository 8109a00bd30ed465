"""A world whose answers are known: a walk on a ring, which pays for being in its first cells."""

import numpy as np

from probe.data.dataset import ReadOptions
from probe.data.formats import dataset_in
from probe.encoders.encoder import Representation
from probe.encoders.features import Features
from probe.encoders.labels import Label
from probe.metrics import Sample

CELLS = 8


def ring(seed=0, episodes=40, steps=50, policy=None):
    """Action 0 goes back a cell, and 1 goes on. An observation is its cell, one-hot."""
    random = np.random.default_rng(seed)
    cells, actions = [random.integers(CELLS, size=episodes)], []
    for _ in range(steps):
        actions.append(policy(cells[-1], random) if policy else random.integers(2, size=episodes))
        cells.append((cells[-1] + 2 * actions[-1] - 1) % CELLS)
    before, after, actions = (np.array(one).T.ravel() for one in (cells[:-1], cells[1:], actions))
    return {
        "observations": np.eye(CELLS, dtype="f")[before],
        "next_observations": np.eye(CELLS, dtype="f")[after],
        "actions": actions,
        "rewards": (before < 2) * 1.0,
        "terminated": np.arange(len(before)) % steps == steps - 1,
        "episodes": np.arange(len(before)) // steps,
        "state": np.stack([before, before % 2], axis=1),
    }


def drawn(arrays, count=10_000):
    return dataset_in(arrays, ReadOptions()).draw("planted", count)


def sample_of(arrays, encode=lambda x: x):
    transitions = drawn(arrays)
    features = Features(
        *(encode(transitions.read(rows)) for rows in (transitions.rows, transitions.next_rows))
    )
    return Sample.of(
        Representation(
            Label("planted", "planted", "0" * 16),
            "features",
            features,
            transitions,
            labels=transitions.columns,
            episodes=transitions.episodes,
        )
    )


def as_features(arrays, encode=lambda x: x):
    """What a features file of those transitions holds."""
    labels = {name: array for name, array in arrays.items() if "observations" not in name}
    before, after = encode(arrays["observations"]), encode(arrays["next_observations"])
    return {"features": before, "next_features": after, **labels}
