"""How often `correlate` is wrong, on made-up studies whose truth is known."""

import gc
from collections.abc import Iterable
from itertools import islice

import numpy as np

from probe.cli.output import print_table
from probe.stats.cases import Columns, choose_cases
from probe.stats.intervals import Estimate
from probe.stats.regression import polynomial
from probe.stats.relations import Relation, relate_all
from tests.stats.planted import (
    PEAK,
    drifting_runs,
    inverted_u,
    one_apart,
    planted,
    plateau,
    saturating,
    simpson,
)

STUDIES, PROPERTIES = 200, 6

Row = tuple[str, str, int]


def _rate(label: str, outcomes: Iterable[object]) -> Row:
    values = np.array(list(outcomes), dtype=float)
    return label, f"{values.mean():.1%}", len(values)


def _covers(estimate: Estimate, truth: float) -> bool:
    return estimate.low <= truth <= estimate.high


def _is_a_finding(relation: Relation) -> bool:
    claims = relation.trends, relation.bends, relation.trends_within_stratum
    return any([*claims, relation.optimum, relation.reversals])


def _without_effect() -> list[Row]:
    studies = [list(relate_all(planted(seed, n_properties=PROPERTIES)).values()) for seed in range(STUDIES)]
    found = [relation for study in studies for relation in study]
    return [
        _rate("no effect: p < 0.05, pooled slope", (r.linear.term.significant for r in found)),
        _rate("no effect: p < 0.05, quadratic term", (r.quadratic.term.significant for r in found)),
        _rate("no effect: p < 0.05, within activation", (r.within_stratum.term.significant for r in found)),
        _rate("no effect: p < 0.05, within spec", (r.within_group.significant for r in found)),
        *(
            _rate(f"no effect: {kind} interval covers 0", (_covers(r.correlations[kind], 0) for r in found))
            for kind in found[0].correlations
        ),
        _rate("no effect: any finding in a study", (any(map(_is_a_finding, study)) for study in studies)),
    ]


def _with_effect() -> list[Row]:
    peaked, *levelled = (
        [relate_all(planted(seed, effect))["p0"] for seed in range(STUDIES)]
        for effect in (inverted_u, saturating, plateau)
    )
    curves = [relation.curve for relation in peaked]
    return [
        _rate("inverted U: optimum found", (bool(r.optimum) for r in peaked)),
        _rate("inverted U: its interval covers", (_covers(r.optimum, PEAK) for r in peaked if r.optimum)),
        _rate(
            "inverted U: band covers", (np.mean(abs(c.y - 8 - inverted_u(c.x)) < c.margin) for c in curves)
        ),
        _rate("saturating curve: called an optimum", (bool(r.optimum) for r in levelled[0])),
        _rate("rise, then plateau: called an optimum", (bool(r.optimum) for r in levelled[1])),
        _rate(
            "Simpson reversal: flagged",
            (bool(relate_all(simpson(s))["p0"].reversals) for s in range(STUDIES)),
        ),
    ]


def _within_one_activation() -> list[Row]:
    def flagged(seed: int, slope: float) -> bool:
        return "fta" in relate_all(one_apart(seed, slope))["p0"].exceptions

    return [
        _rate(
            f"a trend, {truth} in one activation: called reversed there",
            (flagged(s, slope) for s in range(STUDIES)),
        )
        for truth, slope in (("absent", 0), ("reversed", -2))
    ]


def _over_checkpoints() -> list[Row]:
    def slopes(effect: float, within_step: bool) -> Iterable[bool]:
        for seed in range(5 * STUDIES):
            cases = choose_cases(drifting_runs(seed, effect), Columns("score"))
            strata = cases.strata if within_step else None
            yield polynomial(
                cases.properties["p0"].to_numpy(), cases.y, cases.groups, strata=strata
            ).term.significant

    return [
        _rate("6 runs that only drift: p < 0.05, pooled", islice(slopes(0, False), STUDIES)),
        _rate("6 runs that only drift: p < 0.05, within step", slopes(0, True)),
        _rate("6 runs with an effect: p < 0.05, within step", islice(slopes(2, True), STUDIES)),
    ]


def run() -> None:
    gc.freeze()  # statsmodels collects garbage at each of Holm's corrections
    print_table(
        ["33 specs of 5 seeds, unless it says otherwise", "rate", "trials"],
        _without_effect() + _with_effect() + _within_one_activation() + _over_checkpoints(),
    )


if __name__ == "__main__":
    run()
