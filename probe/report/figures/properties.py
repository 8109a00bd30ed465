"""Figures of the properties, and of how they go with transfer."""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from probe.report.figures import style
from probe.report.figures.style import INK, LOG_INTERFERENCE, MOST_PANELS, Drawn
from probe.report.measured import PropertyEvidence
from probe.report.wording import SCORE, fixed, with_interval
from probe.stats.cases import Cases, strata_of
from probe.stats.correlation import MIN_POINTS, correlation_matrix
from probe.stats.intervals import MIN_GROUPS, varies
from probe.stats.models import YARDSTICK
from probe.stats.relations import Relation, relate

NOT_MEASURED = "There are no properties. Run `probe measure`."
TOO_FEW = f"It takes {MIN_POINTS} representations or more, such as those of `probe study quick`."
_OTHERS = " `probe report --compare SPEC` chooses others."
MOST_COMPARED = 12
MOST_PAIRED = 6
_STAR: dict[str, Any] = {
    "marker": "*",
    "markersize": 11,
    "color": "none",
    "markeredgecolor": "black",
    "linestyle": "",
}


def _score_label(cases: Cases) -> str:
    return SCORE if cases.target == "auc" else style.short(cases.target)


def _hues(evidence: PropertyEvidence, cases: Cases) -> np.ndarray:
    """What to colour each case by."""
    if cases.stratum_column != "step" and len(set(cases.strata)) > 1:
        return cases.strata
    return strata_of(cases.rows, evidence.hue)


def transfer_by_property(evidence: PropertyEvidence) -> Drawn | str:
    analysis = evidence.analysis
    if isinstance(analysis, str):
        return analysis
    cases = analysis.cases
    if len(cases.y) < MIN_POINTS:
        return TOO_FEW
    hues = _hues(evidence, cases)
    table, names, remark = style.as_drawn(cases.rows, list(cases.properties)[:MOST_PANELS])
    relations = analysis.relations
    if LOG_INTERFERENCE in names:
        logs = table[[LOG_INTERFERENCE]].reset_index(drop=True)
        cases = replace(cases, properties=cases.properties.join(logs))
        relations = relations | {LOG_INTERFERENCE: relate(cases, LOG_INTERFERENCE)}
    columns = min(len(names), 3 if len(names) <= 9 else 4)
    rows = ceil(len(names) / columns)
    figure = style.canvas(min(2.6 * rows + 0.4, 9), style.COLUMN if columns == 1 else style.WIDTH)
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[5, 1] * rows)
    # Among a handful, stars on three would mark nearly all.
    best = np.argsort(-cases.y, kind="stable")[: 3 if len(cases.y) > 5 else 0]
    first = None
    for index, name in enumerate(names):
        row, column = divmod(index, columns)
        axes = figure.add_subplot(grid[2 * row, column], sharey=first)
        first = first or axes
        x = cases.properties[name].to_numpy()
        style.scatter(axes, x, cases.y, hues, size=14 if len(x) > 30 else 28)
        axes.plot(x[best], cases.y[best], zorder=5, **_STAR)
        _draw_fit(axes, relations[name], cases.y)
        axes.tick_params(labelbottom=False, labelleft=column == 0)
        axes.set_ylabel(_score_label(cases) if column == 0 else "")
        _histogram(figure.add_subplot(grid[2 * row + 1, column], sharex=axes), name, x, hues)
    if first and np.ptp(cases.y):  # a spline that overshoots must not flatten the points
        first.set_ylim(cases.y.min() - 0.05 * np.ptp(cases.y), cases.y.max() + 0.05 * np.ptp(cases.y))

    curves = [relation.curve for relation in analysis.relations.values() if relation.curve]
    keys = style.activation_keys(hues)
    if len(best):
        keys.append(style.key("best three", **_STAR))
    if curves:
        keys.append(style.key("spline", color=INK))
    style.add_legend(figure, keys)
    caption = "One point per representation, with a histogram of the property below."
    if any(curve.margin is not None for curve in curves):
        caption += (
            f" The band is the spline's interval over {cases.unit}, cut at the range of the scores. "
            "A dotted line marks any clear optimum."
        )
    elif curves:
        caption += f" With so few {cases.unit} the spline only guides the eye."
    return Drawn(figure, caption + remark)


def _draw_fit(axes: Axes, relation: Relation, scores: np.ndarray) -> None:
    curve, spearman = relation.curve, relation.correlations["spearman"]
    if curve:
        axes.plot(curve.x, curve.y, color=INK)
        if curve.margin is not None:
            band = np.clip([curve.y - curve.margin, curve.y + curve.margin], scores.min(), scores.max())
            axes.fill_between(curve.x, *band, color=INK, alpha=0.13, linewidth=0)
    if relation.optimum:
        axes.axvline(relation.optimum.value, color=INK, linestyle=":", linewidth=1)
    if not np.isnan(spearman.value):
        axes.set_title(f"Spearman {with_interval(spearman, bounded=True)}", size=8)


def _histogram(axes: Axes, name: str, x: np.ndarray, strata: np.ndarray) -> None:
    known = ~np.isnan(x)
    if known.any():
        low, high = x[known].min(), x[known].max()
        reach = high - low if varies(x[known]) else abs(low) / 10 or 1
        edges = (low + high) / 2 + reach * np.linspace(-0.525, 0.525, 22)
        order = style.looks_of(strata)
        values = [x[known & (strata == stratum)] for stratum in order]
        axes.hist(
            values,
            list(edges),
            stacked=True,
            histtype="stepfilled",
            color=[one["color"] for one in order.values()],
        )
    axes.set(xlabel=style.short(name), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=4)


