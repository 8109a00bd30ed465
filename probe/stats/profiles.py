"""Averages along an axis, for the figures: over ranks, over the maze, over time."""

import numpy as np
import pandas as pd

from probe.stats.intervals import mean_interval, spread_out
from probe.stats.scores import GOAL, at_best_step_size
from probe.stats.study import Study

MOST_POINTS = 35


def rank_profiles(study: Study) -> tuple[pd.DataFrame, int]:
    """Each spec's mean score by rank, and how many neighbouring ranks were averaged into one point.

    Only the shared goals count, so that every line is over the same goals, and every point over all seeds.
    """
    scores = study.scores[study.scores["rank"].isin(study.shared.columns)]
    crowded = scores["rank"].nunique() > MOST_POINTS
    width = int(np.ceil((scores["rank"].max() - scores["rank"].min() + 1) / MOST_POINTS)) if crowded else 1
    keys = ["kind", "activation", "spec", (scores["rank"] // width).rename("bin")]
    return scores.groupby(keys)[["rank", "auc"]].mean().reset_index(), width


def goal_means(study: Study, by: str) -> pd.DataFrame:
    """On the shared goals."""
    scores = study.learned[study.learned["rank"].isin(study.shared.columns)]
    return scores.groupby([by, *GOAL], as_index=False)["auc"].mean()


def property_means(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Each spec's mean of one property, with a t interval over its seeds."""
    by_spec = table.dropna(subset=name).groupby("spec")[name]
    rows = {spec: spread_out("mean", mean_interval(values.to_numpy())) for spec, values in by_spec}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "mean_low", "mean_high"])


def transfer_curves(study: Study) -> dict[str, dict[tuple[str, str], pd.Series]]:
    """For near and far goals, and each (kind, activation): the mean return by step, at the best step size.

    A baseline is included only if it ran on all the goals that the representations share there, and its
    curve covers just those, so that the curves of one panel can be compared.
    """
    if study.protocol is None:
        return {}
    runs = at_best_step_size(study.runs).dropna(subset="curve")
    curves: dict[str, dict[tuple[str, str], pd.Series]] = {}
    for reach, ranks in study.reach.items():
        goals = {rank for rank in study.shared.columns if int(rank) in ranks}
        scratch = runs[(runs["kind"] == "scratch") & runs["rank"].isin(goals)]
        goals = goals.intersection(*(set(own) for _, own in scratch.groupby("activation")["rank"])) or goals
        for key, own in runs[runs["rank"].isin(goals)].groupby(["kind", "activation"]):
            points = _mean_curve(own["curve"])
            if set(own["rank"]) == goals and len(points):
                steps = np.linspace(0, study.protocol.steps, len(points) + 1)[1:]
                curves.setdefault(reach, {})[key] = pd.Series(points, index=steps)
    return curves


def _mean_curve(texts: pd.Series) -> np.ndarray:
    """Empty if the curves are not numbers, or differ in length."""
    try:
        return np.loadtxt(texts, ndmin=2, comments=None).mean(axis=0)
    except ValueError:
        return np.empty(0)
