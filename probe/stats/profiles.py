"""Averages along an axis, for the figures: over ranks, over seeds, over time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probe.stats.cases import strata_of
from probe.stats.intervals import mean_interval, spread_out
from probe.stats.scoreboard import Scoreboard
from probe.stats.scores import at_best_step_size

MOST_POINTS = 35


def rank_profiles(board: Scoreboard) -> tuple[pd.DataFrame, int]:
    """Each spec's mean score by rank on the shared goals, and how many ranks were averaged into one point."""
    scores, width = board.shared_scores, 1
    if scores["rank"].nunique() > MOST_POINTS:
        width = int(np.ceil((scores["rank"].max() - scores["rank"].min() + 1) / MOST_POINTS))
    keys = ["kind", "learned", "activation", "spec", (scores["rank"] // width).rename("bin")]
    return scores.groupby(keys)[["rank", "score"]].mean().reset_index(), width


def property_means(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Each spec's mean of one property, with a t interval over its seeds."""
    by_spec = table.dropna(subset=name).groupby("spec")[name]
    rows = {spec: spread_out("mean", mean_interval(values.to_numpy())) for spec, values in by_spec}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "mean_low", "mean_high"])


def band_over_runs(rows: pd.DataFrame, along: str, name: str) -> pd.DataFrame:
    """By the values of `along`, the `mean`, `min` and `max` of `name` over the runs, which `series` names.

    Runs are seldom saved at the very same steps, so each is interpolated within its own range.
    """
    runs = rows.pivot_table(name, along, "series").interpolate(method="index", limit_area="inside")
    return pd.DataFrame({"mean": runs.mean(axis=1), "min": runs.min(axis=1), "max": runs.max(axis=1)})


def transfer_curves(
    board: Scoreboard, specs: Sequence[str] = ()
) -> dict[str, dict[tuple[str, str], pd.Series]]:
    """For near and far tasks (or all, if they have no ranks), each (kind, activation)'s mean return by step.

    With `specs`, only these and the baselines count, and each spec stands in place of an activation.
    A baseline is included only if it ran on all the tasks that the representations share there, and its
    curve covers just those, so that the curves of one panel can be compared.
    """
    runs = at_best_step_size(board.runs).dropna(subset="curve")
    runs = runs[~runs["name"].isin(board.left_out)]
    runs = runs.assign(activation=strata_of(runs))
    if specs:
        runs = runs[runs["protocol"].isna() | runs["spec"].isin(specs)]
        runs = runs.assign(activation=runs["activation"].where(runs["protocol"].isna(), runs["spec"]))
    shared = set(board.shared.columns)
    curves: dict[str, dict[tuple[str, str], pd.Series]] = {}
    for end, reached in (board.reach if board.ranks else {"all": shared}).items():
        tasks = reached & shared
        scratch = runs[(runs["kind"] == "scratch") & runs["task"].isin(tasks)]
        tasks = tasks.intersection(*(set(own) for _, own in scratch.groupby("activation")["task"])) or tasks
        for key, own in runs[runs["task"].isin(tasks)].groupby(["kind", "activation"]):
            points = _mean_curve(own["curve"])
            if set(own["task"]) == tasks and len(points):
                steps = np.linspace(0, own["steps"].iloc[0], len(points) + 1)[1:]
                curves.setdefault(end, {})[key] = pd.Series(points, index=steps)
    return curves


def _mean_curve(texts: pd.Series) -> np.ndarray:
    """Empty if the curves are not numbers, or differ in length."""
    try:
        return np.loadtxt(texts, ndmin=2, comments=None).mean(axis=0)
    except ValueError:
        return np.empty(0)
