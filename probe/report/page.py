"""One self-contained HTML page on a results folder, with its figures and tables saved beside it."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from threadpoolctl import threadpool_limits

from probe.constants import MAZE, RAINBOW
from probe.errors import unknown
from probe.report.evidence import Evidence
from probe.report.figures.rendering import FORMATS
from probe.report.measured import PropertyEvidence
from probe.report.sections import OPENING_FIGURES, Section, plain_name, scores_section, section_of
from probe.stats.choices import Choices
from probe.stats.selection import Selection
from probe.store.atomic import prepare_folder, write_bytes
from probe.store.results_reader import read_tables
from probe.store.spreadsheet import csv_text

PAGE = "report.html"
MOST_ROWS_SHOWN = 2000
MOST_DRAWN = 8  # further datasets get only their table
_SUFFIXES = {"figures": FORMATS, "tables": ["csv", "tex"]}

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
) -> Path:
    """Report on the tables in `folder`, and return the page's path. The options are `probe.report`'s.

    `scored` holds the user's own scores. Their section takes the place of one that has measurements alone.
    """
    tables, out = read_tables(folder), out or folder
    selections = Choices(tables).everything(protocol, data)
    _check_compared(compare, tables.metrics["spec"].fillna(tables.metrics["name"]))
    prepare_folder(out)
    sections = []
    with threadpool_limits(1):  # the matrices are small, so threads only wait for each other
        if scored:
            shown = set(scored.table["dataset"])
            selections = [
                one
                for one in selections
                if one.dataset not in shown or len(one.runs) or (one.experiment and len(tables.training))
            ]
            sections.append(scores_section(scored, "scores-" if selections else ""))
        for place, (selection, prefix) in enumerate(zip(selections, _prefixes(selections), strict=True)):
            evidence = Evidence(selection, list(dict.fromkeys(compare)))
            sections.append(
                section_of(evidence, prefix, draw=place < MOST_DRAWN or bool(selection.experiment))
            )
            for section in filter(None, [paper(evidence) for paper in papers]):
                section.prefix = prefix
                sections.append(section)
    return _write_page(out, sections, tables.summary)


def write_table_report(scored: PropertyEvidence, out: Path) -> Path:
    """Report on a bare table, and return the page's path."""
    _check_compared(scored.compared, scored.table["spec"])
    prepare_folder(out)
    with threadpool_limits(1):
        return _write_page(out, [scores_section(scored, "")], {})


def _check_compared(compare: Sequence[str], specs: Iterable[str]) -> None:
    measured = list(dict.fromkeys(specs))
    for spec in compare:
        if spec not in measured:
            raise unknown("spec", spec, measured)


def _write_page(out: Path, sections: Sequence[Section], summary: Mapping[str, Any]) -> Path:
    _save_files(out, sections)
    said_failed = summary.get("failed", [])  # a study's summary has the failures of its training too
    text = _template().render(
        title="Transplant report" if sections[0].anchor == RAINBOW else "Transfer report",
        sections=sections,
        unfinished=[
            *summary.get("unfinished", []),
            *(sentence for section in sections for sentence in section.unfinished),
        ],
        failed=said_failed
        + [
            sentence
            for section in sections
            if not (said_failed and section.anchor == MAZE)
            for sentence in section.failed
        ],
        settings={"summary.json": _settings(summary)} if summary else {},
        opening=OPENING_FIGURES,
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
            prefix = plain_name(selection.experiment or f"data-{selection.dataset}") + "-"
        if prefix in prefixes:
            prefix += f"{len(prefixes)}-"
        prefixes.append(prefix)
    return prefixes


def _save_files(out: Path, sections: Sequence[Section]) -> None:
    """An earlier report's files must not pass for this one's, so those that are not rewritten are removed."""
    stems = set()
    if (out / PAGE).is_file():
        text = (out / PAGE).read_text(encoding="utf-8", errors="replace")
        stems |= set(re.findall(r'class="file">(figures|tables)/([a-z0-9-]+)\.', text))
    files: dict[str, bytes] = {}
    for section in sections:
        for figure in section.figures:
            stem = section.prefix + figure.slug
            stems.add(("figures", stem))
            files |= {f"figures/{stem}.{suffix}": content for suffix, content in figure.files.items()}
        for table in section.tables:
            stem = section.prefix + table.slug
            stems.add(("tables", stem))
            if len(table.data):
                files[f"tables/{stem}.csv"] = csv_text(table.data).encode()
                files[f"tables/{stem}.tex"] = table.latex().encode()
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
