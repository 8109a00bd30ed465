"""The page's sections on the encoders' properties, and on how they go with the scores."""

import pandas as pd

from probe.constants import RAINBOW
from probe.report.analysis_tables import analysis_tables, meanings_table, summary_table
from probe.report.evidence import Evidence
from probe.report.figures import maze, properties, scores, series
from probe.report.figures.style import render_figures
from probe.report.measure_findings import measure_findings, next_step
from probe.report.measured import PropertyEvidence
from probe.report.property_findings import property_answer, property_findings
from probe.report.section import Section
from probe.report.tables import Table
from probe.report.wording import number, place_of, without_folders
from probe.stats.analysis import Analysis
from probe.stats.cases import NO_STRATUM
from probe.stats.models import compare_families
from probe.stats.scoreboard import TARGETS, Scoreboard, step_size_choices
from probe.store.text import listed

PROPERTY_FIGURES = {
    "checkpoints": ("Properties over the checkpoints", series.over_checkpoints),
    "by-depth": ("Properties by depth", series.by_depth),
    "transfer-by-property": ("The score against each property", properties.transfer_by_property),
    "predicted": ("Predicted against actual scores", properties.predicted_against_actual),
    "compared-specs": ("Properties by spec", properties.compared_specs),
    "property-pairs": ("Property against property", properties.property_pairs),
}
SCORE_FIGURES = {
    "transfer-by-rank": ("Transfer by goal rank", scores.transfer_by_rank),
    "spread": ("Spread by spec", scores.spread_by_spec),
}
MAZE_FIGURES = {
    **SCORE_FIGURES,
    "transfer-map": ("Transfer on the maze", maze.transfer_map),
    "properties-over-training": ("Properties over training", series.properties_over_training),
    "training-curves": ("Learning curves in training", series.training_curves),
    "maze": ("The ranked maze", maze.ranked_maze),
}
_OPENING = ["checkpoints", "by-depth"]


def properties_section(evidence: Evidence, draw: bool = True) -> Section | None:
    """On one dataset's measurements, with any scores of one experiment. None if it has nothing to show."""
    selection = evidence.selection
    name = selection.experiment or f"data-{selection.dataset}"
    if selection.experiment == RAINBOW:
        section = Section("rainbow-properties", "Which properties of a parent go with transfer?")
        section.scope = selection.origin.sentence
        _add_analysis(section, evidence.analysis)
        return section if section.tables else None
    board, measured = evidence.board, evidence.measured
    where = "the maze" if evidence.in_maze or selection.runs.empty else place_of(selection.runs["env"][:1])
    if board.protocol is None and isinstance(evidence.analysis, str):
        section = Section(name, f"What stands out in the measurements on {selection.dataset or name}?")
        section.answer = [properties.NOT_MEASURED]
        if measured.properties:
            section.answer = [*measure_findings(measured), next_step(measured)]
        section.shown = ["meanings"]
    elif measured.properties:
        section = Section(name, f"Which properties go with transfer in {where}?")
        _add_analysis(section, evidence.analysis)
    else:
        section = Section(name, f"How do the scores vary in {where}?", shown=list(SCORE_FIGURES))
        section.notes = ["To see which properties go with these scores, run `probe measure`."]
    section.scope = f"{measured.scope} measured. " * bool(len(measured.table))
    section.scope += without_folders(selection.origin.sentence)
    _add_measured(section, measured, draw)
    if selection.experiment:
        section.figures += render_figures(evidence, MAZE_FIGURES if evidence.in_maze else SCORE_FIGURES)
        _add_step_sizes(section, board)
        section.unfinished, remarks = _unscored(board)
        section.notes += [*remarks, *_unsolved(board)]
    if not evidence.in_maze:  # what would supply a missing figure is a command for the maze
        section.figures = [figure for figure in section.figures if figure.files]
    return section if measured.properties or evidence.in_maze or section.figures else None


