"""What the page says of each thing that a folder holds."""

import re
from dataclasses import dataclass, field

from probe.report.analysis_tables import analysis_tables
from probe.report.evidence import Evidence
from probe.report.figures import learning, maze, properties, transfer
from probe.report.figures.rendering import Catalogue, Rendered, render_figures
from probe.report.property_findings import property_findings
from probe.report.tables import Table
from probe.report.transfer_findings import (
    lineage_findings,
    lone_seed_caution,
    small_study_caution,
    transfer_findings,
)
from probe.report.transfer_tables import lineage_tables, representations_table, score_tables
from probe.report.wording import counted, listed
from probe.stats.models import compare_families
from probe.store.run_tables import RAINBOW

FIGURES: Catalogue = {
    "transfer-by-rank": ("Transfer by goal rank", transfer.transfer_by_rank),
    "transfer-map": ("Transfer on the maze", maze.transfer_map),
    "spread": ("Spread by spec", transfer.spread_by_spec),
    "transfer-by-property": ("Transfer against each property", properties.transfer_by_property),
    "predicted": ("Predicted against actual transfer", properties.predicted_against_actual),
    "compared-specs": ("Properties by spec", properties.compared_specs),
    "property-pairs": ("Property against property", properties.property_pairs),
    "properties-over-training": ("Properties over training", learning.properties_over_training),
    "training-curves": ("Learning curves in training", learning.training_curves),
    "transfer-curves": ("Learning curves in transfer", learning.transfer_learning_curves),
    "maze": ("The ranked maze", maze.ranked_maze),
}
_ONLY_IN_THE_MAZE = ["transfer-map", "properties-over-training", "training-curves", "maze"]
_LINEAGE_FIGURES: Catalogue = {
    "matrix": ("AUC ratio by source and target", transfer.ratio_matrix),
    "gains": ("Relative gain by source and target", transfer.gain_matrix),
    "heads": ("New heads on frozen encoders", learning.new_head_curves),
    "scratch": ("From scratch", learning.scratch_curves),
}
_MAZE_LEGEND = (
    "A spec is one recipe, trained with one or more seeds. A score (AUC) is the sum of the returns logged "
    "while learning a new goal: with ten logged points, 10 is perfect."
)
_LINEAGE_LEGEND = (
    "Scratch is the same learner with nothing transplanted. The AUC ratio is the area under a child's curve "
    "of scores over that under Scratch's, for the same steps. The relative gain is the child's gain in area "
    "over Scratch, as a share of Scratch's gain over a random policy."
)


@dataclass
class Section:
    """One part of the page.

    Attributes:
        anchor, title: Its name in links, and its heading.
        prefix: What the files of its figures and tables begin with.
        scope, caution, legend: What it rests on, what it cannot show, and what its terms mean.
        findings: Sentences, under their headings.
        notes: Remarks on the statistics.
        unfinished, failed: Sentences on the work that its findings lack.
    """

    anchor: str
    title: str
    prefix: str = ""
    scope: str = ""
    caution: str = ""
    legend: str = ""
    findings: dict[str, list[str]] = field(default_factory=dict)
    figures: list[Rendered] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


def section_of(evidence: Evidence, prefix: str, draw: bool = True) -> Section:
    selection = evidence.selection
    is_rainbow = selection.experiment == RAINBOW
    section = _lineage_section(evidence) if is_rainbow else _scoreboard_section(evidence, draw)
    section.prefix = prefix
    section.scope += f" {selection.origin.sentence}"
    section.failed = _failures(evidence)
    analysis = evidence.analysis
    if isinstance(analysis, str):
        section.findings["What goes with transfer"] = [analysis]
    else:
        section.findings["What goes with transfer"] = property_findings(analysis)
        section.notes = [note for note in analysis.notes if note not in section.unfinished]
        section.tables += analysis_tables(analysis)
        caption = "R² on specs left out of the fit, from each kind of property alone."
        section.tables.append(
            Table("families", "Kinds of predictor", caption, compare_families(analysis.cases))
        )
    if not is_rainbow:
        section.tables.append(representations_table(evidence.board))
    return section


