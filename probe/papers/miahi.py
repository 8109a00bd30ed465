"""The claims of Miahi (2022), each set against a folder's runs."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from probe.constants import TRANSFER_STEPS
from probe.papers.miahi_claims import (
    CLAIMS,
    PROPERTIES,
    SAME_SCORE,
    SETTLED,
    STRONG_CORRELATION,
    drift_after_save,
    lead,
    leads_of_middle_third,
    share_good_only_nearby,
)
from probe.papers.miahi_figures import heads, over_population
from probe.papers.verdicts import VERDICTS, Check, Lacking, every, is_over, is_under, most, opposite, verdict
from probe.report.evidence import Evidence
from probe.report.figures.style import render_figures
from probe.report.section import Section
from probe.report.tables import Table
from probe.report.wording import with_interval
from probe.stats.correlation import correlation
from probe.stats.intervals import MIN_GROUPS, Estimate, mean_interval
from probe.stats.scoreboard import by_task, replicate_scores
from probe.stats.scores import with_baselines
from probe.store.run_tables import MAZE_PROTOCOL
from probe.store.text import listed

LOSSES = ["none", "ir", "nas", "sf", "reward", "xy", "vf1", "vf5", "atc", "laplacian"]  # chapter 5's
SMALL_GAMMA = 0.25


@dataclass
class _Runs:
    evidence: Evidence

    def of(self, spec: str, head: str = "nonlinear") -> pd.DataFrame:
        """A spec's scores. Those with the usual head are on the goals that all representations share."""
        board = self.evidence.board
        scores = board.shared_scores
        if head != "nonlinear":
            scores = replicate_scores(
                with_baselines(board.all_runs, MAZE_PROTOCOL.format("frozen", head, TRANSFER_STEPS))
            )
        own = scores[scores["spec"] == spec]
        if own.empty:
            raise Lacking(
                f"{spec} was not run" if head == "nonlinear" else f"{spec} was not run with a {head} head"
            )
        return own

    def named(self, prefix: str) -> list[str]:
        """The spec of that name, then those that differ from it in their settings."""
        specs = sorted(self.evidence.board.learned["spec"].unique())
        found = [spec for spec in specs if spec == prefix or spec.startswith(f"{prefix}-")]
        if not found:
            raise Lacking(f"{prefix} was not run")
        return found

    def lead(self, first: str, second: str, reach: str | None = None) -> Estimate:
        return lead(self.of(first), self.of(second), self.evidence.board.reach[reach] if reach else None)

    def measured(self, *names: str) -> pd.DataFrame:
        table = self.evidence.board.representations
        missing = [name for name in names if name not in table or table[name].isna().all()]
        if missing:
            raise Lacking(f"{listed(missing)} is not in the tables")
        return table.dropna(subset=list(names))


def _beats(first: str, second: str, runs: _Runs, by: float = 0) -> Iterator[Check]:
    yield is_over(f"{first} leads {second} by", runs.lead(first, second), by)


def _relu_is_good_only_nearby(runs: _Runs) -> Iterator[Check]:
    specs, reach = [runs.of(f"relu-{loss}") for loss in LOSSES], runs.evidence.board.reach
    share = share_good_only_nearby(specs, runs.of("scratch-relu"), reach["near"], reach["far"])
    yield is_over("the share above Scratch on near goals and below it on far ones is", share, 0.5)


def _only_two_are_good_everywhere(runs: _Runs) -> Iterator[Check]:
    def margins(loss: str) -> list[Check]:
        return [is_over(reach, runs.lead(f"relu-{loss}", "scratch-relu", reach)) for reach in ("near", "far")]

    for loss in ("atc", "vf5"):
        near, far = margins(loss)
        yield Check(every([near.holds, far.holds]), f"{loss} leads Scratch {near.evidence}, {far.evidence}")
    others = {loss: every([c.holds for c in margins(loss)]) for loss in LOSSES if loss not in ("atc", "vf5")}
    sides = {True: "clearly above it on both", None: "unclear", False: "clearly below it on one"}
    told = []
    for holds, side in sides.items():
        names = [loss for loss in others if others[loss] is holds]
        if names:
            told.append(f"{side}: {listed(names, len(LOSSES))}")
    yield Check(every([opposite(holds) for holds in others.values()]), "; ".join(told))


