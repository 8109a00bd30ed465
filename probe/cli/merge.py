from pathlib import Path
from typing import Annotated

from typer import Argument

import probe
from probe.cli import options
from probe.cli.output import stdout


def merge(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Results folders. They are left as they are.")
    ],
    out: options.Out = options.ANALYSIS,
) -> None:
    """Add results that were computed elsewhere to one folder, and rewrite its tables."""
    stdout.print(f"Copied {probe.merge(folders, out):,} file(s) into {out}, and rewrote its tables.")
