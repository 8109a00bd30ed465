"""From what a caller passes to what the stages take."""

import operator
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from probe.encoders.features import features_in
from probe.encoders.formats import LoadOptions
from probe.encoders.sources import Source, factory_source, file_sources, named_apart
from probe.errors import ProbeError
from probe.networks.conventions import parse_overrides

Array: TypeAlias = np.ndarray | Tensor
File: TypeAlias = str | PathLike[str]
EncoderLike: TypeAlias = Callable[..., Any] | Array | Mapping[str, Array] | File
Encoders: TypeAlias = EncoderLike | Sequence[EncoderLike] | None
Names: TypeAlias = str | Sequence[str]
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


def listed(names: Names | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or []


def whole(name: str, value: Any, low: int) -> Any:
    """`value` as a Python integer from `low`, or None. NumPy's integers pass too."""
    if value is None:
        return None
    try:
        if operator.index(value) >= low:
            return operator.index(value)
    except TypeError:
        pass
    raise ProbeError(f"`{name}` must be a whole number from {low}, and not {value!r}.")


def refuse_unused(reason: str, **given: object) -> None:
    """An argument that would be ignored is a mistake."""
    for name, value in given.items():
        if value:
            raise ProbeError(f"`{name}` {reason}.")


def env_id(env: object) -> str:
    """Of an ID, an environment, or a function that makes one."""
    if isinstance(env, str):
        return env
    from probe.tasks.user_envs import GivenEnv  # here, as the maze needs no Gymnasium

    return GivenEnv.of(env).id  # type: ignore[arg-type]


def is_list_of_encoders(encoders: Encoders) -> bool:
    """A list of rows is one table of features."""
    if not isinstance(encoders, list | tuple):
        return False
    return all(
        isinstance(one, str | PathLike | Mapping) or callable(one) or getattr(one, "ndim", 0) == 2
        for one in encoders
    )


def _sources_of(encoder: Any, options: LoadOptions) -> list[Source]:
    if isinstance(encoder, str | PathLike):
        return file_sources(Path(encoder), options)
    if callable(encoder):
        return [Source(getattr(encoder, "__name__", type(encoder).__name__), encoder, options)]
    arrays = as_columns(encoder if isinstance(encoder, Mapping) else {"features": encoder})
    return [Source("features", features_in(arrays), options)]


def sources_of(
    encoders: Encoders, assume: Mapping[str, object] | None, trust: bool, model: Names | None = None
) -> list[Source]:
    """Each `model` is a factory. One factory is filled by each checkpoint, and without any stands alone."""
    options, models = LoadOptions(parse_overrides(assume or {}), trust), listed(model)
    given: Any = encoders if is_list_of_encoders(encoders) else [] if encoders is None else [encoders]
    if not (given or models):
        raise ProbeError("There is no encoder. Name a checkpoint, or a factory as FILE.py:FACTORY.")
    if not given:
        return named_apart([factory_source(replace(options, model=one)) for one in models])
    if len(models) > 1:
        raise ProbeError(
            "With several --model factories, there is no telling which a checkpoint is for. "
            "Give each its own command, with the same --out."
        )
    options = replace(options, model=models[0] if models else None)
    return named_apart([source for one in given for source in _sources_of(one, options)])


@contextmanager
def folder_or_scratch(out: File | None) -> Iterator[Path]:
    """Without `out`, a folder that is removed afterwards."""
    if out:
        yield Path(out)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
