"""The same task with changed observations, written ID+shift=NAME:AMOUNT."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from probe.errors import ProbeError, unknown
from probe.tasks import observation_changes as changes
from probe.tasks.derived import DerivedTask
from probe.tasks.layouts import LayoutSet
from probe.tasks.minigrid import MiniGridTask
from probe.tasks.names import split_options, split_shift, with_options
from probe.tasks.observation_changes import Looks, looks_of
from probe.tasks.task import Task, TaskTable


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
    "noise": Kind("anything", lambda _: True, 0, 1, (0.03, 0.1, 0.3), changes.noise, _each_step),
    "dropout": Kind("anything", lambda _: True, 0, 1, (0.03, 0.1, 0.3), changes.dropout, _each_step),
    "brightness": Kind("pictures", _is_picture, -1, 1, (0.1, 0.2, 0.4), changes.brightness),
    "colour": Kind("RGB pictures", _is_rgb, 0, 1, (0.05, 0.15, 0.5), changes.colour),
    "translation": Kind(
        "pictures or grids", lambda task: looks_of(task).is_grid, 0, 1, (0.05, 0.25), changes.translation
    ),
    "background": Kind("pictures", _is_picture, 0, 1, (0.1, 0.3, 1), changes.background, changes.scenery),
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

    @classmethod
    def parse(cls, text: str) -> Self | None:
        plain, written = split_shift(text)
        if written is None:
            return None
        shift = Shift.parse(written)
        return cls(cls.find(plain), shift)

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

    def listed(self) -> TaskTable | str | None:
        return _listed(self)


@lru_cache(maxsize=4)
def _listed(task: Shifted) -> TaskTable | str | None:
    kind = SHIFTS[task.shift.name]
    if not kind.change:
        return task._recoloured().table() or task._recoloured().why_no_table()
    if kind.draw:  # it is said only of a family that has tables
        has_tables = task.task.base.why_no_table() or task.task.base.table()
        return f"its {task.shift.name} is drawn by chance" if has_tables else None
    if not (table := task.task.table()):
        return task.task.why_no_table()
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
