"""The changes that a shift makes to observations. Each keeps their shape, type and bounds."""

from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from gymnasium import spaces
from PIL import Image

from probe.tasks.task import Task

_SURVEYED_STEPS, _MOST_SURVEYED_VALUES = 1000, 1 << 22
_LEAST_SIDE = 5
_HIGHEST_CODE = 32  # whole numbers that stay below this are codes for things, and not amounts
_BLOBS = 4  # along each side of a background

Random = np.random.Generator


@dataclass(frozen=True)
class Looks:
    """What a task's observations are like, from its space and from random play.

    Attributes:
        low, high: The bounds of each value.
        are_codes: Whether the values stand for things, as in MiniGrid and MinAtar.
        is_grid: Whether an observation has rows and columns.
        channels_first: Whether a grid's channels are its first axis.
        unit: The size that amounts are shares of: a picture's range, or else each value's standard deviation.
        backdrop: (channels,), a picture's commonest colour.
    """

    low: np.ndarray
    high: np.ndarray
    are_codes: bool
    is_grid: bool
    channels_first: bool
    unit: np.ndarray
    backdrop: np.ndarray | None

    @property
    def is_picture(self) -> bool:
        return self.backdrop is not None

    def as_grid(self, observation: np.ndarray) -> np.ndarray:
        return _as_grid(observation, self.channels_first)

    def from_grid(self, grid: np.ndarray) -> np.ndarray:
        return (np.moveaxis(grid, -1, 0) if self.channels_first else grid).reshape(self.low.shape)

    def fitted(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if dtype.kind != "f" and values.dtype.kind == "f":
            values = np.rint(values)
        return np.minimum(np.maximum(values, self.low), self.high).astype(dtype)


def _as_grid(observation: np.ndarray, channels_first: bool) -> np.ndarray:
    """(rows, columns, channels)."""
    return np.moveaxis(observation, 0, -1) if channels_first else np.atleast_3d(observation)


def _bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    counts = space.nvec if isinstance(space, spaces.MultiDiscrete) else np.full(space.shape or (), 2)
    counts = np.asarray(space.n) if isinstance(space, spaces.Discrete) else counts
    return np.zeros_like(counts), np.asarray(counts - 1)


@lru_cache(maxsize=16)
def looks_of(task: Task) -> Looks:
    with closing(task.make_env()) as env:
        space, (low, high) = env.observation_space, _bounds(env.observation_space)
        env.action_space.seed(0)
        rows = [np.array(env.reset(seed=0)[0])]
        for _ in range(min(_SURVEYED_STEPS, _MOST_SURVEYED_VALUES // low.size)):
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            rows.append(np.array(env.reset()[0] if terminated or truncated else observation))
    seen, shape, is_box = np.stack(rows), low.shape, isinstance(space, spaces.Box)
    first = len(shape) == 3 and not (shape[2] < shape[0] or shape[2] == 3) and shape[0] != shape[1]
    is_grid = len(shape) in (2, 3) and min(_as_grid(low, first).shape[:2]) >= _LEAST_SIDE
    are_codes = not is_box or (seen.dtype.kind != "f" and seen.min() >= 0 and seen.max() < _HIGHEST_CODE)
    unit, backdrop = seen.std(axis=0, dtype=float), None
    if is_grid and not are_codes:
        bounded = np.isfinite([low, high]).all()
        unit = np.asarray(float(high.max()) - float(low.min()) if bounded else np.ptp(seen))
        pixels = _as_grid(rows[-1], first)
        colours, counts = np.unique(pixels.reshape(-1, pixels.shape[2]), axis=0, return_counts=True)
        backdrop = colours[counts.argmax()]
    elif are_codes:  # for these it is the highest code in use
        axes = (0, 2, 3) if first else (0, 1, 2) if is_grid else (0,)
        in_use = np.broadcast_to(seen.max(axis=axes, keepdims=True)[0], shape)
        unit = np.minimum(np.maximum(in_use, 1), high).astype(int) if is_box else high
    return Looks(low, high, bool(are_codes), is_grid, first, unit, backdrop)


def noise(observation: np.ndarray, amount: float, looks: Looks, random: Random) -> np.ndarray:
    if looks.are_codes:
        is_replaced = random.random(observation.shape) < amount
        return np.where(is_replaced, random.integers(looks.unit + 1), observation)
    return observation + amount * looks.unit * random.standard_normal(observation.shape, np.float32)


def dropout(observation: np.ndarray, amount: float, looks: Looks, random: Random) -> np.ndarray:
    return observation * (random.random(observation.shape, np.float32) >= amount)


def brightness(observation: np.ndarray, amount: float, looks: Looks, random: Random) -> np.ndarray:
    return observation + amount * looks.unit


def colour(observation: np.ndarray, amount: float, looks: Looks, random: Random) -> np.ndarray:
    """Each colour turned about the greys by `amount` of a full turn. A third takes red to green."""
    angle, grid = 2 * np.pi * amount, looks.as_grid(observation)
    across = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]]) / np.sqrt(3)
    turn = np.cos(angle) * np.eye(3) + (1 - np.cos(angle)) / 3 + np.sin(angle) * across
    return looks.from_grid((grid.reshape(-1, 3) @ turn).reshape(grid.shape))


def translation(observation: np.ndarray, amount: float, looks: Looks, random: Random) -> np.ndarray:
    grid = looks.as_grid(observation)
    rows, columns = grid.shape[:2]
    down, right = (max(round(amount * side), amount > 0) for side in (rows, columns))
    moved = np.zeros_like(grid) if looks.backdrop is None else np.full_like(grid, looks.backdrop)
    moved[down:, right:] = grid[: rows - down, : columns - right]
    return looks.from_grid(moved)


def scenery(looks: Looks, random: Random) -> np.ndarray:
    """Soft blobs of random colours, (rows, columns, channels). Stacked frames all get the same."""
    rows, columns, channels = looks.as_grid(looks.low).shape
    coarse = random.random((1 if channels % 3 else 3, _BLOBS, _BLOBS), np.float32)
    planes = [Image.fromarray(one).resize((columns, rows), Image.Resampling.BILINEAR) for one in coarse]
    darkest = looks.low.min() if np.isfinite(looks.low).all() else 0
    return darkest + looks.unit * np.tile(
        np.dstack([np.asarray(one) for one in planes]), channels // len(planes)
    )


def background(observation: np.ndarray, amount: float, looks: Looks, behind: np.ndarray) -> np.ndarray:
    grid = looks.as_grid(observation)
    is_empty = (grid == looks.backdrop).all(axis=-1, keepdims=True)
    return looks.from_grid(np.where(is_empty, (1 - amount) * grid + amount * behind, grid))
