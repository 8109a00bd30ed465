"""One picture of the table: each candidate's rank correlation with real transfer, in each population."""

from collections.abc import Mapping
from pathlib import Path
from textwrap import fill

import pandas as pd
from matplotlib.figure import Figure

from analysis.predictors.ledger import NO_DATA
from probe.report.figures.style import house_style
from probe.stats.track_record import RANDOM, SKILLED

TITLE_WIDTH = 16  # characters
LOOKS = {
    RANDOM: ("on a random policy's data", "#0072B2", "o", -0.17),
    SKILLED: ("on a skilled policy's data", "#E69F00", "s", 0.17),
    NO_DATA: ("with no transitions", "#222222", "D", 0),
}


def draw(table: pd.DataFrame, titles: Mapping[str, str], path: Path) -> None:
    table = table.dropna(subset="rho")
    order = table.groupby("candidate")["rho"].mean().sort_values(ascending=False)
    places = pd.Series(range(len(order)), order.index)
    with house_style():
        figure = Figure((14, 1.2 + 0.22 * len(order)), layout="constrained")
        panels = figure.subplots(1, table["population"].nunique(), sharey=True, sharex=True, squeeze=False)[0]
        handles = {}
        for axes, (population, own) in zip(panels, table.groupby("population", sort=False), strict=True):
            axes.axvline(0, color="#999999", linewidth=0.8)
            axes.grid(axis="y", color="#eeeeee")
            for data, rows in own.groupby("data"):
                label, colour, marker, shift = LOOKS[str(data)]
                heights = places[rows["candidate"]].to_numpy() + shift
                axes.hlines(heights, rows["rho_low"], rows["rho_high"], colour, linewidth=0.9)
                (handles[label],) = axes.plot(rows["rho"], heights, marker, color=colour)
            heading = fill(titles[str(population)], TITLE_WIDTH)
            axes.set(title=heading, xlim=(-1.05, 1.05), xticks=[-1, 0, 1])
        panels[0].set(yticks=places, yticklabels=order.index, ylim=(len(order) - 0.5, -0.5))
        figure.supxlabel("Spearman's ρ with the true score, and its 95% interval over specs", fontsize=9)
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=3)
        figure.savefig(path, dpi=110)
