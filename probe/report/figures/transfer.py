"""Figures of transfer scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from probe.report.evidence import MOST_SPECS_NAMED, Evidence
from probe.report.figures import style
from probe.report.figures.style import BASELINE_LINES, INK, MOST_PANELS, SCORE, Drawn
from probe.stats.cases import NO_STRATUM
from probe.stats.outcomes import OUTCOMES, Comparison, Lineage
from probe.stats.profiles import rank_profiles

NO_RUNS = "There are no transfer scores to compare. Run `probe transfer --goals all`."
MOST_ROWS = 50
MOST_RANKED = 16
_BASELINE_MARK: dict[str, Any] = {"color": "#777777", "marker": "D", "markerfacecolor": "white"}
_MOST_ON_AN_AXIS = 16
_LINES = [("-", "o"), ((0, (4, 1)), "s"), ((0, (1, 1)), "^"), ((0, (4, 1, 1, 1)), "D")]


def _draw_ranking(rows: pd.DataFrame, label: str) -> Figure:
    """`rows` are like those of `summarise_specs`."""
    figure = style.canvas(0.19 * len(rows) + 0.9)
    axes = figure.subplots()
    for place, row in enumerate(rows.to_dict("records")):
        marks = style.look(row["activation"]) if row["learned"] else _BASELINE_MARK
        axes.plot([row["mean_low"], row["mean_high"]], [place, place], color=marks["color"])
        axes.plot(row["mean"], place, **marks)
    style.label_rows(axes, list(rows["spec"]))
    axes.set_xlabel(label)
    keys = style.activation_keys(rows.loc[rows["learned"], "activation"])
    if not rows["learned"].all():
        keys.append(style.key("baseline", linestyle="", **_BASELINE_MARK))
    style.add_legend(figure, keys)
    return figure


def ranking_of_rows(rows: pd.DataFrame) -> Drawn | str:
    """From the result of `probe.compare`, as a data frame."""
    if "score" not in rows:
        return "No row has a score."
    rows = rows.dropna(subset="score").head(MOST_ROWS)
    scores = rows.reindex(columns=["score", "score_low", "score_high"])
    specs = scores.set_axis(["mean", "mean_low", "mean_high"], axis="columns").assign(
        spec=rows["name"], learned=rows["kind"] == "representation", activation=NO_STRATUM
    )
    return Drawn(_draw_ranking(specs, "score"), "Each row's score, with its interval.")


def ranking(evidence: Evidence) -> Drawn | str:
    board, learned = evidence.board, evidence.learned_specs
    if learned.empty or board.shared.empty:
        return ""
    specs = evidence.specs
    baselines = specs[~specs["learned"] & (specs["goals"] == board.shared.shape[1])]
    rows = pd.concat([learned.head(MOST_RANKED), baselines.head(MOST_RANKED // 2)])
    rows = rows.sort_values("mean", ascending=False, kind="stable")
    figure = _draw_ranking(rows, SCORE)
    caption = f"Each spec's mean score on the shared {board.unit}, best first."
    if rows["mean_low"].notna().any():
        caption += (
            " A bar is its interval over seeds. Two specs can clearly differ although their bars overlap."
        )
    if len(learned) > MOST_RANKED:
        caption += f" These are the best {MOST_RANKED} of {len(learned)}; the table of specs has them all."
    return Drawn(figure, caption)


def transfer_by_rank(evidence: Evidence) -> Drawn | str:
    if evidence.board.shared.empty or not evidence.board.ranks:
        return NO_RUNS
    profiles, width = rank_profiles(evidence.board)
    learned = profiles[profiles["learned"]]
    activations = style.in_order(learned["activation"])[:6]
    figure, all_axes = style.panels(len(activations), height=3.2, sharey=True, sharex=True)
    for axes, activation in zip(all_axes, activations, strict=True):
        keys = _spec_lines(axes, learned[learned["activation"] == activation], activation)
        rivals = evidence.board.learned.loc[evidence.board.learned["activation"] == activation, "rival"]
        for kind, line in BASELINE_LINES.items():
            matches = (profiles["activation"] == activation) | profiles["spec"].isin(rivals) | (kind == "raw")
            own = (profiles["kind"] == kind) & matches
            for _, points in profiles[own].groupby("spec"):
                marker = "." if len(points) < 15 else ""
                axes.plot(points["rank"], points["score"], marker=marker, zorder=4, **line)
            if own.any():
                keys.append(style.key(kind.title(), **line))
        axes.set(title=style.short(activation), xlabel="goal rank (0 is most similar)")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.legend(
            handles=keys,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.2),
            ncols=2 if len(activations) < 3 else 1,
        )
    all_axes[0].set_ylabel(SCORE)
    all_axes[0].set_ylim(min(0, profiles["score"].min()), max(1.05 * profiles["score"].max(), 1))
    caption = "Each line is a spec's or a baseline's mean over its seeds, on the goals that all specs share."
    if width > 1:
        caption += f" Each point averages the goals among {width} neighbouring ranks."
    return Drawn(figure, caption)


def _spec_lines(axes: Axes, profiles: pd.DataFrame, activation: str) -> list[Line2D]:
    """Every spec's line. Of many, only the best and the worst are named."""
    order = list(profiles.groupby("spec")["score"].mean().sort_values(ascending=False).index)
    named = order if len(order) <= MOST_SPECS_NAMED else [order[0], order[-1]]
    looks = dict(zip(named, _LINES, strict=False))
    keys = {}
    for spec, points in profiles.groupby("spec"):
        line: dict[str, Any] = {
            "color": style.colour(activation),
            "alpha": 0.35,
            "linewidth": 0.7,
            "marker": "." if len(points) < 2 else "",
        }
        if spec in looks:
            dashes, marker = looks[spec]
            line |= {
                "alpha": 1,
                "linewidth": 1.4,
                "linestyle": dashes,
                "marker": marker if len(points) < 15 else "",
            }
            keys[spec] = style.key(str(spec), **line)
        axes.plot(points["rank"], points["score"], **line)
    legend = [keys[spec] for spec in named]
    if len(order) > len(named):
        legend.append(
            style.key(f"{len(order) - len(named)} between", color=style.colour(activation), alpha=0.35)
        )
    return legend


