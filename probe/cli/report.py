from pathlib import Path
from typing import Annotated, Any

from typer import Option

import probe
from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.correlate import Relating, Source
from probe.cli.output import stderr, stdout


@with_keywords(Relating)
def report(
    folder: Source = options.ANALYSIS,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Where to write the report.",
            show_default="the results folder, or TABLE-report",
        ),
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="SPEC",
            help="A spec to set beside others, which are tested against the first. May repeat.",
            show_default=False,
        ),
    ] = None,
    **shared: Any,
) -> None:
    """Write one self-contained HTML page, with its figures and tables beside it."""
    with stderr.status("Fitting and drawing"):
        page = probe.report(folder, out=out, compare=compare or (), **shared)
    stdout.print(str(page))
