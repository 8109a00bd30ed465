"""Figures of Rainbow's parents and children."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from probe.report.figures import style
from probe.report.figures.style import BASELINE_LINES, MOST_PANELS, Drawn
from probe.stats.outcomes import OUTCOMES, Comparison, RainbowRuns, mean_curve
from probe.tasks.names import short_name

_MOST_ON_AN_AXIS, _MOST_KEYS = 16, 10
_SCRATCH, _RANDOM = BASELINE_LINES["scratch"], BASELINE_LINES["untrained"]


def _game_label(source: str, rainbow_runs: RainbowRuns) -> str:
    """A short name for an environment, or for an imported parent."""
    known = {*rainbow_runs.table["env"], *rainbow_runs.table["source"].dropna()}
    return style.short(short_name(source) if source in known else source, 24)


def _draw_seeds(axes: Axes, runs: pd.DataFrame, line: dict[str, Any]) -> None:
    curves = np.array(list(runs["curve"]))
    steps = runs["evaluate_every"].iloc[0] * np.arange(1, curves.shape[1] + 1)
    axes.plot(steps, mean_curve(runs), markersize=2.5, markevery=max(len(steps) // 10, 1), **line)
    axes.fill_between(steps, curves.min(axis=0), curves.max(axis=0), color=line["color"], alpha=0.15, lw=0)


def _curves(
    rainbow_runs: RainbowRuns, panels: Mapping[tuple[str, str], Sequence[pd.DataFrame]], caption: str
) -> Drawn:
    """A panel for each treatment and game, with a line for each set of seeds that `panels` has there."""
    order = sorted(sorted(panels), key=lambda panel: panel[0], reverse=True)[:MOST_PANELS]
    figure, all_axes = style.panels(len(order), height=2.3)
    looks, keys = style.looks_of(rainbow_runs.children["source"]), {}
    for axes, (treatment, env) in zip(all_axes, order, strict=True):
        for runs in {tuple(runs.index): runs for runs in panels[treatment, env]}.values():
            run = runs.iloc[0]
            if run["kind"] == "scratch":
                _draw_seeds(axes, runs, _SCRATCH)
                axes.axhline(run["random"], **_RANDOM)
            else:
                _draw_seeds(axes, runs, looks[run["source"]])
                keys[f"from {_game_label(run['source'], rainbow_runs)}"] = looks[run["source"]]
        axes.set(title=f"{_game_label(env, rainbow_runs)}\n{style.short(treatment)}".strip(), xlim=(0, None))
        style.steps_axis(axes, "steps")
    figure.supylabel("score", fontsize="medium")
    keys = dict(sorted(keys.items())[:_MOST_KEYS]) | {"Scratch": _SCRATCH, "random policy": _RANDOM}
    style.add_legend(figure, [style.key(label, **line) for label, line in keys.items()])
    caption += " A line is the mean unclipped score of whole games, and a band spans the seeds."
    return Drawn(
        figure, caption + f" The first {MOST_PANELS} panels are shown." * (len(panels) > MOST_PANELS)
    )


def children_curves(
    rainbow_runs: RainbowRuns, kind: str = "transplant", adapter: str = "frozen"
) -> Drawn | str:
    """The evaluations of the children of one kind, beside their Scratch's."""
    panels = defaultdict[tuple[str, str], list[pd.DataFrame]](list)
    for runs in rainbow_runs.conditions:
        run, compared = runs.iloc[0], rainbow_runs.compare(runs)
        if (run["kind"], run["adapter"]) == (kind, adapter):
            panels[run["treatment"], run["env"]] += [compared.scratch, runs] if compared else [runs]
    if not panels:
        how = f"`probe transplant` is {adapter}" if kind == "transplant" else "`probe transfer` is Rainbow's"
        return f"No run of {how}."
    return _curves(rainbow_runs, panels, "Each panel is a target, and each colour a parent.")


def scratch_curves(rainbow_runs: RainbowRuns) -> Drawn | str:
    panels = defaultdict(list)
    for runs in rainbow_runs.scratch_groups:
        panels["", runs["env"].iloc[0]].append(runs)
    return (
        _curves(rainbow_runs, panels, "Parents and other runs from scratch.")
        if panels
        else "No run is from scratch."
    )


def _draw_matrix(axes: Axes, cells: Sequence[Comparison], outcome: str, rainbow_runs: RainbowRuns) -> None:
    sources, targets = (
        sorted({one.run[end] for one in cells})[:_MOST_ON_AN_AXIS] for end in ("source", "env")
    )
    by_size = sorted(cells, key=lambda one: one.size)
    longest = {(one.run["source"], one.run["env"]): one for one in by_size}
    values, even = np.full((len(sources), len(targets)), np.nan), int(outcome == "auc_ratio")
    for row, column in np.ndindex(values.shape):
        if one := longest.get((sources[row], targets[column])):
            found = getattr(one, outcome)
            values[row, column], ink = found.value, "white" if abs(found.value - even) > 0.65 else "black"
            text = f"{found.value:.2f}{'*' * found.significant}"
            axes.text(column, row, text, ha="center", va="center", color=ink)
    axes.imshow(values, cmap="RdBu", norm=CenteredNorm(even, 1), aspect="auto")
    axes.set_xticks(
        range(len(targets)), [_game_label(one, rainbow_runs) for one in targets], rotation=30, ha="right"
    )
    axes.set_yticks(range(len(sources)), [_game_label(one, rainbow_runs) for one in sources])
    axes.set(xlabel="target", ylabel="source")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


_MEANINGS = {
    "auc_ratio": "The area under a child's curve over that under Scratch's. Compare within a column only.",
    "relative_gain": "At 0 a child learns as Scratch does, and at \N{MINUS SIGN}1 no better than a random "
    "policy. Transfer is asymmetric where cells across the diagonal differ. "
    "A target is left out if Scratch's curve there is not clearly above random.",
}


def matrix(outcome: str, rainbow_runs: RainbowRuns) -> Drawn | str:
    """One outcome by source and target, in a panel for each treatment."""
    by_treatment = defaultdict(list)
    for one in rainbow_runs.comparisons:
        if np.isfinite(getattr(one, outcome).value):
            by_treatment[one.run["treatment"]].append(one)
    if not rainbow_runs.comparisons:
        return "No child has a Scratch run with its settings. Run `probe transplant --baselines`."
    if not by_treatment:
        return f"{OUTCOMES[outcome]}. Train for more --steps."
    order = sorted(by_treatment, reverse=True)[:MOST_PANELS]
    wide = rainbow_runs.children["env"].nunique() > 5
    figure, all_axes = style.panels(len(order), columns=1 if wide else 2, height=2.6)
    for axes, treatment in zip(all_axes, order, strict=True):
        _draw_matrix(axes, by_treatment[treatment], outcome, rainbow_runs)
        axes.set_title(style.short(treatment))
    return Drawn(
        figure,
        f"{_MEANINGS[outcome]} Red is negative transfer, and a star marks a clear difference from Scratch. "
        "Where a cell has several conditions, it shows the longest.",
    )
