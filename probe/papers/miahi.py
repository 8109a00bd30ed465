"""The page's section on Miahi (2022): the verdicts on its claims, and its own two figures."""

import numpy as np
import pandas as pd

from probe.constants import ENCODER_KIND, SCRATCH
from probe.papers.miahi_claims import (
    CLAIMS,
    LOSSES,
    SAME_SCORE,
    SETTLED,
    STRONG_CORRELATION,
    VERDICTS,
    Agents,
    verdict_rows,
)
from probe.papers.verdicts import every
from probe.report.evidence import Evidence
from probe.report.figures import style
from probe.report.figures.scores import MOST_ROWS
from probe.report.figures.style import INK, Drawn, render_figures
from probe.report.section import Section
from probe.report.tables import Table
from probe.report.wording import SCORE
from probe.stats.intervals import MIN_GROUPS
from probe.stats.ranking import Ranking
from probe.stats.reference import REFERENCE
from probe.store.text import listed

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


def claims_table(evidence: Evidence) -> Table | None:
    """None unless the study follows the thesis, with several of its specs."""
    theirs = {f"{activation}-{loss}" for activation in ("relu", "fta", "relu-l") for loss in LOSSES}
    agents = Agents(evidence.board, evidence.selection.tables.training)
    if not evidence.selection.follows_thesis or len(theirs.intersection(agents.specs)) < MIN_GROUPS:
        return None
    return Table(
        "claims",
        "The claims of the thesis",
        "A claim is reproduced if the intervals bear out every part of it, and not reproduced if one "
        f"contradicts it. A score counts as the same within {SAME_SCORE}, a correlation as strong over "
        f"{STRONG_CORRELATION}, and a property as settled if it moves by under {SETTLED} of its spread "
        "(the 10th to the 90th percentile). "
        "Claims about all properties go by the majority. Nothing is corrected for the number of checks.",
        verdict_rows({number: every(rule(agents)) for number, rule in enumerate(CLAIMS.values(), 1)}),
    )


FIGURES = {
    "heads": ("Linear and nonlinear heads", heads),
    "reference": ("Beside the reference population", over_population),
}


def section(evidence: Evidence) -> Section | None:
    """A study that has rules of its own stores its verdicts, which then stand in place of these."""
    if not evidence.in_maze:
        return None
    summary, figures = evidence.selection.tables.summary, render_figures(evidence, FIGURES)
    if "study" in summary.get("settings", {}):
        tables = [Table(**one | {"data": pd.DataFrame(one["data"])}) for one in summary.get("verdicts", [])]
    else:
        tables = list(filter(None, [claims_table(evidence)]))
    if not tables and not any(figure.files for figure in figures):
        return None
    found = Section("miahi", "How does this compare with Miahi (2022)?", figures=figures, tables=tables)
    found.shown = ["claims"] if tables else ["reference", "heads"]
    if tables:
        counts = [f"{(tables[0].data['verdict'] == word).sum()} {word}" for word in VERDICTS.values()]
        found.answer = [f"The verdicts on the thesis's claims are {listed(counts)}."]
    return found
