"""The tables of transfer scores, in the order of the page. The page leaves out those without rows."""

from typing import Any

import pandas as pd

from probe.metrics import array_metrics
from probe.report.evidence import Evidence
from probe.report.measured import PropertyEvidence
from probe.report.tables import Table
from probe.report.wording import why_apart
from probe.stats.comparisons import on_more_goals
from probe.stats.intervals import Estimate, spread_out
from probe.stats.outcomes import (
    ESTIMATES,
    Comparison,
    Lineage,
    above_random,
    final_score,
    is_asymmetric,
    random_score,
)
from probe.stats.scoreboard import TARGETS
from probe.tasks.names import short_name

_TWO_P_VALUES = "An interval and its p_value hold for that row alone, and p_holm allows for all the rows."


def _with_notes(differences: pd.DataFrame) -> pd.DataFrame:
    notes = [
        why_apart(
            Estimate(row["difference"], row["difference_low"], row["difference_high"]),
            row["p_value"],
            row["p_holm"],
        )
        for row in differences.to_dict("records")
    ]
    return differences.assign(note=notes)


def score_tables(evidence: Evidence) -> list[Table]:
    return [
        Table(
            "specs",
            "Specs",
            "Mean and interquartile mean of the score, with intervals where there are several seeds. "
            "A baseline that ran on fewer goals is not comparable here.",
            evidence.specs.drop(columns=["kind", "learned"], errors="ignore"),
        ),
        Table(
            "scratch",
            "Against Scratch",
            "On the goals that both ran. The probability is that one seed beats one Scratch seed on a "
            "goal; the share is of goals on which the mean does. " + _TWO_P_VALUES,
            _with_notes(evidence.scratch),
        ),
        Table(
            "differences",
            "Planned differences",
            "Each spec against its activation with no auxiliary loss, or against the first that "
            "`probe report --compare` names. " + _TWO_P_VALUES,
            _with_notes(evidence.planned),
        ),
        Table(
            "step-sizes",
            "Step sizes",
            "The score when each goal's step size is chosen on the seeds reported, and on the other seeds.",
            evidence.step_sizes,
        ),
        Table(
            "protocols",
            "Protocols",
            "Specs that ran with several heads, encoders or lengths, on the goals common to them.",
            evidence.protocols,
        ),
        Table(
            "goals",
            "More goals",
            "Representations that ran on more goals than all share. The last column is the standard "
            "deviation of the mean over as many goals as are shared, were they drawn at random.",
            on_more_goals(evidence.board),
        ),
    ]


def representations_table(measured: PropertyEvidence) -> Table:
    columns = dict.fromkeys(["name", "activation", *measured.properties, measured.score, *TARGETS])
    rows = measured.table.filter(list(columns))
    if len(measured.over_training):
        rows = rows.join(
            measured.table.filter([name for name in ("spec", "seed", "step") if name not in rows])
        )
    return Table("representations", "Representations", "The properties and the scores of each one.", rows)


def _scratch_row(runs: pd.DataFrame) -> dict[str, Any]:
    run = runs.iloc[0]
    scores = spread_out("final", final_score(runs)) | spread_out("random", random_score(runs))
    size = {"spec": run["spec"], "env": run["env"], "steps": run["steps"], "seeds": len(runs)}
    return size | scores | spread_out("above_random", above_random(runs))


def _child_row(runs: pd.DataFrame, comparison: Comparison | None) -> dict[str, Any]:
    run = runs.iloc[0]
    row = {"parent": run["family"], "target": short_name(run["env"]), "treatment": run["treatment"]}
    row |= {"steps": run["steps"], "seeds": len(runs)} | spread_out("final", final_score(runs))
    if comparison:
        for name in ESTIMATES:
            row |= spread_out(name, getattr(comparison, name))
        row |= comparison.savings()
    return row


def _pair_row(there: Comparison, back: Comparison) -> dict[str, Any]:
    run = there.runs.iloc[0]
    row = {
        "first": short_name(run["source"]),
        "second": short_name(run["env"]),
        "treatment": run["treatment"],
    }
    for way, one in (("there", there), ("back", back)):
        row |= spread_out(f"ratio_{way}", one.auc_ratio) | spread_out(f"gain_{way}", one.relative_gain)
    return row | {"asymmetric": "yes" if is_asymmetric(there, back) else "not clearly"}


def _cuts(lineage: Lineage) -> pd.DataFrame:
    if lineage.children.empty:
        return pd.DataFrame()
    names = [one.name for one in array_metrics() if one.name in lineage.children]
    cuts = lineage.children.drop_duplicates(["parent", "env", "layer"])
    return cuts[["parent", "env", "layer", *names]].sort_values(["parent", "env", "layer"])


def lineage_tables(lineage: Lineage) -> list[Table]:
    return [
        Table(
            "scratch",
            "From scratch",
            "The final score is the mean of the last fifth of the evaluations.",
            pd.DataFrame(map(_scratch_row, lineage.scratch_groups)),
        ),
        Table(
            "children",
            "Children",
            "Jump-start and final gain are differences from Scratch, just after learning starts and over "
            "the child's last fifth. steps_to_baseline is when the child reached the level at which "
            "Scratch's whole run ends, if that is clearly above random. samples_saved sets that against "
            "Scratch's own steps to it.",
            pd.DataFrame([_child_row(runs, lineage.compare(runs)) for runs in lineage.conditions]),
        ),
        Table(
            "asymmetry",
            "There and back",
            "AUC ratios and relative gains, from the first game to the second and back. A pair is asymmetric "
            "if one way clearly helps and the other clearly harms, or if the gains' intervals do not meet.",
            pd.DataFrame([_pair_row(*pair) for pair in lineage.reversed_pairs]),
        ),
        Table(
            "cuts",
            "Properties at the cut",
            "Of each parent's last transplanted layer, on a random policy's transitions in the target.",
            _cuts(lineage),
        ),
    ]
