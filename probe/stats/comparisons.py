"""Specs against each other and against Scratch. Seeds are the sample; the tasks are fixed."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

from probe.constants import MAZE
from probe.stats.intervals import (
    ALPHA,
    Estimate,
    holm,
    jackknife_interval,
    mean_interval,
    spread_out,
)
from probe.stats.scoreboard import Scoreboard, by_task, replicate_scores, replicates
from probe.stats.scores import ratio_to_scratch, with_baselines
from probe.stats.shrinkage import Mean, shrunk_means


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of all scores (seeds, goals), with a jackknife interval over seeds."""
    return jackknife_interval(
        lambda keep: float(stats.trim_mean(scores[keep].ravel(), 0.25)), np.arange(len(scores))
    )


def probability_of_beating(scores: np.ndarray, rival: np.ndarray) -> float:
    """How often one seed outscores a rival's seed on the same goal. A tie counts half."""
    return float(np.sign(scores[:, None] - rival[None]).mean() + 1) / 2


def seed_tables(scores: pd.DataFrame, tasks: pd.Index) -> dict[str, pd.DataFrame]:
    """For each spec, replicates by tasks: over `tasks` where it has any of them, else over its own."""
    tables = {}
    for spec, own in scores.groupby("spec"):
        table = by_task(own, "replicate")
        common = table.loc[:, table.columns.isin(tasks)]
        if not table.empty:
            tables[str(spec)] = table if common.empty else common
    return tables


def spec_means(board: Scoreboard, tasks: pd.Index) -> dict[str, Mean]:
    """Each spec's mean over these tasks, if it has them all. The specs of one activation share variance."""
    means: dict[str, Mean] = {}
    for _, own in board.learned.groupby("activation"):
        tables = {
            spec: table for spec, table in seed_tables(own, tasks).items() if tasks.isin(table.columns).all()
        }
        means |= shrunk_means({spec: table.mean(axis="columns").to_numpy() for spec, table in tables.items()})
    return means


def _scratch_mean(board: Scoreboard, scores: np.ndarray) -> Mean:
    """In the maze, a seed of Scratch carries nothing that it has learned from one goal to the next."""
    in_maze = board.runs["experiment"].iloc[0] == MAZE
    return Mean.of_independent(scores) if in_maze else Mean.of(scores.mean(axis=1))


def summarise_specs(board: Scoreboard) -> pd.DataFrame:
    """One row per spec and baseline, best first."""
    tables, means = seed_tables(board.scores, board.shared.columns), spec_means(board, board.shared.columns)
    labels = board.scores.groupby("spec")[["kind", "learned", "activation"]].first().to_dict("index")
    rows = []
    for spec, table in tables.items():
        row = {"spec": spec, **labels[spec], "seeds": len(table), "goals": table.shape[1]}
        mean = means.get(spec, Mean.of(table.mean(axis="columns").to_numpy()))
        row |= spread_out("mean", mean.estimate)
        row |= spread_out("iqm", interquartile_mean(table.to_numpy()))
        row |= {end: table.mean()[table.columns.isin(tasks)].mean() for end, tasks in board.reach.items()}
        rows.append(row)
    return _best_first(rows, "mean")


def _tested(difference: Estimate) -> dict[str, float]:
    return spread_out("difference", difference) | {"p_value": difference.p, "p_holm": difference.p}


def _corrected(rows: list[dict]) -> pd.DataFrame:
    table = _best_first(rows, "difference")
    return table.assign(p_holm=holm(table["p_holm"])) if rows else table


def against_scratch(board: Scoreboard) -> pd.DataFrame:
    """Each spec beside its Scratch, on the tasks that both have."""
    runs = board.scores[board.scores["kind"] == "scratch"]
    scratch = {spec: by_task(own, "replicate") for spec, own in runs.groupby("spec")}
    means_on = cache(lambda *tasks: spec_means(board, pd.Index(tasks)))
    rows = []
    for (spec, rival), own in board.learned.groupby(["spec", "rival"]):
        pair = by_task(own, "replicate").align(scratch[rival], join="inner", axis="columns")
        ours, theirs = (table.to_numpy() for table in pair)
        if not ours.size:
            continue
        mean = means_on(*pair[0].columns).get(spec, Mean.of(ours.mean(axis=1)))
        rows.append(
            {
                "spec": spec,
                "against": rival,
                "goals": ours.shape[1],
                "ratio": float(ratio_to_scratch(ours.mean(), theirs.mean())),
                **_tested(mean.minus(_scratch_mean(board, theirs))),
                "probability_of_beating": probability_of_beating(ours, theirs),
                "share_of_goals": np.mean(ours.mean(axis=0) > theirs.mean(axis=0)),
            }
        )
    return _corrected(rows)


def planned_differences(board: Scoreboard, compared: Sequence[str] = ()) -> pd.DataFrame:
    """Each of `compared` against the first, or else each spec against its activation with no auxiliary loss.

    These pairs were not picked by their scores, so the correction is for them alone.
    """
    means = spec_means(board, board.shared.columns) if board.shared.size else {}
    asked = [spec for spec in compared if spec in means]
    if len(asked) > 1:
        pairs = [(spec, asked[0]) for spec in asked[1:]]
    else:
        activations = board.learned.groupby("spec")["activation"].first()
        pairs = [(str(spec), f"{activation}-none") for spec, activation in activations.items()]
    return _corrected(
        [
            {"spec": spec, "against": rival, **_tested(means[spec].minus(means[rival]))}
            for spec, rival in pairs
            if spec != rival and spec in means and rival in means
        ]
    )


