"""What the properties say about the target, in sentences no stronger than the numbers."""

from collections.abc import Iterator
from itertools import combinations
from math import isfinite

from numpy import nan_to_num

from probe.report.wording import TARGET_NAMES, fixed, number, why_apart, with_interval
from probe.stats.analysis import Analysis
from probe.stats.correlation import MIN_POINTS
from probe.stats.intervals import MIN_GROUPS
from probe.stats.models import MODELS, YARDSTICK
from probe.stats.reference import REFERENCE, Placed
from probe.stats.relations import Relation
from probe.store.text import counted, listed

FEW_GROUPS = 15
NEAR_DUPLICATE = 0.9


def too_few(analysis: Analysis) -> str:
    """The one line for encoders that are too few to correlate."""
    cases = analysis.cases
    size = counted(len(cases.y), "encoders")
    if analysis.n_groups < len(cases.y):
        size += f" of {counted(analysis.n_groups, cases.unit)}"
    return (
        f"{size} cannot show which properties go with {_target(analysis)}: that takes at least {MIN_GROUPS} "
        f"{cases.unit}. `probe explain PATH` finds why one encoder scores as it does."
    )


def _among_published(placed: Placed) -> Iterator[str]:
    count, links = len(REFERENCE.agents), placed.links
    for spec, score in placed.values.loc["auc"].items():
        if isfinite(share := placed.percentiles.loc["auc", spec]):
            yield f"{spec} scores {number(score)}, above {share:.0f}% of the {count} published agents."
        else:
            yield f"{spec} scores {number(score)}."
    if placed.percentiles.loc["auc"].isna().all():
        yield (
            "The published agents ran otherwise, so only the properties are set among theirs. "
            "`probe transfer --goals spread:12` makes runs like theirs."
        )
    clear = [name for name, rho in links.items() if rho.low > 0 or rho.high < 0]
    if clear:
        name = max(clear, key=lambda name: abs(links[name].value))
        known = placed.percentiles.loc[name].dropna()
        places = listed([f"{spec} is above {share:.0f}%" for spec, share in known.items()])
        yield (
            f"Among those agents, {name} goes most with transfer (ρ = {fixed(links[name].value)})."
            + f" By that property, {places} of them." * bool(places)
        )


def finding_of(relation: Relation) -> str:
    """A few words on how the target goes with one property. It is empty if nothing is clear."""
    if relation.optimum:
        return f"peaks near {number(relation.optimum.value)}"
    if not relation.trends:
        return ""
    way = "rises" if relation.direction > 0 else "falls"
    if relation.exceptions:
        return f"{way}, but not within {listed(list(relation.exceptions), 3)}"
    return f"{way} pooled, but the reverse within groups" if relation.reversals else way


def property_answer(analysis: Analysis) -> list[str]:
    """The clear trends and peaks, and how well the properties predict, in a few sentences."""
    if not analysis.tested:
        return list(_among_published(analysis.placed)) if analysis.placed else [too_few(analysis)]
    relations, target = analysis.relations, _target(analysis)
    if not any(isfinite(one.correlations["pearson"].value) for one in relations.values()):
        return property_findings(analysis)
    order = sorted(
        relations, key=lambda name: -abs(nan_to_num(relations[name].correlations["spearman"].value))
    )
    peaked = [name for name in order if relations[name].optimum]
    trending = [name for name in order if relations[name].trends and name not in peaked]
    sentences = [
        f"Higher {listed(names, 4, 'or')} goes with {_moved(target, sign)}."
        for sign in (1, -1)
        if (names := [name for name in trending if relations[name].direction == sign])
    ]
    if peaked:
        sentences.append(f"There is a peak in {target} at middling values of {listed(peaked, 4)}.")
    if mixed := [name for name in trending if relations[name].reversals or relations[name].exceptions]:
        sentences.append(f"Within some groups, the trend of {listed(mixed, 4)} reverses.")
    size = counted(analysis.n_groups, analysis.cases.unit)
    nothing = f"Among these {size}, no single property has a clear trend or peak in {target}."
    return [" ".join(sentences) or nothing, *_prediction(analysis)]


def property_findings(analysis: Analysis) -> list[str]:
    """All that is found, property by property."""
    correlated = {
        name: relation
        for name, relation in analysis.relations.items()
        if isfinite(relation.correlations["pearson"].value)
    }
    if not correlated:
        if len(analysis.cases.y) < MIN_POINTS:
            return [too_few(analysis)]
        return [f"No property can be related to {_target(analysis)}: values are constant or missing."]
    if not analysis.tested:
        return list(_described(analysis, correlated))
    return [
        *_tested(analysis, correlated),
        *_prediction(analysis),
        *_duplicates(analysis),
        "These are associations. They do not show that changing a property would change the score.",
    ]


def _moved(target: str, slope: float) -> str:
    direction = "higher" if slope > 0 else "lower"
    if target.startswith("the "):
        return f"a {direction} {target.removeprefix('the ')}"
    return f"{direction} {target}"


def _target(analysis: Analysis) -> str:
    return TARGET_NAMES.get(analysis.cases.target, analysis.cases.target)


def _described(analysis: Analysis, relations: dict[str, Relation]) -> Iterator[str]:
    cases = analysis.cases
    yield too_few(analysis)
    name = max(relations, key=lambda name: abs(relations[name].correlations["spearman"].value))
    yield (
        f"As a description only, the largest rank correlation is that of {name} "
        f"({fixed(relations[name].correlations['spearman'].value)}). Chance alone often gives large ones "
        f"among so few {cases.unit}."
    )
    flipped = [name for name, r in relations.items() if r.linear.term.value * r.within_stratum.term.value < 0]
    if flipped:
        yield (
            f"For {listed(flipped)}, the slope changes sign once {cases.stratum_column} is held fixed, "
            f"so the pooled correlation may reflect only the {cases.stratum_column}."
        )


