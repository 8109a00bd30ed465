"""From what a caller passes to what the stages take."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from probe.encoders.features import features_in
from probe.encoders.representation import Source
from probe.errors import ProbeError

Array: TypeAlias = np.ndarray | Tensor
File: TypeAlias = str | PathLike[str]
Encoder: TypeAlias = Callable[..., Any] | Array | Mapping[str, Array] | File
Data: TypeAlias = Mapping[str, Array] | tuple[Array, Array] | Array | File
Result: TypeAlias = dict[str, Any]


def as_numpy(array: object) -> np.ndarray:
    if isinstance(array, Tensor):
        array = array.detach().cpu()
        return (array.float() if array.is_floating_point() and array.element_size() < 4 else array).numpy()
    try:
        return np.asarray(array)
    except ValueError as error:
        raise ProbeError(f"Expected an array with rows of one shape: {error}") from error


def as_columns(arrays: Mapping[str, Array]) -> dict[str, np.ndarray]:
    return {str(name): as_numpy(array) for name, array in arrays.items()}


def source_of(encoder: Encoder) -> Source:
    if isinstance(encoder, str | PathLike):
        return Source(Path(encoder).stem, Path(encoder))
    if callable(encoder):
        return Source(getattr(encoder, "__name__", type(encoder).__name__), encoder)
    return Source(
        "features",
        features_in(as_columns(encoder if isinstance(encoder, Mapping) else {"features": encoder})),
    )


def listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def check_whole(**values: tuple[object, int]) -> None:
    """Each is a value, and the least that it may be."""
    for name, (value, low) in values.items():
        if not isinstance(value, int) or value < low:
            raise ProbeError(f"`{name}` must be a whole number from {low}, and not {value!r}.")
