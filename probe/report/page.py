"""One self-contained HTML page, with its figures and tables saved beside it."""

import base64
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from threadpoolctl import threadpool_limits

from probe.report.contents import Contents, gather
from probe.report.figures.catalogue import FIGURES, FORMATS, render_figures
from probe.report.property_findings import property_findings
from probe.report.study_tables import SLUGS, study_tables
from probe.report.transfer_findings import scope, transfer_findings
from probe.report.wording import counted, listed
from probe.stats.intervals import MIN_GROUPS
from probe.store.atomic import prepare_folder, write_bytes
from probe.store.results_reader import read_results
from probe.store.spreadsheet import csv_text

MOST_ROWS_SHOWN = 2000


def write_report(folder: Path, *, out: Path | None = None, compare: Sequence[str] = ()) -> Path:
    """Report on the tables in `folder`; return the page's path. `compare` names specs to set side by side."""
    results = read_results(folder)
    out = out or folder
    prepare_folder(out)
    with threadpool_limits(1):  # the matrices are small, so threads only wait for each other
        contents = gather(results, compare)
    figures = list(render_figures(contents))
    tables = study_tables(contents)

    files = {f"figures/{f.slug}.{suffix}": content for f in figures for suffix, content in f.files.items()}
    for table in tables:
        files[f"tables/{table.slug}.csv"] = csv_text(table.data).encode()
        files[f"tables/{table.slug}.tex"] = table.latex().encode()
    for name, content in files.items():
        write_bytes(out / name, content)
    _remove_stale(out, set(files))

    analysis, gaps = contents.analysis, _gaps(contents)
    page = _template().render(
        scope=scope(contents),
        caution=_caution(contents),
        transfer=transfer_findings(contents),
        properties=property_findings(analysis) if analysis else [contents.why_no_analysis],
        notes=[note for note in analysis.notes if note not in gaps] if analysis else [],
        figures=[figure for figure in figures if figure.files],
        left_out=[figure for figure in figures if not figure.files],
        tables=tables,
        most_rows=MOST_ROWS_SHOWN,
        settings=_settings(results.summary),
        unfinished=[*results.summary.get("unfinished", []), *gaps],
        failed=results.summary.get("failed") or _failures(contents),
    )
    write_bytes(out / "report.html", page.encode(errors="replace"))
    return out / "report.html"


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


def _remove_stale(out: Path, written: set[str]) -> None:
    """A figure or table of an earlier report must not pass for one of this."""
    ours = [f"figures/{slug}.{suffix}" for slug in FIGURES for suffix in FORMATS]
    ours += [f"tables/{slug}.{suffix}" for slug in SLUGS for suffix in ("csv", "tex")]
    for name in set(ours) - written:
        if (out / name).is_file():
            (out / name).unlink()


def _caution(contents: Contents) -> str:
    specs = contents.learned_specs
    if not 0 < len(specs) < MIN_GROUPS:
        return ""
    most = int(specs["seeds"].max())
    seeds = f"{'up to ' * (specs['seeds'].nunique() > 1)}{counted(most, 'seeds')}{' each' * (len(specs) > 1)}"
    return (
        f"This is a small study: {counted(len(specs), 'specs')} with {seeds}. It shows how these particular "
        "representations behave. It is too small to show which properties matter, or to predict how another "
        "representation would transfer."
    )


def _settings(summary: dict[str, Any]) -> dict[str, str]:
    entries = {"normalization": summary.get("normalization"), **summary.get("settings", {})}
    entries |= {f"{library} version": version for library, version in summary.get("versions", {}).items()}
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in entries.items()
        if value is not None
    }


def _gaps(contents: Contents) -> list[str]:
    gaps, table = contents.study.gaps, contents.study.representations
    unscored = list(table.loc[table["auc"].isna(), "name"])
    if 0 < len(unscored) < len(table):
        gaps.append(f"Measured, but with no transfer score: {listed(unscored)}.")
    if "converged" in table:
        names = list(table.loc[table["converged"].astype(str).str.lower().isin(["false", "0.0"]), "name"])
        gaps += [f"Saved without having solved the training goal: {listed(names)}."] * bool(names)
    return gaps


def _failures(contents: Contents) -> list[str]:
    runs = contents.study.all_runs
    by_cause = runs[runs["auc"].isna()].fillna({"error": "no cause recorded"}).groupby("error")["name"]
    return [
        f"{counted(len(names), 'runs')} of {listed(list(names.unique()))}: {cause}"
        for cause, names in by_cause
    ]
