"""The page's section on what `probe explain` found of one encoder."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probe.constants import MAZE
from probe.report.figures import style
from probe.report.figures.style import Drawn, render_figures
from probe.report.methods import length_of
from probe.report.section import Section
from probe.report.tables import Table
from probe.report.wording import number, place_of, score_label
from probe.stats.intervals import Estimate, spread_out
from probe.stats.scores import score_limits

Explanation = Mapping[str, Any]  # an entry of the command's `encoders`


def _changes(explanation: Explanation) -> pd.DataFrame:
    """A row for each change, the largest gain first."""
    rows = [
        {key: one[key] for key in ("change", "score")}
        | spread_out("gain", Estimate(one["gain"], *(one["gain_interval"] or ())))
        | {"runs": one["runs"], "confirmed": "on fresh seeds" if one["confirmed"] else None}
        | {key: one[key] for key in ("cause", "layer")}
        for one in sorted(explanation["changes"], key=lambda one: -one["gain"])
    ]
    return pd.DataFrame(rows)


def _changes_table(explanation: Explanation) -> Table:
    scores = {"as it is": explanation["score"], "as it is, on fresh seeds": explanation["fresh_score"]}
    own = [
        {"change": name, "score": score, "layer": explanation["layer"]}
        for name, score in scores.items()
        if score is not None
    ]
    changes = _changes(explanation)
    data = pd.DataFrame(
        [*own, *changes.to_dict("records")], columns=changes.columns if len(changes) else None
    )
    caption = "The score after each change, and its gain over the encoder as it is."
    return Table("explain-changes", "Changes", caption, data, ("layer", "cause"))


def gains(explanation: Explanation, label: str = "score") -> Drawn | str:
    changes = _changes(explanation)
    if changes.empty:
        return ""
    figure, axes = style.row_plot(list(changes["change"]), f"gain in {label}")
    places, look = range(len(changes)), style.look("relu")
    axes.axvline(0, color=style.INK, linewidth=0.8)
    axes.hlines(places, changes["gain_low"], changes["gain_high"], color=look["color"])
    axes.plot(changes["gain"], places, linestyle="", **look)
    return Drawn(figure, "What each change gains over the encoder as it is, with its 95% interval.")


def score_by_depth(
    explanation: Explanation, label: str = "score", limits: tuple[float, float] = (-np.inf, np.inf)
) -> Drawn | str:
    """The encoder's score, plus what a cut at each earlier layer gains, within the `limits` of a score."""
    cuts = {one["layer"]: one for one in explanation["changes"] if one["cause"] == "layer"}
    layers = [layer for layer in explanation["layers"] if layer in cuts]
    if not layers:
        return ""
    found = [[cuts[layer]["gain"], *(cuts[layer]["gain_interval"] or [np.nan] * 2)] for layer in layers]
    scores = explanation["score"] + np.array([*found, [0, 0, 0]])
    scores = scores.clip(*limits)
    labels = style.short_names([*layers, explanation["layer"]], 28)
    figure = style.canvas(2.1 + 0.035 * max(map(len, labels)), style.COLUMN)
    axes, places, look = figure.subplots(), range(len(scores)), style.look("relu")
    axes.plot(places, scores[:, 0], **look)
    axes.vlines(places, scores[:, 1], scores[:, 2], color=look["color"], linewidth=0.9)
    axes.set_xticks(places, labels, rotation=40, ha="right")
    axes.set(xlabel="layer, from input to output", ylabel=label)
    return Drawn(
        figure, "The score with a cut at each layer. A bar is the interval of its gain over the last."
    )


def gains_section(explanation: Explanation, runs: pd.DataFrame) -> Section:
    """The answer, the gains and the score by depth. `runs` are those that it rests on."""
    run, limits = runs.iloc[0], score_limits(runs)
    where = "the maze" if run["experiment"] == MAZE else place_of([run["env"]])
    scope = (
        f"As it is, at its layer {explanation['layer']}, it scores {number(explanation['score'])} in runs of "
        f"{length_of(run)}. Each gain is over the same tasks and seeds."
    )
    for one in (one for one in explanation["changes"] if one.get("fresh")):
        before = number(explanation["fresh_score"])
        scope += (
            f" The figures for {one['change']} are from fresh seeds, on which it scores {before} as it is."
        )
    if rival := explanation.get("against"):
        scope += f" {rival['name']} scores {number(rival['score'])}."
    if explanation.get("command"):
        scope += f" It was found by `{explanation['command']}`."
    notes = [*explanation["notes"].values(), *explanation.get("warnings", ())]
    label = score_label(runs, bool(explanation["asked"].get("tests")))
    figures: dict[str, tuple[str, Callable[[Explanation], Drawn | str]]] = {
        "explain-gains": ("Gains", partial(gains, label=label)),
        "explain-depth": ("Score by depth", partial(score_by_depth, label=label, limits=limits)),
    }
    return Section(
        "explain",
        f"Why does {explanation['name']} score as it does in {where}?",
        answer=[explanation["answer"]],
        cautions=[note for note in notes if note != explanation["answer"]],
        scope=scope,
        figures=render_figures(explanation, figures),
        tables=[_changes_table(explanation)],
        shown=[*figures, "explain-changes"],
    )