def _fta_is_better(runs: _Runs) -> Iterator[Check]:
    leads = [runs.lead(runs.named(f"fta-{loss}")[0], f"relu-{loss}").value for loss in LOSSES]
    yield is_over(f"over {len(LOSSES)} losses, fta leads relu by", mean_interval(np.array(leads)))


def _linear_heads_fail(runs: _Runs) -> Iterator[Check]:
    """The thesis transfers encoders that were trained with a linear head, so these runs cannot decide."""
    tried = runs.evidence.board.all_runs
    tried = tried[(tried["head"] == "linear") & tried["spec"].isin(runs.evidence.board.learned["spec"])]
    if tried.empty:
        raise Lacking("no spec was run with a linear head")
    yield Check(
        None, "another experiment than the authors', whose encoders were trained with a linear head too"
    )
    for spec, activation in sorted(set(zip(tried["spec"], tried["activation"], strict=True)), key=str):
        own = runs.of(spec, "linear")
        margin = lead(own, runs.of(f"scratch-{activation}", "linear"))
        goals = own["rank"].nunique()
        yield Check(None, f"on {goals} goals, {spec} leads linear Scratch by {with_interval(margin)}")


def _scratch_scores(activation: str, published: float, runs: _Runs) -> Iterator[Check]:
    ours = mean_interval(by_task(runs.of(f"scratch-{activation}"), "replicate").mean(axis=1).to_numpy())
    bounds = is_over("", ours, published - SAME_SCORE), is_under("", ours, published + SAME_SCORE)
    yield Check(every([bound.holds for bound in bounds]), f"it scores {with_interval(ours)}")


def _middling_is_best(runs: _Runs) -> Iterator[Check]:
    leads = {name: leads_of_middle_third(runs.measured(name), name) for name in PROPERTIES}
    outcomes = [every([is_over("", one).holds for one in pair]) for pair in leads.values()]
    told = [
        f"{name} {with_interval(min(pair))} ({'lowest' if pair[0] < pair[1] else 'highest'})"
        for name, pair in leads.items()
    ]
    yield Check(most(outcomes), f"the middle third leads the better outer third by: {'; '.join(told)}")


def _diversity_tracks_complexity(runs: _Runs) -> Iterator[Check]:
    table = runs.measured("diversity", "complexity_reduction")
    columns = [table[name].to_numpy() for name in ("diversity", "complexity_reduction", "spec")]
    linear = is_over("Pearson's r is", correlation("pearson", *columns), STRONG_CORRELATION)
    ranked = with_interval(correlation("spearman", *columns))
    yield Check(linear.holds, f"{linear.evidence}; Spearman's ρ, which outliers move less, is {ranked}")


def _properties_settle(runs: _Runs) -> Iterator[Check]:
    table, training = runs.measured("saved_at", *PROPERTIES), runs.evidence.selection.tables.training
    drifts = {name: drift_after_save(training, table, name, table) for name in PROPERTIES if name in training}
    if all(np.isnan(drift.value) for drift in drifts.values()):
        raise Lacking("no agent trained on after its save")
    checks = [is_under(name, drift, SETTLED) for name, drift in drifts.items()]
    told = "; ".join(check.evidence for check in checks)
    yield Check(most([check.holds for check in checks]), f"later change, as a share of the spread: {told}")


def _laplacian_is_worst(runs: _Runs) -> Iterator[Check]:
    leads = {loss: runs.lead("relu-laplacian", f"relu-{loss}") for loss in LOSSES if loss != "laplacian"}
    lowest = max(leads, key=lambda loss: leads[loss].value)
    outcomes = [is_under("", one).holds for one in leads.values()]
    told = f"it is clearly below {outcomes.count(True)} of the other {len(leads)}, and clearly above "
    told += f"{outcomes.count(False)}; it leads the lowest, {lowest}, by {with_interval(leads[lowest])}"
    yield Check(every(outcomes), told)


