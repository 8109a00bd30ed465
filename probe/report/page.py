"""The report of a results folder: on the maze's runs, on Rainbow's, or a page for each."""

import logging
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from probe.report.contents import Contents, gather
from probe.report.figures.catalogue import render_figures
from probe.report.games.page import write_games_page
from probe.report.property_findings import property_findings
from probe.report.publish import Words, publish
from probe.report.study_tables import SLUGS, study_tables
from probe.report.transfer_findings import scope, transfer_findings
from probe.report.wording import counted, listed
from probe.stats.intervals import MIN_GROUPS
from probe.store.atomic import prepare_folder
from probe.store.games_table import FILE, is_of_games
from probe.store.results_reader import read_results

logger = logging.getLogger(__name__)
_LEGEND = (
    "A spec is one recipe, trained with one or more seeds. A score (AUC) is the sum of the returns logged "
    "while learning a new goal: with ten logged points, 10 is perfect. Brackets hold 95% intervals."
)


def write_games_report(folder: Path, out: Path | None = None) -> Path:
    return write_games_page(
        folder, (out or folder) / ("report.html" if is_of_games(folder) else "games.html")
    )


def write_report(folder: Path, *, out: Path | None = None, compare: Sequence[str] = ()) -> Path:
    """Report on the tables in `folder`; return the page's path. `compare` names specs to set side by side."""
    if is_of_games(folder):
        return write_games_report(folder, out)
    results = read_results(folder)
    prepare_folder(out or folder)
    if (folder / FILE).is_file():
        logger.info("The Rainbow runs are reported in %s.", write_games_report(folder, out))
    with threadpool_limits(1):  # the matrices are small, so threads only wait for each other
        contents = gather(results, compare)
    analysis, gaps = contents.analysis, _gaps(contents)
    words = Words(
        title="Transfer report",
        scope=scope(contents),
        caution=_caution(contents),
        findings={
            "How well they transfer": transfer_findings(contents),
            "What goes with transfer": property_findings(analysis)
            if analysis
            else [contents.why_no_analysis],
        },
        legend=_LEGEND,
        notes=[note for note in analysis.notes if note not in gaps] if analysis else [],
        unfinished=[*results.summary.get("unfinished", []), *gaps],
        failed=results.summary.get("failed") or _failures(contents),
    )
    figures, tables = list(render_figures(contents)), study_tables(contents)
    if not contents.study.on_maze:  # the commands that would supply the others need the maze
        figures = [figure for figure in figures if figure.files]
    return publish((out or folder) / "report.html", words, figures, tables, SLUGS, results.summary)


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
