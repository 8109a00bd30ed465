"""MiniGrid: with a new layout in each episode, or with one fixed layout, whose goal can be moved."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import gymnasium
import numpy as np

from probe.errors import ProbeError, unknown
from probe.tasks.goals import select_ranks
from probe.tasks.gymnasium_ids import install_advice, make_registered, registered, users_modules
from probe.tasks.isolation import Isolated
from probe.tasks.minigrid_tables import Cell, Listing, NoTable, list_states, ranked_cells
from probe.tasks.names import split_options, with_options
from probe.tasks.task import Task, TaskTable
from probe.tasks.user_envs import PackageEnv
from probe.tasks.wrappers import own_arguments, with_array_observations

_PREFIXES = ("minigrid-", "babyai-")
# Those of MiniGrid's wrappers that change only what is seen of a state, so that a layout keeps its table.
WRAPPERS = (
    "FlatObsWrapper",
    "RGBImgPartialObsWrapper",
    "RGBImgObsWrapper",
    "FullyObsWrapper",
    "OneHotPartialObsWrapper",
)


def _register() -> None:
    try:
        import minigrid  # noqa: F401
    except ImportError as error:
        raise ProbeError(install_advice("MiniGrid", "minigrid")) from error


def _room_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in own_arguments(options).items() if name != "wrapper"}


class FixedLayout(gymnasium.Wrapper):
    """Every episode has the layout and the start of the seed `layout`, with the goal moved to `goal`."""

    def __init__(self, env: gymnasium.Env, layout: int, goal: Cell | None) -> None:
        super().__init__(env)
        self._layout, self._goal = layout, goal
        self._random = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=self._layout, options=options)
        room: Any = self.env.unwrapped
        if seed is not None:
            self._random = np.random.default_rng(seed)
        room.np_random = self._random  # whatever moves by chance still follows the caller's seed
        if self._goal is None:
            return observation, info
        cells = room.grid.grid
        old = next(place for place, thing in enumerate(cells) if thing and thing.type == "goal")
        goal, cells[old] = cells[old], None
        room.put_obj(goal, self._goal[1], self._goal[0])
        return room.gen_obs(), info


class Recoloured(gymnasium.Wrapper):
    """Shows each key, door, ball, box and goal in the colour `steps` further on. The rules see no change."""

    def __init__(self, env: gymnasium.Env, steps: int) -> None:
        super().__init__(env)
        self._steps = steps

    def _recolour(self, thing: Any) -> None:
        from minigrid.core.constants import COLOR_TO_IDX, IDX_TO_COLOR

        shown = IDX_TO_COLOR[(COLOR_TO_IDX[thing.color] + self._steps) % len(COLOR_TO_IDX)]

        def in_new_colour(method: Callable[..., Any], *arguments: Any) -> Any:
            own, thing.color = thing.color, shown
            try:
                return method(thing, *arguments)
            finally:
                thing.color = own

        thing.encode = partial(in_new_colour, type(thing).encode)
        thing.render = partial(in_new_colour, type(thing).render)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        info = self.env.reset(seed=seed, options=options)[1]
        room: Any = self.env.unwrapped
        for thing in [*room.grid.grid, room.carrying]:
            while thing and thing.type in ("key", "door", "ball", "box", "goal"):
                self._recolour(thing)
                thing = thing.contains
        return room.gen_obs(), info


@dataclass(frozen=True)
class MiniGridTask(Task):
    """NAME[@LAYOUT][+goal=ROW,COL][+wrapper=CLASS].

    Attributes:
        env_id: Gymnasium's ID, with every option but the goal.
        layout: The seed whose layout and start every episode has. With None, each has its own.
        goal: The row and column that the goal is moved to. With None, it stays.
        colour_steps: For the shift `recolour`, which alone sets it and names it.
    """

    env_id: str
    layout: int | None = None
    goal: Cell | None = None
    colour_steps: int = 0
    family = "minigrid"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        plain, options = split_options(text)
        name, at, layout = plain.removeprefix("minigrid:").partition("@")
        if not name.rpartition(":")[2].lower().startswith(_PREFIXES):
            return None
        _register()
        registered(name)
        if at and not re.fullmatch(r"[0-9]{1,9}", layout):
            raise ProbeError(f"Cannot read {text!r}. Layouts are written as in {name}@3 or @0-15.")
        if options.get("wrapper", WRAPPERS[0]) not in WRAPPERS:
            raise unknown("wrapper", str(options["wrapper"]), WRAPPERS)
        goal = options.pop("goal", None)
        task = cls(with_options(name, options), int(layout) if at else None)
        if goal is None:
            return task
        if not isinstance(goal, tuple) or len(goal) != 2:
            raise ProbeError(f"Cannot read {text!r}. A goal is a row and a column, as in {name}@3+goal=2,5.")
        return task.with_goals([f"{goal[0]},{goal[1]}"])[0]

    @property
    def id(self) -> str:
        name, options = split_options(self.env_id)
        if self.layout is not None:
            name = f"{name}@{self.layout}"
        if self.goal is not None:
            options["goal"] = self.goal
        return with_options(name, options)

    @cached_property
    def _users_env(self) -> PackageEnv | None:
        """The room with its plain images, if it is from a user's own package."""
        name, options = split_options(self.env_id)
        return PackageEnv(with_options(name, _room_options(options))) if users_modules(name) else None

    @property
    def identity(self) -> str:
        return f"{self._users_env.identity}:{self.id}" if self._users_env else self.id

    @property
    def base(self) -> Self:
        return replace(self, layout=None, goal=None)

    @property
    def distance(self) -> int | None:
        if self.layout is None:
            return None
        try:
            cells = _goal_cells(replace(self, goal=None))
        except ProbeError:
            return None
        return cells.index(self.goal) if self.goal else 0

    def with_goals(self, selectors: Sequence[str]) -> list[Self]:
        """The tasks that `--goals` names, in rank order. Without a layout, they are in that of seed 0."""
        home = replace(self, layout=self.layout or 0, goal=None)
        cells = _goal_cells(home)

        def rank_of(row: int, col: int) -> int:
            if (row, col) not in cells:
                raise ProbeError(
                    f"The goal {row},{col} is not a free cell that the agent can reach in {home.id}. "
                    f"Its own goal is at {cells[0][0]},{cells[0][1]}."
                )
            return cells.index((row, col))

        ranks = select_ranks(selectors, len(cells), rank_of)
        return [replace(home, goal=cells[rank]) if rank else home for rank in ranks]

    def _room(self) -> gymnasium.Env:
        """With MiniGrid's own dict observations."""
        _register()
        name, options = split_options(self.env_id)
        make = partial(make_registered, with_options(name, _room_options(options)))
        env = Isolated(name, make, imports_random=True) if self._users_env else make()
        env = env if self.layout is None else FixedLayout(env, self.layout, self.goal)
        return Recoloured(env, self.colour_steps) if self.colour_steps else env

    def _shown(self, room: gymnasium.Env) -> gymnasium.Env:
        """With the observations that the ID asks for."""
        from minigrid import wrappers

        name, options = split_options(self.env_id)
        if "wrapper" in options:
            room = getattr(wrappers, options["wrapper"])(room)
        return with_array_observations(room, name, options)

    def make_env(self) -> gymnasium.Env:
        return self._shown(self._room())

    def table_or_reason(self) -> TaskTable | str:
        return _listed(self)


@lru_cache(maxsize=16)  # listing takes about as long as a run, and runs take the layouts in turn
def _listed(task: MiniGridTask) -> TaskTable | str:
    return list_layout(task, Listing())


def list_layout(task: MiniGridTask, listing: Listing) -> TaskTable | str:
    """Its table, or the reason that it has none."""
    name, options = split_options(task.env_id)
    if task.layout is None:
        return f"each episode may have a new layout ({name}@0 keeps one)"
    if "frame_stack" in options:
        return "its frames are stacked"
    room = task._room()
    with closing(task._shown(room)) as shown:
        try:
            return list_states(room, partial(_seen_through, shown, room), listing)
        except NoTable as reason:
            return str(reason)


def _seen_through(wrapper: gymnasium.Env, room: gymnasium.Env, observation: Any) -> Any:
    if wrapper is room:
        return observation
    assert isinstance(wrapper, gymnasium.ObservationWrapper)
    return wrapper.observation(_seen_through(wrapper.env, room, observation))


@lru_cache(maxsize=64)
def _goal_cells(home: MiniGridTask) -> list[Cell]:
    with closing(home._room()) as env:
        return ranked_cells(env, home.id)
