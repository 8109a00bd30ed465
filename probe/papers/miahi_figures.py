"""The figures that belong to the thesis: its comparison of heads, and the population that reproduces it."""

import numpy as np

from probe.constants import TRANSFER_STEPS
from probe.report.evidence import Evidence
from probe.report.figures import style
from probe.report.figures.style import INK, SCORE, Drawn
from probe.report.figures.transfer import MOST_ROWS
from probe.stats.reference import REFERENCE
from probe.stats.scores import ratio_to_scratch
from probe.store.run_tables import MAZE_PROTOCOL
from probe.tasks.goals import ranked_goals
from probe.tasks.maze import thesis_maze

# lipschitz, since complexity reduction may be relative to another maximum here.
_DRAWN = ["tangent_fit", "lipschitz", "dynamics_awareness", "diversity", "orthogonality", "sparsity"]
_GREY = "#bbbbbb"


def follows_thesis(evidence: Evidence) -> bool:
    """Whether the scores come from the thesis's maze and protocol."""
    if evidence.board.protocol != MAZE_PROTOCOL.format("frozen", "nonlinear", TRANSFER_STEPS):
        return False
    goals = {tuple(goal) for goal in evidence.selection.tables.goals[["row", "col", "rank"]].to_numpy()}
    return goals == {(goal.row, goal.col, goal.rank) for goal in ranked_goals(thesis_maze())}


def over_population(evidence: Evidence) -> Drawn | str:
    table, reference = evidence.board.representations.dropna(subset="auc"), REFERENCE.agents
    names = [name for name in _DRAWN if name in table and table[name].notna().any()]
    if not follows_thesis(evidence) or not names:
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


def heads(evidence: Evidence) -> Drawn | str:
    table = evidence.protocols
    if len(table):
        main = evidence.board.runs.dropna(subset="protocol").iloc[0]
        table = table[(table["adapter"] == main["adapter"]) & (table["steps"] == main["steps"])]
        table = table[table.groupby("spec")["head"].transform("nunique") > 1]
    if table.empty:
        return "No spec was run with both heads. Run `probe transfer --head linear` on the same goals."
    specs = list(table.groupby("spec")["mean"].max().sort_values(ascending=False).index[:MOST_ROWS])
    figure, all_axes = style.panels(
        table["head"].nunique(), height=max(0.24 * len(specs) + 0.7, 1.6), sharex=True, sharey=True
    )
    for axes, (head, own) in zip(all_axes, table.groupby("head"), strict=False):
        own = own.set_index("spec").reindex(specs)
        at = np.arange(len(specs))
        shades = [(style.colour(str(activation)), 0.7) for activation in own["activation"]]
        axes.barh(at, own["mean"], height=0.65, color=shades)
        axes.hlines(at, own["mean_low"], own["mean_high"], color=INK, linewidth=1)
        axes.vlines(own["scratch"], at - 0.45, at + 0.45, color="black", linewidth=2)
        for row, ratio in enumerate(ratio_to_scratch(own["mean"], own["scratch"])):
            if np.isfinite(ratio):
                axes.text(1.01, row, f"×{ratio:.2f}", va="center", transform=axes.get_yaxis_transform())
        axes.set(title=f"{head} head", xlabel=SCORE)
        style.label_rows(axes, specs)
    keys = style.activation_keys(table["activation"], lines=True)
    caption = "Mean score with each head, on the goals run with both, with intervals over seeds."
    if table["scratch"].notna().any():
        keys.append(
            style.key("Scratch", color="black", marker="|", markersize=9, markeredgewidth=2, linestyle="")
        )
        caption += " On the right is its ratio to Scratch with that head: above 1, transfer helps."
    style.add_legend(figure, keys)
    return Drawn(figure, caption)
