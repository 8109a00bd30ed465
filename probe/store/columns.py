"""Arrays that stay on disk, and are read a few rows at a time."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from probe.errors import ProbeError

_SPAN_BYTES = 1 << 20  # rows this close together are read in one go
_GAP_BYTES = 1 << 15
_MOST_LABEL_BYTES = 8192  # per row


class Column(Protocol):
    """A NumPy array, an HDF5 dataset or a `LazyColumn`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


@dataclass(frozen=True)
class LazyColumn:
    """`read(start, stop)` gives those rows."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int], np.ndarray]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(*rows.indices(self.shape[0])[:2])


def row_bytes(column: Column) -> int:
    return max(1, math.prod(column.shape[1:]) * column.dtype.itemsize)


def is_label(column: Column) -> bool:
    return column.dtype.kind in "biufSU" and row_bytes(column) <= _MOST_LABEL_BYTES


def listing(names: Collection[str]) -> str:
    """The first few names of columns, for a message."""
    return ", ".join([*names][:12]) + (", ..." if len(names) > 12 else "") or "nothing"


def take(column: Column, rows: np.ndarray) -> np.ndarray:
    """`column[rows]`, read in one forward pass that skips what lies between distant rows."""
    if isinstance(column, np.ndarray):
        return column[rows]
    distinct, positions = np.unique(rows, return_inverse=True)
    size = row_bytes(column)
    far = np.diff(distinct) > 1 + _GAP_BYTES // size
    breaks = np.flatnonzero(far | (np.diff(distinct // max(1, _SPAN_BYTES // size)) > 0)) + 1
    parts = [column[int(run[0]) : int(run[-1]) + 1][run - run[0]] for run in np.split(distinct, breaks)]
    return np.concatenate(parts)[positions]


def starts_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where each part starts, if they are laid end to end."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def joined(name: str, part: Callable[[int], Column], lengths: Sequence[int] | np.ndarray) -> LazyColumn:
    """The first `lengths[i]` rows of each `part(i)`, end to end. A part is opened only when it is read."""
    part = lru_cache(maxsize=2)(part)
    starts, first = starts_of(lengths), part(0)

    def read(start: int, stop: int) -> np.ndarray:
        pieces = []
        for index in range(np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts, stop)):
            column, offset = part(index), int(starts[index])
            if column.shape[1:] != first.shape[1:] or column.shape[0] < lengths[index]:
                expected = (int(lengths[index]), *first.shape[1:])
                raise ProbeError(f"Part {index} of `{name}` has shape {column.shape}, and not {expected}.")
            pieces.append(column[max(start - offset, 0) : min(stop - offset, int(lengths[index]))])
        return np.concatenate(pieces)

    return LazyColumn((int(np.sum(lengths)), *first.shape[1:]), first.dtype, read)
