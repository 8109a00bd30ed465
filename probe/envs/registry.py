"""Any Gymnasium environment by its ID, with Atari's frames prepared."""

import difflib
import importlib
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

import gymnasium
from gymnasium import spaces

from probe.envs.maze_env import register_maze
from probe.envs.names import short_name, split_flavour, with_flavour
from probe.errors import ProbeError

_INSTALL_ATARI = 'Atari needs an extra. In the probe folder, run: pip install ".[atari]"'


def _spec(env_id: str) -> gymnasium.envs.registration.EnvSpec:
    """`package:ID` imports the package first, as in Gymnasium."""
    register_maze()
    module, _, name = split_flavour(env_id)[0].rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ProbeError(f"Cannot import {module} for {name}: {error}.") from error
    if name not in gymnasium.registry:
        with suppress(ImportError):
            import ale_py

            ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    if (name.startswith("ALE/") or "NoFrameskip" in name) and "ALE/Pong-v5" not in gymnasium.registry:
        raise ProbeError(_INSTALL_ATARI)
    same_game = [one for one in gymnasium.registry if short_name(one) == short_name(name)]
    nearest = same_game[-3:] or difflib.get_close_matches(name, gymnasium.registry, n=3)
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    raise ProbeError(f"Unknown environment {name!r}.{hint} One from another package is named PACKAGE:ID.")


def is_atari(env_id: str) -> bool:
    return "ale_py" in str(_spec(env_id).entry_point)


@cache
def _flavours(plain_id: str) -> dict[str, list[int]]:
    """The first of each is the game's default."""
    with gymnasium.make(_spec(plain_id)) as env:
        emulator: Any = env.unwrapped
        modes, difficulties = emulator.ale.getAvailableModes(), emulator.ale.getAvailableDifficulties()
    return {"mode": modes, "difficulty": difficulties}


def _check_flavour(env_id: str) -> None:
    """The emulator would refuse a wrong one without naming the right ones."""
    plain, flavour = split_flavour(env_id)
    for name, number in flavour.items():
        if number not in (offered := _flavours(plain)[name]):
            raise ProbeError(f"{plain} has no {name} {number}. Valid: {', '.join(map(str, offered))}.")


def shortest_id(env_id: str) -> str:
    """Without a mode or difficulty that is the default, so that one game has one name."""
    plain, flavour = split_flavour(env_id.strip())
    if flavour and is_atari(plain):
        flavour = {name: n for name, n in flavour.items() if n != _flavours(plain)[name][0]}
    return with_flavour(plain, **flavour)


def make_env(env_id: str, frames: str | None = None, **settings: Any) -> gymnasium.Env:
    """`frames` is for Atari, whose ID still decides whether actions stick."""
    spec, flavour = _spec(env_id), split_flavour(env_id)[1]
    if atari := is_atari(env_id):
        try:
            from probe.envs.atari import AtariFrames
        except ImportError as error:
            raise ProbeError(_INSTALL_ATARI) from error
        settings |= {"frameskip": 1, "obs_type": "rgb" if frames == "rgb" else "grayscale"}
    elif flavour:
        raise ProbeError(f"{spec.id} has no modes or difficulties. Only Atari games do.")
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            _check_flavour(env_id)
            settings |= flavour
            env = gymnasium.make(spec, **settings)
    except ProbeError:
        raise
    except Exception as error:  # such as a missing simulator
        raise ProbeError(f"Cannot start {env_id}: {error}") from error
    for kind, space in (("observations", env.observation_space), ("actions", env.action_space)):
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete):
            env.close()
            raise ProbeError(
                f"{env_id} has {type(space).__name__} {kind}, and not one array. Register a wrapped version, "
                "such as with FlattenObservation, and name it as PACKAGE:ID."
            )
    return AtariFrames(env, frames or "deepmind") if atari else env
