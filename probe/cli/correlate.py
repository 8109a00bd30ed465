import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from probe.cli.options import ANALYSIS, Json
from probe.cli.output import print_json, print_meanings, print_table, stderr, stdout

if TYPE_CHECKING:
    from probe.stats.analysis import Analysis

log = logging.getLogger(__name__)

DataName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The dataset whose measurements to use. The output lists the choices.",
        show_default="the one with the most transferred encoders",
    ),
]
ProtocolName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The runs whose scores to use, such as maze-frozen-linear-100000 or rainbow.",
        show_default="those that the most encoders finished",
    ),
]
Target = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="The scores: a table's column, or a folder's auc, near, far or relative_to_scratch.",
        show_default="auc",
    ),
]
Group = Annotated[
    str | None, Option(metavar="COL", help="What the seeds of one method share.", show_default="spec")
]
Within = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="A category to hold fixed, as it may drive both sides.",
        show_default="activation",
    ),
]
Properties = Annotated[
    list[str] | None,
    Option(metavar="COL,COL", help="The properties. May repeat.", show_default="the other numeric columns"),
]
Scores = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="A CSV file of your own scores, by name or by spec, seed and step.",
        show_default=False,
    ),
]


def property_names(given: list[str] | None) -> list[str]:
    return [name for some in given or () for name in some.split(",") if name.strip()]


def correlate(
    source: Annotated[
        Path,
        Argument(
            metavar="[DIR|TABLE]", help="A results folder, or a CSV file with a row per representation."
        ),
    ] = ANALYSIS,
    scores: Scores = None,
    target: Target = None,
    group: Group = None,
    within: Within = None,
    properties: Properties = None,
    data: DataName = None,
    protocol: ProtocolName = None,
    as_json: Json = False,
) -> None:
    """Find which properties go with transfer, and whether they predict it."""
    from probe.api import analysing
    from probe.stats.analysis import to_json

    with stderr.status("Fitting"):
        analysis = analysing.correlate(
            source,
            target=target,
            group=group,
            within=within,
            properties=property_names(properties),
            data=data,
            protocol=protocol,
            scores=scores,
        )
    for note in analysis.notes:
        log.warning(note)
    if as_json:
        stderr.print(_what_was_used(analysis))
        print_json(to_json(analysis))
    else:
        _print_analysis(analysis)


def _what_was_used(analysis: "Analysis") -> str:
    cases = analysis.cases
    unused = f" Not used: {', '.join(cases.ignored)}." if cases.ignored else ""
    columns = f"Target: {cases.target}. Properties: {', '.join(cases.properties)}.{unused}"
    return f"{cases.origin.sentence}\n{columns}".strip()


def _print_analysis(analysis: "Analysis") -> None:
    from probe.report.analysis_tables import analysis_tables, values_table
    from probe.report.glossary import meanings
    from probe.report.property_findings import property_findings
    from probe.store.text import counted

    stdout.print("Findings", style="bold")
    for finding in property_findings(analysis):
        stdout.print(f"- {finding}")
    cases = analysis.cases
    size = counted(len(cases.y), "rows")
    if cases.group_column:
        size += f" in {counted(analysis.n_groups, 'groups')} by {cases.group_column}"
    stdout.print(f"\n{_what_was_used(analysis)}")
    stdout.print(f"{size}. Brackets hold 95% intervals." if analysis.tested else f"{size}.")
    for table in filter(None, [values_table(cases), *analysis_tables(analysis)]):
        stdout.print(f"\n{table.title}. {table.caption}", style="bold")
        print_table(table.header, table.cells)
    print_meanings(meanings(cases.properties))
