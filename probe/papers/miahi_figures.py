"""The figures that belong to the thesis: its comparison of heads, and the population that reproduces it."""

import numpy as np
import pandas as pd

from probe.constants import ENCODER_KIND, SCRATCH
from probe.report.evidence import Evidence
from probe.report.figures import style
from probe.report.figures.scores import MOST_ROWS
from probe.report.figures.style import INK, SCORE, Drawn
from probe.stats.ranking import Ranking
from probe.stats.reference import REFERENCE

# lipschitz, since complexity reduction may be relative to another maximum here.
_DRAWN = ["tangent_fit", "lipschitz", "dynamics_awareness", "diversity", "orthogonality", "sparsity"]
_GREY = "#bbbbbb"


def over_population(evidence: Evidence) -> Drawn | str:
    table, reference = evidence.board.representations.dropna(subset="auc"), REFERENCE.agents
    names = [name for name in _DRAWN if name in table and table[name].notna().any()]
    if not evidence.selection.follows_thesis or not names:
        return "It takes representations of the thesis's maze, and `probe transfer` with its defaults."
    drawn = table.dropna(subset=names, how="all")
    if set(drawn.get("fingerprint", ())) >= set(reference["fingerprint"]):
        return "These runs include the reference population."
    scores, activations = table["auc"].to_numpy(), table["activation"].to_numpy()
    figure, all_axes = style.panels(len(names), sharey=True)
    for axes, name in zip(all_axes, names, strict=True):
        axes.scatter(reference[name], reference["auc"], s=10, color=_GREY, linewidths=0)
        style.scatter(axes, table[name].to_numpy(), scores, activations, size=34)
        axes.set(xlabel=name, ylabel=SCORE if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
        axes.locator_params(axis="x", nbins=4)
    others = style.key("reference population", color=_GREY, marker="o", linestyle="")
    style.add_legend(figure, [*style.activation_keys(table["activation"]), others])
    return Drawn(
        figure,
        f"In grey are {len(reference)} representations from probe's reproduction of the thesis. Their scores "
        "estimate the mean over all goals, at the default step size. The others are means over the goals "
        "that they share, at the best step size that was tried.",
    )


def _rankings_by_head(evidence: Evidence) -> dict[str, Ranking]:
    """Of the specs that ran with several heads, and their Scratch, on the goals that they ran with all."""
    board = evidence.board
    if board.protocol is None:
        return {}
    main, runs = board.runs.dropna(subset="protocol").iloc[0], board.all_runs
    runs = runs[(runs["steps"] == main["steps"]) & runs["adapter"].isin([main["adapter"], "trained"])]
    own = runs[runs["kind"] == ENCODER_KIND]
    own = own[own.groupby(["spec", "task"])["head"].transform("nunique") > 1]
    runs = pd.concat([own, runs[(runs["kind"] == SCRATCH) & runs["head"].isin(own["head"].unique())]])
    return {str(head): Ranking(some) for head, some in runs.groupby("head")}


def heads(evidence: Evidence) -> Drawn | str:
    rankings = _rankings_by_head(evidence)
    if not rankings:
        return "No spec was run with both heads. Run `probe transfer --head linear` on the same goals."
    names = list(dict.fromkeys(name for one in rankings.values() for name in one.standings.order))[:MOST_ROWS]
    height = max(0.24 * len(names) + 0.7, 1.6)
    figure, all_axes = style.panels(len(rankings), height=height, sharex=True, sharey=True)
    for axes, (head, ranking) in zip(all_axes, rankings.items(), strict=True):
        for place, name in enumerate(names):
            if name in ranking.rows:
                kind, runs, _ = ranking.rows[name]
                shade = _GREY if kind == SCRATCH else (style.colour(str(runs["activation"].iloc[0])), 0.7)
                axes.barh(place, ranking.standings.scores[name].value, height=0.65, color=shade)
                axes.plot(ranking.interval(name) or [np.nan] * 2, [place, place], color=INK, linewidth=1)
        axes.set(title=f"{head} head", xlabel=SCORE)
        style.label_rows(axes, names)
    return Drawn(figure, "The score with each head, on the goals that were run with both, with its interval.")
