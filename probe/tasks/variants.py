"""An environment's tasks: itself, or its layouts and goals."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probe.errors import ProbeError
from probe.seeds import parse_seeds
from probe.tasks.goals import Goal, select_goals
from probe.tasks.layouts import LayoutSet
from probe.tasks.minigrid import MiniGridTask
from probe.tasks.registry import find_task
from probe.tasks.shifts import Shifted, shift_of
from probe.tasks.task import Task

logger = logging.getLogger(__name__)


def tasks_of(env: str, layouts: Any = None, goals: Sequence[str] = ()) -> list[Task]:
    """`layouts` are written as seeds are. A task whose family has tables says why, if it has none."""
    task, shift = shift_of(find_task(env))
    homes, tasks = _unshifted(task, layouts, goals)
    for home in homes:
        if isinstance(reason := (Shifted(home, shift) if shift else home).table_or_reason(), str):
            logger.warning(f"{home.id} runs live, and not from a table, because {reason}.")
    return [Shifted(one, shift) for one in tasks] if shift else tasks


def _unshifted(task: Task, layouts: Any, goals: Sequence[str]) -> tuple[Sequence[Task], list[Task]]:
    """A task for each layout, and one for each goal in each."""
    if isinstance(task, LayoutSet) and (layouts is not None or goals):
        raise ProbeError(f"{task.id} is one task, and takes no --layouts or --goals. Leave out its layouts.")
    if isinstance(task, Goal) and layouts is None:
        if goals and task.rank:
            raise ProbeError(f"{task.id} names its goal already. Leave that out, or leave out --goals.")
        return [], [*select_goals(task.maze, goals)] if goals else [task]
    if layouts is None and not goals:
        return [task], [task]
    if not isinstance(task, MiniGridTask):
        raise ProbeError(f"{task.id} has no layouts or goals. MiniGrid has both, and the maze has goals.")
    if (layouts is not None and task.layout is not None) or (goals and task.goal):
        raise ProbeError(f"{task.id} names its layout or its goal already. Give each in one place.")
    numbers = [task.layout or 0] if layouts is None else parse_seeds(layouts)
    rooms = [replace(task, layout=number) for number in numbers]
    return rooms, [one for room in rooms for one in room.with_goals(goals)] if goals else list(rooms)
