import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import probe
from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.output import print_json, print_meanings, print_table, stderr, stdout

if TYPE_CHECKING:
    from probe.stats.analysis import Analysis

log = logging.getLogger(__name__)
_MOST_ROWS = 20

Source = Annotated[
    Path,
    Argument(metavar="[DIR|TABLE]", help="A results folder, or a CSV file with a row per representation."),
]


def _split_at_commas(given: list[str] | None) -> list[str]:
    return [name for some in given or () for name in some.split(",") if name.strip()]


@dataclass
class Relating:
    """What `correlate` and `report` set against what."""

    scores: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A CSV file of your own scores, a training's log, or a folder of logs.",
            show_default=False,
        ),
    ] = None
    target: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="The scores: a table's column, or a folder's auc, near, far, gap or relative_to_scratch.",
            show_default="auc",
        ),
    ] = None
    group: Annotated[
        str | None, Option(metavar="COL", help="What the seeds of one method share.", show_default="spec")
    ] = None
    within: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="A category to hold fixed, as it may drive both sides.",
            show_default="activation",
        ),
    ] = None
    properties: Annotated[
        list[str] | None,
        Option(
            metavar="COL,COL",
            help="The properties. May repeat.",
            show_default="the other numeric columns",
            callback=_split_at_commas,
        ),
    ] = None
    data: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The dataset whose measurements to use. The output lists the choices.",
            show_default="the one with the most transferred encoders",
        ),
    ] = None
    protocol: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The runs whose scores to use, such as maze-frozen-linear-100000 or rainbow.",
            show_default="those that the most encoders finished",
        ),
    ] = None


@with_keywords(Relating)
def correlate(
    source: Source = options.ANALYSIS,
    details: Annotated[bool, Option("--details", help="Show every finding, test and table.")] = False,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Find which properties go with transfer, and whether they predict it."""
    from probe.report.property_findings import property_answer
    from probe.stats.intervals import MIN_GROUPS

    with stderr.status("Fitting"):
        analysis = probe.correlate(source, **shared)
    cases = analysis.cases
    is_too_few = len(cases.y) < MIN_GROUPS and not analysis.placed
    # The other notes are on what the statistics could not do, and not on the input.
    for note in analysis.notes if as_json or details else [*cases.origin.notes, *cases.notes]:
        log.warning(note)
    if as_json:
        stderr.print(_what_was_used(analysis))
        print_json(analysis.to_json())
        return
    stdout.print("\n".join(property_answer(analysis)))
    if details:
        _print_details(analysis)
    elif not is_too_few:
        _print_summary(analysis)


def _what_was_used(analysis: "Analysis") -> str:
    cases = analysis.cases
    unused = f" Not used: {', '.join(cases.ignored)}." if cases.ignored else ""
    columns = f"Target: {cases.target}. Properties: {', '.join(cases.properties)}.{unused}"
    return f"{cases.origin.sentence}\n{columns}".strip()


def _size(analysis: "Analysis") -> str:
    from probe.store.text import counted

    cases = analysis.cases
    size = counted(len(cases.y), "rows")
    if cases.group_column:
        size += f" in {counted(analysis.n_groups, 'groups')} by {cases.group_column}"
    return f"{size}." + " Brackets hold 95% intervals." * bool(analysis.tested or analysis.placed)


def _print_summary(analysis: "Analysis") -> None:
    from probe.report.analysis_tables import summary_table

    table = summary_table(analysis)
    stdout.print()
    print_table(table.header, table.cells[:_MOST_ROWS])
    stdout.print("\n" + f"{table.caption} {_size(analysis)} {analysis.origin.sentence}".strip())
    rest = f"the other {len(table.data) - _MOST_ROWS} properties and " * (len(table.data) > _MOST_ROWS)
    stdout.print(
        "These are associations. `probe explain PATH` tests what holds one encoder back, "
        f"and --details shows {rest}every test."
    )


def _print_details(analysis: "Analysis") -> None:
    from probe.report.analysis_tables import analysis_tables, summary_table, values_table
    from probe.report.glossary import meanings
    from probe.report.property_findings import property_answer, property_findings

    answer = property_answer(analysis)
    for finding in property_findings(analysis):
        if finding not in answer:
            stdout.print(f"- {finding}")
    stdout.print(f"\n{_what_was_used(analysis)}\n{_size(analysis)}")
    first = summary_table(analysis) if analysis.placed else values_table(analysis.cases)
    for table in filter(None, [first, *analysis_tables(analysis)]):
        stdout.print(f"\n{table.title}. {table.caption}", style="bold")
        print_table(table.header, table.cells)
    print_meanings(meanings(analysis.cases.properties))
