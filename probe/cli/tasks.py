import probe
from probe.cli import options
from probe.cli.output import print_json, print_next, print_table, stdout


def tasks(
    maze: options.MazeFile = None, details: options.Details = False, as_json: options.Json = False
) -> None:
    """Rank every goal by its similarity to the training goal."""
    goals = probe.tasks(maze)
    if as_json:
        print_json(goals)
        return
    stdout.print(f"The maze has {len(goals):,} goals. Rank 0 is the most like the training goal.")
    width, ranks = len(str(len(goals) - 1)), {(one["row"], one["col"]): one["rank"] for one in goals}
    rows, cols = map(max, zip(*ranks, strict=True))
    stdout.print()
    for row in range(rows + 1):
        stdout.print(" ".join(f"{ranks.get((row, col), '#' * width):>{width}}" for col in range(cols + 1)))
    stdout.print()
    if details:
        print_table(list(goals[0]), (list(one.values()) for one in goals))
        stdout.print()
    own = ["--maze", maze] if maze else []
    print_next("{} learns each of them on top of your encoders.", "transfer", "--goals", "all", *own)
