"""Properties along an axis: over the checkpoints of training runs, and through a network's layers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probe.report.figures import style
from probe.report.figures.style import MOST_PANELS, Drawn
from probe.report.measured import MOST_COLOURS, PropertyEvidence
from probe.stats.profiles import band_over_runs

_MOST_MARKED = 15
_MOST_SPECS = 60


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
        style.add_legend(figure, [style.key(spec, **looks[spec]) for spec in specs])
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
