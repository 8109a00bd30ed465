from pathlib import Path
from typing import Annotated

from typer import Argument

from probe.cli.options import ANALYSIS, Results
from probe.cli.output import stdout


def merge(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Results folders. They are left as they are.")
    ],
    out: Results = ANALYSIS,
) -> None:
    """Add results that were computed elsewhere to one folder, and rewrite its tables."""
    from probe.runs.merge import merge_folders

    stdout.print(f"Copied {merge_folders(folders, out):,} file(s) into {out}, and rewrote its tables.")
