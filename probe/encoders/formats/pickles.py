"""Pickles read as data. Each class or function that one names becomes an inert stand-in, so none runs."""

import codecs
import io
import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_NUMBER_TYPE = re.compile(r"[biuf][1248]")
_JAX_ARRAY = re.compile(r"jax\..*reconstruct_(device_)?array")
_DEEPEST = 16
_NUMPY_CORES = ("numpy.core", "numpy._core")


class Inert:
    """Stands for an object of the class `name`. It keeps the arguments and the state that the file gives."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None
    entries: dict[object, object]

    def __new__(cls, *arguments: object, **_: object) -> "Inert":
        made = super().__new__(cls)
        made.arguments, made.entries = arguments, {}
        return made

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __call__(self, *arguments: object) -> "Inert":
        return Inert(*arguments)

    def __setitem__(self, key: object, value: object) -> None:
        self.entries[key] = value

    def append(self, item: object) -> None:
        self.entries[len(self.entries)] = item

    def __getitem__(self, field: str) -> Any:
        """An attribute of the object, or None."""
        return as_data(self.state.get(field)) if isinstance(self.state, dict) else None


def stand_in(name: str) -> type[Inert]:
    """A new class each time, as a pickle can set a class's attributes too."""
    return type("Inert", (Inert,), {"name": name})


def _numbers(content: object, dtype: object) -> np.ndarray | None:
    if not (isinstance(dtype, Inert) and isinstance(content, bytes | bytearray)):
        return None
    code = dtype.arguments[0]
    if not (isinstance(code, str) and _NUMBER_TYPE.fullmatch(code)):
        return None
    return np.frombuffer(content, (">" if dtype.state[1] == ">" else "<") + code).astype(code)


def as_data(value: Any) -> Any:
    """The array that a stand-in for NumPy's numbers holds. Anything else is returned as it is."""
    if isinstance(value, Inert) and _JAX_ARRAY.fullmatch(value.name):  # NumPy's own recipe, wrapped
        rebuild, arguments, state = value.arguments[:3]
        value = rebuild(*arguments)
        value.state = state
    if not (isinstance(value, Inert) and value.name.startswith(_NUMPY_CORES)):
        return value
    function = value.name.rpartition(".")[2]
    if function == "scalar":
        dtype, content = value.arguments
        shape, by_column = (), False
    elif function == "_reconstruct":
        _, shape, dtype, by_column, content = value.state
    elif function == "_frombuffer":
        content, dtype, shape, order = value.arguments[:4]
        by_column = order == "F"
    else:
        return value
    numbers = _numbers(content, dtype)
    return value if numbers is None else numbers.reshape(shape, order="F" if by_column else "C")


def children(value: object) -> Iterator[tuple[str, Any]]:
    """What a dict, a list or a stand-in holds, by key. The key is empty where one merely wraps another."""
    if isinstance(value, Inert):
        yield from children(value.entries)
        if value.name.startswith(_NUMPY_CORES):  # an array of objects
            held = value.state[-1] if isinstance(value.state, tuple) else None
            yield from [("", held[0])] if isinstance(held, list) and len(held) == 1 else children(held)
            return
        for state in value.state if isinstance(value.state, tuple) else [value.state]:
            yield from (("" if key == "_dict" else key, one) for key, one in children(state))
        yield from [("", value.arguments[0])] if len(value.arguments) == 1 else children(value.arguments)
    elif isinstance(value, Mapping):
        yield from ((str(key), one) for key, one in value.items())
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        yield from ((str(place), one) for place, one in enumerate(value))


def walk(
    value: object, path: tuple[str, ...] = (), above: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """`value` and all that it holds, each with the keys that lead to it. Take only as many as can be used."""
    value = as_data(value)
    yield path, value
    if id(value) not in above and len(above) < _DEEPEST:
        for key, one in children(value):
            yield from walk(one, (*path, key) if key else path, (*above, id(value)))


# What a checkpoint may hold beside its weights without --trust: NumPy's numbers, and running statistics.
HARMLESS = [
    (stand_in(name), name)
    for name in (
        *(
            f"{core}.multiarray.{function}"
            for core in _NUMPY_CORES
            for function in ("scalar", "_reconstruct")
        ),
        "numpy.dtype",
        "numpy.ndarray",
        "gym.wrappers.normalize.RunningMeanStd",
        "gymnasium.wrappers.normalize.RunningMeanStd",
        "gymnasium.wrappers.utils.RunningMeanStd",
        "stable_baselines3.common.running_mean_std.RunningMeanStd",
        "tianshou.utils.statistics.RunningMeanStd",
    )
]


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return lambda *items: OrderedDict(*items)
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return lambda text, _: codecs.encode(text, "latin1")
        return stand_in(f"{module}.{name}")


def read_inert(content: bytes) -> Any:
    return as_data(_InertUnpickler(io.BytesIO(content)).load())
