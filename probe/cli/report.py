from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from probe.cli.correlate import (
    DataName,
    Group,
    Properties,
    ProtocolName,
    Scores,
    Target,
    Within,
    property_names,
)
from probe.cli.options import ANALYSIS
from probe.cli.output import stderr, stdout


def report(
    folder: Annotated[
        Path,
        Argument(
            metavar="[DIR|TABLE]", help="A results folder, or a CSV file with a row per representation."
        ),
    ] = ANALYSIS,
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
    scores: Scores = None,
    target: Target = None,
    group: Group = None,
    within: Within = None,
    properties: Properties = None,
    data: DataName = None,
    protocol: ProtocolName = None,
) -> None:
    """Write one self-contained HTML page, with its figures and tables beside it."""
    from probe.api import analysing

    with stderr.status("Fitting and drawing"):
        page = analysing.report(
            folder,
            out=out,
            compare=compare or (),
            data=data,
            protocol=protocol,
            scores=scores,
            target=target,
            group=group,
            within=within,
            properties=property_names(properties),
        )
    stdout.print(str(page))
