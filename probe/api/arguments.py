"""From what a caller passes to what the stages take."""

import logging
import math
import operator
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from torch import Tensor

from probe.data.dataset import ReadOptions
from probe.encoders.adapter import Adapter
from probe.encoders.features import ARRAYS, features_in
from probe.encoders.formats import LoadOptions
from probe.encoders.live_sb3 import is_sb3_model, model_source
from probe.encoders.series import PathPattern
from probe.encoders.sources import Source, describe_reading, factory_source, file_sources, named_apart
from probe.errors import ProbeError, flag_of
from probe.networks.conventions import parse_overrides
from probe.tasks.maze import Maze, load_maze
from probe.tasks.names import with_options

logger = logging.getLogger(__name__)


class Sb3Model(Protocol):
    num_timesteps: int


Array: TypeAlias = np.ndarray | Tensor
File: TypeAlias = str | PathLike[str]
EncoderLike: TypeAlias = Callable[..., Any] | Array | Mapping[str, Array] | File | Sb3Model
Encoders: TypeAlias = (
    EncoderLike | Sequence[EncoderLike] | Mapping[str, EncoderLike | Sequence[EncoderLike]] | None
)
Names: TypeAlias = str | Sequence[str]
Seeds: TypeAlias = int | Sequence[int] | str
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


def adapters_of(layer: Names | None, fine_tune: bool) -> list[Adapter]:
    layers: Sequence[str | None] = listed(layer) or (None,)
    return [Adapter(name, fine_tune=fine_tune) for name in layers]


def positive(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise ProbeError(f"`{name}` must be a number above 0, and not {value!r}.")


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
            raise ProbeError(f"{flag_of(name)} {reason}.")


def path_of(file: File | None) -> Path | None:
    return Path(file) if file else None


def maze_in(file: File | None) -> Maze | None:
    return load_maze(Path(file)) if file else None


def read_options(
    episode_cap: int | None, observation_key: str | None, frame_stack: int | None
) -> ReadOptions:
    return ReadOptions(
        whole("episode_cap", episode_cap, 0), observation_key, whole("frame_stack", frame_stack, 1)
    )


def load_options(assume: Mapping[str, object] | None, trust: bool, model: str | None = None) -> LoadOptions:
    return LoadOptions(parse_overrides(assume or {}), trust, model)


def env_id(env: object) -> str | None:
    """Of an ID, an environment, or a function that makes one."""
    if env is None or isinstance(env, str):
        return env
    from probe.tasks.user_envs import GivenEnv  # here, as the maze needs no Gymnasium

    return GivenEnv.of(env).id  # type: ignore[arg-type]


def env_ids(given: object) -> list[str]:
    """Of none, one or a list, each once."""
    several = given if isinstance(given, list | tuple) else [given]
    return list(dict.fromkeys(filter(None, map(env_id, several))))


def observed(env: str, reading: ReadOptions) -> str:
    """The ID of `env`, seen as a dataset would be read. The word `shifts` is no ID, and stays."""
    options = {"observation_key": reading.observation_key, "frame_stack": reading.frame_stack}
    options = {name: one for name, one in options.items() if one}
    return with_options(env, options) if options and env != "shifts" else env


def _is_named_encoders(encoders: object) -> bool:
    """A dict with `features` or their companions is one table of features, even if it is a faulty one."""
    if not isinstance(encoders, Mapping) or not encoders:
        return False
    arrays = [str(name) for name, one in encoders.items() if isinstance(one, np.ndarray | Tensor)]
    if any(name in ARRAYS or "obs" in name for name in arrays):
        return False
    return all(_is_encoder(one) or is_list_of_encoders(one) for one in encoders.values())


def _is_encoder(candidate: object) -> bool:
    if isinstance(candidate, str | PathLike | Mapping) or callable(candidate) or is_sb3_model(candidate):
        return True
    return getattr(candidate, "ndim", 0) == 2


def is_list_of_encoders(encoders: object) -> bool:
    """A list of rows is one table of features."""
    return isinstance(encoders, list | tuple) and all(map(_is_encoder, encoders))


def are_several(encoders: Encoders) -> bool:
    """Whether the caller expects a list of results."""
    is_folder = isinstance(encoders, str | PathLike) and Path(encoders).is_dir()
    return is_folder or is_list_of_encoders(encoders) or _is_named_encoders(encoders)


def _under_name(name: str, sources: list[Source]) -> list[Source]:
    """A key of a dict is the spec of all that it holds, and the name too where that is one encoder."""
    named = []
    for place, source in enumerate(sources):
        read_from = {key: where for key, where in source.facts.read_from.items() if key != "spec"}
        facts = replace(source.facts, spec=name, family=None, recipe=None, read_from=read_from)
        if len(sources) == 1:
            source = replace(source, name=name)
        elif not source.path:
            source = replace(source, name=f"{name}-{place}")
        named.append(replace(source, facts=facts))
    return named


def _sources_of(encoder: Any, options: LoadOptions, pattern: PathPattern | None) -> list[Source]:
    if is_list_of_encoders(encoder):
        return [source for one in encoder for source in _sources_of(one, options, pattern)]
    if _is_named_encoders(encoder):
        by_name = {str(name): _sources_of(one, options, pattern) for name, one in encoder.items()}
        return [source for name, own in by_name.items() for source in _under_name(name, own)]
    if isinstance(encoder, str | PathLike):
        return file_sources(Path(encoder), options, pattern)
    if is_sb3_model(encoder):
        return [model_source(encoder, options)]
    if callable(encoder):
        return [Source(getattr(encoder, "__name__", type(encoder).__name__), encoder, options)]
    arrays = as_columns(encoder if isinstance(encoder, Mapping) else {"features": encoder})
    return [Source("features", features_in(arrays), options)]


def sources_of(
    encoders: Encoders,
    assume: Mapping[str, object] | None,
    trust: bool,
    model: Names | None = None,
    pattern: str | None = None,
) -> list[Source]:
    """Each `model` is a factory. One factory is filled by each checkpoint, and without any stands alone."""
    options, models = load_options(assume, trust), listed(model)
    if encoders is None or (isinstance(encoders, list | tuple) and not encoders):
        if not models:
            raise ProbeError("There is no encoder. Name a checkpoint, or a factory as FILE.py:FACTORY.")
        refuse_unused("goes with checkpoints", pattern=pattern)
        return named_apart([factory_source(replace(options, model=one)) for one in models])
    if len(models) > 1:
        raise ProbeError(
            "With several --model factories, there is no telling which a checkpoint is for. "
            "Give each its own command, with the same --out."
        )
    options = replace(options, model=models[0] if models else None)
    sources = named_apart(_sources_of(encoders, options, PathPattern(pattern) if pattern else None))
    reading = describe_reading(sources)
    if reading:
        logger.info(reading)
    return sources


@contextmanager
def folder_or_scratch(out: File | None) -> Iterator[Path]:
    """Without `out`, a folder that is removed afterwards."""
    if out:
        yield Path(out)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
