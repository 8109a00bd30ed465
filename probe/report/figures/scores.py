"""Figures of transfer scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from probe.constants import BASELINES, CLONE, SCRATCH
from probe.report.evidence import Evidence
from probe.report.figures import style
from probe.report.figures.style import BASELINE_LINES, INK, MOST_PANELS, Drawn
from probe.report.wording import SCORE, score_label
from probe.stats.ranking import Ranking
from probe.stats.scoreboard import Scoreboard
from probe.store.table_reader import column_key
from probe.tasks.names import split_shift

NO_RUNS = "There are no transfer scores to compare. Run `probe transfer --goals all`."
MOST_ROWS = 50
_MOST_RANKED, _MOST_CURVES, _MOST_POINTS = 16, 5, 35
_BASELINE_MARK: dict[str, Any] = {"color": "#777777", "marker": "D", "markerfacecolor": "white"}
_LINES = [("-", "o"), ((0, (4, 1)), "s"), ((0, (1, 1)), "^"), ((0, (4, 1, 1, 1)), "D")]


Rows = Sequence[Mapping[str, Any]]  # of a ranking, as `--json` gives them


def _best(rows: Rows, most: int) -> tuple[Rows, str]:
    """The best encoders and the best baseline of each kind, with what a caption must then add."""
    encoders = [row for row in rows if row["kind"] not in BASELINES]
    baselines = {row["kind"]: row for row in reversed(rows) if row["kind"] in BASELINES}
    shown = [row for row in rows if row in encoders[:most] or row in baselines.values()]
    remark = f" Of the {len(rows)} rows, these are the best encoders and the best baseline of each kind."
    return shown, (remark if baselines else f" These are the best of {len(rows)} rows.") * (
        len(shown) < len(rows)
    )


def _ranked(rows: Rows) -> tuple[Rows, str]:
    return (rows, "") if len(rows) <= _MOST_RANKED + 4 else _best(rows, _MOST_RANKED)


def ranking(rows: Rows, label: str = "score") -> Drawn | str:
    """Each row's score, with its interval."""
    rows = [row for row in rows if row["score"] is not None]
    if not rows:
        return "No row has a score."
    rows, remark = _ranked(rows)
    figure, axes = style.row_plot([row["name"] for row in rows], label)
    for place, row in enumerate(rows):
        marks = _BASELINE_MARK if row["kind"] in BASELINES else style.look("relu")
        axes.plot(row["score_interval"] or [np.nan] * 2, [place, place], color=marks["color"])
        axes.plot(row["score"], place, **marks)
    caption = "Each row's score, best first."
    if any(row["kind"] in BASELINES for row in rows):
        caption += " Baselines are grey."
    if any(row["score_interval"] for row in rows):
        caption += " A bar is a 95% interval, and two rows can clearly differ although their bars overlap."
    return Drawn(figure, caption + remark)


def train_and_test(rows: Rows) -> Drawn | str:
    """Each row's return on its training task, joined to that on its tests."""
    if "train_score" not in rows[0]:
        return ""
    rows, remark = _ranked(rows)
    figure, axes = style.row_plot([row["name"] for row in rows], "return after learning", 0.95)
    places = range(len(rows))
    trained, tested = ([row[key] for row in rows] for key in ("train_score", "score"))
    axes.hlines(places, trained, tested, color="#bbbbbb")
    marks = {"training": (trained, _BASELINE_MARK | {"marker": "s"}), "test": (tested, style.look("relu"))}
    keys = [axes.plot(x, places, linestyle="", label=label, **look)[0] for label, (x, look) in marks.items()]
    style.add_legend(figure, keys)
    return Drawn(figure, f"The line between the two is the gap, whose interval is in the table.{remark}")


