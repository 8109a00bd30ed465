"""From a figure to its files."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import matplotlib.style

from probe.report.evidence import Evidence
from probe.report.figures.style import RC, Drawn

DPI = 200

# By slug: a title, and a function that gives the figure, or the reason why there is none.
# An empty reason says that the figure does not apply, and need not be missed.
Catalogue = dict[str, tuple[str, Callable[[Evidence], Drawn | str]]]

Shown = TypeVar("Shown")
FORMATS = ["png", "pdf"]


@dataclass(frozen=True)
class Rendered:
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
