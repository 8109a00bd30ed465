"""The same task with changed observations, written ID+shift=NAME:AMOUNT. They keep their space."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image

from probe.errors import ProbeError, unknown
from probe.tasks.layouts import LayoutSet
from probe.tasks.minigrid import MiniGridTask
from probe.tasks.names import split_options, with_options
from probe.tasks.task import DerivedTask, Task, TaskTable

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


class Kind(NamedTuple):
    """One way to shift observations.

    Attributes:
        needs: What it applies to, in words.
        fits: Whether a task, without its variants, is of that sort.
        least, most: The range of its amount.
        usual: The amounts that `shifts_of` takes.
        change: From an observation, the amount, the looks and what `draw` gave, to the new observation.
        draw: Gives an episode's chance, from the looks and a generator. It is None if there is no chance.
    """

    needs: str
    fits: Callable[[Task], bool]
    least: float
    most: float
    usual: tuple[float, ...]
    change: Callable[[np.ndarray, float, Looks, Any], np.ndarray] | None
    draw: Callable[[Looks, np.random.Generator], Any] | None = None


def _is_picture(task: Task) -> bool:
    return looks_of(task).is_picture


def _is_rgb(task: Task) -> bool:
    looks, frames = looks_of(task), split_options(task.id)[1].get("frame_stack", 1)
    return looks.is_picture and looks.as_grid(looks.low).shape[2] == 3 * frames


def _each_step(looks: Looks, random: np.random.Generator) -> np.random.Generator:
    return random


SHIFTS = {
    "noise": Kind("anything", lambda _: True, 0, 1, (0.03, 0.1, 0.3), noise, _each_step),
    "dropout": Kind("anything", lambda _: True, 0, 1, (0.03, 0.1, 0.3), dropout, _each_step),
    "brightness": Kind("pictures", _is_picture, -1, 1, (0.1, 0.2, 0.4), brightness),
    "colour": Kind("RGB pictures", _is_rgb, 0, 1, (0.05, 0.15, 0.5), colour),
    "translation": Kind(
        "pictures or grids", lambda task: looks_of(task).is_grid, 0, 1, (0.05, 0.25), translation
    ),
    "background": Kind("pictures", _is_picture, 0, 1, (0.1, 0.3, 1), background, scenery),
    "recolour": Kind("MiniGrid", lambda task: isinstance(task, MiniGridTask), 0, 5, (1, 3), None),
}


class Shift(NamedTuple):
    """One of `SHIFTS`, with its amount."""

    name: str
    amount: float

    def __str__(self) -> str:
        return f"{self.name}:{self.amount:.12g}"

    @classmethod
    def parse(cls, text: str) -> "Shift":
        name, _, written = (part.strip() for part in text.lower().partition(":"))
        if name not in SHIFTS:
            raise unknown("shift", name, SHIFTS)
        kind = SHIFTS[name]
        with suppress(ValueError):
            amount = float(written)
            if kind.least <= amount <= kind.most and (kind.change or amount.is_integer()):
                return cls(name, amount + 0.0)  # which drops the sign of −0
        raise ProbeError(
            f"Cannot read the shift {text!r}. Its amount is a {'' if kind.change else 'whole '}number from "
            f"{kind.least} to {kind.most}, as in +shift={name}:{kind.usual[0]}."
        )

    def apply(self, observation: Any, looks: Looks, drawn: Any = None) -> np.ndarray:
        change, observation = SHIFTS[self.name].change, np.asarray(observation)
        assert change
        return looks.fitted(np.asarray(change(observation, self.amount, looks, drawn)), observation.dtype)


class _ShiftedEnv(gymnasium.ObservationWrapper):
    """Its chance follows the seed of `reset`, and leaves the environment's own alone."""

    def __init__(self, env: gymnasium.Env, shift: Shift, looks: Looks) -> None:
        super().__init__(env)
        self._shift, self._looks, self._random, self._drawn = shift, looks, np.random.default_rng(), None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._random = np.random.default_rng([seed, 2])
        if draw := SHIFTS[self._shift.name].draw:
            self._drawn = draw(self._looks, self._random.spawn(1)[0])
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        return self._shift.apply(observation, self._looks, self._drawn)[()]


@dataclass(frozen=True)
class Shifted(DerivedTask):
    """`task` as it looks under `shift`. Its states, rewards and spaces are the same."""

    shift: Shift

    def __post_init__(self) -> None:
        kind = SHIFTS[self.shift.name]
        if not kind.fits(self.task.base):
            usable = ", ".join(name for name, other in SHIFTS.items() if other.fits(self.task.base))
            raise ProbeError(
                f"The shift {self.shift.name} is for {kind.needs}, and so not for {self.task.id}. "
                f"That takes {usable}."
            )

    @property
    def id(self) -> str:
        return with_options(self.task.id, {"shift": str(self.shift)})

    @property
    def identity(self) -> str:
        return self.id if self.task.identity == self.task.id else f"{self.task.identity}+shift={self.shift}"

    @property
    def base(self) -> Self:
        """It keeps the shift, so that its scores are never pooled with those of the plain environment."""
        return replace(self, task=self.task.base)

    @property
    def distance(self) -> int | None:
        return self.task.distance

    def _recoloured(self) -> Task:
        """MiniGrid changes the things themselves, so that each of its wrappers shows them anew."""
        task: Any = self.task
        if isinstance(task, LayoutSet):
            return replace(task, task=replace(task.task, colour_steps=int(self.shift.amount)))  # type: ignore[type-var]
        return replace(task, colour_steps=int(self.shift.amount))

    def make_env(self) -> gymnasium.Env:
        if not SHIFTS[self.shift.name].change:
            return self._recoloured().make_env()
        looks = looks_of(self.task.base)
        return _ShiftedEnv(self.task.make_env(), self.shift, looks)

    def table_or_reason(self) -> TaskTable | str | None:
        return _listed(self)


@lru_cache(maxsize=4)
def _listed(task: Shifted) -> TaskTable | str | None:
    kind = SHIFTS[task.shift.name]
    if not kind.change:
        return task._recoloured().table_or_reason()
    if kind.draw:  # it is said only of a family that has tables
        return f"its {task.shift.name} is drawn by chance" if task.task.base.table_or_reason() else None
    table = task.task.table_or_reason()
    if not isinstance(table, TaskTable):
        return table
    looks = looks_of(task.task.base)
    return replace(table, observations=np.stack([task.shift.apply(one, looks) for one in table.observations]))


def shift_of(task: Task) -> tuple[Task, Shift | None]:
    """The task without its shift, and that shift."""
    return (task.task, task.shift) if isinstance(task, Shifted) else (task, None)


def is_set_of_rooms(task: Task) -> bool:
    """Whether it draws one of several MiniGrid layouts in each episode, with a shift or without."""
    return task.family == MiniGridTask.family and isinstance(shift_of(task)[0], LayoutSet)


def shifts_of(task: Task) -> list[Task]:
    """The task under each shift that applies to it, at that shift's usual amounts. They replace its own."""
    plain = shift_of(task)[0]
    usable = {name: kind for name, kind in SHIFTS.items() if kind.fits(plain.base)}
    return [Shifted(plain, Shift(name, amount)) for name, kind in usable.items() for amount in kind.usual]
