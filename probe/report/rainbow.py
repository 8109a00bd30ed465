"""The page's section on Rainbow's parents and children, each set against its Scratch."""

from collections.abc import Iterator
from functools import partial
from math import isfinite
from typing import Any

import pandas as pd

from probe.constants import RAINBOW
from probe.metrics import array_metrics
from probe.report.figures.rainbow import children_curves, matrix, scratch_curves
from probe.report.figures.style import render_figures
from probe.report.section import Section
from probe.report.tables import Table
from probe.report.wording import number, with_interval
from probe.stats.intervals import spread_out
from probe.stats.outcomes import (
    ESTIMATES,
    Comparison,
    RainbowRuns,
    above_random,
    final_score,
    is_asymmetric,
    random_score,
)
from probe.store.text import counted, listed
from probe.tasks.names import short_name

_FIGURES: dict[str, Any] = {
    "matrix": ("AUC ratio by source and target", partial(matrix, "auc_ratio")),
    "gains": ("Relative gain by source and target", partial(matrix, "relative_gain")),
    "heads": ("New heads on frozen encoders", partial(children_curves, kind="transfer")),
    "scratch": ("From scratch", scratch_curves),
}
_LEGEND = (
    "Scratch is the same learner with nothing transplanted. The AUC ratio is the area under a child's curve "
    "of scores over that under Scratch's, for the same steps. The relative gain is the child's gain in area "
    "over Scratch, as a share of Scratch's gain over a random policy."
)
_LONE_SEEDS = {
    2: "on each side. Such intervals count only the spread between evaluation games. They describe these "
    "particular runs: another seed could differ by far more.",
    1: "on one side. It is taken to vary as the other side's seeds do, and if it varies more, the interval "
    "is too narrow.",
}


def _cautions(rainbow_runs: RainbowRuns) -> list[str]:
    lone, sentences = [(len(one.runs), len(one.scratch)).count(1) for one in rainbow_runs.comparisons], []
    for sides, consequence in _LONE_SEEDS.items():
        if found := lone.count(sides):
            which = "every comparison" if found == len(lone) else f"{found} of the {len(lone)} comparisons"
            sentences.append(f"In {which} there is a single seed {consequence}")
    return sentences


def _from_scratch(rainbow_runs: RainbowRuns) -> Iterator[str]:
    for runs in rainbow_runs.scratch_groups:
        run, lead, verdict = runs.iloc[0], above_random(runs), "not clearly above"
        if lead.significant:
            verdict = "clearly above" if lead.value > 0 else "clearly below"
        yield (
            f"After {run['steps']:,.0f} steps, {run['spec']} scores {number(final_score(runs).value)}: "
            f"{verdict} a random policy's {number(run['random'])}, a lead of {with_interval(lead)}."
        )


def _named(comparison: Comparison) -> str:
    run = comparison.run
    return f"{run['family']} to {short_name(run['env'])} ({run['treatment']})"


def _children(rainbow_runs: RainbowRuns) -> Iterator[str]:
    everyone = rainbow_runs.comparisons
    for word, sign in (("better", 1), ("worse", -1)) if everyone else ():
        clear = [one for one in everyone if one.gain.significant and sign * one.gain.value > 0]
        sentence = (
            f"{len(clear)} of {counted(len(everyone), 'conditions')} learned clearly {word} than Scratch."
        )
        rated = [one for one in clear if isfinite(one.auc_ratio.value)]
        if rated:
            most = max(rated, key=lambda one: abs(one.auc_ratio.value - 1))
            sentence += (
                f" The furthest is {_named(most)}, with an AUC ratio of {with_interval(most.auc_ratio)}."
            )
        yield sentence
    if pairs := rainbow_runs.reversed_pairs:
        found = [_named(there) for there, back in pairs if is_asymmetric(there, back)]
        yield (
            f"Transfer is clearly asymmetric in {len(found)} of {counted(len(pairs), 'pairs')} of directions"
            f"{': ' * bool(found)}{listed(found)}. That takes clear help one way and clear harm the other, "
            "or relative gains whose intervals do not meet."
        )
    for one in everyone:
        saved = one.savings()["samples_saved"]
        if isfinite(saved):
            share = f"{abs(saved):.0%} {'fewer' if saved >= 0 else 'more'}"
            yield (
                f"{_named(one)} took {share} samples than Scratch to reach Scratch's final level. "
                "That figure has no interval, so it may be chance."
            )
    if unmatched := len(rainbow_runs.conditions) - len(everyone):
        yield (
            f"No Scratch run has the settings of {counted(unmatched, 'conditions')}. "
            "Repeat `probe transplant` with --baselines."
        )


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


def _cuts(rainbow_runs: RainbowRuns) -> pd.DataFrame:
    if rainbow_runs.children.empty:
        return pd.DataFrame()
    names = [one.name for one in array_metrics() if one.name in rainbow_runs.children]
    cuts = rainbow_runs.children.drop_duplicates(["parent", "env", "layer"])
    return cuts[["parent", "env", "layer", *names]].sort_values(["parent", "env", "layer"])


def _tables(rainbow_runs: RainbowRuns) -> list[Table]:
    return [
        Table(
            "scratch",
            "From scratch",
            "The final score is the mean of the last fifth of the evaluations.",
            pd.DataFrame(map(_scratch_row, rainbow_runs.scratch_groups)),
        ),
        Table(
            "children",
            "Children",
            "Jump-start and final gain are differences from Scratch, just after learning starts and over "
            "the child's last fifth. steps_to_baseline is when the child reached the level at which "
            "Scratch's whole run ends, if that is clearly above random. samples_saved sets that against "
            "Scratch's own steps to it.",
            pd.DataFrame([_child_row(runs, rainbow_runs.compare(runs)) for runs in rainbow_runs.conditions]),
        ),
        Table(
            "cuts",
            "Properties at the cut",
            "Of each parent's last transplanted layer, on a random policy's transitions in the target.",
            _cuts(rainbow_runs),
        ),
    ]


def rainbow_section(rainbow_runs: RainbowRuns) -> Section:
    sizes = []
    for runs, plural in ((rainbow_runs.scratch, "Scratch runs"), (rainbow_runs.children, "transfer runs")):
        if len(runs):
            steps = listed([f"{steps:,.0f}" for steps in sorted(set(runs["steps"]))])
            sizes.append(f"{counted(len(runs), plural)} of {steps} steps")
    networks, envs = (listed(sorted(set(rainbow_runs.table[name].dropna()))) for name in ("network", "env"))
    return Section(
        RAINBOW,
        "Does Rainbow learn faster with a parent's layers?"
        if len(rainbow_runs.children)
        else "How well did Rainbow learn?",
        findings=[*_children(rainbow_runs), *_from_scratch(rainbow_runs)],
        cautions=_cautions(rainbow_runs),
        scope=f"{listed(sizes) or 'No finished run'}, with {networks} Rainbow, in {envs}. {_LEGEND}",
        figures=render_figures(rainbow_runs, _FIGURES),
        tables=_tables(rainbow_runs),
        shown=["matrix", "children"] if len(rainbow_runs.children) else ["scratch"],
    )