def _draw_bands(axes: Axes, ranking: Ranking, rows: Rows, points: pd.DataFrame) -> list[Line2D]:
    """A line with its band for each row, and their keys. `points` is runs by places on the x axis.

    Each point is estimated as a score is, and so a failed run counts as the lowest.
    """
    points = points.fillna(points.groupby(ranking.runs["env"]).transform("min"))
    standings, lines = [ranking.standings_of(points[point]) for point in points], {}
    looks = style.looks_of(row["name"] for row in rows if row["kind"] not in BASELINES)
    for row in rows:
        name, marks = row["name"], {"markevery": max(len(standings) // 5, 1), "markersize": 3}
        line = BASELINE_LINES.get(row["kind"]) or looks[name] | marks
        curve = np.array([[one.scores[name].value, *one.score_interval(name)] for one in standings])
        if len(ranking.envs) == 1:
            curve = curve.clip(points.min(axis=None), points.max(axis=None))
        axes.plot(points.columns, curve[:, 0], **line)
        axes.fill_between(points.columns, *curve[:, 1:].T, color=line["color"], alpha=0.15, linewidth=0)
        lines[row["kind"] if row["kind"] in BASELINES else name] = line
    return style.keys(lines, 2 * style.LONGEST_NAME - 4)


def _about_bands(rows: Rows) -> str:
    has_bands = any(row["score_interval"] for row in rows)
    return " A band is a 95% interval, cut at the range of single runs." * has_bands


def by_shift(ranking: Ranking, rows: Rows) -> Drawn | str:
    """The best rows' returns by the amount of each kind of shift that they were tested under."""
    rows, remark = _best([row for row in rows if row["name"] in ranking.rows], _MOST_CURVES)
    if not (ranking.is_tested and rows):
        return ""
    runs, panels = ranking.runs, defaultdict[tuple[str, str], dict[float, pd.Series]](dict)
    returns, trained_on = pd.DataFrame(list(runs["tests"]), runs.index), set(map(column_key, runs["task"]))
    for test in returns:
        plain, shift = split_shift(test)
        if shift:
            kind, _, amount = shift.partition(":")
            if trained_on == {column_key(plain)}:
                panels[kind, plain][0] = runs["train_score"]
            panels[kind, plain][float(amount)] = returns[test]
    shown = {key: points for key, points in list(panels.items())[:MOST_PANELS] if len(points) > 1}
    if not shown:
        return ""
    figure, all_axes = style.panels(len(shown), height=2.4, sharey=True)
    for axes, ((kind, plain), points) in zip(all_axes, shown.items(), strict=True):
        keys = _draw_bands(axes, ranking, rows, pd.DataFrame(points).sort_index(axis="columns"))
        axes.set(xlabel=kind, title=style.short(plain) * (len({one for _, one in shown}) > 1))
    all_axes[0].set_ylabel("return after learning")
    style.add_legend(figure, keys)
    return Drawn(figure, f"The same heads, played under each amount of a shift.{_about_bands(rows)}{remark}")


def learning_curves(ranking: Ranking, rows: Rows) -> Drawn | str:
    """The best rows' mean returns over their runs' steps."""
    rows, remark = _best([row for row in rows if row["name"] in ranking.rows], _MOST_CURVES)
    runs = pd.concat(row.runs for row in ranking.rows.values())
    curves = runs["curve"].dropna()
    if curves.empty or not rows or runs["learner"].iloc[0] == CLONE:  # a clone's curve is not over time
        return ""
    points = pd.DataFrame(
        [np.array(one.split() if isinstance(one, str) else one, float) for one in curves], curves.index
    )
    points.columns = np.linspace(0, runs["steps"].iloc[0], points.shape[1] + 1)[1:]
    figure = style.canvas(2.2 + 0.13 * len(rows), style.COLUMN)
    axes = figure.subplots()
    style.add_legend(figure, _draw_bands(axes, ranking, rows, points.reindex(runs.index)))
    style.steps_axis(axes, "steps")
    axes.set_ylabel(
        "share of episodes solved" if ranking.in_maze else "scaled " * (len(ranking.envs) > 1) + "return"
    )
    return Drawn(figure, f"The mean return while learning.{_about_bands(rows)}{remark}")


def _rank_profiles(board: Scoreboard) -> tuple[pd.DataFrame, int]:
    """Each spec's mean score by rank on the shared goals, and how many ranks were averaged into one point."""
    scores, width = board.shared_scores, 1
    if scores["rank"].nunique() > _MOST_POINTS:
        width = int(np.ceil((scores["rank"].max() - scores["rank"].min() + 1) / _MOST_POINTS))
    keys = ["kind", "learned", "activation", "spec", (scores["rank"] // width).rename("bin")]
    return scores.groupby(keys)[["rank", "score"]].mean().reset_index(), width


def transfer_by_rank(evidence: Evidence) -> Drawn | str:
    if evidence.board.shared.empty or not evidence.board.ranks:
        return NO_RUNS
    profiles, width = _rank_profiles(evidence.board)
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
                keys.append(style.key(kind, **line))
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
    named = order if len(order) <= len(_LINES) else [order[0], order[-1]]
    faint: dict[str, Any] = {"color": style.colour(activation), "alpha": 0.35}
    by_spec, looks = profiles.groupby("spec"), {}
    for spec, (dashes, marker) in zip(named, _LINES, strict=False):
        marker *= len(by_spec.get_group(spec)) < 15
        looks[spec] = faint | {"alpha": 1, "linewidth": 1.4, "linestyle": dashes, "marker": marker}
    for spec, points in by_spec:
        line: dict[str, Any] = looks.get(spec) or faint | {
            "linewidth": 0.7,
            "marker": "." * (len(points) < 2),
        }
        axes.plot(points["rank"], points["score"], **line)
    if len(order) > len(named):
        looks[f"{len(order) - len(named)} between"] = faint
    return style.keys(looks)


def spread_by_spec(evidence: Evidence) -> Drawn | str:
    scores = evidence.board.shared_scores
    scores = scores[scores["learned"] | ((scores["kind"] == SCRATCH) & evidence.in_maze)]
    if scores.empty:
        return NO_RUNS
    by_spec = scores.groupby("spec")
    rows = by_spec.agg({"score": "median", "kind": "first", "activation": "first"})
    rows = rows.sort_values("score", ascending=False, kind="stable")
    caption = (
        f"Scores over all seeds and shared {evidence.board.unit}, best median first. A box spans the "
        "quartiles, and its whiskers reach up to 1.5 box lengths."
    )
    if len(rows) > MOST_ROWS:
        rows = pd.concat([rows.head(MOST_ROWS // 2), rows.tail(MOST_ROWS // 2)])
        caption += f" Only the best and the worst {MOST_ROWS // 2} specs are shown."
    figure, axes = style.row_plot(list(rows.index), score_label(evidence.board.runs), 1)
    drawn = axes.boxplot(
        [by_spec.get_group(spec)["score"] for spec in rows.index],
        positions=range(len(rows)),
        orientation="horizontal",
        widths=0.65,
        patch_artist=True,
        manage_ticks=False,
        medianprops={"color": INK},
        flierprops={"marker": ".", "markersize": 2, "markeredgecolor": "#777777"},
    )
    for box, kind, activation in zip(drawn["boxes"], rows["kind"], rows["activation"], strict=True):
        shade = style.colour(activation)
        box.set(facecolor="white" if kind == SCRATCH else (shade, 0.6), edgecolor=shade)
    style.add_legend(figure, style.activation_keys(rows["activation"], lines=True))
    return Drawn(figure, caption)
