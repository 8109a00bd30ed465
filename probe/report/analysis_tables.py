"""The tables that `probe correlate` prints, which the page shows too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from probe.report.glossary import meanings
from probe.report.property_findings import finding_of
from probe.report.tables import Matrix, Table
from probe.report.wording import why_apart
from probe.stats.analysis import Analysis
from probe.stats.cases import Cases
from probe.stats.correlation import MIN_POINTS
from probe.stats.intervals import Estimate, spread_out
from probe.stats.models import YARDSTICK
from probe.stats.relations import Relation

# A caption explains only the columns that its table has.
_EXPLAINED = {
    "p_value": "p_value tests the linear term; p_holm allows for every property tried.",
    "note": "An interval holds for its property alone. A note says why it and a p-value disagree.",
    "reversal": "A reversal is a trend that clearly runs the other way inside some or all categories.",
    "r2_linear": "R² is on the rows fitted, so it flatters.",
    "optimum": "An optimum is given only where there is a clear one.",
    "importance": "Importance is the held-out R² that the additive model loses without the property.",
    "vif": "A VIF over 10 means that the other properties nearly determine it.",
}

Row = dict[str, Any]


def correlations_table(analysis: Analysis) -> Table:
    rows = [{"property": name} | _correlations(relation) for name, relation in analysis.relations.items()]
    return _table("correlations", "Correlations", "Each property against the score.", rows)


def _strongest_first(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return table.sort_values("spearman", key=abs, ascending=False, kind="stable", ignore_index=True)


def summary_table(analysis: Analysis) -> Table:
    """The one table that goes with the answer: a row for each property, the strongest first."""
    if placed := analysis.placed:
        rows = []
        for name, rho in placed.links.items():
            row: Row = {"property": name}
            for spec, values in placed.values.items():
                whose = f"{spec} " * (placed.values.shape[1] > 1)
                row |= {
                    f"{whose}value": values[name],
                    f"{whose}percentile": np.round(placed.percentiles[spec][name]),
                }
            rows.append(row | spread_out("spearman", rho))
        caption = "Spearman's ρ is with their scores. It pools their activations, within which it may differ."
        return Table(
            "published",
            "Among the published agents",
            caption,
            _strongest_first(rows) if rows else pd.DataFrame(),
        )
    rows = [
        {"property": name, **spread_out("spearman", one.correlations["spearman"])}
        | {"p_holm": one.p_holm, "the score": finding_of(one) or None}
        for name, one in analysis.relations.items()
    ]
    caption = "p_holm tests a straight line, and allows for every property tried." * analysis.tested
    return Table("summary", "Each property against the score", caption, _strongest_first(rows))


def analysis_tables(analysis: Analysis) -> list[Table]:
    """The tables that have more to show than the names of their rows."""
    cases, relations = analysis.cases, analysis.relations.items()
    # The empty header cannot collide with a property's name.
    matrix = analysis.matrix.reset_index(names="") if len(relations) > 1 else pd.DataFrame()
    tables = [
        correlations_table(analysis),
        _table(
            "slopes",
            "Slopes",
            "Change in the score for one unit of the property.",
            [{"property": name} | _slopes(relation, cases) for name, relation in relations],
        ),
        _table(
            "shapes",
            "Curves",
            "A line, a parabola and a spline.",
            [{"property": name} | _shapes(relation) for name, relation in relations],
        ),
        _table(
            "models",
            "Held-out prediction",
            f"R² on {cases.unit} left out of the fit. Guessing the mean gives 0.",
            _models(analysis),
        ),
        _table("importance", "Importance and overlap", "", _overlap(analysis)),
        Matrix("correlation-matrix", "Correlation matrix", "Pearson's r between properties.", matrix),
    ]
    return [table for table in tables if len(set(table.columns) - {"n"}) > 1]


def meanings_table(properties: Sequence[str]) -> Table:
    rows = pd.DataFrame(meanings(properties).items(), columns=["property", "a high value means"])
    return Table("meanings", "What the properties mean", "", rows)


def values_table(cases: Cases) -> Table | None:
    """For too few rows to correlate, the rows themselves, side by side."""
    if len(cases.y) >= MIN_POINTS:
        return None
    values = cases.properties.assign(**{cases.target: cases.y})[[cases.target, *cases.properties]].T
    repeated = len(set(cases.names)) < len(cases.names)
    values.columns = [f"{name} ({n})" if repeated else name for n, name in enumerate(cases.names, 1)]
    return Table("values", "Values", "The score and the properties of each.", values.reset_index(names=""))


def _table(slug: str, title: str, caption: str, rows: list[Row]) -> Table:
    data = pd.DataFrame(rows)
    data = data.dropna(how="all", subset=[name for name in data.columns[1:] if name != "n"])
    explained = [text for name, text in _EXPLAINED.items() if name in data and data[name].notna().any()]
    return Table(slug, title, " ".join([caption, *explained]).strip(), data)


def _correlations(relation: Relation) -> Row:
    row: Row = {"n": relation.n}
    for kind, estimate in relation.correlations.items():
        row |= spread_out(kind, estimate)
    p_values = relation.linear.term.p, relation.p_holm
    pearson, *ranks = (why_apart(estimate, *p_values) for estimate in relation.correlations.values())
    note = pearson or ("the ranks and the line differ" if any(ranks) else None)
    return row | {"p_value": p_values[0], "p_holm": p_values[1], "note": note}


def _slopes(relation: Relation, cases: Cases) -> Row:
    row: Row = spread_out("pooled", relation.linear.term)
    if cases.stratum_column:
        row |= spread_out(f"within_{cases.stratum_column}", relation.within_stratum.term)
    if cases.group_column:
        row |= spread_out(f"within_{cases.group_column}", relation.within_group)
    return row | {
        "reversal": "yes" if relation.reversals or relation.exceptions else None,
        "reversed_within": ", ".join(relation.exceptions) or None,
    }


def _shapes(relation: Relation) -> Row:
    return {
        "r2_linear": relation.linear.r2,
        "r2_quadratic": relation.quadratic.r2,
        "r2_spline": relation.curve.r2 if relation.curve else None,
        **spread_out("quadratic", relation.quadratic.term),
        "quadratic_p_holm": relation.p_holm_quadratic,
        **spread_out("optimum", relation.optimum or Estimate()),
        "note": why_apart(relation.quadratic.term, relation.quadratic.term.p, relation.p_holm_quadratic),
    }


def _models(analysis: Analysis) -> list[Row]:
    stratum = analysis.cases.stratum_column
    return [
        {"model": f"{stratum} only" if name == YARDSTICK else name}
        | spread_out("r2_heldout", held.r2)
        | (spread_out(f"gain_over_{stratum}", held.gain) if stratum else {})
        for name, held in analysis.joint.models.items()
    ]


def _overlap(analysis: Analysis) -> list[Row]:
    if not analysis.tested:  # among so few, every property is a blend of the others
        return []
    importance, vif = analysis.joint.importance, analysis.vif
    return [
        {"property": name, "importance": importance.get(name), "vif": vif.get(name)}
        for name in analysis.relations
    ]
