"""What the commands that run Rainbow share: their options, and what they print."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from probe.cli.output import print_next, print_table, stdout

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
_SHOWN = [
    *["name", "task", "seed", "score", "final", "random"],
    *["jump_start", "auc_ratio", "steps_to_baseline", "samples_saved"],
]


def print_runs(runs: Sequence[dict[str, Any]]) -> None:
    columns = [name for name in _SHOWN if any(run.get(name) is not None for run in runs)]
    print_table(columns, ([run.get(name) for name in columns] for run in runs))


def print_ending(runs: Sequence[dict[str, Any]], out: Path) -> None:
    """Where any learner's runs are, and what to do next."""
    for run in runs:
        if run.get("checkpoint"):
            stdout.print(f"Saved {run['checkpoint']}")
    where = f"Every run is in {out / 'runs.csv'}."
    if any(run["kind"] != "scratch" and "jump_start" in run.get("notes", ()) for run in runs):
        stdout.print(f"{where} No Scratch run has these settings. Repeat the command with --baselines.")
    else:
        print_next(f"{where} {{}} puts them on a page.", "report", out)
