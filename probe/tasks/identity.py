"""What makes a user's environment the same one: its responses, its code, and the files that it reads."""

import copy
import hashlib
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from probe.errors import ProbeError
from probe.tasks.isolation import SharedState
from probe.user_code import code_digest, is_library, program_files

_SEEDS, _STEPS = range(1_000_001, 1_000_005), 32
_REPEATS = 3
_LARGE_BYTES = 1 << 20
_listeners: list[list[tuple[Any, ...]]] = []

Make = Callable[[], gymnasium.Env]
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_CACHES = {"__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__firstlineno__", "__module__"}


class Behaviour(NamedTuple):
    """The outcome of trying an environment.

    Attributes:
        responses: A digest of what it gave. It is None if the same seeds and actions give other responses.
        shares_state: Whether one copy's responses depend on what other copies do.
    """

    responses: str | None
    shares_state: bool


def _walk(env: gymnasium.Env, seed: int) -> Iterator[tuple[Any, ...]]:
    """A failure is a response too, since it may spare some runs."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    try:
        yield env.reset(seed=seed)[:1]
        for step in range(_STEPS):
            response = env.step(actions.sample())[:4]
            yield response
            if response[2] or response[3] or step == _STEPS // 2:
                yield env.reset()[:1]
    except ProbeError:
        yield ()


def _as_bytes(response: tuple[Any, ...]) -> bytes:
    """In single precision, since processors differ in the last bits of a double."""
    with suppress(TypeError, ValueError), np.errstate(over="ignore"):
        return b"".join(np.asarray(part, np.float32).tobytes() for part in response)
    return b""


def responses_from(env: gymnasium.Env, seed: int, walks: int) -> str:
    """A digest of how the episode of one seed begins, under several fixed sequences of actions."""
    hashed, actions = hashlib.sha256(), copy.deepcopy(env.action_space)
    for walk in range(walks):
        actions.seed(walk)
        hashed.update(_as_bytes(env.reset(seed=seed)[:1]))
        for _ in range(_STEPS):
            response = env.step(actions.sample())[:4]
            hashed.update(_as_bytes(response))
            if response[2] or response[3]:
                break
    return hashed.hexdigest()


def _responses(make: Make, in_company: bool = False) -> str:
    with ExitStack() as envs:
        env = envs.enter_context(closing(make()))
        other = envs.enter_context(closing(make())) if in_company else None
        hashed = hashlib.sha256(f"{env.observation_space}{env.action_space}".encode())
        for seed in _SEEDS:
            beside = _walk(other, seed + len(_SEEDS)) if other else iter(())
            for response in _walk(env, seed):
                hashed.update(_as_bytes(response))
                next(beside, None)
    return hashed.hexdigest()


def observe(make_alone: Make, make_together: Make) -> Behaviour:
    """Try an environment. The copies that `make_together` gives are stepped in turn, as runs are."""
    first, shares_state = _responses(make_alone), True
    # Chance can make two walks agree or differ, so a difference in company counts only if it repeats.
    for repeat in range(_REPEATS):
        if _responses(make_alone) != first:
            return Behaviour(None, False)
        try:
            shares_state = _responses(make_together, in_company=True) != first
        except SharedState:
            break
        except ProbeError:  # such as a simulator that runs once in a process, which some learners can use
            return Behaviour(first, False)
        if not shares_state:
            return Behaviour(None if repeat else first, False)
    return Behaviour(first, shares_state)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners and event == "open":
        _listeners[-1].append(arguments)


@cache
def _start_listening() -> None:
    sys.addaudithook(_hear)


@contextmanager
def files_read(found: set[Path]) -> Iterator[None]:
    """Add to `found` the user's data files that Python opens meanwhile, and only reads."""
    _start_listening()
    opened: list[tuple[Any, ...]] = []
    _listeners.append(opened)
    try:
        yield
    finally:
        _listeners.pop()
    read, written = set[Path](), set[Path]()
    for file, _, flags in opened:
        if not isinstance(file, int):
            (written if flags & (os.O_WRONLY | os.O_RDWR) else read).add(Path(os.fsdecode(file)).resolve())
    for path in read - written:
        is_cache = not {".cache", "__pycache__"}.isdisjoint(path.parts[-4:])
        # What the system says of itself, as in /proc, has no size.
        if not is_cache and path.is_file() and path.stat().st_size and not is_library(path):
            found.add(path)


@lru_cache(maxsize=256)
def _large_digest(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def file_digest(path: Path) -> str:
    """A digest of a file's content, or nothing if it is gone."""
    if not path.is_file():
        return ""
    status = path.stat()
    if status.st_size < _LARGE_BYTES:
        return code_digest(path)
    return _large_digest(path, status.st_size, status.st_mtime_ns)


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
