"""Figures of Rainbow's parents and children."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from probe.report.figures import style
from probe.report.figures.style import MOST_PANELS, Drawn
from probe.stats.outcomes import OUTCOMES, Comparison, Lineage, mean_curve
from probe.tasks.names import short_name

_MOST_ON_AN_AXIS = 16
_LOOKS = [("#0072B2", "o"), ("#D55E00", "^"), ("#009E73", "s"), ("#CC79A7", "D"), ("#E69F00", "v")]
_SCRATCH: dict[str, Any] = {"color": "black", "marker": ""}
_RANDOM: dict[str, Any] = {"color": "#777777", "linestyle": ":"}


def _game_label(source: str, lineage: Lineage) -> str:
    """A short name for an environment, or for an imported parent."""
    known = {*lineage.table["env"], *lineage.table["source"].dropna()}
    return style.short(short_name(source) if source in known else source, 24)


def _draw_runs(axes: Axes, runs: pd.DataFrame, **line: Any) -> None:
    curves = np.array(list(runs["curve"]))
    steps = runs["evaluate_every"].iloc[0] * np.arange(1, curves.shape[1] + 1)
    axes.plot(steps, mean_curve(runs), markersize=2.5, markevery=max(len(steps) // 10, 1), **line)
    if len(curves) > 1:
        axes.fill_between(
            steps, curves.min(axis=0), curves.max(axis=0), color=line["color"], alpha=0.15, lw=0
        )


def _draw_scratch(axes: Axes, scratch: pd.DataFrame) -> None:
    _draw_runs(axes, scratch, **_SCRATCH)
    axes.axhline(scratch["random"].iloc[0], **_RANDOM)


def children_curves(lineage: Lineage, wanted: Callable[[pd.Series], bool]) -> Drawn | None:
    """The evaluations of the Rainbow children that are `wanted`, beside their Scratch's."""
    by_panel: dict[tuple[str, str], list[pd.DataFrame]] = {}
    for runs in lineage.conditions:
        run = runs.iloc[0]
        if wanted(run):
            by_panel.setdefault((run["treatment"], run["env"]), []).append(runs)
    if not by_panel:
        return None
    order = sorted(sorted(by_panel), key=lambda panel: panel[0], reverse=True)[:MOST_PANELS]
    looks = dict(zip(sorted(set(lineage.children["source"])), cycle(_LOOKS)))
    figure, all_axes = style.panels(len(order), height=2.3)
    for axes, (treatment, env) in zip(all_axes, order, strict=True):
        comparisons = filter(None, map(lineage.compare, by_panel[treatment, env]))
        for comparison in {tuple(one.scratch.index): one for one in comparisons}.values():
            _draw_scratch(axes, comparison.scratch)
        for runs in by_panel[treatment, env]:
            colour, marker = looks[runs["source"].iloc[0]]
            _draw_runs(axes, runs, color=colour, marker=marker)
        axes.set(title=f"{_game_label(env, lineage)}\n{style.short(treatment)}", xlim=(0, None))
        style.steps_axis(axes, "steps")
    figure.supylabel("score", fontsize="medium")
    shown = sorted({runs["source"].iloc[0] for panel in order for runs in by_panel[panel]})
    keys = [
        style.key(f"from {_game_label(one, lineage)}", color=looks[one][0], marker=looks[one][1])
        for one in shown[:10]
    ]
    style.add_legend(figure, [*keys, style.key("Scratch", **_SCRATCH), style.key("random policy", **_RANDOM)])
    caption = (
        "Each panel is a target, and each colour a parent. A line is the mean unclipped score of whole games."
    )
    if lineage.children["seed"].nunique() > 1:
        caption += " A band spans the seeds."
    if len(by_panel) > MOST_PANELS:
        caption += f" The first {MOST_PANELS} panels are shown."
    return Drawn(figure, caption)


def new_head_curves(lineage: Lineage) -> Drawn | str:
    drawn = children_curves(lineage, lambda run: run["kind"] == "transfer")
    return drawn or "`probe transfer --env ID --learner rainbow` makes these."


