"""What every figure shares: sizes, colours, legends, and the way to its files."""

import io
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle, takewhile
from math import ceil
from typing import Any, TypeVar

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from probe.stats.cases import NO_STRATUM

COLUMN, WIDTH = 3.25, 6.75  # inches: one column of a two-column paper, and both
DPI, FORMATS = 200, ["png", "pdf"]
Shown = TypeVar("Shown")
INK = "#222222"
MOST_PANELS, LONGEST_NAME = 24, 22
_MOST_WRAPPED = 20  # rows of two lines that fit a page
LOG_INTERFERENCE = "log₁₀ interference"

RC: Any = {
    "text.parse_math": False,  # a name such as a$b$ stays text
    "font.size": 8.5,
    "axes.titlesize": 9,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.06,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}

# Okabe and Ito's palette, each colour with its own marker so that greyscale works too.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#000000"]
_PALETTE = [{"color": shade, "marker": marker} for shade, marker in zip(_COLOURS, "o^sDvPX*", strict=True)]
_ACTIVATIONS, _SPARE = {"relu": _PALETTE[0], "relu-l": _PALETTE[2], "fta": _PALETTE[1]}, _PALETTE[3:6]
BASELINE_LINES: dict[str, dict[str, Any]] = {
    "scratch": {"color": "black", "linestyle": "--"},
    "untrained": {"color": "#777777", "linestyle": ":"},
    "raw": {"color": "#999999", "linestyle": "-."},
    "random-policy": {"color": "#bbbbbb", "linestyle": (0, (1, 3))},
}


@dataclass(frozen=True)
class Drawn:
    figure: Figure
    caption: str


def look(activation: str) -> dict[str, Any]:
    """An activation's colour and marker, the same in every figure and every report."""
    return _ACTIVATIONS.get(activation) or _SPARE[zlib.crc32(activation.encode()) % len(_SPARE)]


