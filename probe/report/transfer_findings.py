"""How well the specs transfer, in sentences no stronger than the numbers."""

from collections.abc import Iterator
from math import isfinite

import pandas as pd

from probe.report.evidence import Evidence
from probe.report.wording import number, with_interval
from probe.stats.comparisons import clearly_worse, contenders, spec_means
from probe.stats.intervals import ALPHA, MIN_GROUPS, Estimate
from probe.stats.outcomes import Comparison, Lineage, above_random, final_score, is_asymmetric
from probe.stats.scores import near_and_far
from probe.store.text import counted, listed
from probe.tasks.names import short_name

_LONE_SEEDS = {
    2: "on each side. Such intervals count only the spread between evaluation games. They describe these "
    "particular runs: another seed could differ by far more.",
    1: "on one side. It is taken to vary as the other side's seeds do, and if it varies more, the interval "
    "is too narrow.",
}


def small_study_caution(evidence: Evidence) -> str:
    specs = evidence.learned_specs
    if not 0 < len(specs) < MIN_GROUPS:
        return ""
    seeds = counted(int(specs["seeds"].max()), "seeds")
    if specs["seeds"].nunique() > 1:
        seeds = f"up to {seeds}"
    if len(specs) > 1:
        seeds += " each"
    return (
        f"This is a small study: {counted(len(specs), 'specs')} with {seeds}. It shows how these particular "
        "representations behave. It is too small to show which properties matter, or to predict how another "
        "representation would transfer."
    )


def lone_seed_caution(lineage: Lineage) -> str:
    lone, sentences = [(len(one.runs), len(one.scratch)).count(1) for one in lineage.comparisons], []
    for sides, consequence in _LONE_SEEDS.items():
        found = lone.count(sides)
        if found:
            which = "every comparison" if found == len(lone) else f"{found} of the {len(lone)} comparisons"
            sentences.append(f"In {which} there is a single seed {consequence}")
    return " ".join(sentences)


def transfer_findings(evidence: Evidence) -> list[str]:
    if evidence.learned_specs.empty or evidence.board.shared.empty:
        return []
    return [
        *_best(evidence),
        *_planned(evidence),
        *_reach(evidence),
        *_scratch(evidence),
        *_step_sizes(evidence),
    ]


def _best(evidence: Evidence) -> Iterator[str]:
    specs = evidence.learned_specs
    best, worst = specs.iloc[0], specs.iloc[-1]
    score = with_interval(Estimate(best["mean"], best["mean_low"], best["mean_high"]))
    if len(specs) == 1:
        yield f"The mean transfer score of {best['spec']} is {score}."
        return
    if best["mean"] == worst["mean"]:
        yield f"Every spec has the same mean transfer score, {number(best['mean'])}."
        return
    sentence = (
        f"The highest mean transfer score is {score}, for {best['spec']}; "
        f"the lowest is {number(worst['mean'])}, for {worst['spec']}."
    )
    worse = clearly_worse(evidence.board, best["spec"])
    if best["seeds"] == 1 or (specs["seeds"].iloc[1:] == 1).all():
        yield f"{sentence} With a single seed there is no telling whether another would keep that order."
    elif len(worse) == len(specs) - 1:
        yield f"{sentence} The best is clearly ahead of every other spec."
    elif worse:
        yield f"{sentence} The best is clearly ahead of {len(worse)} of the other {len(specs) - 1} specs."
    else:
        allowance = ", allowing for every pair that could have come first" if len(specs) > 2 else ""
        yield f"{sentence} With these seeds, the best is not clearly ahead of any other spec{allowance}."
    left = contenders(spec_means(evidence.board, evidence.board.shared.columns))
    if 1 < len(left) < len(specs) - len(worse):
        yield f"With 95% confidence, the truly best is among {len(left)} of the {len(specs)} specs."


def _only_alone(table: pd.DataFrame) -> list[str]:
    """A sentence on the rows whose intervals leave out 0, although they fail the corrected test."""
    specs = list(table.loc[(table["p_value"] < ALPHA) & ~(table["p_holm"] < ALPHA), "spec"])
    if not specs:
        return []
    return [
        f"For {listed(specs)}, the interval leaves out 0, "
        f"but among {len(table)} comparisons that could be chance."
    ]


def _planned(evidence: Evidence) -> Iterator[str]:
    table = evidence.planned
    if table.empty or table["p_value"].isna().all():
        return
    rivals = listed(list(table["against"].unique()))
    if len(table) == 1:
        (row,) = table.to_dict("records")
        difference = with_interval(Estimate(row["difference"], row["difference_low"], row["difference_high"]))
        verdict = "clear" if row["p_value"] < ALPHA else "not clear with these seeds"
        yield f"The difference of {row['spec']} from {rivals} is {difference}, which is {verdict}."
        return
    clear, verdicts = table[table["p_holm"] < ALPHA], []
    for side, rows in {
        "better": clear[clear["difference"] > 0],
        "worse": clear[clear["difference"] < 0],
    }.items():
        if len(rows):
            verdicts.append(f"Clearly {side}: {listed(list(rows['spec']))}.")
    if table["against"].nunique() > 1:
        rivals = "the same activation with no auxiliary loss"
    opening = f"{(table['difference'] > 0).sum()} of {len(table)} specs scored above {rivals}."
    yield " ".join(
        [opening, *(verdicts or ["No difference is clear with this many seeds."]), *_only_alone(table)]
    )