def scratch_curves(lineage: Lineage) -> Drawn | str:
    by_env = list(lineage.scratch.groupby("env"))[:MOST_PANELS]
    if not by_env:
        return "No run is from scratch."
    figure, all_axes = style.panels(len(by_env))
    for axes, (env, runs) in zip(all_axes, by_env, strict=True):
        for _, alike in runs.groupby(["setup", "steps"]):
            _draw_scratch(axes, alike)
        axes.set(title=_game_label(str(env), lineage), xlim=(0, None))
        style.steps_axis(axes, "steps")
    figure.supylabel("score", fontsize="medium")
    style.add_legend(figure, [style.key("Scratch", **_SCRATCH), style.key("random policy", **_RANDOM)])
    return Drawn(figure, "Parents and other runs from scratch, with the mean score of a random policy.")


def _draw_matrix(axes: Axes, cells: Sequence[Comparison], outcome: str, lineage: Lineage) -> None:
    sources, targets = (
        sorted({one.runs[column].iloc[0] for one in cells})[:_MOST_ON_AN_AXIS] for column in ("source", "env")
    )
    values, even = np.full((len(sources), len(targets)), np.nan), int(outcome == "auc_ratio")
    for one in sorted(cells, key=lambda one: (-one.runs["steps"].iloc[0], -len(one.runs))):
        source, target, found = one.runs["source"].iloc[0], one.runs["env"].iloc[0], getattr(one, outcome)
        if source in sources and target in targets:
            row, column = sources.index(source), targets.index(target)
            if np.isnan(values[row, column]):
                values[row, column] = found.value
                star = "*" if found.significant else ""
                ink = "white" if abs(found.value - even) > 0.65 else "black"
                axes.text(column, row, f"{found.value:.2f}{star}", ha="center", va="center", color=ink)
    axes.imshow(values, cmap="RdBu", norm=CenteredNorm(even, 1), aspect="auto")
    axes.set_xticks(
        range(len(targets)), [_game_label(one, lineage) for one in targets], rotation=30, ha="right"
    )
    axes.set_yticks(range(len(sources)), [_game_label(one, lineage) for one in sources])
    axes.set(xlabel="target", ylabel="source")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _matrix(outcome: str, caption: str, lineage: Lineage) -> Drawn | str:
    by_treatment: dict[str, list[Comparison]] = {}
    for one in lineage.comparisons:
        if np.isfinite(getattr(one, outcome).value):
            by_treatment.setdefault(one.runs["treatment"].iloc[0], []).append(one)
    if not lineage.comparisons:
        return "No child has a Scratch run with its settings. Run `probe transplant --baselines`."
    if not by_treatment:
        return f"{OUTCOMES[outcome]}. Train for more --steps."
    order = sorted(by_treatment, reverse=True)[:MOST_PANELS]
    wide = lineage.children["env"].nunique() > 5
    figure, all_axes = style.panels(len(order), columns=1 if wide else 2, height=2.6)
    for axes, treatment in zip(all_axes, order, strict=True):
        _draw_matrix(axes, by_treatment[treatment], outcome, lineage)
        axes.set_title(style.short(treatment))
    return Drawn(
        figure,
        f"{caption} Red is negative transfer, and a star marks a clear difference from Scratch. "
        "Where a cell has several conditions, it shows the longest.",
    )


def ratio_matrix(lineage: Lineage) -> Drawn | str:
    caption = "The area under a child's curve over that under Scratch's. Compare within a column only."
    return _matrix("auc_ratio", caption, lineage)


def gain_matrix(lineage: Lineage) -> Drawn | str:
    caption = (
        "At 0 a child learns as Scratch does, and at \N{MINUS SIGN}1 no better than a random policy. "
        "Transfer is asymmetric where cells across the diagonal differ. "
        "A target is left out if Scratch's curve there is not clearly above random."
    )
    return _matrix("relative_gain", caption, lineage)
