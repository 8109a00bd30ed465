"""Pickles read as data. Each class or function that one names becomes an inert stand-in, so none runs."""

import codecs
import io
import pickle
import re
from collections import OrderedDict
from typing import Any

import numpy as np

_NUMBER_TYPE = re.compile(r"[biuf][1248]")
_NUMPY_CORES = ("numpy.core", "numpy._core")


class Inert:
    """Stands for an object of the class `name`. It keeps the arguments and the state that the file gives."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __call__(self, *arguments: object) -> "Inert":
        return Inert(*arguments)

    def __setitem__(self, key: object, value: object) -> None:
        """The items of a dict's subclass are dropped, as are a list's."""

    def append(self, item: object) -> None:
        pass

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
