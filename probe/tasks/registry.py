"""From an ID to its task. A new family is a `Task` class, and an entry in `FAMILIES`."""

from dataclasses import replace

import gymnasium

from probe.tasks.atari import AtariGame
from probe.tasks.derived import DerivedTask
from probe.tasks.goals import Goal
from probe.tasks.gymnasium_ids import GymnasiumTask
from probe.tasks.layouts import LayoutSet
from probe.tasks.minatar import MinAtarGame
from probe.tasks.minigrid import MiniGridTask
from probe.tasks.names import with_options
from probe.tasks.shifts import Shifted
from probe.tasks.table_file import TableFile
from probe.tasks.task import Task
from probe.tasks.toy_text import ToyText
from probe.tasks.user_envs import EnvFactory, GivenEnv, PackageEnv

# Each is asked in turn. The last four consult Gymnasium, which refuses an ID that it does not know.
FAMILIES: list[type[Task]] = [
    Shifted,
    LayoutSet,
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
    """`frames` is how an Atari game's screens are prepared. Other families have no use for it."""
    task = next(filter(None, (family.parse(with_options(text)) for family in FAMILIES)))
    return with_frames(task, frames)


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
