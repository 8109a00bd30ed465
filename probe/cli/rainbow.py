"""What the commands that run Rainbow share: their options, and what they print."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from probe.cli.output import print_table, stdout

_PANEL = "Rainbow"
Env = Annotated[
    str | None,
    Option(
        metavar="ID", help="An Atari or Gymnasium environment with discrete actions.", rich_help_panel=_PANEL
    ),
]
Mode = Annotated[
    int | None, Option(min=0, max=9999, metavar="N", help="Of an Atari game.", rich_help_panel=_PANEL)
]
Difficulty = Mode
Network = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="data-efficient, canonical or mlp, each with its own settings.",
        show_default="data-efficient for images, else mlp",
        rich_help_panel=_PANEL,
    ),
]
_SHOWN = ["name", "auc", "final", "random", "jump_start", "auc_ratio", "steps_to_baseline", "samples_saved"]


def show(runs: Sequence[dict[str, Any]], folder: Path | None) -> None:
    columns = [name for name in _SHOWN if any(run[name] is not None for run in runs)]
    print_table(columns, ([run[name] for name in columns] for run in runs))
    stdout.print()
    if any(run["kind"] != "scratch" and "jump_start" in run["notes"] for run in runs):
        stdout.print("No Scratch run has these settings. Repeat the command with --baselines.\n")
    for run in runs:
        if run["checkpoint"]:
            stdout.print(f"Saved {run['checkpoint']}")
    if folder:
        stdout.print(f"Every run is in {folder / 'runs.csv'}")
