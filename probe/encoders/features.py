"""Features as arrays, and plain files of them: any `.npz` or `.h5` with an array `features`."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probe.errors import ProbeError
from probe.store.arrays import open_arrays
from probe.store.columns import Column, is_label, listing
from probe.store.containers import reading

ARRAYS = ("features", "next_features", "q_values")
NAME_THE_WEIGHTS = "If they are weights, save them with np.savez under names such as fc1.weight, fc1.bias."
MAX_ROWS = 100_000
MAX_VALUES = 400_000_000
# Networks and transfer work in single precision, and distances are squared in double.
_LARGEST, _SMALLEST = float(np.finfo(np.float32).max), 1e-100


def check_size(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a matrix by its shape alone, before it is read."""
    if len(shape) != 2 or shape[0] < 2 or shape[1] < 1:
        raise ProbeError(
            f"`{name}` has shape {shape}. It needs one row per transition, and at least two rows."
        )
    if shape[0] > MAX_ROWS or shape[0] * shape[1] > MAX_VALUES:
        raise ProbeError(
            f"`{name}` is {shape[0]:,} × {shape[1]:,}. The limit is {MAX_ROWS:,} rows and {MAX_VALUES:,} "
            "values, since every pair is compared. Measure a random sample of the rows."
        )


def _check_range(name: str, array: np.ndarray) -> None:
    largest = np.maximum(array.max(axis=1), -array.min(axis=1))
    undefined = np.flatnonzero(~np.isfinite(largest))
    if len(undefined):
        raise ProbeError(
            f"`{name}` has NaN or infinite values in {len(undefined)} row(s), the first being row "
            f"{undefined[0]}. The network that produced them has probably diverged."
        )
    if largest.max() > _LARGEST:
        raise ProbeError(
            f"`{name}` has values as large as {largest.max():.3g}, and the limit is {_LARGEST:.3g}. "
            "Divide them by a constant."
        )
    if array.dtype == np.float64:
        sizes = np.append(largest, np.ptp(array, axis=0).max())
        too_small = sizes[(sizes > 0) & (sizes < _SMALLEST)]
        if len(too_small):
            raise ProbeError(
                f"`{name}` has rows, or differences between them, as small as {too_small.min():.3g}. Below "
                f"{_SMALLEST:g} their squares vanish. Multiply them by a constant."
            )


def _checked(name: str, values: np.ndarray) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ProbeError(f"`{name}` must hold real numbers, not {array.dtype}.")
    check_size(name, array.shape)
    array = np.ascontiguousarray(array, np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    _check_range(name, array)
    return array


class Features:
    """What an encoder makes of N states.

    Args:
        features: (N, d).
        next_features: (N, d), of each state's successor.
        q_values: (N, A), the action values in each state.
    """

    def __init__(
        self,
        features: np.ndarray,
        next_features: np.ndarray | None = None,
        q_values: np.ndarray | None = None,
    ) -> None:
        self.features = _checked("features", features)
        self.next_features = None if next_features is None else _checked("next_features", next_features)
        self.q_values = None if q_values is None else _checked("q_values", q_values)
        shape = self.features.shape
        if self.next_features is not None and self.next_features.shape != shape:
            raise ProbeError(
                f"`next_features` has shape {self.next_features.shape}, but `features` has {shape}."
            )
        if self.q_values is not None and len(self.q_values) != shape[0]:
            raise ProbeError(f"`q_values` has {len(self.q_values)} rows, but `features` has {shape[0]}.")

    def arrays(self) -> dict[str, np.ndarray]:
        """Those that it has, by name."""
        return {name: getattr(self, name) for name in ARRAYS if getattr(self, name) is not None}


class LabelledFeatures(NamedTuple):
    """`others` are the small arrays with as many rows: labels, `episodes`, or a table's `cells`."""

    features: Features
    others: dict[str, np.ndarray]


def features_in(columns: Mapping[str, Column]) -> LabelledFeatures:
    if "features" not in columns:
        message = f"There is no array named `features`. It holds: {listing(columns)}."
        if any("obs" in name for name in columns):
            message += " For a dataset, name a network and pass this with --data."
        else:
            message += f" {NAME_THE_WEIGHTS}"
        raise ProbeError(message)
    names = [name for name in ARRAYS if name in columns]
    for name in names:
        check_size(name, columns[name].shape)
    features = Features(**{name: columns[name][:] for name in names})
    others = {
        name: column[:]
        for name, column in columns.items()
        if name not in ARRAYS and column.shape[:1] == features.features.shape[:1] and is_label(column)
    }
    return LabelledFeatures(features, others)


def read_features(path: Path) -> LabelledFeatures:
    with open_arrays(path) as columns, reading(path):
        return features_in(columns)
