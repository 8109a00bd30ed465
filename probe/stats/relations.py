"""How the target goes with each property, one property at a time."""

from dataclasses import dataclass, field
from math import isnan, nan

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

from probe.stats.cases import MOST_STRATA, Cases
from probe.stats.correlation import COEFFICIENTS, MIN_POINTS, correlation
from probe.stats.curves import Curve, find_peak, fit_curve
from probe.stats.intervals import ALPHA, MIN_GROUPS, Estimate, count, varies, with_ties
from probe.stats.regression import Fit, polynomial, slope_within_groups

# A bend or a slope within strata, with no trend or peak behind it, is a second look at the same data.
# At 5% each, their false findings would add up with those of the trends.
SECOND_LOOK_ALPHA = 0.01


@dataclass
class Relation:
    n: int
    n_groups: int
    correlations: dict[str, Estimate] = field(default_factory=lambda: dict.fromkeys(COEFFICIENTS, Estimate()))
    linear: Fit = field(default_factory=Fit)
    quadratic: Fit = field(default_factory=Fit)
    within_stratum: Fit = field(default_factory=Fit)
    quadratic_within_stratum: Fit = field(default_factory=Fit)
    within_group: Estimate = field(default_factory=Estimate)
    curve: Curve | None = None
    peak: Estimate | None = None
    # Corrected over the properties; the three are separate families.
    p_holm: float = nan
    p_holm_quadratic: float = nan
    p_holm_within_stratum: float = nan
    # Spearman's ρ inside each single stratum or group that clearly opposes the trend, by its label.
    exceptions: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def optimum(self) -> Estimate | None:
        """The peak, if the bend also survives the correction for trying every property."""
        bends_down = self.quadratic.term.value < 0 and self.p_holm_quadratic < ALPHA
        return self.peak if bends_down else None

    @property
    def trends(self) -> bool:
        return self.p_holm < ALPHA

    @property
    def bends(self) -> bool:
        return self.p_holm_quadratic < (ALPHA if self.trends else SECOND_LOOK_ALPHA)

    @property
    def trends_within_stratum(self) -> bool:
        return self.p_holm_within_stratum < (ALPHA if self.trends else SECOND_LOOK_ALPHA)

    @property
    def direction(self) -> float:
        """The sign of the trend that the findings state, pooled or within strata. 0 if there is none."""
        if self.optimum or (self.bends and not self.trends):
            return 0
        if self.trends:
            return float(np.sign(self.linear.term.value))
        return float(np.sign(self.within_stratum.term.value)) if self.trends_within_stratum else 0

    @property
    def inner_slopes(self) -> dict[str, Estimate]:
        return {"stratum": self.within_stratum.term, "group": self.within_group}

    @property
    def reversals(self) -> list[str]:
        """The levels at which the slope opposes the pooled one, both beyond chance (Simpson's paradox)."""
        return [
            level
            for level, slope in self.inner_slopes.items()
            if self.trends and slope.significant and self.linear.term.value * slope.value < 0
        ]


def holm(p_values: list[float]) -> list[float]:
    """Holm's correction, over the tests that could be made."""
    corrected = np.array(p_values, dtype=float)
    if (made := np.isfinite(corrected)).sum() > 1:
        corrected[made] = multipletests(corrected[made], method="holm")[1]
    return corrected.tolist()


def relate_all(cases: Cases) -> dict[str, Relation]:
    relations = {name: relate(cases, name) for name in cases.properties}
    found = list(relations.values())
    families = zip(
        holm([relation.linear.term.p for relation in found]),
        holm([relation.quadratic.term.p for relation in found]),
        holm([relation.within_stratum.term.p for relation in found]),
        strict=True,
    )
    for relation, corrected in zip(found, families, strict=True):
        relation.p_holm, relation.p_holm_quadratic, relation.p_holm_within_stratum = corrected
    for name, relation in relations.items():
        if relation.direction:
            relation.exceptions = _exceptions(cases, name, relation.direction)
    return relations


def _exceptions(cases: Cases, name: str, direction: float) -> dict[str, float]:
    """A slope pooled over strata, or over groups, hides one of them in which the trend runs the other way.

    Each is put to Kendall's test on its independent units: a stratum's group means, or a group's runs.
    Bonferroni's correction allows for the number of strata, or of groups.
    """
    rows = pd.DataFrame({"x": cases.properties[name], "y": cases.y}).dropna().apply(with_ties, raw=True)
    runs = np.arange(len(cases.y)) if cases.series is None else cases.series
    found = {}
    for labels, units in ((cases.strata, cases.groups), (cases.group_labels, runs)):
        parts = rows.groupby(labels[rows.index])
        if not 1 < parts.ngroups <= MOST_STRATA:
            continue
        for label, part in parts:
            if len(part) < MIN_GROUPS:
                continue
            x, y = part.groupby(units[part.index]).mean().to_numpy().T
            if len(x) < MIN_GROUPS or not (varies(x) and varies(y)):
                continue
            tau, p = stats.kendalltau(with_ties(x), with_ties(y))
            if tau * direction < 0 and p * parts.ngroups < ALPHA:
                found[str(label)] = float(COEFFICIENTS["spearman"](*part.to_numpy().T))
    return found


def relate(cases: Cases, name: str) -> Relation:
    known = cases.properties[name].notna().to_numpy()
    x, y, groups = cases.properties[name].to_numpy()[known], cases.y[known], cases.groups[known]
    relation = Relation(len(x), count(groups))
    if not known.all():
        relation.notes.append(f"Dropped {np.sum(~known)} of {len(known)} rows for a missing value.")
    if len(x) < MIN_POINTS:
        relation.notes.append(f"A correlation needs {MIN_POINTS} rows or more.")
        return relation
    if relation.n_groups < MIN_GROUPS:
        relation.notes.append(f"Intervals and tests need {MIN_GROUPS} {cases.unit} or more.")
    if not (varies(x) and varies(y)):
        relation.notes.append(
            f"{'The target' if varies(x) else 'It'} is constant, so nothing can go with it."
        )
        return relation

    relation.correlations = {kind: correlation(kind, x, y, groups) for kind in COEFFICIENTS}
    relation.linear = polynomial(x, y, groups)
    relation.quadratic = polynomial(x, y, groups, degree=2)
    relation.within_group = slope_within_groups(x, y, groups)
    strata = np.unique(cases.strata[known], return_inverse=True)[1]
    if count(strata) > 1:
        relation.within_stratum = polynomial(x, y, groups, strata=strata)
        relation.quadratic_within_stratum = polynomial(x, y, groups, degree=2, strata=strata)
    relation.curve = fit_curve(x, y, groups)
    if relation.curve:
        relation.peak = find_peak(x, y, groups, relation.curve)

    if relation.n_groups >= MIN_GROUPS and isnan(relation.linear.term.p):
        relation.notes.append(f"It is constant in all {cases.unit} but one, so its slope cannot be tested.")
    if relation.curve is None:
        relation.notes.append("Too few rows or distinct values to fit a spline.")
    return relation