def _tested(analysis: Analysis, relations: dict[str, Relation]) -> Iterator[str]:
    cases, target = analysis.cases, _target(analysis)
    if analysis.n_groups < FEW_GROUPS:
        yield f"With only {analysis.n_groups} {cases.unit}, only very strong relations can show."
    unclear: list[str] = []
    untested: list[str] = []
    for name, relation in sorted(relations.items(), key=lambda item: -abs(item[1].linear.r2)):
        sentences = [*_shape(analysis, name, relation), *_reversal(analysis, name, relation)]
        if sentences:
            yield " ".join(sentences)
        else:
            (unclear if isfinite(relation.p_holm) else untested).append(name)
    if unclear:
        allowance = f", allowing for the {len(relations)} properties tried" if len(relations) > 1 else ""
        yield (
            f"No clear relation to {target} was found for {listed(unclear, 12)}{allowance}. "
            "That does not show that there is none."
        )
        nearest = max(unclear, key=lambda name: abs(relations[name].correlations["pearson"].value))
        pearson = relations[nearest].correlations["pearson"]
        reason = why_apart(pearson, relations[nearest].linear.term.p, relations[nearest].p_holm)
        remark = f", which is {reason}" if reason else ""
        size = with_interval(pearson, bounded=True)
        yield f"The largest of those correlations is with {nearest}: Pearson {size}{remark}."
    if untested:
        yield f"Too few {cases.unit} differ in {listed(untested)} for a test."


def _shape(analysis: Analysis, name: str, relation: Relation) -> Iterator[str]:
    target, stratum = _target(analysis), analysis.cases.stratum_column
    within = relation.within_stratum.term
    holds_within = relation.trends_within_stratum
    if relation.optimum:
        yield (
            f"Middling {name} does best: {target} rises to a peak near {with_interval(relation.optimum)} "
            "and falls beyond it."
        )
        bend = relation.quadratic_within_stratum.term
        if isfinite(bend.value) and not bend.high < 0:
            yield f"The bend is not clear with {stratum} held fixed, so it may reflect the {stratum}."
    elif relation.trends:
        pearson = with_interval(relation.correlations["pearson"], bounded=True)
        yield f"Higher {name} goes with {_moved(target, relation.linear.term.value)} (Pearson {pearson})."
        if why_apart(relation.correlations["pearson"], relation.linear.term.p, relation.p_holm):
            yield "That is unsure: the slope passes its test, but the correlation's interval includes 0."
        if relation.bends:
            yield "The relation is curved, with no clear peak inside the range."
        if isfinite(within.value) and "stratum" not in relation.reversals:
            if not (holds_within and within.value * relation.linear.term.value > 0):
                yield f"It is not clear with {stratum} held fixed, so it may reflect the {stratum}."
            elif relation.exceptions:
                yield f"With {stratum} held fixed, it holds on average."
            else:
                yield f"This holds with {stratum} held fixed too."
    elif relation.bends:
        yield f"The relation of {target} to {name} is curved, with no clear trend or peak."
    elif holds_within and "stratum" not in relation.reversals:
        yield (
            f"With {stratum} held fixed, higher {name} goes with {_moved(target, within.value)} "
            f"(slope {with_interval(within)}). Pooled, there is no clear trend."
        )


def _reversal(analysis: Analysis, name: str, relation: Relation) -> Iterator[str]:
    columns = {"stratum": analysis.cases.stratum_column, "group": analysis.cases.group_column}
    if columns["group"] == "series":
        columns["group"] = "training run"
    inner = [
        f"{number(relation.inner_slopes[at].value)} within one {columns[at]}" for at in relation.reversals
    ]
    if inner:
        yield (
            f"The slope of {name} reverses (Simpson's paradox): it is {number(relation.linear.term.value)} "
            f"pooled, but {listed(inner)}."
        )
    if relation.exceptions:
        parts = [f"{label} (Spearman {fixed(rho)})" for label, rho in relation.exceptions.items()]
        opening = "In particular, it" if inner else "But it"
        yield f"{opening} reverses within {listed(parts)}."


def _prediction(analysis: Analysis) -> Iterator[str]:
    joint, cases = analysis.joint, analysis.cases
    if not joint.models:
        return
    best = joint.models[joint.best]
    score = f"R² {with_interval(best.r2, bounded=True)} for the {joint.best} model, the best of {len(MODELS)}"
    predicts = best.r2.low > 0
    verdict = "predict" if predicts else "do not clearly predict"
    sentence = f"Together, the properties {verdict} {_target(analysis)} for held-out {cases.unit}: {score}."
    if YARDSTICK in joint.models:
        sentence += f" The {cases.stratum_column} alone gives {fixed(joint.models[YARDSTICK].r2.value)}"
        gain = with_interval(best.gain, bounded=True)
        if not predicts:
            sentence += "."
        elif best.gain.low > 0:
            sentence += f", and the properties beat that by {gain}."
        else:
            sentence += f", and the properties do not clearly beat that (difference {gain})."
    yield sentence


def _duplicates(analysis: Analysis) -> Iterator[str]:
    matrix = analysis.matrix
    closest = sorted(combinations(matrix, 2), key=lambda pair: -abs(nan_to_num(matrix.loc[pair])))
    pairs = [
        f"{a} with {b} (r = {fixed(r)})" for a, b in closest if abs(r := matrix.loc[a, b]) >= NEAR_DUPLICATE
    ]
    if pairs:
        yield f"Some properties move together too closely to tell their effects apart: {listed(pairs, 4)}."
