"""One self-contained HTML page on a results folder, with its figures and tables saved beside it."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup, escape
from threadpoolctl import threadpool_limits

from probe.constants import BASELINES, MAZE, RAINBOW
from probe.errors import unknown
from probe.report.evidence import Evidence
from probe.report.figures.style import FORMATS
from probe.report.gains import gains_section
from probe.report.latex import latex_lines, latex_paragraph, latex_table
from probe.report.measured import PropertyEvidence
from probe.report.properties import properties_section, scores_section
from probe.report.rainbow import rainbow_section
from probe.report.rankings import explanations_of, ranking_section, rankings_of
from probe.report.section import Section, plain_name
from probe.report.wording import without_folders
from probe.stats.selection import Choices, Selection
from probe.store.atomic import prepare_folder, write_bytes
from probe.store.provenance import digest
from probe.store.results_reader import read_tables
from probe.store.spreadsheet import csv_bytes
from probe.store.text import counted, listed

PAGE = "report.html"
MOST_ROWS_SHOWN = 2000
MOST_DRAWN = 8  # further datasets get only their table
_SUFFIXES = {"figures": FORMATS, "tables": ["csv", "tex"], "text": ["tex"]}

# A paper adds a section on any evidence that bears on it. Its files share that evidence's prefix.
Paper = Callable[[Evidence], Section | None]


def write_report(
    folder: Path,
    *,
    papers: Sequence[Paper],
    out: Path | None = None,
    compare: Sequence[str] = (),
    data: str | None = None,
    protocol: str | None = None,
    scored: PropertyEvidence | None = None,
    settings_of: Callable[[], Mapping[str, Mapping[str, Any]]] = dict,
) -> Path:
    """Report on the tables in `folder`, and return the page's path. The options are `probe.report`'s.

    Args:
        scored: The user's own scores. Their section takes the place of one that has measurements alone.
        settings_of: Gives the learners' settings by setup, which the tables lack.
    """
    tables, out, compare = read_tables(folder), out or folder, list(dict.fromkeys(compare))
    choices = Choices(tables)
    selections = choices.everything(protocol, data)
    _check_compared(
        compare, [*tables.metrics["spec"].fillna(tables.metrics["name"]), *tables.runs["spec"].unique()]
    )
    prepare_folder(out)
    if scored:
        shown = set(scored.table["dataset"])
        selections = [
            one
            for one in selections
            if one.dataset not in shown or len(one.runs) or (one.experiment and len(tables.training))
        ]
    prefixes = _prefixes(selections)
    with threadpool_limits(1):  # the matrices are small, so threads only wait for each other
        leading = [replace(scores_section(scored), prefix="scores-" * bool(selections))] if scored else []
        by_experiment = {one.experiment: prefix for one, prefix in zip(selections, prefixes, strict=True)}
        rankings = rankings_of(tables, choices.protocols)
        rankings.sort(key=lambda one: not (one.ranking.runs["protocol"] == protocol).any())  # if it is given
        settings = settings_of() if any(not one.ranking.in_maze for one in rankings) else {}
        stored, main, further = (list[Section]() for _ in range(3))
        led = {RAINBOW}  # the experiments whose next ranking goes to the page's end

        def named(section: Section, run: pd.Series, subject: object) -> Section:
            mark = digest([section.anchor, subject]) if subject else ""
            return replace(section, prefix=by_experiment[run["experiment"]], subject=mark)

        for ranked in rankings:
            run, asked = ranked.first_run, ranked.document.get("asked")
            # Among the others, that of a given `protocol` comes first, whatever an earlier report called it.
            subject = asked or (not protocol and ranked.subject)
            section = named(ranking_section(ranked, compare, tables.summary, settings), run, subject)
            (stored if asked else further if run["experiment"] in led else main).append(section)
            led.add(run["experiment"])
        stored += [
            named(gains_section(one, runs), runs.iloc[0], one["asked"])
            for one, runs in explanations_of(tables)
        ]
        _number(stored[::-1] + main + further, _earlier_page(out))
        leading += stored + main
        for place, (selection, prefix) in enumerate(zip(selections, prefixes, strict=True)):
            evidence = Evidence(selection, compare)
            sections = [
                rainbow_section(selection.rainbow_runs) if selection.experiment == RAINBOW else None,
                properties_section(evidence, draw=place < MOST_DRAWN or bool(selection.experiment)),
                *(paper(evidence) for paper in papers),
            ]
            leading += [replace(section, prefix=prefix) for section in sections if section]
    return _write_page(out, leading + further, tables.summary, _failures(tables.runs))


def write_table_report(scored: PropertyEvidence, out: Path) -> Path:
    """Report on a bare table, and return the page's path."""
    _check_compared(scored.compared, scored.table["spec"])
    prepare_folder(out)
    with threadpool_limits(1):
        return _write_page(out, [scores_section(scored)], {})


