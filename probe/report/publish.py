"""One self-contained HTML page, with its figures and tables saved beside it."""

import base64
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from probe.report.figures.catalogue import FORMATS, Rendered
from probe.report.tables import Table
from probe.store.atomic import write_bytes
from probe.store.spreadsheet import csv_text

MOST_ROWS_SHOWN = 2000


@dataclass(frozen=True)
class Words:
    """`findings` are lists of sentences under their headings, and `legend` explains their terms."""

    title: str
    scope: str
    caution: str
    findings: dict[str, list[str]]
    legend: str
    notes: list[str]
    unfinished: list[str]
    failed: list[str]


def publish(
    page: Path,
    words: Words,
    figures: Sequence[Rendered],
    tables: Sequence[Table],
    table_slugs: Iterable[str],
    summary: dict[str, Any],
) -> Path:
    """`table_slugs` are all that such a page can have. An earlier report's must not pass for this one's."""
    files = {f"figures/{f.slug}.{suffix}": content for f in figures for suffix, content in f.files.items()}
    for table in tables:
        files[f"tables/{table.slug}.csv"] = csv_text(table.data).encode()
        files[f"tables/{table.slug}.tex"] = table.latex().encode()
    for name, content in files.items():
        write_bytes(page.parent / name, content)
    ours = [f"figures/{figure.slug}.{suffix}" for figure in figures for suffix in FORMATS]
    ours += [f"tables/{slug}.{suffix}" for slug in table_slugs for suffix in ("csv", "tex")]
    for stale in filter(Path.is_file, (page.parent / name for name in set(ours) - set(files))):
        stale.unlink()
    text = _template().render(
        **asdict(words),
        figures=[figure for figure in figures if figure.files],
        left_out=[figure for figure in figures if not figure.files],
        tables=tables,
        most_rows=MOST_ROWS_SHOWN,
        settings=_settings(summary),
    )
    write_bytes(page, text.encode(errors="replace"))
    return page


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
    return environment.get_template("report.html")


def _mark_commands(text: object) -> Markup:
    """Set `probe ...` in a code face. All else, users' backticks included, stays as it is."""
    return Markup(re.sub(r"`(probe [^`]*)`", r"<code>\1</code>", str(escape(text))))


def _settings(summary: dict[str, Any]) -> dict[str, str]:
    entries = {"normalization": summary.get("normalization"), **summary.get("settings", {})}
    entries |= {f"{library} version": version for library, version in summary.get("versions", {}).items()}
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in entries.items()
        if value is not None
    }