def behind(means: Mapping[str, Mean], best: str) -> list[str]:
    """The specs that score less than `best` beyond chance.

    The best was picked after seeing the scores, so the correction is for every pair, not just its own.
    """
    n_pairs = len(means) * (len(means) - 1) / 2
    return [spec for spec in means if means[best].minus(means[spec]).p * n_pairs < ALPHA]


def contenders(means: Mapping[str, Mean]) -> list[str]:
    """Specs among which the truly best lies, with 95% confidence.

    The truly best is dropped only if one of its own comparisons errs, so the correction is for those alone.
    """
    leader = means[max(means, key=lambda spec: means[spec].value)]
    return [spec for spec in means if not leader.minus(means[spec]).p * (len(means) - 1) < ALPHA]


def clearly_worse(board: Scoreboard, best: str) -> list[str]:
    return behind(spec_means(board, board.shared.columns), best)


def step_size_choices(board: Scoreboard) -> pd.DataFrame:
    """Each swept spec's score at the best step sizes, and at those that its other seeds would choose."""
    runs = board.runs.filter(["spec", "name", "series", "seed", "task", "step_size", "score"]).dropna(
        subset="score"
    )
    runs = runs.assign(replicate=replicates(runs))
    swept = runs.groupby(["spec", "task"])["step_size"].transform("nunique") > 1
    rows = []
    for spec, own in runs[swept].groupby("spec"):
        table = own.groupby(["task", "step_size", "replicate"])["score"].mean().unstack()
        finished = table.count(axis="columns")
        # As for the scores, only the step sizes that the most seeds finished compete.
        table = table[finished == finished.groupby("task").transform("max")]
        merit = table.mean(axis="columns")
        winners = merit.groupby("task").idxmax()
        # On easy goals several step sizes score alike, and then the grid is wide enough.
        outright = (merit == merit.groupby("task").transform("max")).groupby("task").sum() == 1
        sizes = pd.Series([size for _, size in winners], index=winners.index)
        grid = own.groupby("task")["step_size"]
        rows.append(
            {
                "spec": spec,
                "goals": len(winners),
                "chosen_on_same_seeds": table.loc[list(winners)].mean(axis=None),
                "chosen_on_other_seeds": _chosen_on_other_seeds(table),
                "commonest_step_size": sizes.mode().iloc[0],
                "share_at_grid_edge": (outright & ((sizes == grid.min()) | (sizes == grid.max()))).mean(),
            }
        )
    return _best_first(rows, "chosen_on_same_seeds")


def _chosen_on_other_seeds(table: pd.DataFrame) -> float:
    """`table` is (task, step size) by replicates."""
    held_out = []
    for replicate in table:
        others = table.drop(columns=replicate).mean(axis="columns").dropna()
        held_out += table.loc[list(others.groupby("task").idxmax()), replicate].tolist()
    return float(pd.Series(held_out, dtype=float).mean())


def compare_protocols(board: Scoreboard) -> pd.DataFrame:
    """For a spec that ran under several protocols, its score under each, on the goals common to them."""
    runs = board.all_runs
    firsts = runs.loc[runs["score"].notna(), "protocol"].dropna().drop_duplicates()
    settings = runs.loc[firsts.index].set_index("protocol")
    if len(settings) < 2:
        return pd.DataFrame()
    settings = settings.reindex(columns=["head", "adapter", "steps"]).astype({"steps": int})
    settings = settings.sort_values(list(settings))
    scores = pd.concat(
        replicate_scores(with_baselines(runs, name)).assign(protocol=name) for name in settings.index
    )
    rows = []
    for (spec, activation), own in scores[scores["learned"]].groupby(["spec", "activation"]):
        parts = dict(iter(own.groupby("protocol", sort=False)))
        tables = {name: by_task(part, "replicate") for name, part in parts.items()}
        tasks = sorted(set.intersection(*(set(table) for table in tables.values())))
        if len(tables) < 2 or not tasks:
            continue
        for name, table in tables.items():
            row = {"spec": spec, "activation": activation, **settings.loc[name]}
            row |= {"seeds": len(table), "goals": len(tasks)}
            row |= spread_out("mean", mean_interval(table[tasks].mean(axis="columns").to_numpy()))
            scratch = parts[name].groupby("task")["scratch"].mean()[tasks].mean(skipna=False)
            rows.append(row | {"scratch": scratch, "protocol": name})
    return pd.DataFrame(rows)


def _best_first(rows: list[dict], column: str) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return table.sort_values(column, ascending=False, kind="stable", ignore_index=True) if rows else table


def on_more_goals(board: Scoreboard) -> pd.DataFrame:
    """How well the shared goals stand for the rest, by the representations that ran on both."""
    shared = board.shared.shape[1]
    scores = board.learned.groupby(["name", "task"])["score"].mean().groupby("name")
    table = scores.agg(goals="size", mean="mean", sd="std").query(f"goals > {shared} > 0")
    deviation = table.pop("sd") * np.sqrt((table["goals"] - shared) / (table["goals"] * shared))
    return table.assign(
        shared_goals=shared,
        shared_mean=board.shared.mean(axis="columns").reindex(table.index),
        sd_of_shared_mean=deviation,
    ).reset_index()
