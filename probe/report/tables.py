"""The tables, and their form as text. Columns `x`, `x_low` and `x_high` are shown as one."""

from dataclasses import dataclass

import pandas as pd

from probe.report.wording import UNDEFINED, fixed, number, p_value, with_interval
from probe.stats.analysis import Analysis
from probe.stats.comparisons import spread_out
from probe.stats.intervals import Estimate
from probe.stats.models import YARDSTICK

_BOUNDED = ("pearson", "spearman", "kendall", "r2", "gain", "importance", "share", "probability")
_COUNTS = {"n", "seed", "seeds", "goals", "steps", "saved_at"}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", UNDEFINED: "--"}
    # At the start of a row, these would be read as arguments of the line break before.
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "}
)


@dataclass(frozen=True)
class Table:
    slug: str
    title: str
    caption: str
    data: pd.DataFrame

    @property
    def columns(self) -> list[str]:
        """Without the bounds of intervals, and without columns that are empty."""
        bounds = {f"{name}_{end}" for name in self._estimates for end in ("low", "high")}
        return [name for name in self.data if name not in bounds and self.data[name].notna().any()]

    @property
    def _estimates(self) -> list[str]:
        return [name for name in self.data if f"{name}_low" in self.data and f"{name}_high" in self.data]

    @property
    def is_numeric(self) -> list[bool]:
        return [pd.api.types.is_numeric_dtype(self.data[name]) for name in self.columns]

    def cells(self) -> list[list[str]]:
        columns, estimates = self.columns, self._estimates
        return [
            [_cell(row, name, name in estimates, self.slug == "correlation-matrix") for name in columns]
            for row in self.data.to_dict("records")
        ]

    def latex(self) -> str:
        """A tabular for the booktabs package."""
        header, *body = (
            " & ".join(cell.translate(_LATEX) for cell in row) + r" \\"
            for row in [self.columns, *self.cells()]
        )
        alignment = "".join("r" if numeric else "l" for numeric in self.is_numeric)
        opening = [f"% {self.title}. Needs \\usepackage{{booktabs}}.", f"\\begin{{tabular}}{{{alignment}}}"]
        return "\n".join(
            [*opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", "\\end{tabular}\n"]
        )


def _cell(row: dict, name: str, has_interval: bool, all_bounded: bool) -> str:
    value = row[name]
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return UNDEFINED
    bounded = all_bounded or name.startswith(_BOUNDED)
    if has_interval:
        return with_interval(Estimate(value, row[f"{name}_low"], row[f"{name}_high"]), bounded)
    if name in _COUNTS and value == int(value):
        return str(int(value))
    if name.endswith("step_size"):
        return f"{value:g}"
    return (
        p_value(value) if name.endswith(("p_value", "p_holm")) else fixed(value) if bounded else number(value)
    )


def analysis_tables(analysis: Analysis) -> list[Table]:
    """The tables that have more to show than the names of their rows."""
    sample, joint = analysis.sample, analysis.joint
    correlations, slopes, shapes, overlap = [], [], [], []
    for name, r in analysis.relations.items():
        label = {"property": name}
        coefficients = {k: v for kind, e in r.correlations.items() for k, v in spread_out(kind, e).items()}
        correlations.append(
            label | {"n": r.n} | coefficients | {"p_value": r.linear.term.p, "p_holm": r.p_holm}
        )
        slopes.append(
            label
            | spread_out("pooled", r.linear.term)
            | spread_out(f"within_{sample.stratum_column}", r.within_stratum.term)
            | (spread_out(f"within_{sample.group_column}", r.within_group) if sample.group_column else {})
            | {"reversal": "yes" if r.reversals else None}
        )
        shapes.append(
            label
            | {"r2_linear": r.linear.r2, "r2_quadratic": r.quadratic.r2, "r2_spline": r.curve and r.curve.r2}
            | spread_out("quadratic", r.quadratic.term)
            | {"quadratic_p_holm": r.p_holm_quadratic}
            | spread_out("optimum", r.optimum or Estimate())
        )
        vif = analysis.collinearity.vif.get(name)
        overlap.append(label | {"importance": joint.importance.get(name), "vif": vif})
    models = [
        {"model": f"{sample.stratum_column} only" if name == YARDSTICK else name}
        | spread_out("r2_heldout", held.r2)
        | spread_out(f"gain_over_{sample.stratum_column}", held.gain)
        for name, held in joint.models.items()
    ]
    matrix = analysis.collinearity.matrix
    # The empty header cannot collide with a property's name.
    pairs = [{"": name} | row for name, row in matrix.to_dict("index").items()] if len(matrix) > 1 else []
    described = [
        (
            "correlations",
            "Correlations",
            "p_value tests the linear term; p_holm allows for every property.",
            correlations,
        ),
        ("slopes", "Slopes", "Change in the score for one unit of the property.", slopes),
        (
            "shapes",
            "Curves",
            "R² on the rows fitted. An optimum is given only where there is a clear one.",
            shapes,
        ),
        (
            "models",
            "Held-out prediction",
            f"R² on {sample.unit} left out of the fit. Guessing the mean gives 0.",
            models,
        ),
        (
            "importance",
            "Importance and overlap",
            "Importance is the held-out R² that the additive model loses without the property. "
            "A VIF over 10 means that the others nearly determine it.",
            overlap,
        ),
        ("correlation-matrix", "Correlation matrix", "Pearson's r between properties.", pairs),
    ]
    tables = [Table(slug, title, caption, pd.DataFrame(rows)) for slug, title, caption, rows in described]
    return [table for table in tables if len(set(table.columns) - {"n"}) > 1]
