"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Option

CHECKPOINTS = Path("checkpoints")
ANALYSIS = Path("analysis")

Json = Annotated[bool, Option("--json", help="Print one JSON document instead of a table.")]
Results = Annotated[Path, Option("--out", metavar="DIR", help="The results folder.")]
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
