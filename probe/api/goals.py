"""`probe.tasks`."""

from os import PathLike
from pathlib import Path
from typing import Any

from probe.tasks.goals import goal_rows
from probe.tasks.maze import load_maze


def tasks(maze: str | PathLike[str] | None = None) -> list[dict[str, Any]]:
    """Every goal of a maze with its `rank`, `row`, `col` and `similarity` to the training goal."""
    return goal_rows(load_maze(Path(maze) if maze else None))
