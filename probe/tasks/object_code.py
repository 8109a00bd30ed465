"""The code and the values behind a Python object, in a form that is the same in every process and folder."""

import hashlib
import os
import random
import sys
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from probe.user_code import is_library, program_files

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_CACHES = {"__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__firstlineno__", "__module__"}


def module_files(name: str) -> set[Path]:
    """The file of an imported module, with all that it imports from beside its top-level package."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file or not file.endswith(".py"):
        return set()
    path = Path(file).resolve()
    folder = path.parents[min(name.count(".") + (path.name == "__init__.py"), len(path.parents) - 1)]
    if is_library(path):  # its neighbours are other libraries
        top = folder / name.partition(".")[0]
        return set(top.rglob("*.py")) or {path}
    return program_files([path], folder)


def _is_importable(named: Any) -> bool:
    found: Any = sys.modules.get(named.__module__)
    for part in named.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is named and named.__module__ != "__main__"


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(one) for one in code.co_consts if isinstance(one, CodeType)))


class ObjectCode:
    """Walks an object as pickling would. A pickle itself holds paths, addresses and the order of sets.

    Attributes:
        digest: Of its values, and of the code that is in no module of its own, such as a notebook's.
        files: The user's modules that hold the rest of its code.
        uses_random: Whether the code in `digest` names Python's `random`.
    """

    def __init__(self, value: object) -> None:
        self.files: set[Path] = set()
        self.uses_random = False
        self._seen: dict[int, tuple[object, str]] = {}
        self._modules: set[str] = set()
        self.digest = self._digest(value)

    def _digest(self, value: object) -> str:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, hashlib.sha256(repr(self._parts(value)).encode()).hexdigest()
        return self._seen[id(value)][1]

    def _from_module(self, name: str) -> str:
        self.uses_random |= name == "random"
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and name not in self._modules and not is_library(file):
            self._modules.add(name)
            self.files |= module_files(name)
        return name

    def _parts(self, value: Any) -> object:
        if isinstance(value, str | PurePath):
            return str(value).replace(os.getcwd(), ".")
        if value is None or value is ... or isinstance(value, int | float | complex | bytes):
            return value
        if type(value) in (list, tuple):
            return list(map(self._digest, value))
        if type(value) is dict:
            return sorted(map(self._digest, value.items()))
        if isinstance(value, set | frozenset):
            return sorted(map(self._digest, value))
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, _GENERATORS):  # it may be unseeded, and its effect is among the responses
            self.uses_random |= isinstance(value, random.Random)
            return "generator"
        if isinstance(value, ModuleType):
            return self._from_module(value.__name__)
        if isinstance(value, type | FunctionType) and _is_importable(value):
            return self._from_module(value.__module__), value.__qualname__
        if hasattr(value, "untyped_storage"):  # a tensor, whose pickle holds its address
            return self._digest(value.detach().cpu().double().numpy())
        return self._digest(self._contents(value))

    def _contents(self, value: Any) -> object:
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, FunctionType):
            names = sorted(_names_in(value.__code__))
            used = {name: value.__globals__[name] for name in names if name in value.__globals__}
            return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used
        if isinstance(value, type):
            own = {name: one for name, one in vars(value).items() if name not in _CACHES}
            return value.__name__, value.__bases__, own
        for name in ("cell_contents", "fget", "__wrapped__"):  # closures, properties and decorators
            if hasattr(type(value), name) or name in getattr(value, "__dict__", ()):
                return getattr(value, name, None)
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # cloudpickle has its own ways with some, such as a dataclass's metadata
            return type(value).__name__
        if isinstance(reduced, str):
            return reduced
        state = reduced[2] if len(reduced) > 2 else None
        if isinstance(
            state, dict
        ):  # Gymnasium makes an environment's or a space's generator at its first use
            state = {
                name: one for name, one in state.items() if name not in ("_np_random", "_np_random_seed")
            }
        return reduced[:2], state, [list(items or ()) for items in reduced[3:5]]
