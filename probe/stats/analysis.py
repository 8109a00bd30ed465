"""Everything that `probe correlate` finds, and its JSON form."""

from dataclasses import dataclass
from functools import cached_property
from math import isfinite, isinf, nan
from typing import Any

import pandas as pd

from probe.stats.cases import Cases, Origin
from probe.stats.correlation import correlation_matrix, variance_inflation
from probe.stats.intervals import MIN_GROUPS, Estimate, count
from probe.stats.models import MODELS, YARDSTICK, JointFit, complete_cases, fit_jointly
from probe.stats.reference import REFERENCE, Placed, place
from probe.stats.relations import Relation, relate_all


@dataclass(frozen=True)
class Analysis:
    cases: Cases
    relations: dict[str, Relation]
    joint: JointFit

    @cached_property
    def matrix(self) -> pd.DataFrame:
        return correlation_matrix(self.cases.properties)

    @cached_property
    def vif(self) -> pd.Series:
        return variance_inflation(complete_cases(self.cases.properties))

    @property
    def origin(self) -> Origin:
        return self.cases.origin

    @property
    def n_groups(self) -> int:
        return count(self.cases.groups)

    @property
    def tested(self) -> bool:
        """Whether there are enough groups for more than a description."""
        return self.n_groups >= MIN_GROUPS

    @cached_property
    def placed(self) -> Placed | None:
        """Encoders of the thesis's maze that are too few to test, set among the published agents."""
        cases, alike = self.cases, self.origin.like_published
        if self.tested or not alike or (cases.target, cases.group_column) != ("auc", "spec"):
            return None
        return place(cases.rows, list(cases.properties), "runs" in alike)

    @property
    def notes(self) -> list[str]:
        """What was dropped or could not be done, with a note that several properties share given once."""
        owners: dict[str, list[str]] = {}
        for name, relation in self.relations.items():
            for note in relation.notes:
                owners.setdefault(note, []).append(name)
        shared = [self._prefix(names) + note for note, names in owners.items()]
        return [*self.origin.notes, *self.cases.notes, *shared, *self.joint.notes]

    def _prefix(self, names: list[str]) -> str:
        others = [name for name in self.relations if name not in names]
        if len(names) <= 2 * len(others) + 1:
            return f"{', '.join(names)}: "
        return f"All but {', '.join(others)}: " if others else ""


def analyse(cases: Cases) -> Analysis:
    return Analysis(cases, relate_all(cases), fit_jointly(cases))


def to_json(analysis: Analysis) -> dict[str, Any]:
    """What `probe correlate --json` prints, but for its sentences."""
    cases, joint = analysis.cases, analysis.joint
    names = [YARDSTICK, *MODELS] if len(set(cases.strata)) > 1 else list(MODELS)
    models = {name: joint.models.get(name) for name in names}
    document = {
        "target": cases.target,
        "group": cases.group_column,
        "within": cases.stratum_column,
        "protocol": cases.origin.protocol,
        "data": cases.origin.data,
        "protocols": list(cases.origin.protocols),
        "datasets": list(cases.origin.datasets),
        "unmatched_scores": list(cases.origin.unmatched_scores),
        "n": len(cases.y),
        "n_groups": analysis.n_groups,
        "properties": {name: _property_json(analysis, name) for name in analysis.relations},
        "models": {
            name: _with_interval("r2_heldout", held.r2 if held else Estimate())
            for name, held in models.items()
        },
        "correlation_matrix": analysis.matrix.to_dict(),
        "published": analysis.placed and _placed_json(analysis.placed),
        "notes": analysis.notes,
    }
    return _strict(document)


def _placed_json(placed: Placed) -> dict[str, Any]:
    return {
        "n_agents": len(REFERENCE.agents),
        "values": placed.values.to_dict(),
        "percentiles": placed.percentiles.to_dict(),
        "properties": {name: _with_interval("spearman", rho) for name, rho in placed.links.items()},
    }


def _property_json(analysis: Analysis, name: str) -> dict[str, Any]:
    relation = analysis.relations[name]
    estimates = {
        **relation.correlations,
        "slope": relation.linear.term,
        "slope_within": relation.within_stratum.term,
        "slope_within_group": relation.within_group,
        "quadratic": relation.quadratic.term,
        "optimum": relation.optimum or Estimate(),
    }
    vif = float(analysis.vif.get(name, nan))
    notes = list(relation.notes)
    if isinf(vif):
        notes.append("The other properties determine it: its VIF is infinite.")
    return {
        "n": relation.n,
        **{key: value for label, e in estimates.items() for key, value in _with_interval(label, e).items()},
        "p_value": relation.linear.term.p,
        "p_holm": relation.p_holm,
        "quadratic_p_value": relation.quadratic.term.p,
        "quadratic_p_holm": relation.p_holm_quadratic,
        "r2": {
            "linear": relation.linear.r2,
            "quadratic": relation.quadratic.r2,
            "spline": relation.curve.r2 if relation.curve else nan,
        },
        "reversal": bool(relation.reversals or relation.exceptions),
        "reversed_within": relation.exceptions,
        "importance": analysis.joint.importance.get(name),
        "vif": vif,
        "notes": notes,
    }


def _with_interval(key: str, estimate: Estimate) -> dict[str, Any]:
    interval = [estimate.low, estimate.high] if isfinite(estimate.low) else None
    return {key: estimate.value, f"{key}_interval": interval}


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    return None if isinstance(value, float) and not isfinite(value) else value
