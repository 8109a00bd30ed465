"""Figures drawn on the maze."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.image import AxesImage

from probe.report.evidence import Evidence
from probe.report.figures.style import COLUMN, Drawn, canvas, in_order, panels, short_names
from probe.report.wording import SCORE

WALL, NOT_RUN = "#4a4a4a", "#f0f0f0"
LARGEST_SIDE = 128
MOST_MAPS, _MOST_SPECS_NAMED = 6, 4
NO_MAZE = "There is no maze in the results. `probe transfer --goals all` writes it."


def ranked_maze(evidence: Evidence) -> Drawn | str:
    goals = evidence.selection.tables.goals
    if not _drawable(goals):
        return NO_MAZE
    height, width = _shape(goals)
    cell = (COLUMN - 0.45) / max(height, width)
    figure = canvas(max(height * cell, 1.5) + 0.45, COLUMN)
    axes = figure.subplots()
    image = _paint(axes, goals, goals, "rank", cmap="YlGnBu")
    if cell > 0.15:
        for row, col, rank in goals[["row", "col", "rank"]].to_numpy(int):
            ink = "white" if rank > 0.55 * goals["rank"].max() else "black"
            axes.text(col, row, rank, ha="center", va="center", color=ink, size=min(29 * cell, 8))
    axes.set(xlabel="column", ylabel="row")
    axes.locator_params(integer=True)
    if cell <= 0.15:
        figure.colorbar(image, label="rank", shrink=0.8)
    return Drawn(
        figure, "Every free cell is a goal, ranked by similarity to the training goal, which is rank 0."
    )


def transfer_map(evidence: Evidence) -> Drawn | str:
    board, goals = evidence.board, evidence.selection.tables.goals
    if board.bands:
        return ""
    if board.shared.empty or not _drawable(goals):
        return "`probe transfer --goals all` supplies the scores and the maze."
    cells_of = board.runs.drop_duplicates("task").set_index("task")[["row", "col"]]
    scores = board.learned.join(cells_of, on="task")
    key = "spec" if scores["spec"].nunique() <= _MOST_SPECS_NAMED else "activation"
    shared = scores[scores["task"].isin(board.shared.columns)]
    means = shared.groupby([key, "row", "col"], as_index=False)["score"].mean()
    activations = dict(board.learned[[key, "activation"]].drop_duplicates().to_numpy())
    order = in_order(activations.values())
    labels = sorted(activations, key=lambda label: (order.index(activations[label]), label))[:MOST_MAPS]
    maps = [(label, means[means[key] == label]) for label in labels]
    caption = f"The mean score on each goal that all share, by {key}."
    ran = scores.groupby("name")["task"].nunique()
    further = ran[ran > board.shared.shape[1]].nlargest(MOST_MAPS - len(maps)).index
    if len(further):
        maps += [(f"{name} alone", scores[scores["name"] == name]) for name in further]
        caption += " A representation that ran on more goals has a map of its own."
    figure, all_axes = panels(len(maps), height=2.0 if len(maps) in (3, 5, 6) else 2.8)
    shown = pd.concat(cells for _, cells in maps)["score"]
    limits = {"vmin": shown.min(), "vmax": max(shown.max(), shown.min() + 0.1)}
    titles = short_names([label for label, _ in maps])
    for axes, title, (_, cells) in zip(all_axes, titles, maps, strict=True):
        image = _paint(axes, goals, cells, "score", **limits)
        trained = goals[goals["rank"] == 0]
        axes.plot(trained["col"], trained["row"], "o", color="white", markeredgecolor="black")
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=all_axes, label=SCORE, shrink=0.85, aspect=40 if len(maps) > 3 else 20)
    caption += " The dot is the training goal, and walls are hatched."
    if board.shared.shape[1] < len(goals):
        caption += " Pale cells have no such score."
    return Drawn(figure, caption)


def _drawable(goals: pd.DataFrame) -> bool:
    return len(goals) > 0 and bool(goals[["row", "col"]].isin(range(LARGEST_SIDE)).all(axis=None))


def _shape(goals: pd.DataFrame) -> tuple[int, int]:
    return int(goals["row"].max()) + 1, int(goals["col"].max()) + 1


def _paint(axes: Axes, goals: pd.DataFrame, cells: pd.DataFrame, value: str, **scale: Any) -> AxesImage:
    height, width = _shape(goals)

    def grid(table: pd.DataFrame, column: str) -> np.ndarray:
        values = table.groupby(["row", "col"])[column].mean().unstack()
        return values.reindex(index=range(height), columns=range(width)).to_numpy(float)

    # Hatched, since any plain shade would pass for a value on the colour scale.
    axes.patch.set(facecolor=WALL, hatch="/////", edgecolor="#8a8a8a", linewidth=0)
    axes.imshow(grid(goals, "rank"), cmap=ListedColormap([NOT_RUN]), interpolation="none")
    axes.spines[:].set_visible(True)
    return axes.imshow(grid(cells, value), interpolation="none", **scale)