def plain_name(text: str) -> str:
    """A user's text as part of a link or of a file's name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[-60:].strip("-")


def _scoreboard_section(evidence: Evidence, draw: bool) -> Section:
    selection, board = evidence.selection, evidence.board
    if evidence.in_maze:
        section = Section("maze", "Transfer in the maze", legend=_MAZE_LEGEND)
        section.figures = render_figures(evidence, FIGURES)
    else:
        if selection.experiment:
            first = selection.runs.iloc[0]
            section = Section(selection.experiment, f"Transfer in {first['env']}, with {first['learner']}")
        else:
            section = Section(f"data-{selection.dataset}", f"Measurements on {selection.dataset}")
        catalogue = {slug: one for slug, one in FIGURES.items() if draw and slug not in _ONLY_IN_THE_MAZE}
        # What would supply a missing figure is a command for the maze, so none is listed.
        section.figures = [figure for figure in render_figures(evidence, catalogue) if figure.files]
    if board.protocol is None:
        section.scope = f"{counted(len(board.representations), 'representations')} measured."
    else:
        section.scope = (
            f"{counted(board.learned['name'].nunique(), 'representations')} from "
            f"{counted(board.learned['spec'].nunique(), 'specs')}, compared on "
            f"{counted(board.shared.shape[1], board.unit)}, with {board.runs['steps'].iloc[0]:,.0f} "
            f"steps a run. {counted(len(board.all_runs), 'transfer runs')} in all."
        )
    section.caution = small_study_caution(evidence)
    section.findings = {"How well they transfer": transfer_findings(evidence)}
    section.tables = score_tables(evidence)
    section.unfinished = _gaps(evidence)
    return section


def _lineage_section(evidence: Evidence) -> Section:
    lineage = evidence.lineage
    sizes = []
    for runs, plural in ((lineage.scratch, "Scratch runs"), (lineage.children, "transfer runs")):
        if len(runs):
            steps = listed([f"{steps:,.0f}" for steps in sorted(set(runs["steps"]))])
            sizes.append(f"{counted(len(runs), plural)} of {steps} steps")
    networks, envs = (listed(sorted(set(lineage.table[name].dropna()))) for name in ("network", "env"))
    return Section(
        RAINBOW,
        "Rainbow parents and children",
        scope=f"{listed(sizes) or 'No finished run'}, with {networks} Rainbow, in {envs}.",
        caution=lone_seed_caution(lineage),
        legend=_LINEAGE_LEGEND,
        findings=lineage_findings(lineage),
        figures=render_figures(evidence, _LINEAGE_FIGURES),
        tables=lineage_tables(lineage),
    )


def _gaps(evidence: Evidence) -> list[str]:
    gaps, table = evidence.board.gaps, evidence.board.representations
    unscored = list(table.loc[table["auc"].isna() & ~table["name"].isin(evidence.board.left_out), "name"])
    if 0 < len(unscored) < len(table):
        gaps.append(f"Measured, but with no transfer score under this protocol: {listed(unscored)}.")
    if "converged" in table:
        names = list(table.loc[table["converged"].astype(str).str.lower().isin(["false", "0.0"]), "name"])
        if names:
            gaps.append(f"Saved without having solved the training goal: {listed(names)}.")
    return gaps


def _failures(evidence: Evidence) -> list[str]:
    runs = evidence.selection.runs
    failed = runs[runs["score"].isna()]
    by_cause = failed["name"].groupby(failed["error"].astype(object).fillna("no cause recorded"))
    return [
        f"{counted(len(names), 'runs')} of {listed(list(names.unique()))}: {cause}"
        for cause, names in by_cause
    ]
