"""A sum tree: node i holds the sum of nodes 2i and 2i + 1, and the second half of the array the leaves."""

import numpy as np

from probe.kernels import kernel


@kernel
def set_priority(tree: np.ndarray, slot: int, priority: float) -> None:
    node = len(tree) // 2 + slot
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def set_priorities(tree: np.ndarray, slots: np.ndarray, priorities: np.ndarray) -> None:
    for i in range(len(slots)):
        set_priority(tree, slots[i], priorities[i])


@kernel
def find_slots(tree: np.ndarray, masses: np.ndarray, slots: np.ndarray) -> None:
    """Where the running sum of priorities passes each mass. Rounding never leads to a priority of 0."""
    for i in range(len(masses)):
        node, mass = 1, masses[i]
        while node < len(tree) // 2:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:
                mass -= tree[node]
                node += 1
        slots[i] = node - len(tree) // 2
