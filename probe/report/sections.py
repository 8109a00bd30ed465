"""What the page says of each thing that a folder holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from probe.constants import RAINBOW
from probe.report.analysis_tables import analysis_tables, meanings_table
from probe.report.evidence import Evidence
from probe.report.figures import learning, maze, properties, series, transfer
from probe.report.figures.rendering import Catalogue, Rendered, render_figures
from probe.report.figures.style import Drawn
from probe.report.measure_findings import measure_findings, next_step
from probe.report.measured import PropertyEvidence
from probe.report.property_findings import property_findings
from probe.report.tables import Table
from probe.report.transfer_findings import (
    lineage_findings,
    lone_seed_caution,
    small_study_caution,
    transfer_findings,
)
from probe.report.transfer_tables import lineage_tables, representations_table, score_tables
from probe.stats.analysis import Analysis
from probe.stats.models import compare_families
from probe.store.text import counted, listed

_PROPERTY_FIGURES = {
    "checkpoints": ("Properties over the checkpoints", series.over_checkpoints),
    "by-depth": ("Properties by depth", series.by_depth),
    "transfer-by-property": ("The score against each property", properties.transfer_by_property),
    "predicted": ("Predicted against actual scores", properties.predicted_against_actual),
    "compared-specs": ("Properties by spec", properties.compared_specs),
    "property-pairs": ("Property against property", properties.property_pairs),
}


def _on_measured(draw: Callable[[PropertyEvidence], Drawn | str]) -> Callable[[Evidence], Drawn | str]:
    return lambda evidence: draw(evidence.measured)


FIGURES: Catalogue = {
    "ranking": ("Ranking", transfer.ranking),
    "transfer-curves": ("Learning curves in transfer", learning.transfer_learning_curves),
    "transfer-by-rank": ("Transfer by goal rank", transfer.transfer_by_rank),
    "transfer-map": ("Transfer on the maze", maze.transfer_map),
    "spread": ("Spread by spec", transfer.spread_by_spec),
    **{slug: (title, _on_measured(draw)) for slug, (title, draw) in _PROPERTY_FIGURES.items()},
    "properties-over-training": ("Properties over training", learning.properties_over_training),
    "training-curves": ("Learning curves in training", learning.training_curves),
    "maze": ("The ranked maze", maze.ranked_maze),
}
# Those of these that a section has stand among the findings, at the top of the page.
OPENING_FIGURES = ["ranking", "transfer-curves", "checkpoints", "by-depth"]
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
    if is_rainbow:
        _add_analysis(section, evidence.analysis, "What goes with transfer")
    elif evidence.board.protocol is None and isinstance(evidence.analysis, str):
        section.findings = {"What stands out": _stands_out(evidence.measured)}
        section.legend = ""
    else:
        _add_analysis(section, evidence.analysis, "What goes with transfer")
    if not is_rainbow:
        section.tables += _property_tables(evidence.measured)
    return section


def scores_section(measured: PropertyEvidence, prefix: str) -> Section:
    """On properties and the user's own scores: a bare table, or measurements with a file of scores."""
    assert not isinstance(measured.analysis, str)
    cases = measured.analysis.cases
    section = Section("scores", f"Properties and {cases.target}", prefix)
    section.scope = f"{measured.scope}. {cases.origin.sentence}"
    _add_analysis(section, measured.analysis, f"What goes with {cases.target}")
    if len(measured.over_training):
        section.findings["What stands out"] = measure_findings(measured)
    if cases.origin.unmatched_scores:
        unmatched = pd.DataFrame({"score of": list(cases.origin.unmatched_scores)})
        section.caution = (
            f"{len(unmatched)} of the scores match no measured representation. A table below names them."
        )
        section.tables.append(Table("unmatched", "Scores that match nothing", "", unmatched))
    section.figures = [figure for figure in render_figures(measured, _PROPERTY_FIGURES) if figure.files]
    section.tables += _property_tables(measured)
    return section


def _stands_out(measured: PropertyEvidence) -> list[str]:
    if not measured.properties:
        return [properties.NOT_MEASURED]
    return [*measure_findings(measured), next_step(measured)]


def _property_tables(measured: PropertyEvidence) -> list[Table]:
    meanings = meanings_table(measured.properties)
    if len(measured.table) == 1:
        meanings.data.insert(1, "value", meanings.data["property"].map(measured.table.iloc[0]).astype(float))
    return [meanings, representations_table(measured)]


def _add_analysis(section: Section, analysis: Analysis | str, heading: str) -> None:
    if isinstance(analysis, str):
        section.findings[heading] = [analysis]
        return
    section.findings[heading] = property_findings(analysis)
    section.notes = [note for note in analysis.notes if note not in section.unfinished]
    section.tables += analysis_tables(analysis)
    caption = f"R² on {analysis.cases.unit} left out of the fit, from each kind of property alone."
    section.tables.append(Table("families", "Kinds of predictor", caption, compare_families(analysis.cases)))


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
    if len(board.representations) == 1:  # a lone point in each panel says less than the table does
        section.figures = [figure for figure in section.figures if figure.slug != "compared-specs"]
    if board.protocol is None:
        section.scope = f"{evidence.measured.scope} measured."
    else:
        section.scope = (
            f"{counted(board.learned['name'].nunique(), 'representations')} from "
            f"{counted(board.learned['spec'].nunique(), 'specs')}, compared on "
            f"{counted(board.shared.shape[1], board.unit)}, with {board.runs['steps'].iloc[0]:,.0f} "
            f"steps a run. {counted(len(board.all_runs), 'transfer runs')} in all."
        )
    section.caution = small_study_caution(evidence)
    left, remarks = _unscored(evidence)
    section.findings = {
        "How well they transfer": [*transfer_findings(evidence), *_unsolved(evidence), *remarks]
    }
    section.tables = score_tables(evidence)
    section.unfinished = [*evidence.board.gaps, *left]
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


def _unscored(evidence: Evidence) -> tuple[list[str], list[str]]:
    """Sentences on the measured encoders without a score: work that is left to do, and remarks.

    A study may plan to run some only under another protocol, so that is a remark.
    """
    board = evidence.board
    table = board.representations
    names = table.loc[table["auc"].isna() & ~table["name"].isin(board.left_out), "name"]
    if len(names) == len(table):
        return [], []
    is_elsewhere = names.isin(board.all_runs["name"]) & ~names.isin(board.runs["name"])
    missing, elsewhere = list(names[~is_elsewhere]), list(names[is_elsewhere])
    left, remarks = [], []
    if missing:
        left.append(f"Measured, but with no transfer score under this protocol: {listed(missing)}.")
    if elsewhere:
        remarks.append(
            f"Not compared here, because they ran only under another protocol: {listed(elsewhere)}."
        )
    return left, remarks


def _unsolved(evidence: Evidence) -> list[str]:
    """That is how a training ended, and not work that is left to do."""
    table = evidence.board.representations
    if "converged" not in table:
        return []
    names = list(table.loc[table["converged"].astype(str).str.lower().isin(["false", "0.0"]), "name"])
    return [f"Saved without having solved the training goal: {listed(names)}."] if names else []


def _failures(evidence: Evidence) -> list[str]:
    runs = evidence.selection.runs
    failed = runs[runs["score"].isna()]
    by_cause = failed["name"].groupby(failed["error"].astype(object).fillna("no cause recorded"))
    return [
        f"{counted(len(names), 'runs')} of {listed(list(names.unique()))}: {cause}"
        for cause, names in by_cause
    ]
