"""Sums over all pairs of rows: exact, and a block at a time so that memory stays small."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

BLOCK = 1024
_KEEP_DISTANCES_UP_TO = 10_240  # distinct rows; their distances then take 460 MB
# Below this share of the squared norms, ‖a‖² + ‖b‖² − 2a·b has lost half of its digits.
_CANCELLATION = 1e-8


class Block(NamedTuple):
    """Two sets of row numbers, and how many pairs i < j of the whole sample each combination stands for."""

    left: np.ndarray
    right: np.ndarray
    weights: np.ndarray

    def both(self, rows: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """`rows` of each side: one array if they are the same, which halves the work of their product."""
        left = rows(self.left)
        return left, left if self.left[0] == self.right[0] else rows(self.right)


class Pairs:
    """Repeated rows are computed once, and weighted by how often they occur."""

    def __init__(self, features: np.ndarray, q_values: np.ndarray | None = None) -> None:
        self.features = features
        digests = [hashlib.sha1(row).digest() for row in features]
        if q_values is not None:
            digests = [digest + row.tobytes() for digest, row in zip(digests, q_values, strict=True)]
        _, self.distinct, self.counts = np.unique(digests, return_index=True, return_counts=True)
        self._centre = features.mean(axis=0, dtype=np.float64)
        self._kept: dict[int, np.ndarray] = {}
        self.after_block: Callable[[], None] = lambda: None

    @property
    def block_count(self) -> int:
        side = -(-len(self.distinct) // BLOCK)
        return side * (side + 1) // 2

    def blocks(self) -> Iterator[Block]:
        """Every pair of distinct rows once. Pairs of repeats of one row are left out."""
        for first in range(0, len(self.distinct), BLOCK):
            for second in range(first, len(self.distinct), BLOCK):
                left, right = slice(first, first + BLOCK), slice(second, second + BLOCK)
                weights = np.outer(self.counts[left].astype(np.float64), self.counts[right])
                yield Block(
                    self.distinct[left],
                    self.distinct[right],
                    np.triu(weights, 1) if first == second else weights,
                )
                self.after_block()

    def distances(self) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block with its Euclidean distances ‖φᵢ − φⱼ‖."""
        for number, block in enumerate(self.blocks()):
            distances = self._kept[number] if number in self._kept else self._distances(block)
            if len(self.distinct) <= _KEEP_DISTANCES_UP_TO:
                self._kept[number] = distances
            yield block, distances

    def _distances(self, block: Block) -> np.ndarray:
        left, right = block.both(lambda rows: self.features[rows] - self._centre)
        norms = np.einsum("ij,ij->i", left, left)[:, None] + np.einsum("ij,ij->i", right, right)
        squared = left @ right.T
        squared *= -2
        squared += norms
        close = squared <= np.multiply(norms, _CANCELLATION, out=norms)
        if left is right:
            np.fill_diagonal(close, False)
            np.fill_diagonal(squared, 0)
        for row in np.flatnonzero(close.any(axis=1)):
            differences = (
                self.features[block.right[close[row]]].astype(np.float64) - self.features[block.left[row]]
            )
            squared[row, close[row]] = np.einsum("ij,ij->i", differences, differences)
        return np.sqrt(squared, out=squared)
