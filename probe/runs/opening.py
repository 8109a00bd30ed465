"""From a study file to its study: of the maze, or of games."""

from pathlib import Path

from probe.errors import ProbeError
from probe.runs.executor import Study
from probe.runs.maze_study import MazeStudy
from probe.runs.plan import maze_plan
from probe.runs.study_file import StudyFile, read_study


def open_study(path: Path, folder: Path) -> Study:
    file = read_study(path)
    try:
        if isinstance(file, StudyFile):
            return MazeStudy(maze_plan(file, path.parent), folder)
        from probe.runs.games.plan import games_plan  # here, as the maze needs no Gymnasium
        from probe.runs.games.study import GameStudy

        return GameStudy(games_plan(file), folder)
    except ProbeError as error:
        raise ProbeError(f"{path}: {error}") from error
