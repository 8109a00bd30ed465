"""Environments that users make themselves: in a file, in a package, or as an object given in Python."""

import inspect
import logging
import pickle
import re
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import cloudpickle
import gymnasium
from gymnasium import registry

from probe.errors import ProbeError
from probe.store.provenance import digest
from probe.tasks.gymnasium_ids import GymnasiumTask, defining_module, registered, start, users_modules
from probe.tasks.identity import Behaviour, ObjectCode, file_digest, files_read, module_files, observe
from probe.tasks.isolation import Isolated, SharedState
from probe.tasks.names import is_factory, split_flavour, split_options, with_options
from probe.tasks.task import NamedTask
from probe.tasks.wrappers import own_arguments, with_array_observations
from probe.user_code import Program, blaming, imported_names, program_files, split_reference

logger = logging.getLogger(__name__)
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


def _import_random(files: Iterable[Path]) -> bool:
    names = (name for path in files for name in imported_names(path.read_bytes()))
    return any(name.partition(".")[0] == "random" for name in names)


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


class _Trial(NamedTuple):
    behaviour: Behaviour
    files: dict[Path, str]  # its code and data, with their digests


@dataclass(frozen=True, eq=False)
class UsersEnv(NamedTask):
    """Its identity is its code, the files that it reads as it is made, and its responses in a short trial.

    The trial is made when the identity is first needed, and travels with the task to other processes.
    """

    family = "user"

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.env_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UsersEnv) and (self.id, self.identity) == (other.id, other.identity)

    def __hash__(self) -> int:
        return hash(self.identity)

    @abstractmethod
    def _code(self) -> tuple[object, set[Path]]:
        """What defines it: some JSON-like value, and Python files."""

    @abstractmethod
    def _make(self) -> gymnasium.Env: ...

    def _observe(self, read: list[set[Path]]) -> Behaviour:
        """Each copy adds the set of files that it read."""

        def make() -> gymnasium.Env:
            read.append(set())
            with files_read(read[-1]):
                return self._make()

        behaviour = observe(make, self._make)
        if behaviour.shares_state:
            raise SharedState(
                f"The copies of {self.name} share some state, such as a global variable, so runs would "
                "disturb each other. Make a new environment in each call, and keep all its state in it."
            )
        return behaviour

    @cached_property
    def _trial(self) -> _Trial:
        read: list[set[Path]] = []
        behaviour = self._observe(read)
        if behaviour.responses is None:
            _warn_once(
                f"{self.name} responds differently to the same seeds and actions, so its runs will not "
                "repeat exactly. To make them repeat, draw its random numbers from self.np_random."
            )
        files = self._code()[1] | set.intersection(*read)
        return _Trial(behaviour, {path: file_digest(path) for path in files})

    @cached_property
    def identity(self) -> str:
        behaviour, files = self._trial
        does = digest([self._code()[0], sorted(files.values()), behaviour.responses])
        return with_options(f"user:{does}", split_options(self.env_id)[1])

    def make_env(self) -> gymnasium.Env:
        for path, known in self._trial.files.items() if "_trial" in vars(self) else ():
            if file_digest(path) != known:
                raise ProbeError(f"{path} changed while it was in use. Run the command again.")
        return self._make()


