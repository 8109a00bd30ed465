"""Figures of transfer scores."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from probe.report.contents import MOST_SPECS_NAMED, Contents
from probe.report.figures import style
from probe.report.figures.style import BASELINES, INK, SCORE, Drawn
from probe.stats.profiles import rank_profiles

NO_RUNS = "There are no transfer scores to compare. Run `probe transfer --goals all`."
MOST_ROWS = 50
_LINES = [("-", "o"), ((0, (4, 1)), "s"), ((0, (1, 1)), "^"), ((0, (4, 1, 1, 1)), "D")]


def transfer_by_rank(contents: Contents) -> Drawn | str:
    if contents.study.shared.empty:
        return NO_RUNS
    profiles, width = rank_profiles(contents.study)
    learned = profiles[profiles["kind"] == "representation"]
    activations = style.in_order(learned["activation"])[:6]
    figure, all_axes = style.panels(len(activations), height=3.2, sharey=True, sharex=True)
    for axes, activation in zip(all_axes, activations, strict=True):
        keys = _spec_lines(axes, learned[learned["activation"] == activation], activation)
        rival = contents.study.rivals.get(activation)
        for kind, line in BASELINES.items():
            matches = (profiles["activation"] == activation) | (profiles["spec"] == rival) | (kind == "input")
            own = (profiles["kind"] == kind) & matches
            for _, points in profiles[own].groupby("spec"):
                marker = "." if len(points) < 15 else ""
                axes.plot(points["rank"], points["auc"], marker=marker, zorder=4, **line)
            if own.any():
                keys.append(style.key(kind.title(), **line))
        axes.set(title=style.short(activation), xlabel="goal rank (0 is most similar)")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.legend(
            handles=keys, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=1 + (len(activations) < 3)
        )
    all_axes[0].set_ylabel(SCORE)
    all_axes[0].set_ylim(min(0, profiles["auc"].min()), max(1.05 * profiles["auc"].max(), 1))
    binned = f" Each point averages the goals among {width} neighbouring ranks." * (width > 1)
    return Drawn(
        figure,
        "Each line is one spec's mean over its seeds, on the goals that all share, with the baselines that "
        f"were run.{binned}",
    )


def _spec_lines(axes: Axes, profiles: pd.DataFrame, activation: str) -> list[Line2D]:
    """Every spec's line. Of many, only the best and the worst are named."""
    order = list(profiles.groupby("spec")["auc"].mean().sort_values(ascending=False).index)
    named = order if len(order) <= MOST_SPECS_NAMED else [order[0], order[-1]]
    looks = dict(zip(named, _LINES, strict=False))
    keys = {}
    for spec, points in profiles.groupby("spec"):
        line: dict[str, Any] = {
            "color": style.colour(activation),
            "alpha": 0.35,
            "linewidth": 0.7,
            "marker": "." * (len(points) < 2),
        }
        if spec in looks:
            dashes, marker = looks[spec]
            line |= {"alpha": 1, "linewidth": 1.4, "linestyle": dashes, "marker": marker * (len(points) < 15)}
            keys[spec] = style.key(str(spec), **line)
        axes.plot(points["rank"], points["auc"], **line)
    others = style.key(f"{len(order) - len(named)} between", color=style.colour(activation), alpha=0.35)
    return [keys[spec] for spec in named] + [others] * (len(order) > len(named))


def spread_by_spec(contents: Contents) -> Drawn | str:
    study, specs = contents.study, contents.learned_specs
    if specs.empty or study.shared.empty:
        return NO_RUNS
    cut = len(specs) > MOST_ROWS
    specs = pd.concat([specs.head(MOST_ROWS // 2), specs.tail(MOST_ROWS // 2)]) if cut else specs
    scratch = contents.specs[
        (contents.specs["kind"] == "scratch") & (contents.specs["goals"] == study.shared.shape[1])
    ]
    rows = pd.concat([specs, scratch]).sort_values("mean", ascending=False, kind="stable")
    scores = study.scores[study.scores["rank"].isin(study.shared.columns)].groupby("spec")["auc"]
    rows = rows[rows["spec"].isin(scores.groups)]
    figure = style.canvas(max(0.19 * len(rows) + 0.9, 2))
    axes = figure.subplots()
    drawn = axes.boxplot(
        [scores.get_group(spec) for spec in rows["spec"]],
        positions=range(len(rows)),
        orientation="horizontal",
        widths=0.65,
        patch_artist=True,
        medianprops={"color": INK},
        flierprops={"marker": ".", "markersize": 2, "markeredgecolor": "#777777", "rasterized": True},
    )
    for box, kind, activation in zip(drawn["boxes"], rows["kind"], rows["activation"], strict=True):
        shade = style.colour(activation)
        box.set(facecolor="white" if kind == "scratch" else (shade, 0.6), edgecolor=shade)
    axes.plot(
        rows["mean"], range(len(rows)), "D", color="white", markeredgecolor=INK, markersize=3.5, zorder=5
    )
    style.label_rows(axes, list(rows["spec"]))
    axes.set_xlabel(SCORE)
    mean = style.key("mean", marker="D", linestyle="", color="white", markeredgecolor=INK)
    style.add_legend(figure, [*style.activation_keys(rows["activation"], lines=True), mean])
    return Drawn(
        figure,
        "Scores over all seeds and shared goals, best mean first. A box spans the quartiles; whiskers reach "
        "up to 1.5 box lengths." + f" Only the best and the worst {MOST_ROWS // 2} specs are shown." * cut,
    )


def heads(contents: Contents) -> Drawn | str:
    table, protocol = contents.protocols, contents.study.protocol
    if len(table) and protocol:
        table = table[(table["encoder"] == protocol.encoder) & (table["steps"] == protocol.steps)]
        table = table[table.groupby("spec")["head"].transform("nunique") > 1]
    if table.empty:
        return "No spec was run with both heads. Run `probe transfer --head linear` on the same goals."
    specs = list(table.groupby("spec")["mean"].max().sort_values(ascending=False).index[:MOST_ROWS])
    figure, all_axes = style.panels(2, height=max(0.24 * len(specs) + 0.7, 1.6), sharex=True, sharey=True)
    for axes, (head, own) in zip(all_axes, table.groupby("head"), strict=False):
        own = own.set_index("spec").reindex(specs)
        at = np.arange(len(specs))
        shades = [(style.colour(str(activation)), 0.7) for activation in own["activation"]]
        axes.barh(at, own["mean"], height=0.65, color=shades)
        axes.hlines(at, own["mean_low"], own["mean_high"], color=INK, linewidth=1)
        axes.vlines(own["scratch"], at - 0.45, at + 0.45, color="black", linewidth=2)
        for row, ratio in enumerate(own["mean"] / own["scratch"].where(own["scratch"] > 0)):
            if np.isfinite(ratio):
                axes.text(1.01, row, f"×{ratio:.2f}", va="center", transform=axes.get_yaxis_transform())
        axes.set(title=f"{head} head", xlabel=SCORE)
        style.label_rows(axes, specs)
    scratch = style.key("Scratch", color="black", marker="|", markersize=9, markeredgewidth=2, linestyle="")
    keys = style.activation_keys(table["activation"], lines=True) + [scratch] * bool(
        table["scratch"].notna().any()
    )
    style.add_legend(figure, keys)
    caption = "Mean score with each head, on the goals run with both, with intervals over seeds."
    if table["scratch"].notna().any():
        caption += " On the right is its ratio to Scratch with that head: above 1, transfer helps."
    return Drawn(figure, caption)
