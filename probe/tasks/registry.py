"""From an ID to its task. A new family is a `Task` class, and an entry in `FAMILIES`."""

from dataclasses import replace

import gymnasium

from probe.tasks.atari import AtariGame
from probe.tasks.goals import Goal
from probe.tasks.gymnasium_ids import GymnasiumTask
from probe.tasks.layouts import LayoutSet
from probe.tasks.minatar import MinAtarGame
from probe.tasks.minigrid import MiniGridTask
from probe.tasks.names import split_layouts, split_shift, with_options
from probe.tasks.shifts import Shift, Shifted
from probe.tasks.table_file import TableFile
from probe.tasks.task import DerivedTask, Task
from probe.tasks.toy_text import ToyText
from probe.tasks.user_envs import EnvFactory, GivenEnv, PackageEnv

# Each is asked in turn. The last four consult Gymnasium, which refuses an ID that it does not know.
FAMILIES: list[type[Task]] = [
    Goal,
    GivenEnv,
    EnvFactory,
    TableFile,
    MiniGridTask,
    MinAtarGame,
    AtariGame,
    ToyText,
    PackageEnv,
    GymnasiumTask,
]


def find_task(text: str, frames: str | None = None) -> Task:
    """The task that an ID names. `frames` is how an Atari game's screens are prepared."""
    text = with_options(text)
    unshifted, written = split_shift(text)
    if written is not None:
        shift = Shift.parse(written)
        return Shifted(find_task(unshifted, frames), shift)
    plain, layouts = split_layouts(text)
    if layouts and not (layouts.isdecimal() and MiniGridTask.parse(text)):
        return LayoutSet.of(find_task(plain, frames), layouts)
    return with_frames(next(filter(None, (family.parse(text) for family in FAMILIES))), frames)


def with_frames(task: Task, frames: str | None) -> Task:
    """An Atari game, or a variant of one, with its screens prepared so. Any other task is left as it is."""
    if frames and isinstance(task, DerivedTask):
        return replace(task, task=with_frames(task.task, frames))
    return replace(task, frames=frames) if frames and isinstance(task, AtariGame) else task


def atari_game(task: Task) -> AtariGame | None:
    """The game that a task is, or is a variant of."""
    if isinstance(task, DerivedTask):
        return atari_game(task.task)
    return task if isinstance(task, AtariGame) else None


def is_atari(env_id: str) -> bool:
    return atari_game(find_task(env_id)) is not None


def make_env(env_id: str, frames: str | None = None) -> gymnasium.Env:
    return find_task(env_id, frames).make_env()