def spread_by_spec(evidence: Evidence) -> Drawn | str:
    board, specs = evidence.board, evidence.learned_specs
    if specs.empty or board.shared.empty:
        return NO_RUNS
    cut = len(specs) > MOST_ROWS
    specs = pd.concat([specs.head(MOST_ROWS // 2), specs.tail(MOST_ROWS // 2)]) if cut else specs
    scratch = evidence.specs[
        (evidence.specs["kind"] == "scratch") & (evidence.specs["goals"] == board.shared.shape[1])
    ]
    rows = pd.concat([specs, scratch]).sort_values("mean", ascending=False, kind="stable")
    scores = board.shared_scores.groupby("spec")["score"]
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
    caption = (
        f"Scores over all seeds and shared {board.unit}, best mean first. A box spans the quartiles; "
        "whiskers reach up to 1.5 box lengths."
    )
    if cut:
        caption += f" Only the best and the worst {MOST_ROWS // 2} specs are shown."
    return Drawn(figure, caption)


def _draw_matrix(axes: Axes, cells: Sequence[Comparison], outcome: str, lineage: Lineage) -> None:
    sources, targets = (
        sorted({one.runs[column].iloc[0] for one in cells})[:_MOST_ON_AN_AXIS] for column in ("source", "env")
    )
    values, even = np.full((len(sources), len(targets)), np.nan), int(outcome == "auc_ratio")
    for one in sorted(cells, key=lambda one: (-one.runs["steps"].iloc[0], -len(one.runs))):
        source, target, found = one.runs["source"].iloc[0], one.runs["env"].iloc[0], getattr(one, outcome)
        if source in sources and target in targets:
            row, column = sources.index(source), targets.index(target)
            if np.isnan(values[row, column]):
                values[row, column] = found.value
                star = "*" if found.significant else ""
                ink = "white" if abs(found.value - even) > 0.65 else "black"
                axes.text(column, row, f"{found.value:.2f}{star}", ha="center", va="center", color=ink)
    axes.imshow(values, cmap="RdBu", norm=CenteredNorm(even, 1), aspect="auto")
    axes.set_xticks(
        range(len(targets)), [style.game_label(one, lineage) for one in targets], rotation=30, ha="right"
    )
    axes.set_yticks(range(len(sources)), [style.game_label(one, lineage) for one in sources])
    axes.set(xlabel="target", ylabel="source")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _matrix(outcome: str, caption: str, lineage: Lineage) -> Drawn | str:
    by_treatment: dict[str, list[Comparison]] = {}
    for one in lineage.comparisons:
        if np.isfinite(getattr(one, outcome).value):
            by_treatment.setdefault(one.runs["treatment"].iloc[0], []).append(one)
    if not lineage.comparisons:
        return "No child has a Scratch run with its settings. Run `probe transplant --baselines`."
    if not by_treatment:
        return f"{OUTCOMES[outcome]}. Train for more --steps."
    order = sorted(by_treatment, reverse=True)[:MOST_PANELS]
    wide = lineage.children["env"].nunique() > 5
    figure, all_axes = style.panels(len(order), columns=1 if wide else 2, height=2.6)
    for axes, treatment in zip(all_axes, order, strict=True):
        _draw_matrix(axes, by_treatment[treatment], outcome, lineage)
        axes.set_title(style.short(treatment))
    return Drawn(
        figure,
        f"{caption} Red is negative transfer, and a star marks a clear difference from Scratch. "
        "Where a cell has several conditions, it shows the longest.",
    )


def ratio_matrix(evidence: Evidence) -> Drawn | str:
    caption = "The area under a child's curve over that under Scratch's. Compare within a column only."
    return _matrix("auc_ratio", caption, evidence.lineage)


def gain_matrix(evidence: Evidence) -> Drawn | str:
    caption = (
        "At 0 a child learns as Scratch does, and at \N{MINUS SIGN}1 no better than a random policy. "
        "Transfer is asymmetric where cells across the diagonal differ. "
        "A target is left out if Scratch's curve there is not clearly above random."
    )
    return _matrix("relative_gain", caption, evidence.lineage)
