"""Properties along an axis: over training, and through a network's layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from probe.report.evidence import Evidence
from probe.report.figures import style
from probe.report.figures.style import MOST_PANELS, Drawn
from probe.report.measured import MOST_COLOURS, PropertyEvidence
from probe.stats.cases import property_columns, strata_of

_MOST_MARKED = 15
_MOST_SPECS = 60
NO_HISTORY = "There is no training history. Run `probe train`, then `probe measure`."
_SAVE: dict[str, Any] = {"marker": "o", "markersize": 2.5, "color": "black", "linestyle": ""}


def _draw_bands(rows: pd.DataFrame, along: str, names: Sequence[str]) -> tuple[Figure, list[Axes], str]:
    """A panel for each name, with a line for each spec. `rows` has the code of each one's run as `series`."""
    specs = list(rows["spec"].unique())[:_MOST_SPECS]
    is_named = len(specs) <= MOST_COLOURS
    looks = (
        style.looks_of(specs) if is_named else {spec: {"color": style.INK, "alpha": 0.3} for spec in specs}
    )
    figure, all_axes = style.panels(len(names), height=1.9)
    for axes, name in zip(all_axes, names, strict=True):
        for spec in specs:
            # In single precision, so that rounding is not stretched into a trend.
            band = band_over_runs(rows[rows["spec"] == spec], along, name).astype(np.float32)
            marks = {} if len(band) <= _MOST_MARKED else {"marker": ""}
            axes.plot(band.index, band["mean"], markersize=2.5, **looks[spec] | marks)
            if is_named:
                shade = looks[spec]["color"]
                axes.fill_between(band.index, band["min"], band["max"], color=shade, alpha=0.18, linewidth=0)
        axes.set_title(style.short(name))
    if is_named:
        style.add_legend(figure, style.keys({spec: looks[spec] for spec in specs}))
    caption = "One line per spec."
    if (rows.groupby("spec")["series"].nunique() > 1).any():
        caption = "Each line is a spec's mean over its seeds."
        if is_named:
            caption += " The band runs from the lowest seed to the highest."
    if rows["spec"].nunique() > len(specs):
        caption += f" Only the first {len(specs)} specs are drawn."
    return figure, all_axes, caption


def over_checkpoints(evidence: PropertyEvidence) -> Drawn | str:
    rows = evidence.over_training
    scores = [evidence.score] if evidence.score in rows else []
    rows, names, remark = style.as_drawn(rows, [*scores, *evidence.properties])
    names = [name for name in names if rows[name].notna().any()][:MOST_PANELS]
    if not names:
        return ""
    figure, all_axes, caption = _draw_bands(rows, "step", names)
    for axes in all_axes:
        style.steps_axis(axes, "training step")
    if (
        rows.groupby(["spec", "step"])["series"].transform("nunique")
        < rows.groupby("spec")["series"].transform("nunique")
    ).any():
        caption += " A run counts between its first checkpoint and its last, and is interpolated there."
    return Drawn(figure, caption + remark)


def by_depth(evidence: PropertyEvidence) -> Drawn | str:
    rows = evidence.layers[evidence.layers["name"].isin(evidence.latest["name"])]
    if "depth" not in rows:
        return ""
    rows = rows.dropna(subset="depth").assign(series=rows["name"])
    rows = rows[rows.groupby("name")["depth"].transform("nunique") > 1]
    # A relative score has a different maximum in each layer, so the raw one is drawn.
    raw = ["lipschitz" if name == "complexity_reduction" else name for name in evidence.properties]
    names = [name for name in raw if name in rows and rows[name].notna().any()][:MOST_PANELS]
    if not names:
        return ""
    figure, all_axes, caption = _draw_bands(rows, "depth", names)
    layers = rows.groupby("depth")["layer"].unique()
    for axes in all_axes:
        axes.set_xlabel("depth")
        if len(layers) <= _MOST_MARKED:
            axes.set_xticks(np.array(layers.index, float))
    if len(layers) <= _MOST_MARKED and (layers.map(len) == 1).all():
        caption += (
            f" From depth {layers.index[0]:.0f} on, the layers are {', '.join(layers.str[0].astype(str))}."
        )
    if len(evidence.latest) < len(evidence.table):
        caption += " Each run is shown at its last checkpoint."
    return Drawn(figure, caption)


def band_over_runs(rows: pd.DataFrame, along: str, name: str) -> pd.DataFrame:
    """By the values of `along`, the `mean`, `min` and `max` of `name` over the runs, which `series` names.

    Runs are seldom saved at the very same steps, so each is interpolated within its own range.
    """
    runs = rows.pivot_table(name, along, "series").interpolate(method="index", limit_area="inside")
    return pd.DataFrame({"mean": runs.mean(axis=1), "min": runs.min(axis=1), "max": runs.max(axis=1)})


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
    axes.set_ylabel("share of episodes solved")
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
        LineCollection(lines, colors=shades, alpha=alpha, linewidths=width, rasterized=len(lines) > 2000)
    )
    saved_at = representations.drop_duplicates("name").set_index("name").reindex(columns=["saved_at"])
    saved = logged[logged["step"] == logged["name"].map(saved_at["saved_at"])]
    axes.plot(saved["step"], saved[column], **_SAVE)
    axes.autoscale()
    style.steps_axis(axes, "training steps")
    keys = style.activation_keys(history["activation"], lines=True)
    return [*keys, style.key("saved", **_SAVE)] if len(saved) else keys