def _earlier_page(out: Path) -> str:
    return (out / PAGE).read_text(encoding="utf-8", errors="replace") if (out / PAGE).is_file() else ""


def _number(sections: Sequence[Section], earlier_page: str) -> None:
    """Number those of one kind and prefix. Each keeps its earlier number, as a paper may use its files."""
    found = re.findall(r'data-subject="(\w+)" data-suffix="-?(\d*)"', earlier_page)
    earlier = {subject: int(number or 1) for subject, number in found}
    taken = defaultdict[str, set[int]](set)
    for section in sorted(sections, key=lambda one: one.subject not in earlier):
        numbers = taken[section.stem(section.anchor)]
        number = earlier.get(section.subject)
        if not number or number in numbers:
            number = max(numbers, default=0) + 1
        numbers.add(number)
        section.suffix = f"-{number}" * (number > 1)
        section.anchor = section.stem(section.anchor)


def _check_compared(compare: Sequence[str], specs: Iterable[str]) -> None:
    measured = list(dict.fromkeys(specs))
    for spec in compare:
        if spec not in measured:
            raise unknown("spec", spec, measured)


def _failures(runs: pd.DataFrame) -> list[str]:
    failed = runs[runs["score"].isna()]
    names = failed["name"].mask(failed["kind"].isin(BASELINES), failed["kind"])
    by_cause = names.groupby(failed["error"].astype(object).fillna("no cause recorded"))
    return [
        f"{counted(len(own), 'runs')} of {listed(list(own.unique()))}: {cause}" for cause, own in by_cause
    ]


def _write_page(
    out: Path, sections: Sequence[Section], summary: Mapping[str, Any], failed: Sequence[str] = ()
) -> Path:
    _save_files(out, sections)
    text = _template().render(
        sections=sections,
        folder=out.resolve().name,
        unfinished=[*summary.get("unfinished", []), *(one for some in sections for one in some.unfinished)],
        failed=summary.get("failed") or failed,  # a study's summary has the failures of its training too
        settings=_settings(summary),
        most_rows=MOST_ROWS_SHOWN,
    )
    write_bytes(out / PAGE, text.encode(errors="replace"))
    return out / PAGE


def _prefixes(selections: Sequence[Selection]) -> list[str]:
    """What each section's files begin with. The maze's, or else the first dataset's, begin with nothing."""
    prefixes: list[str] = []
    for selection in selections:
        if selection.experiment == RAINBOW:
            prefix = "games-"
        elif selection.experiment in (MAZE, None) and "" not in prefixes:
            prefix = ""
        else:
            prefix = plain_name(without_folders(selection.experiment or f"data-{selection.dataset}")) + "-"
        if prefix in prefixes:
            prefix += f"{len(prefixes)}-"
        prefixes.append(prefix)
    return prefixes


def _save_files(out: Path, sections: Sequence[Section]) -> None:
    """Write the figures, tables and methods, and remove any others of an earlier report."""
    stems = set(re.findall(r'class="file">(figures|tables|text)/([a-z0-9-]+)\.', _earlier_page(out)))
    files: dict[str, bytes] = {}
    for section in sections:
        for figure in section.figures:
            stem = section.stem(figure.slug)
            stems.add(("figures", stem))
            files |= {f"figures/{stem}.{suffix}": content for suffix, content in figure.files.items()}
        for table in section.tables:
            stem = section.stem(table.slug)
            stems.add(("tables", stem))
            if len(table.data):
                files[f"tables/{stem}.csv"] = csv_bytes(table.data)
                files[f"tables/{stem}.tex"] = latex_table(table).encode()
        if section.methods:
            files[f"text/{section.stem('methods')}.tex"] = latex_paragraph(section.methods).encode()
    for name, content in files.items():
        write_bytes(out / name, content)
    ours = {f"{part}/{stem}.{suffix}" for part, stem in stems for suffix in _SUFFIXES[part]}
    for stale in filter(Path.is_file, (out / name for name in ours - set(files))):
        stale.unlink()


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("probe.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["commands"] = _mark_commands
    environment.filters["latex_lines"] = latex_lines
    environment.filters["plain"] = plain_name
    return environment.get_template("report.html")


def _mark_commands(text: object) -> Markup:
    """Set `probe ...` in a code face. All else, users' backticks included, stays as it is."""
    return Markup(re.sub(r"`(probe [^`]*)`", r"<code>\1</code>", str(escape(text))))


def _settings(summary: Mapping[str, Any]) -> dict[str, str]:
    entries = {"normalization": summary.get("normalization"), **summary.get("settings", {})}
    entries |= {f"{library} version": version for library, version in summary.get("versions", {}).items()}
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in entries.items()
        if value is not None
    }