def scores_section(measured: PropertyEvidence) -> Section:
    """On properties and the user's own scores: a bare table, or measurements with a file of scores."""
    assert not isinstance(measured.analysis, str)
    cases = measured.analysis.cases
    section = Section("scores", f"Which properties go with {cases.target}?")
    section.scope = f"{measured.scope}. {without_folders(cases.origin.sentence)}"
    _add_analysis(section, measured.analysis)
    if len(measured.over_training):
        section.findings += measure_findings(measured)
    if cases.origin.unmatched_scores:
        unmatched = pd.DataFrame({"score of": list(cases.origin.unmatched_scores)})
        section.cautions = [
            f"{len(unmatched)} of the scores match no measured representation. A table below names them."
        ]
        section.tables.append(Table("unmatched", "Scores that match nothing", "", unmatched))
    _add_measured(section, measured)
    section.figures = [figure for figure in section.figures if figure.files]
    return section


def _add_measured(section: Section, measured: PropertyEvidence, draw: bool = True) -> None:
    figures, meanings = dict(PROPERTY_FIGURES) if draw else {}, meanings_table(measured.properties)
    if len(measured.table) == 1:  # a lone point in each panel says less than the table does
        figures.pop("compared-specs", None)
        meanings.data.insert(1, "value", meanings.data["property"].map(measured.table.iloc[0]).astype(float))
    columns = ["name", "activation", *measured.properties, measured.score, *TARGETS]
    columns += ["spec", "seed", "step"] * bool(len(measured.over_training))
    rows = measured.table.filter(list(dict.fromkeys(columns))).replace({"activation": {NO_STRATUM: None}})
    section.figures += render_figures(measured, figures)
    section.tables += [
        meanings,
        Table("representations", "Representations", "The properties and the scores of each one.", rows),
    ]
    section.shown += _OPENING


def _add_analysis(section: Section, analysis: Analysis | str) -> None:
    if isinstance(analysis, str):
        section.answer = [analysis]
        return
    section.answer = property_answer(analysis)
    section.notes = [
        one for one in [*property_findings(analysis), *analysis.notes] if one not in section.answer
    ]
    caption = f"R² on {analysis.cases.unit} left out of the fit, from each kind of property alone."
    families = Table("families", "Kinds of predictor", caption, compare_families(analysis.cases))
    section.tables += [summary_table(analysis), *analysis_tables(analysis), families]
    section.shown += ["summary" if analysis.tested else "published"]


def _add_step_sizes(section: Section, board: Scoreboard) -> None:
    table = step_size_choices(board)
    caption = "The score when each goal's step size is chosen on the seeds reported, and on the other seeds."
    section.tables.append(Table("step-sizes", "Step sizes", caption, table))
    own = table[table["spec"].isin(board.learned["spec"])] if len(table) else table
    if own.empty:
        return
    sentence = "As in the thesis, each goal's step size was chosen on the runs reported, which flatters them."
    if len(both := own.dropna(subset="chosen_on_other_seeds")):
        same, other = map(number, both[["chosen_on_same_seeds", "chosen_on_other_seeds"]].mean())
        sentence += f" Choosing it on the other seeds takes the mean score from {same} to {other}."
    if at_edge := list(own.loc[own["share_at_grid_edge"] > 0.5, "spec"]):
        sentence += f" For {listed(at_edge)}, most winners lie at the grid's edge: a wider one may do better."
    section.cautions.append(sentence)


def _unscored(board: Scoreboard) -> tuple[list[str], list[str]]:
    """Sentences on the measured encoders without a score: work that is left to do, and remarks.

    A study may plan to run some only under another protocol, so that is a remark.
    """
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


def _unsolved(board: Scoreboard) -> list[str]:
    """A sentence on the agents whose training ended before they had solved its goal."""
    table = board.representations
    if "converged" not in table:
        return []
    names = list(table.loc[table["converged"].astype(str).str.lower().isin(["false", "0.0"]), "name"])
    return [f"Saved without having solved the training goal: {listed(names)}."] if names else []
