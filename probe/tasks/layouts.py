"""A set of layouts as one task, written ID@0-15. A layout is what one seed makes of an environment."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any

import gymnasium
import numpy as np

from probe.errors import ProbeError
from probe.seeds import parse_seeds
from probe.tasks.goals import Goal
from probe.tasks.identity import responses_from
from probe.tasks.minigrid import MiniGridTask, list_layout
from probe.tasks.minigrid_tables import Listing
from probe.tasks.names import split_options, with_options
from probe.tasks.task import DerivedTask, Task, TaskTable

MOST_STATES, _MOST_BYTES = 1_000_000, 1 << 29
_WALKS = 4


class DrawnLayout(gymnasium.Wrapper):
    """Resets with one of `layouts` as the seed. The caller's seed decides which.

    With `own_chance`, what happens by chance after the reset follows the caller's seed too.
    """

    def __init__(self, env: gymnasium.Env, layouts: Sequence[int], own_chance: bool) -> None:
        super().__init__(env)
        self._layouts, self._own_chance, self._random = layouts, own_chance, np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._random = np.random.default_rng([seed, 1])
        layout = self._layouts[int(self._random.integers(len(self._layouts)))]
        start = self.env.reset(seed=layout, options=options)
        if self._own_chance:
            self.unwrapped.np_random = self._random.spawn(1)[0]
        return start


@dataclass(frozen=True)
class LayoutSet(DerivedTask):
    """Each episode of `task` has one of `layouts`, drawn uniformly."""

    layouts: tuple[int, ...]

    @classmethod
    def of(cls, task: Task, layouts: Any) -> Task:
        """`layouts` are written as seeds are. One layout of MiniGrid is that family's own task."""
        numbers = parse_seeds(layouts)
        if isinstance(task, MiniGridTask):
            if task.layout is not None:
                raise ProbeError(f"{task.id} has one layout, and cannot have a set. Leave out its goal.")
            if len(numbers) == 1:
                return replace(task, layout=numbers[0])
        return cls(task, numbers)

    def _written(self) -> str:
        """As ranges. The maze writes even one layout so, since its `@3,4` is a goal."""
        spans = [
            [one for _, one in run] for _, run in groupby(enumerate(self.layouts), lambda p: p[1] - p[0])
        ]
        always = isinstance(self.task, Goal)
        return ",".join(f"{span[0]}-{span[-1]}" if always or span[1:] else str(span[0]) for span in spans)

    @property
    def id(self) -> str:
        name, options = split_options(self.task.id)
        return with_options(f"{name}@{self._written()}", options)

    @property
    def identity(self) -> str:
        return self.id if self.task.identity == self.task.id else f"{self.task.identity}@{self._written()}"

    @property
    def base(self) -> Task:
        return self.task.base

    def make_env(self) -> gymnasium.Env:
        return DrawnLayout(self.task.make_env(), self.layouts, isinstance(self.task, MiniGridTask))

    def table_or_reason(self) -> TaskTable | str | None:
        return _listed(self)


@lru_cache(maxsize=4)
def _listed(task: LayoutSet) -> TaskTable | str | None:
    if isinstance(task.task, MiniGridTask):
        return _joined(task.task, task.layouts)
    table = task.task.table_or_reason()
    if not isinstance(table, TaskTable):
        return table
    if table.probabilities.max(axis=2).min() < 1:
        return "its seeds also fix what happens by chance"
    possible, starts = np.flatnonzero(table.starts), np.zeros(len(table.starts))
    views = table.observations[possible].reshape(len(possible), -1)
    with closing(task.task.make_env()) as env:
        for layout in task.layouts:
            alike = possible[(views == np.ravel(env.reset(seed=layout)[0])).all(axis=1)]
            if len(alike) != 1:
                return "its starting states look alike"
            starts[alike] += 1 / len(task.layouts)
    return replace(table, starts=starts)


def _joined(room: MiniGridTask, layouts: Sequence[int]) -> TaskTable | str | None:
    """The layouts' tables side by side. Layouts that are equal are listed once, and weigh more."""
    equal: dict[str, list[int]] = {}
    for layout, fingerprint in fingerprints(room, layouts).items():
        equal.setdefault(fingerprint, []).append(layout)
    tables: list[TaskTable] = []
    listing = Listing()
    for first, *others in equal.values():
        if isinstance(table := list_layout(replace(room, layout=first), listing), str):
            return table
        tables.append(replace(table, starts=table.starts * (1 + len(others)) / len(layouts)))
        # Judged by those so far, so that a set which is far too large is not listed first.
        states, size = np.mean([(len(one.starts), one.observations.nbytes) for one in tables], axis=0)
        if states * len(equal) > MOST_STATES or size * len(equal) > _MOST_BYTES:
            return "its layouts have too many states together"
        if table.time_limit != tables[0].time_limit:
            return "its layouts differ in their time limits"
    arrays: dict[str, Any] = {
        name: np.concatenate([vars(one)[name] for one in tables]) for name in tables[0].arrays()
    }
    return replace(tables[0], **arrays)


def _room_state(room: Any) -> bytes:
    """All of a MiniGrid room, seen or not. Boxes' contents are not in the grid's encoding."""
    inside = [thing.contains.encode() for thing in room.grid.grid if thing and thing.contains]
    place = tuple(map(int, room.agent_pos)), int(room.agent_dir)
    return room.grid.encode().tobytes() + repr((room.width, place, room.mission, inside)).encode()


def fingerprints(task: Task, layouts: Sequence[int]) -> dict[int, str]:
    """A digest for each layout, which equal ones share: of MiniGrid's room, or else of some short walks."""
    found = {}
    with closing(task.make_env()) as env:
        for layout in layouts:
            if isinstance(task, MiniGridTask):
                env.reset(seed=layout)
                found[layout] = hashlib.sha256(_room_state(env.unwrapped)).hexdigest()
            else:
                found[layout] = responses_from(env, layout, _WALKS)
    return found