def _small_gamma_helps(runs: _Runs) -> Iterator[Check]:
    gammas = {s: re.fullmatch(r"relu-laplacian-gamma([\d.]+)", s) for s in runs.named("relu-laplacian")}
    small = [spec for spec, found in gammas.items() if found and float(found[1]) <= SMALL_GAMMA]
    if not small:
        raise Lacking(f"relu-laplacian was not run with a gamma of {SMALL_GAMMA} or less")
    for spec in small:
        yield from _beats(spec, "relu-laplacian", runs)


def _cr_o_harms(activation: str, runs: _Runs) -> Iterator[Check]:
    """Only the published settings decide."""
    plain, published = f"{activation}-none", f"{activation}-cr-o"
    specs = runs.named(published)
    checks = [is_under(f"{spec} leads {plain} by", runs.lead(spec, plain)) for spec in specs]
    told = "; ".join(check.evidence for check in checks)
    if published in specs:
        yield Check(checks[0].holds, told)
    else:
        yield Check(None, f"the published settings were not run; {told}")


# In the order of `CLAIMS`.
_RULES: list[Callable[[_Runs], Iterator[Check]]] = [
    _relu_is_good_only_nearby,
    _only_two_are_good_everywhere,
    partial(_beats, "relu-atc", "relu-atc-no-aug", by=SAME_SCORE),
    partial(_beats, "relu-aug", "relu-none"),
    _fta_is_better,
    _linear_heads_fail,
    partial(_scratch_scores, "relu", 7.63),
    partial(_scratch_scores, "fta", 8.49),
    _middling_is_best,
    _diversity_tracks_complexity,
    _properties_settle,
    _laplacian_is_worst,
    _small_gamma_helps,
    partial(_beats, "relu-da-o", "relu-none"),
    partial(_beats, "relu-cr-o", "relu-none"),
    partial(_cr_o_harms, "fta"),
    partial(_cr_o_harms, "relu-l"),
]


def claims_table(evidence: Evidence) -> Table | None:
    """None unless the study follows the thesis, with several of its specs."""
    theirs = {f"{activation}-{loss}" for activation in ("relu", "fta", "relu-l") for loss in LOSSES}
    if (
        not evidence.selection.follows_thesis
        or len(theirs & set(evidence.board.learned["spec"])) < MIN_GROUPS
    ):
        return None
    checks = [verdict(rule(_Runs(evidence))) for rule in _RULES]
    rows = [(claim, VERDICTS[one.holds], one.evidence) for claim, one in zip(CLAIMS, checks, strict=True)]
    return Table(
        "claims",
        "The claims of the thesis",
        "A claim is reproduced if the intervals bear out every part of it, and not reproduced if one "
        f"contradicts it. A score counts as the same within {SAME_SCORE}, a correlation as strong over "
        f"{STRONG_CORRELATION}, and a property as settled if it moves by under {SETTLED} of its spread "
        "(the 10th to the 90th percentile). "
        "Claims about all properties go by the majority. Nothing is corrected for the number of checks.",
        pd.DataFrame(rows, columns=["claim", "verdict", "evidence"]),
    )


FIGURES = {
    "heads": ("Linear and nonlinear heads", heads),
    "reference": ("Beside the reference population", over_population),
}


def section(evidence: Evidence) -> Section | None:
    """A study that has rules of its own stores its verdicts, which then stand in place of these."""
    if not evidence.in_maze:
        return None
    summary, figures = evidence.selection.tables.summary, render_figures(evidence, FIGURES)
    if "study" in summary.get("settings", {}):
        tables = [Table(**one | {"data": pd.DataFrame(one["data"])}) for one in summary.get("verdicts", [])]
    else:
        tables = list(filter(None, [claims_table(evidence)]))
    if not tables and not any(figure.files for figure in figures):
        return None
    found = Section("miahi", "How does this compare with Miahi (2022)?", figures=figures, tables=tables)
    found.shown = ["claims"] if tables else ["reference", "heads"]
    if tables:
        counts = [f"{(tables[0].data['verdict'] == word).sum()} {word}" for word in VERDICTS.values()]
        found.answer = [f"The verdicts on the thesis's claims are {listed(counts)}."]
    return found
