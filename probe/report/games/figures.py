"""Tyo and Lipton's two figures, and the matrix of sources by targets."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import EngFormatter, MaxNLocator

from probe.report.figures.catalogue import Catalogue
from probe.report.figures.style import MOST_PANELS, Drawn, add_legend, key, panels, short
from probe.stats.games import OUTCOMES, Comparison, Games, mean_curve
from probe.tasks.names import short_name

_LOOKS = [("#0072B2", "o"), ("#D55E00", "^"), ("#009E73", "s"), ("#CC79A7", "D"), ("#E69F00", "v")]
_SCRATCH: dict[str, Any] = {"color": "black", "marker": ""}
_RANDOM: dict[str, Any] = {"color": "#777777", "linestyle": ":"}
_MOST_ON_AN_AXIS = 16
_RATIO = "The area under a child's curve over that under Scratch's. Compare within a column only."
_GAIN = (
    "At 0 a child learns as Scratch does, and at \N{MINUS SIGN}1 no better than a random policy. "
    "Transfer is asymmetric where cells across the diagonal differ. "
    "A target is left out if Scratch's curve there is not clearly above random."
)


def _label(source: str, games: Games) -> str:
    """An imported parent's name is not an environment's."""
    known = {*games.table["env"], *games.table["source"].dropna()}
    return short(short_name(source) if source in known else source, 24)


def _draw_runs(axes: Axes, runs: pd.DataFrame, **style: Any) -> None:
    curves = np.array(list(runs["curve"]))
    steps = runs["evaluate_every"].iloc[0] * np.arange(1, curves.shape[1] + 1)
    axes.plot(steps, mean_curve(runs), markersize=2.5, markevery=max(len(steps) // 10, 1), **style)
    if len(curves) > 1:
        axes.fill_between(
            steps, curves.min(axis=0), curves.max(axis=0), color=style["color"], alpha=0.15, lw=0
        )


def _draw_scratch(axes: Axes, scratch: pd.DataFrame) -> None:
    _draw_runs(axes, scratch, **_SCRATCH)
    axes.axhline(scratch["random"].iloc[0], **_RANDOM)


def _finish(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="steps", xlim=(0, None))
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4))


def _curves(wanted: Callable[[pd.Series], bool], lacking: str, games: Games) -> Drawn | str:
    by_panel: dict[tuple[str, str], list[pd.DataFrame]] = {}
    for runs in games.conditions:
        if wanted(run := runs.iloc[0]):
            by_panel.setdefault((run["treatment"], run["env"]), []).append(runs)
    if not by_panel:
        return lacking
    order = sorted(sorted(by_panel), key=lambda panel: panel[0], reverse=True)[:MOST_PANELS]
    looks = dict(zip(sorted(set(games.children["source"])), cycle(_LOOKS)))
    figure, all_axes = panels(len(order), height=2.3)
    for axes, (treatment, env) in zip(all_axes, order, strict=True):
        comparisons = [one for runs in by_panel[treatment, env] if (one := games.compare(runs))]
        for comparison in {tuple(one.scratch.index): one for one in comparisons}.values():
            _draw_scratch(axes, comparison.scratch)
        for runs in by_panel[treatment, env]:
            colour, marker = looks[runs["source"].iloc[0]]
            _draw_runs(axes, runs, color=colour, marker=marker)
        _finish(axes, f"{_label(env, games)}\n{short(treatment)}")
    figure.supylabel("score", fontsize="medium")
    shown = sorted({runs["source"].iloc[0] for panel in order for runs in by_panel[panel]})
    keys = [
        key(f"from {_label(one, games)}", color=looks[one][0], marker=looks[one][1]) for one in shown[:10]
    ]
    add_legend(figure, [*keys, key("Scratch", **_SCRATCH), key("random policy", **_RANDOM)])
    caption = (
        "Each panel is a target, and each colour a parent. A line is the mean unclipped score of whole games"
    )
    caption += "; a band spans the seeds." if len(set(games.children["seed"])) > 1 else "."
    return Drawn(
        figure, caption + f" The first {MOST_PANELS} panels are shown." * (len(by_panel) > MOST_PANELS)
    )


def _from_scratch(games: Games) -> Drawn | str:
    by_env = list(games.scratch.groupby("env"))[:MOST_PANELS]
    if not by_env:
        return "No run is from scratch."
    figure, all_axes = panels(len(by_env))
    for axes, (env, runs) in zip(all_axes, by_env, strict=True):
        for _, alike in runs.groupby(["setup", "steps"]):
            _draw_scratch(axes, alike)
        _finish(axes, _label(str(env), games))
    figure.supylabel("score", fontsize="medium")
    add_legend(figure, [key("Scratch", **_SCRATCH), key("random policy", **_RANDOM)])
    return Drawn(figure, "Parents and other runs from scratch, with the mean score of a random policy.")


def _draw_matrix(axes: Axes, cells: Sequence[Comparison], outcome: str, games: Games) -> None:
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
                text, ink = f"{found.value:.2f}{'*' * found.significant}", abs(found.value - even) > 0.65
                axes.text(column, row, text, ha="center", va="center", color="white" if ink else "black")
    axes.imshow(values, cmap="RdBu", norm=CenteredNorm(even, 1), aspect="auto")
    axes.set_xticks(range(len(targets)), [_label(one, games) for one in targets], rotation=30, ha="right")
    axes.set_yticks(range(len(sources)), [_label(one, games) for one in sources])
    axes.set(xlabel="target", ylabel="source")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _matrix(outcome: str, caption: str, games: Games) -> Drawn | str:
    by_treatment: dict[str, list[Comparison]] = {}
    for one in games.comparisons:
        if np.isfinite(getattr(one, outcome).value):
            by_treatment.setdefault(one.runs["treatment"].iloc[0], []).append(one)
    if not games.comparisons:
        return "No child has a Scratch run with its settings. Run `probe transplant --baselines`."
    if not by_treatment:
        return f"{OUTCOMES[outcome]}. Train for more --steps."
    order = sorted(by_treatment, reverse=True)[:MOST_PANELS]
    wide = games.children["env"].nunique() > 5
    figure, all_axes = panels(len(order), columns=1 if wide else 2, height=2.6)
    for axes, treatment in zip(all_axes, order, strict=True):
        _draw_matrix(axes, by_treatment[treatment], outcome, games)
        axes.set_title(short(treatment))
    return Drawn(
        figure,
        f"{caption} Red is negative transfer, and a star marks a clear difference from Scratch. "
        "Where a cell has several conditions, it shows the longest.",
    )


def _transplanted(encoder: str) -> Callable[[pd.Series], bool]:
    return lambda run: run["kind"] == "transplant" and run["encoder"] == encoder


FIGURES: Catalogue = {
    "games-frozen": ("Frozen layers", partial(_curves, _transplanted("frozen"), "No child is frozen.")),
    "games-fine-tuned": (
        "Fine-tuned layers",
        partial(_curves, _transplanted("fine-tuned"), "No child is fine-tuned."),
    ),
    "games-matrix": ("AUC ratio by source and target", partial(_matrix, "auc_ratio", _RATIO)),
    "games-gains": ("Relative gain by source and target", partial(_matrix, "relative_gain", _GAIN)),
    "games-heads": (
        "New heads on frozen encoders",
        partial(_curves, lambda run: run["kind"] == "transfer", "`probe transfer --env ID` makes these."),
    ),
    "games-scratch": ("From scratch", _from_scratch),
}