class _EnvProgram(Program):
    """It keeps what the file registers with Gymnasium, where another file may use the same ID."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._registered: dict[str, Any] = {}
        self._replaced: dict[str, Any] = {}
        self._private: set[str] = set()

    def __enter__(self) -> None:
        super().__enter__()
        if self._depth == 1 and self._registered:
            self._replaced = {name: registry[name] for name in self._registered if name in registry}
            registry.update(self._registered)

    def __exit__(self, *_: object) -> None:
        if self._depth == 1 and self._registered:
            for name in self._private:
                registry.pop(name, None)
            registry.update(self._replaced)
        super().__exit__()

    def make_env(self, function: str, env_id: str) -> gymnasium.Env:
        """It is called inside `with`."""
        before = dict(registry)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*Overriding environment")
                factory = self.load(function)
                with blaming([self.path]):
                    return _made_by(factory, env_id)
        finally:
            new = {name: spec for name, spec in registry.items() if spec is not before.get(name)}
            self._replaced |= {name: before[name] for name in (new.keys() & before) - self._registered.keys()}
            self._registered |= new
            self._private |= {name for name, spec in new.items() if not self._is_from_library(spec)}

    def _is_from_library(self, spec: Any) -> bool:
        """A library registers its environments only once, so they have to stay."""
        module = defining_module(spec)
        return module != self.name and module.partition(".")[0] not in {*self.neighbours, *self.modules}


@lru_cache(maxsize=16)
def _shared_program(path: Path, identity: str) -> _EnvProgram:
    return _EnvProgram(path)


@dataclass(frozen=True, eq=False)
class EnvFactory(UsersEnv):
    """FILE.py:make_env. Each copy runs the file anew, unless the trial shows that they can share one run."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not is_factory(text):
            return None
        reference, options = split_options(text)
        path, function = split_reference(reference)
        return cls(with_options(f"{path}:{function}", options))

    @cached_property
    def _reference(self) -> tuple[Path, str]:
        return split_reference(split_options(self.env_id)[0])

    @property
    def name(self) -> str:
        return f"{self._reference[0].name}:{self._reference[1]}"

    def _code(self) -> tuple[object, set[Path]]:
        path, function = self._reference
        return function, program_files([path], path.parent)

    def _make_in(self, program: _EnvProgram) -> gymnasium.Env:
        function, files = self._reference[1], self._code()[1]
        return Isolated(
            self.name, lambda: program.make_env(function, self.env_id), program, _import_random(files)
        )

    def _make(self) -> gymnasium.Env:
        path = self._reference[0]
        if (
            "_trial" in vars(self)
            and self._trial.behaviour.responses
            and not self._trial.behaviour.shares_state
        ):
            with suppress(SharedState):
                return self._make_in(_shared_program(path, self.identity))
        return self._make_in(_EnvProgram(path))

    def _observe(self, read: list[set[Path]]) -> Behaviour:
        programs = []

        def make_alone() -> gymnasium.Env:
            programs.append(program := _EnvProgram(self._reference[0]))
            read.append(set())
            with files_read(read[-1]):
                env = self._make_in(program)
            read[-1] |= program.files
            return env

        return observe(make_alone, lambda: self._make_in(programs[0]))


@dataclass(frozen=True, eq=False)
class PackageEnv(UsersEnv):
    """One in Gymnasium's registry whose code is not of a family that probe knows, as with PACKAGE:ID."""

    family = GymnasiumTask.family

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not users_modules(split_flavour(text)[0]):
            return None
        task = GymnasiumTask.parse(text)
        return cls(task.id) if task else None

    @cached_property
    def _files(self) -> set[Path]:
        return set[Path]().union(*map(module_files, users_modules(self.env_id)))

    def _code(self) -> tuple[object, set[Path]]:
        code = ObjectCode(registered(self.env_id))
        return code.digest, code.files | self._files

    @cached_property
    def _imports_random(self) -> bool:
        return ObjectCode(registered(self.env_id)).uses_random or _import_random(self._files)

    def _make(self) -> gymnasium.Env:
        return Isolated(self.name, lambda: start(self.env_id), None, self._imports_random)


@dataclass(frozen=True, eq=False)
class GivenEnv(UsersEnv):
    """An environment or its factory, given in Python. Each use gets a copy, so the original is untouched.

    Its ID holds a digest of its code and values. Only the process that was given the object can read that ID,
    but the task itself can be sent to any.
    """

    pickled: bytes = field(repr=False)
    files: frozenset[Path] = field(repr=False)
    imports_random: bool = field(repr=False)

    @classmethod
    def of(cls, given: gymnasium.Env | Callable[..., gymnasium.Env]) -> "GivenEnv":
        named = type(given.unwrapped) if isinstance(given, gymnasium.Env) else given
        try:
            pickled = cloudpickle.dumps(given)
        except Exception as error:
            raise ProbeError(
                f"The environment cannot be copied ({error}). Give a function that makes it instead."
            ) from error
        code = ObjectCode(given)
        name = re.sub(r"\W", "", getattr(named, "__name__", "env"))
        env_id = f"python/{name}@{digest([code.digest, sorted(map(file_digest, code.files))])[:12]}"
        task = cls(env_id, pickled, frozenset(code.files), code.uses_random or _import_random(code.files))
        _given_here[env_id] = task
        return task

    @classmethod
    def parse(cls, text: str) -> "GivenEnv | None":
        name = split_options(text)[0]
        if not _GIVEN.fullmatch(name):
            return None
        if name not in _given_here:
            raise ProbeError(f"{name} was given as an object in Python. Give that object again.")
        given = _given_here[name]
        return given if text == name else cls(text, given.pickled, given.files, given.imports_random)

    def _code(self) -> tuple[object, set[Path]]:
        return split_options(self.env_id)[0], set(self.files)

    def _make(self) -> gymnasium.Env:
        def make() -> gymnasium.Env:
            given = pickle.loads(self.pickled)
            return _made_by((lambda: given) if isinstance(given, gymnasium.Env) else given, self.env_id)

        return Isolated(self.name, make, None, self.imports_random)
