"""What an environment does: its responses to fixed seeds and actions, and the files that it reads."""

import copy
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from probe.errors import ProbeError
from probe.tasks.isolation import SharedState
from probe.user_code import code_digest, is_library

_SEEDS, _STEPS = range(1_000_001, 1_000_005), 32
_REPEATS = 3
_LARGE_BYTES = 1 << 20
_listeners: list[list[tuple[Any, ...]]] = []

Make = Callable[[], gymnasium.Env]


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
