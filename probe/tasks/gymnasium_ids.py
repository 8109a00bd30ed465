"""Any environment in Gymnasium's registry."""

import difflib
import importlib
import sys
import warnings
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec

from probe.errors import ProbeError
from probe.tasks.maze_env import register_maze
from probe.tasks.names import short_name, split_flavour, split_options
from probe.tasks.task import NamedTask
from probe.tasks.wrappers import own_arguments, with_array_observations


def install_advice(what: str, extra: str) -> str:
    return f'{what} needs an extra. In the probe folder, run: pip install ".[{extra}]"'


INSTALL_ATARI = install_advice("Atari", "atari")
_KNOWN_PACKAGES = {"ale_py", "gymnasium", "minatar", "minigrid", "probe"}


def registered(env_id: str) -> EnvSpec:
    """`package:ID` imports the package first, as in Gymnasium."""
    register_maze()
    module, _, name = split_options(env_id)[0].rpartition(":")
    if module:
        try:
            with redirect_stdout(sys.stderr):
                importlib.import_module(module)
        except (ImportError, TypeError) as error:  # a TypeError, if the name starts with a dot
            raise ProbeError(f"Cannot import {module} for {name}: {error}.") from error
        except (Exception, SystemExit) as error:
            raise ProbeError(f"Importing {module} for {name} raised {error!r}.") from error
    if name not in gymnasium.registry:
        with suppress(ImportError):
            import ale_py

            ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    if (name.startswith("ALE/") or "NoFrameskip" in name) and "ALE/Pong-v5" not in gymnasium.registry:
        raise ProbeError(INSTALL_ATARI)
    same_game = [one for one in gymnasium.registry if short_name(one) == short_name(name)]
    nearest = same_game[-3:] or difflib.get_close_matches(name, gymnasium.registry, n=3)
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    raise ProbeError(f"Unknown environment {name!r}.{hint} One from another package is named PACKAGE:ID.")


def defining_module(spec: EnvSpec) -> str:
    entry = spec.entry_point
    return entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")


def users_modules(env_id: str) -> list[str]:
    """The modules that register and define it, without those of the families that probe knows."""
    modules = [split_options(env_id)[0].rpartition(":")[0], defining_module(registered(env_id))]
    theirs = [name for name in modules if name and name.partition(".")[0] not in _KNOWN_PACKAGES]
    for name in theirs:
        with suppress(Exception), redirect_stdout(sys.stderr):  # which making the environment reports
            importlib.import_module(name)
    return theirs


def make_registered(env_id: str, **settings: Any) -> gymnasium.Env:
    """Gymnasium's own environment. It takes the ID's keyword arguments, and `settings`."""
    spec, arguments = registered(env_id), own_arguments(split_options(env_id)[1])
    fixed = sorted(arguments.keys() & settings.keys())
    if fixed:
        raise ProbeError(f"The argument {fixed[0]} of {spec.id} cannot be changed.")
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return gymnasium.make(spec, **arguments, **settings)
    except ProbeError:
        raise
    except Exception as error:  # such as a missing simulator
        raise ProbeError(f"Cannot start {env_id}: {error}") from error


def start(env_id: str, **settings: Any) -> gymnasium.Env:
    name, options = split_options(env_id)
    return with_array_observations(make_registered(env_id, **settings), name, options)


@dataclass(frozen=True)
class GymnasiumTask(NamedTask):
    family = "gymnasium"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """It takes any name, and so refuses those that Gymnasium does not know."""
        plain, flavour = split_flavour(text)
        spec = registered(plain)
        if flavour:
            raise ProbeError(f"{spec.id} has no modes or difficulties. Only Atari games do.")
        return cls(plain)

    def make_env(self) -> gymnasium.Env:
        return start(self.env_id)
