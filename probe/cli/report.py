from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
) -> None:
    """Write one self-contained HTML page, with its figures and tables beside it."""
    from probe.report.page import write_report

    with stderr.status("Fitting and drawing"):
        page = write_report(folder, out=out, compare=compare or ())
    stdout.print(str(page))
