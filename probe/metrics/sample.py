"""The arrays that properties are computed from."""

from functools import cached_property

import numpy as np

from probe.errors import ProbeError
from probe.metrics.pairs import Pairs
from probe.metrics.spectrum import Spectrum

MAX_ROWS = 100_000
MAX_VALUES = 400_000_000
MAX_SPECTRUM = 6000


class Undefined(Exception):
    """A property has no value here. The message says why."""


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


def _checked(name: str, values: np.ndarray) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ProbeError(f"`{name}` must hold real numbers, not {array.dtype}.")
    check_size(name, array.shape)
    array = np.ascontiguousarray(array, np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    largest = np.maximum(array.max(axis=1), -array.min(axis=1))
    if len(bad := np.flatnonzero(~(largest <= np.finfo(np.float32).max))):
        raise ProbeError(
            f"`{name}` has NaN or infinite values in {len(bad)} row(s), the first being row {bad[0]}. "
            "The network that produced them has probably diverged."
        )
    return array


class Sample:
    """Features (N, d) of N states; optionally those of their successors, and their action values (N, A)."""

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

    @cached_property
    def collapsed(self) -> bool:
        return bool((self.features == self.features[0]).all())

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.features, self.q_values)

    @cached_property
    def spectrum(self) -> Spectrum:
        if min(len(self.pairs.distinct), self.features.shape[1]) > MAX_SPECTRUM:
            raise Undefined(f"needs at most {MAX_SPECTRUM:,} features, or at most that many distinct states")
        return Spectrum(self.features, self.pairs.distinct, self.pairs.counts)

    def subset(self, rows: np.ndarray) -> "Sample":
        arrays = (self.next_features, self.q_values)
        return Sample(self.features[rows], *(None if array is None else array[rows] for array in arrays))

    def require_q_values(self) -> np.ndarray:
        if self.q_values is None:
            raise Undefined("needs action values (`q_values`), and there are none")
        return self.q_values