def looks_of(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For labels that are drawn together. Up to eight specs get a colour each."""
    order = in_order(labels)
    if set(order) & set(_ACTIVATIONS) or order == [NO_STRATUM]:
        return {name: look(name) for name in order}
    return dict(zip(order, cycle(_PALETTE)))


def colour(activation: str) -> str:
    return look(activation)["color"]


def in_order(activations: Iterable[str]) -> list[str]:
    present = set(activations)
    return [name for name in _ACTIVATIONS if name in present] + sorted(present - set(_ACTIVATIONS))


def short(name: str, most: int = 32) -> str:
    """A label that leaves room for the plot. The tables keep the whole name."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def short_names(names: Collection[str], most: int = 32) -> list[str]:
    """A `short` label for each. Those that would look alike keep the word in which they first differ."""
    labels = {name: short(name, most) for name in names}
    for label in set(labels.values()):
        alike = [name for name in labels if labels[name] == label]
        if len(alike) > 1:
            same = sum(1 for _ in takewhile(lambda one: len(set(one)) == 1, zip(*alike, strict=False)))
            start, head = max(same - 2, alike[0].rfind(" ", 0, same) + 1), most // 3
            cut = [short(f"{name[:head]}…{name[start:]}" if start > head else name, most) for name in alike]
            labels.update(zip(alike, cut, strict=True))
    counts = Counter(labels.values())
    return [labels[name] if counts[labels[name]] == 1 else name for name in names]


def as_drawn(table: pd.DataFrame, names: Sequence[str]) -> tuple[pd.DataFrame, list[str], str]:
    """The table and the properties with raw interference on a log scale, and what a caption must add.

    It spans orders of magnitude, so on a linear scale, or normalised, nearly all agents look alike.
    """
    if "interference" not in table or not (table["interference"] > 0).any():
        return table, list(names), ""
    raw = table["interference"]
    drawn = [LOG_INTERFERENCE if name in ("interference", "non_interference") else name for name in names]
    left_out = int((raw <= 0).sum())
    remark = ""
    if left_out and LOG_INTERFERENCE in drawn:
        remark = f" The log scale leaves out {left_out} interference value(s) of 0 or less."
    return table.assign(**{LOG_INTERFERENCE: np.log10(raw.where(raw > 0))}), drawn, remark


def canvas(height: float, width: float = WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def panels(n: int, columns: int = 3, height: float = 2.1, **sharing: Any) -> tuple[Figure, list[Axes]]:
    columns = 2 if n == 4 and columns == 3 else min(n, columns)
    rows = ceil(n / columns)
    figure = canvas(rows * height + 0.4, COLUMN if n == 1 else WIDTH)
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for unused in axes[n:]:
        unused.remove()
    return figure, axes[:n]


def key(label: str, **style: Any) -> Line2D:
    return Line2D([], [], label=short(label), **style)


def keys(looks: Mapping[str, Mapping[str, Any]], most: int = 32) -> list[Line2D]:
    """A legend's keys, from the style of each name."""
    labels = short_names(looks, most)
    return [Line2D([], [], label=label, **one) for label, one in zip(labels, looks.values(), strict=True)]


def activation_keys(activations: Iterable[str], lines: bool = False) -> list[Line2D]:
    looks = {
        name: {"color": colour(name)} if lines else marks | {"linestyle": ""}
        for name, marks in looks_of(activations).items()
    }
    return [] if list(looks) == [NO_STRATUM] else keys(looks)[:8]


def add_legend(figure: Figure, keys: Sequence[Line2D]) -> None:
    if keys:
        longest = max(len(str(one.get_label())) for one in keys)
        columns = max(int(16 * figure.get_figwidth()) // (longest + 7), 1)
        figure.legend(handles=keys, loc="outside upper center", ncols=min(len(keys), 6, columns))


def steps_axis(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)


def scatter(axes: Axes, x: np.ndarray, y: np.ndarray, activations: np.ndarray, size: float = 14) -> None:
    crowded = len(x) > 500
    for name, marks in looks_of(activations).items():
        own = activations == name
        axes.scatter(
            x[own],
            y[own],
            s=size / 3 if crowded else size,
            alpha=0.75,
            linewidths=0,
            rasterized=len(x) > 5000,  # as vectors, they would stall a PDF viewer
            **marks,
        )


def label_rows(axes: Axes, names: Sequence[str], labels: Sequence[str] = ()) -> None:
    """Name the rows of a horizontal plot, from the top."""
    axes.set_yticks(range(len(names)), labels or short_names(names))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e6e6e6")
    axes.set_axisbelow(True)


def _wrapped(label: str) -> str:
    """A long one takes two lines, which part at the best place that lets both fit."""
    for mark in (r" (?=\()", ":", "[-_./ ]", ".") if len(label) > LONGEST_NAME else ():
        for cut in (found.end() for found in re.finditer(mark, label)):
            if max(cut, len(label) - cut) <= LONGEST_NAME + 4:
                return f"{label[:cut].rstrip()}\n{label[cut:]}".rstrip()
    return label


def row_plot(names: Sequence[str], xlabel: str, margin: float = 0.7) -> tuple[Figure, Axes]:
    """A figure for one column, whose rows are at 0, 1, ... from the top."""
    lines = 2 if len(names) <= _MOST_WRAPPED else 1
    labels = list(map(_wrapped, short_names(names, lines * LONGEST_NAME)))
    figure = canvas((0.3 if "\n" in "".join(labels) else 0.19) * len(names) + margin, COLUMN)
    axes = figure.subplots()
    label_rows(axes, names, labels)
    axes.set_xlabel(xlabel)
    axes.locator_params(axis="x", nbins=4)
    return figure, axes


@dataclass(frozen=True)
class Rendered:
    """A figure as its files, by their suffix. One that was left out has none."""

    slug: str
    title: str
    caption: str  # for a figure that was left out, the reason
    files: dict[str, bytes] = field(default_factory=dict)
    inches: float = 0


@contextmanager
def house_style() -> Iterator[None]:
    """From the defaults, so that a user's matplotlibrc (usetex, say) cannot reinterpret names."""
    with matplotlib.style.context(["default", RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def render_figures(
    evidence: Shown, catalogue: Mapping[str, tuple[str, Callable[[Shown], Drawn | str]]]
) -> list[Rendered]:
    """`catalogue` has, by slug, a title and a function that gives the figure or the reason why there is none.

    An empty reason says that the figure does not apply, and need not be missed.
    """
    figures = []
    for slug, (title, draw) in catalogue.items():
        with house_style():
            drawn = draw(evidence)
            if isinstance(drawn, str):
                rendered = Rendered(slug, title, drawn)
            else:
                rendered = Rendered(slug, title, drawn.caption, _save(drawn), drawn.figure.get_figwidth())
        if rendered.caption:
            figures.append(rendered)
    return figures


def _save(drawn: Drawn) -> dict[str, bytes]:
    # With a layout engine attached, every save lays out and draws twice.
    engine = drawn.figure.get_layout_engine()
    if engine:
        engine.execute(drawn.figure)
    drawn.figure.set_layout_engine(None)
    files = {}
    for suffix in FORMATS:
        buffer = io.BytesIO()
        # With no date, the same tables give the same bytes.
        drawn.figure.savefig(buffer, format=suffix, dpi=DPI, metadata={"CreationDate": None})
        files[suffix] = buffer.getvalue()
    return files
