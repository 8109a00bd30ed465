"""The figures in the order of the page, and how they are saved."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style

from probe.report.figures import learning, maze, properties, reference, transfer
from probe.report.figures.style import RC, Drawn

DPI = 200

# By slug: a title, and a function from the contents of a report to a figure or the reason why there is none.
Catalogue = dict[str, tuple[str, Callable[[Any], Drawn | str]]]

FIGURES: Catalogue = {
    "transfer-by-rank": ("Transfer by goal rank", transfer.transfer_by_rank),
    "transfer-map": ("Transfer on the maze", maze.transfer_map),
    "spread": ("Spread by spec", transfer.spread_by_spec),
    "heads": ("Linear and nonlinear heads", transfer.heads),
    "transfer-by-property": ("Transfer against each property", properties.transfer_by_property),
    "reference": ("Beside the reference population", reference.over_population),
    "predicted": ("Predicted against actual transfer", properties.predicted_against_actual),
    "compared-specs": ("Properties by spec", properties.compared_specs),
    "property-pairs": ("Property against property", properties.property_pairs),
    "properties-over-training": ("Properties over training", learning.properties_over_training),
    "training-curves": ("Learning curves in training", learning.training_curves),
    "transfer-curves": ("Learning curves in transfer", learning.transfer_learning_curves),
    "maze": ("The ranked maze", maze.ranked_maze),
}
FORMATS = ["png", "pdf"]


@dataclass(frozen=True)
class Rendered:
    slug: str
    title: str
    caption: str  # for a figure that was left out, the reason
    files: dict[str, bytes] = field(default_factory=dict)
    inches: float = 0


def render_figures(contents: Any, catalogue: Catalogue = FIGURES) -> Iterator[Rendered]:
    for slug, (title, draw) in catalogue.items():
        # From the defaults, so that a user's matplotlibrc (usetex, say) cannot reinterpret names.
        with matplotlib.style.context(["default", RC]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            drawn = draw(contents)
            if isinstance(drawn, str):
                rendered = Rendered(slug, title, drawn)
            else:
                rendered = Rendered(slug, title, drawn.caption, _save(drawn), drawn.figure.get_figwidth())
        yield rendered


def _save(drawn: Drawn) -> dict[str, bytes]:
    # With a layout engine attached, every save lays out and draws twice.
    if engine := drawn.figure.get_layout_engine():
        engine.execute(drawn.figure)
    drawn.figure.set_layout_engine(None)
    files = {}
    for suffix in FORMATS:
        buffer = io.BytesIO()
        # With no date, the same tables give the same bytes.
        drawn.figure.savefig(buffer, format=suffix, dpi=DPI, metadata={"CreationDate": None})
        files[suffix] = buffer.getvalue()
    return files