def compared_specs(evidence: PropertyEvidence) -> Drawn | str:
    table, names, remark = style.as_drawn(evidence.latest, evidence.properties[:MOST_PANELS])
    if not names:
        return NOT_MEASURED
    specs, choice = _specs_to_compare(evidence)
    table = table[table["spec"].isin(specs)]
    at = table["spec"].map({spec: index for index, spec in enumerate(specs)}).to_numpy()
    figure, all_axes = style.panels(len(names), height=0.22 * len(specs) + 0.65, sharey=True)
    for axes, name in zip(all_axes, names, strict=True):
        style.scatter(axes, table[name].to_numpy(), at, table["activation"].to_numpy(), size=24)
        if len(table) > len(specs):
            means = table.groupby("spec")[name].mean().reindex(specs)
            axes.plot(means, range(len(specs)), "|", color=INK, markersize=9)
        axes.set_xlabel(style.short(name))
        axes.locator_params(axis="x", nbins=3)
        style.label_rows(axes, specs)
    style.add_legend(figure, style.activation_keys(table["activation"]))
    means_note = " A stroke marks the mean of a spec's seeds." if len(table) > len(specs) else ""
    unit = "representation" if len(evidence.latest) == len(evidence.table) else "run, at its last checkpoint"
    return Drawn(figure, f"One point per {unit}.{means_note}{choice}{remark}")


def _specs_to_compare(evidence: PropertyEvidence) -> tuple[list[str], str]:
    table = evidence.latest.assign(auc=evidence.latest.get(evidence.score, np.nan))
    asked_for = [spec for spec in evidence.compared if (table["spec"] == spec).any()]
    if asked_for:
        return asked_for, ""
    specs = table.groupby("spec").agg(
        activation=("activation", "first"), aux=("aux", "first"), auc=("auc", "mean")
    )
    by_activation = [
        specs[specs["activation"] == name].sort_values("auc", ascending=False, kind="stable")
        for name in style.in_order(specs["activation"])
    ]
    if len(specs) <= MOST_COMPARED:
        return [spec for own in by_activation for spec in own.index], ""
    # Each activation has an equal share of the rows, one of them for its plain agent.
    ends = max((MOST_COMPARED // len(by_activation) - (specs["aux"] == "none").any()) // 2, 1)
    picked = []
    for own in by_activation:
        ranked = own.dropna(subset="auc").index if own["auc"].notna().any() else own.index
        picked += [*ranked[:ends], *own.index[own["aux"] == "none"][:1], *ranked[-ends:]]
    which = "the best and the worst specs" if specs["auc"].notna().any() else "the first and the last specs"
    remark = f" For each activation, these are {which}, and any with no auxiliary loss.{_OTHERS}"
    return list(dict.fromkeys(picked))[:MOST_COMPARED], remark


def property_pairs(evidence: PropertyEvidence) -> Drawn | str:
    table, names, remark = style.as_drawn(evidence.table, evidence.properties[:MOST_PAIRED])
    if len(names) < 2:
        return NOT_MEASURED
    if len(table) < MIN_POINTS:
        return TOO_FEW
    side, matrix = len(names) - 1, correlation_matrix(table[names])
    inches = style.COLUMN if side == 1 else style.WIDTH
    figure = style.canvas(inches, inches)
    grid = figure.subplots(side, side, sharex="col", sharey="row", squeeze=False)
    for (row, column), axes in np.ndenumerate(grid):
        if column > row:
            axes.remove()
            continue
        across, up = names[column], names[row + 1]
        style.scatter(
            axes, table[across].to_numpy(), table[up].to_numpy(), table[evidence.hue].to_numpy(), 10
        )
        axes.locator_params(nbins=3)
        axes.set_title(f"r = {fixed(matrix.loc[across, up])}", size=8, pad=2)
        axes.set_xlabel(style.short(across, 22) if row == side - 1 else "", size=8)
        axes.set_ylabel(style.short(up, 22) if column == 0 else "", size=8)
    figure.align_labels()
    figure.legend(handles=style.activation_keys(table[evidence.hue]), loc="upper right")
    rest = f" Only the first {MOST_PAIRED} are drawn." if len(evidence.properties) > MOST_PAIRED else ""
    return Drawn(figure, f"Each pair of properties, one point per representation.{rest}{remark}")


def predicted_against_actual(evidence: PropertyEvidence) -> Drawn | str:
    analysis = evidence.analysis
    if isinstance(analysis, str) or not analysis.joint.models:
        return f"It takes {MIN_GROUPS} specs or more, such as those of `probe study thesis-small`."
    joint, cases = analysis.joint, analysis.cases
    actual, strata = cases.y[joint.rows], _hues(evidence, cases)[joint.rows]
    figure, all_axes = style.panels(len(joint.models), 4, height=2.1, sharex=True, sharey=True)
    for axes, (name, held) in zip(all_axes, joint.models.items(), strict=True):
        axes.plot(*[[actual.min(), actual.max()]] * 2, color="#999999", linewidth=0.8, zorder=0)
        style.scatter(axes, actual, held.predicted, strata, size=10)
        title = f"{cases.stratum_column} only" if name == YARDSTICK else name
        axes.set(title=f"{title}\nR² {with_interval(held.r2, bounded=True)}", xlabel="actual score")
    all_axes[0].set_ylabel("predicted score")
    style.add_legend(figure, style.activation_keys(strata))
    unit = cases.unit.removesuffix("s")
    return Drawn(
        figure, f"Each prediction is by a model that never saw that {unit}. Perfect ones lie on the line."
    )
