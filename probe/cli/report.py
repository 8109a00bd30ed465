from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from probe.cli.correlate import DataName, ProtocolName
from probe.cli.options import ANALYSIS
from probe.cli.output import stderr, stdout


def report(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="A results folder.")] = ANALYSIS,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to write the report.", show_default="the results folder"),
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="SPEC",
            help="A spec whose properties to set side by side. May repeat.",
            show_default=False,
        ),
    ] = None,
    data: DataName = None,
    protocol: ProtocolName = None,
) -> None:
    """Write one self-contained HTML page, with its figures and tables beside it."""
    from probe.api import analysing

    with stderr.status("Fitting and drawing"):
        page = analysing.report(folder, out=out, compare=compare or (), data=data, protocol=protocol)
    stdout.print(str(page))
