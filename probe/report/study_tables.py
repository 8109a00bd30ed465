"""The tables of a results folder, in the order of the page."""

from probe.report.analysis_tables import analysis_tables
from probe.report.contents import Contents
from probe.report.tables import Table
from probe.report.thesis import claims_table
from probe.stats.comparisons import on_more_goals
from probe.stats.families import compare_families
from probe.stats.study import TARGETS

SLUGS = [
    *["claims", "specs", "scratch", "step-sizes", "protocols", "goals", "families", "representations"],
    *["correlations", "slopes", "shapes", "models", "importance", "correlation-matrix"],
]


def study_tables(contents: Contents) -> list[Table]:
    study = contents.study
    tables = [
        claims_table(contents),
        Table(
            "specs",
            "Specs",
            "Mean and interquartile mean of the score, with intervals where there are several seeds. "
            "A baseline that ran on fewer goals is not comparable here.",
            contents.specs.drop(columns="kind", errors="ignore"),
        ),
        Table(
            "scratch",
            "Against Scratch",
            "On the goals that both ran. The probability is that one seed beats one Scratch seed on a "
            "goal; the share is of goals on which the mean does.",
            contents.scratch,
        ),
        Table(
            "step-sizes",
            "Step sizes",
            "The score when each goal's step size is chosen on the seeds reported, and on the other seeds.",
            contents.step_sizes,
        ),
        Table(
            "protocols",
            "Protocols",
            "Specs that ran with several heads, encoders or lengths, on the goals common to them.",
            contents.protocols,
        ),
        Table(
            "goals",
            "More goals",
            "Representations that ran on more goals than all share. The last column is the standard "
            "deviation of the mean over as many goals as are shared, were they drawn at random.",
            on_more_goals(study),
        ),
        *(analysis_tables(contents.analysis) if contents.analysis else []),
        contents.analysis
        and Table(
            "families",
            "Kinds of predictor",
            "R² on specs left out of the fit, from each kind of property alone.",
            compare_families(contents.analysis.sample),
        ),
        Table(
            "representations",
            "Representations",
            "The properties and the scores of each one.",
            study.representations[["name", "activation", *study.properties, *TARGETS]],
        ),
    ]
    return [table for table in tables if table and len(table.data)]
