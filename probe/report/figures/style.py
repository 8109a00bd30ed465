"""What every figure shares: sizes, colours, legends, and the way to its files."""

import io
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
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
SCORE = "transfer score"
INK = "#222222"
MOST_PANELS = 24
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
_ACTIVATIONS = {"relu": ("#0072B2", "o"), "relu-l": ("#009E73", "s"), "fta": ("#D55E00", "^")}
_SPARE = [("#CC79A7", "D"), ("#E69F00", "v"), ("#56B4E9", "P")]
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
    colour, marker = _ACTIVATIONS.get(activation) or _SPARE[zlib.crc32(activation.encode()) % len(_SPARE)]
    return {"color": colour, "marker": marker}


def looks_of(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For labels that are drawn together. Up to eight specs get a colour each."""
    order = in_order(labels)
    if set(order) & set(_ACTIVATIONS) or order == [NO_STRATUM]:
        return {name: look(name) for name in order}
    palette = cycle(
        [
            *map(_ACTIVATIONS.__getitem__, ("relu", "fta", "relu-l")),
            *_SPARE,
            ("#882255", "X"),
            ("#000000", "*"),
        ]
    )
    return {
        name: {"color": shade, "marker": marker}
        for name, (shade, marker) in zip(order, palette, strict=False)
    }


def colour(activation: str) -> str:
    return look(activation)["color"]


def in_order(activations: Iterable[str]) -> list[str]:
    present = set(activations)
    return [name for name in _ACTIVATIONS if name in present] + sorted(present - set(_ACTIVATIONS))


def short(name: str, most: int = 32) -> str:
    """A label that leaves room for the plot. The tables keep the whole name."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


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


def activation_keys(activations: Iterable[str], lines: bool = False) -> list[Line2D]:
    if lines:
        order = in_order(activations)
        return [key(name, color=colour(name)) for name in order[:8] if order != [NO_STRATUM]]
    looks = looks_of(activations)
    return [key(name, linestyle="", **looks[name]) for name in looks if list(looks) != [NO_STRATUM]][:8]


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


def label_rows(axes: Axes, names: Sequence[str], most: int = 32) -> None:
    """Name the rows of a horizontal plot, from the top."""
    axes.set_yticks(range(len(names)), [short(name, most) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e6e6e6")
    axes.set_axisbelow(True)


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
