"""A folder's representations, drawn over the reference population."""

from probe.report.contents import Contents
from probe.report.figures import style
from probe.report.figures.style import SCORE, Drawn
from probe.stats.reference import population

# lipschitz, since complexity reduction may be relative to another maximum here.
_DRAWN = ["tangent_fit", "lipschitz", "dynamics_awareness", "diversity", "orthogonality", "sparsity"]
_GREY = "#bbbbbb"


def over_population(contents: Contents) -> Drawn | str:
    table, reference = contents.study.representations.dropna(subset="auc"), population()
    names = [name for name in _DRAWN if name in table and table[name].notna().any()]
    if not contents.follows_thesis or not names:
        return "It takes representations of the thesis's maze, and `probe transfer` with its defaults."
    drawn = table.dropna(subset=names, how="all")
    if set(drawn.get("fingerprint", ())) == set(reference["fingerprint"]):
        return "These runs are the reference population."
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
        "are means over 12 goals spread over the ranks, at the default step size. These are over "
        f"{contents.study.shared.shape[1]}, at the best step size that was tried.",
    )
