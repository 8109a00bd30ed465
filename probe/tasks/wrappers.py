"""Wrappers for any environment: parts of a dict observation, a stack of frames, and the simulator's state."""

import math
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation

from probe.errors import ProbeError
from probe.tasks.names import WRAPPER_OPTIONS

MOST_FRAMES = 64
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete


def checked_frame_count(count: object) -> int:
    if not isinstance(count, int) or not 1 <= count <= MOST_FRAMES:
        raise ProbeError(f"A frame stack has from 1 to {MOST_FRAMES} frames, and not {count!r}.")
    return count


def stack_layout(shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """The shape that a frame has in a stack, and the axis along which frames are joined."""
    channels_last = len(shape) == 3 and (shape[-1] < shape[0] or shape[-1] == 3)
    return (1, *shape) if len(shape) in (0, 2) else shape, -1 if channels_last else 0


class FrameStack(gymnasium.Wrapper):
    """The last `count` observations, oldest first, joined as Stable-Baselines3's VecFrameStack joins them.

    Vectors go end to end, and images are joined along their channels, which are their short end. An image
    with no channels gets a first axis. Zeros stand for the frames before an episode's first.
    """

    def __init__(self, env: gymnasium.Env, count: int) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Box):
            raise ProbeError(f"Frames can be stacked only if they are arrays, and these are {space}.")
        self._shape, self._axis = stack_layout(space.shape)
        self._blank = [np.zeros(self._shape, space.dtype)] * count
        self._frames = self._blank
        low = np.concatenate([np.minimum(space.low, 0).reshape(self._shape)] * count, self._axis)
        high = np.concatenate([np.maximum(space.high, 0).reshape(self._shape)] * count, self._axis)
        self.observation_space = spaces.Box(low, high, dtype=space.dtype.type)

    def _push(self, observation: Any) -> np.ndarray:
        frame = np.array(observation, self.observation_space.dtype).reshape(self._shape)
        self._frames = [*self._frames[1:], frame]
        return np.concatenate(self._frames, self._axis)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._frames = self._blank
        return self._push(observation), info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._push(observation), reward, terminated, truncated, info


def own_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are the environment's own keyword arguments."""
    return {name: value for name, value in options.items() if name not in WRAPPER_OPTIONS}


class _FromParts(TransformObservation):
    """It keeps the latest dict observation as `parts`, for a head that takes some of them as they are."""

    parts: Mapping[str, Any] = {}

    def observation(self, observation: Any) -> Any:
        self.parts = observation
        return super().observation(observation)


def _with_parts(env: gymnasium.Env, name: str, key: str | None) -> gymnasium.Env:
    space = env.observation_space
    if not isinstance(space, spaces.Dict):
        if key is not None:
            raise ProbeError(f"The observations of {name} are not dicts, so they have no key {key!r}.")
        return env
    chosen = str(WRAPPER_OPTIONS["observation_key"] if key is None else key).split(",")
    usable = [part for part in space if isinstance(space[part], _ARRAYS)]
    for part in chosen:
        if part not in usable:
            raise ProbeError(
                f"{name} has Dict observations with no array {part!r}. Choose one with --observation-key: "
                f"{', '.join(usable) or 'it has none'}. Several, with commas between, are joined."
            )
    if len(chosen) == 1:
        return _FromParts(env, lambda parts: parts[chosen[0]], space[chosen[0]])
    width = sum(math.prod(space[part].shape or ()) for part in chosen)
    return _FromParts(
        env,
        lambda parts: np.concatenate([np.ravel(parts[part]) for part in chosen], dtype=np.float32),
        spaces.Box(-np.inf, np.inf, (width,), np.float32),
    )


def _from_zero(space: gymnasium.Space) -> gymnasium.Space | None:
    """The space counted from 0, if it is a discrete one that starts elsewhere."""
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(space.n)
    if isinstance(space, spaces.MultiDiscrete) and space.start.any():
        return spaces.MultiDiscrete(space.nvec)
    return None


def _counted_from_zero(env: gymnasium.Env) -> gymnasium.Env:
    observations: Any = env.observation_space
    actions: Any = env.action_space
    if (space := _from_zero(observations)) is not None:
        env = TransformObservation(env, lambda observation: observation - observations.start, space)
    if (space := _from_zero(actions)) is not None:
        env = TransformAction(env, lambda action: (action + actions.start).astype(actions.dtype), space)
    return env


def with_array_observations(env: gymnasium.Env, name: str, options: Mapping[str, Any]) -> gymnasium.Env:
    """`env` under the options of its ID, with discrete spaces that start at 0. It is closed if refused."""
    try:
        wrapped = _counted_from_zero(_with_parts(env, name, options.get("observation_key")))
        for kind, space in (("observations", wrapped.observation_space), ("actions", wrapped.action_space)):
            if not isinstance(space, _ARRAYS):
                raise ProbeError(
                    f"{name} has {type(space).__name__} {kind}, and not one array. Wrap it in a function, "
                    "such as with FlattenObservation, and name that as FILE.py:make_env."
                )
        frames = checked_frame_count(options.get("frame_stack", 1))
        return FrameStack(wrapped, frames) if frames > 1 else wrapped
    except ProbeError:
        env.close()
        raise


def _state_of(simulator: Any) -> dict[str, Any]:
    """The maze gives its `row` and `col` itself."""
    if hasattr(simulator, "ale"):
        return {"ram": simulator.ale.getRAM()}
    if all(hasattr(simulator, name) for name in ("agent_pos", "agent_dir", "carrying")):  # MiniGrid
        col, row = map(int, simulator.agent_pos)
        carrying = simulator.carrying is not None
        return {"row": row, "col": col, "direction": int(simulator.agent_dir), "carrying": carrying}
    return {}


class WithStateVariables(gymnasium.Wrapper):
    """Adds to `info` Atari's 128 bytes of RAM, or the place, direction and load of MiniGrid's agent."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, _state_of(self.unwrapped) | info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, _state_of(self.unwrapped) | info
