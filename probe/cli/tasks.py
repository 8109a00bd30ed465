from probe.cli.options import Json, MazeFile
from probe.cli.output import print_json, print_table, stdout


def tasks(maze_file: MazeFile = None, as_json: Json = False) -> None:
    """Rank every goal by its similarity to the training goal."""
    from probe.api.goals import tasks as ranked_goals

    goals = ranked_goals(maze_file)
    if as_json:
        print_json(goals)
        return
    columns = ["rank", "row", "col"]
    print_table(
        [*columns, "similarity"], [[*map(one.get, columns), f"{one['similarity']:.3f}"] for one in goals]
    )
    width, ranks = len(str(len(goals) - 1)), {(one["row"], one["col"]): one["rank"] for one in goals}
    rows, cols = map(max, zip(*ranks, strict=True))
    stdout.print()
    for row in range(rows + 1):
        stdout.print(" ".join(f"{ranks.get((row, col), '#' * width):>{width}}" for col in range(cols + 1)))
