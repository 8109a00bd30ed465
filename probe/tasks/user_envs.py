"""Environments that users make themselves: a function in a file, or an object given in Python."""

import hashlib
import inspect
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import cloudpickle
import gymnasium

from probe.errors import ProbeError
from probe.tasks.names import is_factory, split_options, with_options
from probe.tasks.task import Task
from probe.tasks.wrappers import own_arguments, with_array_observations
from probe.user_code import blaming, load_object, program_digest, split_reference

_GIVEN = re.compile(r"python/\w+@[0-9a-f]{12}")
_given_here: dict[str, "GivenEnv"] = {}


def _made_by(factory: Callable[..., Any], env_id: str) -> gymnasium.Env:
    name, options = split_options(env_id)
    arguments = own_arguments(options)
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise ProbeError(f"Cannot call {name} to make an environment: {error}.") from error
    env = factory(**arguments)
    if not isinstance(env, gymnasium.Env):
        raise ProbeError(f"{name} must return one gymnasium.Env, and it returned a {type(env).__name__}.")
    return with_array_observations(env, name, options)


@dataclass(frozen=True)
class EnvFactory(Task):
    """FILE.py:make_env. `digest` is that of all its code, so that an edit makes another task."""

    env_id: str
    digest: str
    family = "user"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not is_factory(text):
            return None
        reference, options = split_options(text)
        path, function = split_reference(reference)
        return cls(with_options(f"{path}:{function}", options), program_digest(path))

    @property
    def id(self) -> str:
        return self.env_id

    @property
    def identity(self) -> str:
        reference, options = split_options(self.env_id)
        return with_options(f"{self.digest}:{reference.rpartition(':')[2]}", options)

    def make_env(self) -> gymnasium.Env:
        reference = split_options(self.env_id)[0]
        path = split_reference(reference)[0]
        if program_digest(path) != self.digest:
            raise ProbeError(f"{path} changed while it was in use. Run the command again.")
        factory = load_object(reference)
        with blaming([path]):
            return _made_by(factory, self.env_id)


@dataclass(frozen=True)
class GivenEnv(Task):
    """An environment or its factory, given in Python. Each use gets a copy, so the original is untouched.

    Its ID holds a digest of the object and of its source code. Only the process that was given the object
    can read that ID, but the task itself can be sent to any.
    """

    env_id: str
    pickled: bytes = field(repr=False)
    family = "user"

    @classmethod
    def of(cls, given: gymnasium.Env | Callable[..., gymnasium.Env]) -> "GivenEnv":
        code = type(given.unwrapped) if isinstance(given, gymnasium.Env) else given
        try:
            pickled = cloudpickle.dumps(given)
        except Exception as error:
            raise ProbeError(
                f"The environment cannot be copied ({error}). Give a function that makes it instead."
            ) from error
        digest = hashlib.sha256(pickled)
        with suppress(OSError, TypeError):  # code that can be imported is pickled by its name alone
            digest.update(inspect.getsource(code).encode())
        name = re.sub(r"\W", "", getattr(code, "__name__", "env"))
        env_id = f"python/{name}@{digest.hexdigest()[:12]}"
        return _given_here.setdefault(env_id, cls(env_id, pickled))

    @classmethod
    def parse(cls, text: str) -> "GivenEnv | None":
        name = split_options(text)[0]
        if not _GIVEN.fullmatch(name):
            return None
        if name not in _given_here:
            raise ProbeError(f"{name} was given as an object in Python. Give that object again.")
        return replace(_given_here[name], env_id=text)

    @property
    def id(self) -> str:
        return self.env_id

    def make_env(self) -> gymnasium.Env:
        given = pickle.loads(self.pickled)
        return _made_by((lambda: given) if isinstance(given, gymnasium.Env) else given, self.env_id)
