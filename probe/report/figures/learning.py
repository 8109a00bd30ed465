"""Figures over time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from probe.report.evidence import Evidence
from probe.report.figures import style
from probe.report.figures.style import BASELINE_LINES, MOST_PANELS, Drawn
from probe.report.measured import MOST_COLOURS
from probe.stats.cases import NO_STRATUM, property_columns, strata_of
from probe.stats.outcomes import mean_curve
from probe.stats.profiles import transfer_curves

NO_HISTORY = "There is no training history. Run `probe train`, then `probe measure`."
RETURN = "share of episodes solved"
_MOST_CURVES = 6
_LOOKS = [("#0072B2", "o"), ("#D55E00", "^"), ("#009E73", "s"), ("#CC79A7", "D"), ("#E69F00", "v")]
_SCRATCH: dict[str, Any] = {"color": "black", "marker": ""}
_RANDOM: dict[str, Any] = {"color": "#777777", "linestyle": ":"}
_SAVE: dict[str, Any] = {"marker": "o", "markersize": 2.5, "color": "black", "linestyle": ""}


def properties_over_training(evidence: Evidence) -> Drawn | str:
    names = property_columns(evidence.selection.tables.training.drop(columns="return"))[:MOST_PANELS]
    training, names, remark = style.as_drawn(evidence.selection.tables.training, names)
    if not names:
        return NO_HISTORY
    figure, all_axes = style.panels(len(names), height=1.9)
    for axes, name in zip(all_axes, names, strict=True):
        keys = _histories(axes, training, evidence.board.representations, name)
        axes.set_title(style.short(name))
    style.add_legend(figure, keys)
    return Drawn(figure, f"One line per representation. `probe train --full` goes on past the save.{remark}")


def training_curves(evidence: Evidence) -> Drawn | str:
    if evidence.selection.tables.training["return"].isna().all():
        return NO_HISTORY
    figure, (axes,) = style.panels(1, height=2.4)
    style.add_legend(
        figure, _histories(axes, evidence.selection.tables.training, evidence.board.representations, "return")
    )
    axes.set_ylabel(RETURN)
    return Drawn(figure, "Return on the training goal, one line per representation.")


def _histories(
    axes: Axes, training: pd.DataFrame, representations: pd.DataFrame, column: str
) -> list[Line2D]:
    history = training.assign(activation=strata_of(training))
    logged = history.dropna(subset=column).sort_values(["name", "step"])
    starts = np.flatnonzero(~logged["name"].duplicated())
    lines = np.split(logged[["step", column]].to_numpy(), starts[1:])
    shades = [style.colour(activation) for activation in logged["activation"].iloc[starts]]
    crowded = len(lines) > 30
    alpha, width = (0.35, 0.6) if crowded else (0.85, 1)
    axes.add_collection(
        LineCollection(lines, colors=shades, alpha=alpha, linewidths=width, rasterized=len(lines) > 500)
    )
    saved = _at_save(logged, representations)
    axes.plot(saved["step"], saved[column], **_SAVE)
    axes.autoscale()
    style.steps_axis(axes, "training steps")
    keys = style.activation_keys(history["activation"], lines=True)
    return [*keys, style.key("saved", **_SAVE)] if len(saved) else keys


def _at_save(history: pd.DataFrame, representations: pd.DataFrame) -> pd.DataFrame:
    if "saved_at" not in representations:
        return history.iloc[:0]
    saved_at = representations.drop_duplicates("name").set_index("name")["saved_at"]
    return history[history["step"] == history["name"].map(saved_at)]


def transfer_learning_curves(evidence: Evidence) -> Drawn | str:
    specs = _specs_to_follow(evidence)
    curves, looks = transfer_curves(evidence.board, specs), style.looks_of(specs)
    if not curves:
        return "There are no curves on near or far goals. Run `probe transfer --goals spread:12`."
    figure, all_axes = style.panels(len(curves), height=2.4, sharey=True)
    for axes, (reach, lines) in zip(all_axes, curves.items(), strict=True):
        for (kind, label), curve in lines.items():
            shade: dict[str, Any] = {
                "color": looks[label]["color"] if label in looks else style.colour(label)
            }
            if kind == "raw" or (kind in BASELINE_LINES and (specs or not evidence.in_maze)):
                shade = {}
            axes.plot(
                curve.index,
                curve,
                marker="." if len(curve) < 2 else "",
                **BASELINE_LINES.get(kind, {}) | shade,
            )
        axes.set_title(f"{reach} {evidence.board.unit}")
        style.steps_axis(axes, "transfer steps")
    all_axes[0].set_ylabel(RETURN if evidence.in_maze else "return")
    drawn = {key for lines in curves.values() for key in lines}
    if specs:
        keys = [style.key(spec, color=looks[spec]["color"]) for spec in specs]
        which = "spec" if len(specs) == len(evidence.learned_specs) else f"spec, for the best {len(specs)}"
    else:
        keys = style.activation_keys([label for kind, label in drawn if kind != "raw"], lines=True)
        which = "activation. A baseline has its activation's colour"
    keys += [style.key(kind.title(), **line) for kind, line in BASELINE_LINES.items() if kind in dict(drawn)]
    style.add_legend(figure, keys)
    return Drawn(
        figure,
        f"Mean return while learning a new task, by {which}. "
        "Where Scratch ran on only some tasks, all the curves are for those.",
    )


def _specs_to_follow(evidence: Evidence) -> list[str]:
    """Empty where a curve for each activation says more."""
    specs = evidence.learned_specs
    if specs.empty:
        return []
    activations = set(specs["activation"])
    if activations == {NO_STRATUM} or (len(activations) == 1 and 1 < len(specs) <= _MOST_CURVES):
        return list(specs["spec"][:_MOST_CURVES])
    return []


def curves_of_runs(runs: Sequence[Mapping[str, Any]]) -> Drawn | str:
    """From the results of `probe.transfer`: the mean curve of each name, for the best few."""
    by_name = defaultdict(list)
    for run in runs:
        if run.get("curve"):
            by_name[run["name"]].append(run)
    if not by_name:
        return "No run has finished."
    curves = {name: np.mean([run["curve"] for run in own], axis=0) for name, own in by_name.items()}
    best = sorted(curves, key=lambda name: -curves[name].mean())[:MOST_COLOURS]
    looks, (figure, (axes,)) = style.looks_of(best), style.panels(1, height=2.8)
    for name in best:
        steps = np.linspace(0, by_name[name][0]["steps"], len(curves[name]) + 1)[1:]
        axes.plot(steps, curves[name], **looks[name])
    style.steps_axis(axes, "transfer steps")
    axes.set_ylabel("return")
    style.add_legend(figure, [style.key(name, **looks[name]) for name in best])
    return Drawn(figure, "The mean return over each one's runs.")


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


def children_curves(evidence: Evidence, wanted: Callable[[pd.Series], bool]) -> Drawn | None:
    """The evaluations of the Rainbow children that are `wanted`, beside their Scratch's."""
    lineage = evidence.lineage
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
        axes.set(title=f"{style.game_label(env, lineage)}\n{style.short(treatment)}", xlim=(0, None))
        style.steps_axis(axes, "steps")
    figure.supylabel("score", fontsize="medium")
    shown = sorted({runs["source"].iloc[0] for panel in order for runs in by_panel[panel]})
    keys = [
        style.key(f"from {style.game_label(one, lineage)}", color=looks[one][0], marker=looks[one][1])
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


def new_head_curves(evidence: Evidence) -> Drawn | str:
    drawn = children_curves(evidence, lambda run: run["kind"] == "transfer")
    return drawn or "`probe transfer --env ID` makes these."


def scratch_curves(evidence: Evidence) -> Drawn | str:
    lineage = evidence.lineage
    by_env = list(lineage.scratch.groupby("env"))[:MOST_PANELS]
    if not by_env:
        return "No run is from scratch."
    figure, all_axes = style.panels(len(by_env))
    for axes, (env, runs) in zip(all_axes, by_env, strict=True):
        for _, alike in runs.groupby(["setup", "steps"]):
            _draw_scratch(axes, alike)
        axes.set(title=style.game_label(str(env), lineage), xlim=(0, None))
        style.steps_axis(axes, "steps")
    figure.supylabel("score", fontsize="medium")
    style.add_legend(figure, [style.key("Scratch", **_SCRATCH), style.key("random policy", **_RANDOM)])
    return Drawn(figure, "Parents and other runs from scratch, with the mean score of a random policy.")
