from probe.cli.options import Json, MazeFile
from probe.cli.output import print_json, print_table, stdout


def tasks(maze_file: MazeFile = None, as_json: Json = False) -> None:
    """Rank every goal by its similarity to the training goal."""
    from probe.tasks.goals import goal_rows, ranked_goals
    from probe.tasks.maze import load_maze

    maze = load_maze(maze_file)
    ranked = ranked_goals(maze)
    if as_json:
        print_json(goal_rows(maze))
        return
    print_table(
        ["rank", "row", "col", "similarity"], [(t.rank, t.row, t.col, f"{t.similarity:.3f}") for t in ranked]
    )
    width = len(str(len(ranked) - 1))
    ranks = {(task.row, task.col): task.rank for task in ranked}
    stdout.print()
    for row in range(maze.shape[0]):
        cells = (ranks.get((row, col), "#" * width) for col in range(maze.shape[1]))
        stdout.print(" ".join(f"{cell:>{width}}" for cell in cells))
