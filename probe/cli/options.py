"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from probe.errors import ProbeError

CHECKPOINTS = Path("checkpoints")
ANALYSIS = Path("analysis")

Json = Annotated[bool, Option("--json", help="Print one JSON document instead of a table.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the runs, core-hours and disk that are left.")]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The results folder.")]
Jobs = Annotated[
    int | None, Option(min=1, metavar="N", help="Processes to run at once.", show_default="every core")
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, metavar="N", help="Seed of the random draws.")]
Device = Annotated[
    str,
    Option(
        metavar="NAME",
        help="cpu (compiled kernels), cuda or cuda:N (runs stacked on a GPU), "
        "or cpu-stacked (the GPU's code, on the CPU).",
    ),
]
MazeFile = Annotated[
    Path | None,
    Option(
        "--maze", metavar="FILE", help="A text map: # wall, . floor, G training goal.", show_default=False
    ),
]


def parse_settings(given: list[str] | None) -> dict[str, str]:
    """Of each `--set NAME=VALUE`."""
    for text in given or ():
        if "=" not in text:
            raise ProbeError(f"Cannot read --set {text!r}. Write NAME=VALUE, as in weight=0.1 or n_step=3.")
    return {name: value.strip() for name, _, value in (text.partition("=") for text in given or ())}


def refuse_given(context: Context, names: list[str], reason: str) -> None:
    """An option that would be ignored is a mistake."""
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in names and source and source.name == "COMMANDLINE":
            raise ProbeError(f"{option.opts[0]} {reason}.")
