"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from probe.errors import ProbeError

CHECKPOINTS = Path("checkpoints")
ANALYSIS = Path("analysis")

Json = Annotated[bool, Option("--json", help="Print one JSON document instead of a table.")]
Details = Annotated[bool, Option("--details", help="Print all the rest too.")]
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


_TASKS = "Tasks and learners"
Goals = Annotated[
    list[str] | None,
    Option(
        metavar="WHICH",
        help="all, rank:0-20, spread:12 or ROW,COL. May repeat.",
        show_default="all, in the maze",
        rich_help_panel=_TASKS,
    ),
]
Tests = Annotated[
    list[str] | None,
    Option(
        "--test",
        metavar="ID",
        help="A task to test on with no more learning, or shifts for every change of looks. May repeat.",
        rich_help_panel=_TASKS,
    ),
]
Layouts = Annotated[
    str | None, Option(metavar="LIST", help="MiniGrid layouts to fix, as in 0-4.", rich_help_panel=_TASKS)
]
LearnerName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="dqn, sac, ppo, rainbow, or clone to imitate --data or a --policy.",
        show_default="dqn, or sac for continuous actions",
        rich_help_panel=_TASKS,
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=VALUE", help="A setting, as in n_step=3. May repeat.", rich_help_panel=_TASKS
    ),
]
Layers = Annotated[
    list[str] | None, Option(metavar="NAME", help="A layer that `probe inspect` lists, or all. May repeat.")
]
FineTune = Annotated[bool, Option("--fine-tune", help="Let the encoder learn with its head.")]
Baseline = Annotated[
    list[str] | None, Option(metavar="NAME", help="Run untrained, raw, random-policy or scratch. May repeat.")
]


def encoder_paths(paths: list[Path] | None, models: list[str] | None, out: Path) -> list[Path]:
    """Those that were named, or else `checkpoints`, or else what the results folder has measured."""
    if paths or models:
        return paths or []
    if CHECKPOINTS.exists() or not out.is_dir():
        return [CHECKPOINTS]
    from probe.runs.results import Results

    labels = [label for some in Results(out).labels.values() for label in some if not label.replaced]
    return sorted({Path(one.path) for one in labels if one.path and Path(one.path).exists()}) or [CHECKPOINTS]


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