def _reach(evidence: Evidence) -> Iterator[str]:
    means = evidence.learned_specs.groupby(evidence.panel_key)[["near", "far"]].mean().dropna()
    if len(means):
        near, far = near_and_far(evidence.board.ranks).values()
        changes = []
        for label, mean in means.iterrows():
            change = f"from {number(mean.near)} to {number(mean.far)}"
            changes.append(f"{change} for {label}" if len(means) > 1 else change)
        yield (
            f"From near goals (ranks up to {near[-1]}) to far ones ({far[0]} and up), the mean score goes "
            f"{listed(changes)}."
        )


def _scratch(evidence: Evidence) -> Iterator[str]:
    table = evidence.scratch
    if table.empty:
        was_run = (evidence.board.scores["kind"] == "scratch").any()
        missing = f"for these networks and {evidence.board.unit}" if was_run else "to compare with"
        command = (
            "probe transfer --goals spread:4 --baselines"
            if evidence.in_maze
            else "probe transfer --baseline scratch"
        )
        yield (
            f"There is no Scratch baseline {missing}, so these scores do not show whether transfer "
            f"beats learning afresh. `{command}` adds it."
        )
        return
    fewest, most = table["goals"].min(), table["goals"].max()
    goals = counted(most, evidence.board.unit)
    if fewest < most:
        goals = f"{fewest} to {goals}"
    sentence = (
        f"On the {goals} where Scratch was run, {(table['difference'] > 0).sum()} of "
        f"{counted(len(table), 'specs')} scored above it."
    )
    clear = table[table["p_holm"] < ALPHA]
    sides = {"better": clear[clear["difference"] > 0], "worse": clear[clear["difference"] < 0]}
    verdicts = [f"Clearly {side}: {listed(list(rows['spec']))}." for side, rows in sides.items() if len(rows)]
    if table["p_holm"].isna().all():
        verdicts = ["The seeds are too few or too alike to tell that from chance."]
    verdicts = verdicts or ["No difference is clear with this many seeds."]
    verdicts += _only_alone(table)
    unmatched = sorted(set(evidence.learned_specs["spec"]) - set(table["spec"]))
    if unmatched:
        verdicts.append(f"No Scratch run shares the network and a task of {listed(unmatched)}.")
    yield " ".join([sentence, *verdicts])


def _step_sizes(evidence: Evidence) -> Iterator[str]:
    table = evidence.step_sizes
    if len(table):
        table = table[table["spec"].isin(evidence.learned_specs["spec"])]
    if table.empty:
        return
    both = table.dropna(subset="chosen_on_other_seeds")
    sentence = "As in the thesis, each goal's step size was chosen on the runs reported, which flatters them."
    if len(both):
        sentence += (
            f" Choosing it on the other seeds takes the mean score from "
            f"{number(both['chosen_on_same_seeds'].mean())} "
            f"to {number(both['chosen_on_other_seeds'].mean())}."
        )
    at_edge = list(table.loc[table["share_at_grid_edge"] > 0.5, "spec"])
    if at_edge:
        sentence += f" For {listed(at_edge)}, most winners lie at the grid's edge: a wider one may do better."
    yield sentence


def lineage_findings(lineage: Lineage) -> dict[str, list[str]]:
    return {"From scratch": list(_from_scratch(lineage)), "Against Scratch": list(_children(lineage))}


def _from_scratch(lineage: Lineage) -> Iterator[str]:
    for runs in lineage.scratch_groups:
        run, lead, verdict = runs.iloc[0], above_random(runs), "not clearly above"
        if lead.significant:
            verdict = "clearly above" if lead.value > 0 else "clearly below"
        yield (
            f"After {run['steps']:,.0f} steps, {run['spec']} scores {number(final_score(runs).value)}: "
            f"{verdict} a random policy's {number(run['random'])}, a lead of {with_interval(lead)}."
        )


def _named(comparison: Comparison) -> str:
    run = comparison.runs.iloc[0]
    return f"{run['family']} to {short_name(run['env'])} ({run['treatment']})"


def _children(lineage: Lineage) -> Iterator[str]:
    everyone = lineage.comparisons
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
    pairs = lineage.reversed_pairs
    if pairs:
        found = sum(is_asymmetric(*pair) for pair in pairs)
        yield f"Transfer is clearly asymmetric in {found} of {counted(len(pairs), 'pairs')} of directions."
    for one in everyone:
        saved = one.savings()["samples_saved"]
        if isfinite(saved):
            share = f"{abs(saved):.0%} {'fewer' if saved >= 0 else 'more'}"
            yield (
                f"{_named(one)} took {share} samples than Scratch to reach Scratch's final level. "
                "That figure has no interval, so it may be chance."
            )
    unmatched = len(lineage.conditions) - len(everyone)
    if unmatched:
        yield (
            f"No Scratch run has the settings of {counted(unmatched, 'conditions')}. "
            "Repeat `probe transplant` with --baselines."
        )
