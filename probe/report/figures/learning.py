"""Figures over time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from probe.report.contents import Contents
from probe.report.figures import style
from probe.report.figures.style import BASELINES, MOST_PANELS, Drawn
from probe.stats.profiles import transfer_curves
from probe.stats.sample import property_columns, strata_of

NO_HISTORY = "There is no training history. Run `probe train`, then `probe measure`."
RETURN = "share of episodes solved"
_SAVE: dict[str, Any] = {"marker": "o", "markersize": 2.5, "color": "black", "linestyle": ""}


def properties_over_training(contents: Contents) -> Drawn | str:
    names = property_columns(contents.training.drop(columns="return"))[:MOST_PANELS]
    training, names, remark = style.as_drawn(contents.training, names)
    if not names:
        return NO_HISTORY
    figure, all_axes = style.panels(len(names), height=1.9)
    for axes, name in zip(all_axes, names, strict=True):
        keys = _histories(axes, training, contents.study.representations, name)
        axes.set_title(style.short(name))
    style.add_legend(figure, keys)
    return Drawn(figure, f"One line per representation. `probe train --full` goes on past the save.{remark}")


def training_curves(contents: Contents) -> Drawn | str:
    if contents.training["return"].isna().all():
        return NO_HISTORY
    figure, (axes,) = style.panels(1, height=2.4)
    style.add_legend(figure, _histories(axes, contents.training, contents.study.representations, "return"))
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
    _steps_axis(axes, "training steps")
    keys = style.activation_keys(history["activation"], lines=True)
    return [*keys, style.key("saved", **_SAVE)] if len(saved) else keys


def _at_save(history: pd.DataFrame, representations: pd.DataFrame) -> pd.DataFrame:
    if "saved_at" not in representations:
        return history.iloc[:0]
    saved_at = representations.drop_duplicates("name").set_index("name")["saved_at"]
    return history[history["step"] == history["name"].map(saved_at)]


def transfer_learning_curves(contents: Contents) -> Drawn | str:
    curves = transfer_curves(contents.study)
    if not curves:
        return "There are no curves on near or far goals. Run `probe transfer --goals spread:12`."
    figure, all_axes = style.panels(len(curves), height=2.4, sharey=True)
    for axes, (reach, lines) in zip(all_axes, curves.items(), strict=True):
        for (kind, activation), curve in lines.items():
            shade: dict[str, Any] = {} if kind == "input" else {"color": style.colour(activation)}
            axes.plot(curve.index, curve, marker="." * (len(curve) < 2), **BASELINES.get(kind, {}) | shade)
        axes.set_title(f"{reach} goals")
        _steps_axis(axes, "transfer steps")
    all_axes[0].set_ylabel(RETURN)
    drawn = {key for lines in curves.values() for key in lines}
    keys = style.activation_keys([activation for kind, activation in drawn if kind != "input"], lines=True)
    keys += [style.key(kind.title(), **line) for kind, line in BASELINES.items() if kind in dict(drawn)]
    style.add_legend(figure, keys)
    return Drawn(
        figure,
        "Mean return while learning a new goal, by activation; the score is the sum of a curve's points. "
        "A baseline has its activation's colour. Where Scratch ran on only some goals, all the curves "
        "are for those.",
    )


def _steps_axis(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)
