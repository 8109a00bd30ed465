"""Specs against each other and against Scratch. Seeds are the sample; the goals are fixed."""

from math import nan

import numpy as np
import pandas as pd
from scipy import stats

from probe.stats.intervals import (
    ALPHA,
    Estimate,
    difference_interval,
    holm,
    jackknife_interval,
    mean_interval,
    spread_out,
)
from probe.stats.scores import Protocol, under
from probe.stats.study import Study, by_goal, replicate_scores


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of all scores (seeds, goals), with a jackknife interval over seeds."""
    return jackknife_interval(
        lambda keep: float(stats.trim_mean(scores[keep].ravel(), 0.25)), np.arange(len(scores))
    )


def probability_of_beating(scores: np.ndarray, rival: np.ndarray) -> float:
    """How often one seed outscores a rival's seed on the same goal. A tie counts half."""
    return float(np.sign(scores[:, None] - rival[None]).mean() + 1) / 2


def seed_tables(scores: pd.DataFrame, ranks: pd.Index) -> dict[str, pd.DataFrame]:
    """For each spec, replicates by ranks: over `ranks` where it has any of them, else over its own goals."""
    tables = {}
    for spec, own in scores.groupby("spec"):
        table = by_goal(own, "replicate")
        common = table.loc[:, table.columns.isin(ranks)]
        if not table.empty:
            tables[str(spec)] = table if common.empty else common
    return tables


def summarise_specs(study: Study) -> pd.DataFrame:
    """One row per spec and baseline, best first."""
    tables = seed_tables(study.scores, study.shared.columns)
    labels = study.scores.groupby("spec")[["kind", "activation"]].first().to_dict("index")
    rows = []
    for spec, table in tables.items():
        row = {"spec": spec, **labels[spec], "seeds": len(table), "goals": table.shape[1]}
        row |= spread_out("mean", mean_interval(table.mean(axis="columns").to_numpy()))
        row |= spread_out("iqm", interquartile_mean(table.to_numpy()))
        row |= {name: table.mean()[table.columns.isin(ranks)].mean() for name, ranks in study.reach.items()}
        rows.append(row)
    return _best_first(rows, "mean")


def against_scratch(study: Study) -> pd.DataFrame:
    """Each spec beside its Scratch, on the goals that both have."""
    runs = study.scores[study.scores["kind"] == "scratch"]
    scratch = {spec: by_goal(own, "replicate") for spec, own in runs.groupby("spec")}
    rows = []
    for (spec, activation), own in study.learned.groupby(["spec", "activation"]):
        if (rival := study.rivals.get(activation)) is None:
            continue
        pair = by_goal(own, "replicate").align(scratch[rival], join="inner", axis="columns")
        ours, theirs = (table.to_numpy() for table in pair)
        if not ours.size:
            continue
        difference = difference_interval(ours.mean(axis=1), theirs.mean(axis=1))
        rows.append(
            {
                "spec": spec,
                "against": rival,
                "goals": ours.shape[1],
                "ratio": ours.mean() / theirs.mean() if theirs.mean() > 0 else nan,
                **spread_out("difference", difference),
                "p_holm": difference.p,
                "probability_of_beating": probability_of_beating(ours, theirs),
                "share_of_goals": np.mean(ours.mean(axis=0) > theirs.mean(axis=0)),
            }
        )
    table = _best_first(rows, "difference")
    return table.assign(p_holm=holm(table["p_holm"])) if rows else table


def clearly_below(study: Study, best: str) -> list[str]:
    """The specs that score less than `best` beyond chance.

    The best was picked after seeing the scores, so the correction is for every pair, not just its own.
    """
    means = {
        spec: table.mean(axis="columns").to_numpy()
        for spec, table in seed_tables(study.learned, study.shared.columns).items()
    }
    n_pairs = len(means) * (len(means) - 1) / 2
    return [spec for spec in means if difference_interval(means[best], means[spec]).p * n_pairs < ALPHA]


def step_size_choices(study: Study) -> pd.DataFrame:
    """Each swept spec's score at the best step sizes, and at those that its other seeds would choose."""
    runs = study.runs[study.runs["auc"].notna()]
    swept = runs.groupby(["spec", "rank"])["step_size"].transform("nunique") > 1
    rows = []
    for spec, own in runs[swept].groupby("spec"):
        table = own.groupby(["rank", "step_size", "replicate"])["auc"].mean().unstack()
        finished = table.count(axis="columns")
        # As for the scores, only the step sizes that the most seeds finished compete.
        table = table[finished == finished.groupby("rank").transform("max")]
        merit = table.mean(axis="columns")
        winners = merit.groupby("rank").idxmax()
        # On easy goals several step sizes score alike, and then the grid is wide enough.
        outright = (merit == merit.groupby("rank").transform("max")).groupby("rank").sum() == 1
        sizes = pd.Series([size for _, size in winners], index=winners.index)
        grid = own.groupby("rank")["step_size"]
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
    """`table` is (rank, step size) by replicates."""
    held_out = []
    for replicate in table:
        others = table.drop(columns=replicate).mean(axis="columns").dropna()
        held_out += table.loc[list(others.groupby("rank").idxmax()), replicate].tolist()
    return float(pd.Series(held_out, dtype=float).mean())


def compare_protocols(study: Study) -> pd.DataFrame:
    """For a spec that ran under several protocols, its score under each, on the goals common to them."""
    runs = study.labelled_runs[study.labelled_runs["auc"].notna()]
    keys = list(Protocol._fields)
    protocols = [
        Protocol(*row) for row in runs.loc[runs["kind"] == "representation", keys].drop_duplicates().values
    ]
    if len(protocols) < 2:
        return pd.DataFrame()
    scores = pd.concat(replicate_scores(under(runs, p)).assign(**p._asdict()) for p in protocols)
    scratch = scores[scores["kind"] == "scratch"].groupby([*keys, "activation", "rank"])["auc"].mean()
    rows = []
    for (spec, activation), own in scores[scores["kind"] == "representation"].groupby(["spec", "activation"]):
        tables = {key: by_goal(part, "replicate") for key, part in own.groupby(keys)}
        ranks = sorted(set.intersection(*(set(table) for table in tables.values())))
        if len(tables) < 2 or not ranks:
            continue
        for (head, encoder, steps), table in tables.items():
            reference = scratch.reindex([(head, encoder, steps, activation, rank) for rank in ranks])
            row = {
                "spec": spec,
                "activation": activation,
                "head": head,
                "encoder": encoder,
                "steps": int(steps),
            }
            row |= {"seeds": len(table), "goals": len(ranks)}
            row |= spread_out("mean", mean_interval(table[ranks].mean(axis="columns").to_numpy()))
            rows.append(row | {"scratch": reference.mean(skipna=False)})
    return pd.DataFrame(rows)


def _best_first(rows: list[dict], column: str) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return table.sort_values(column, ascending=False, kind="stable", ignore_index=True) if rows else table


def on_more_goals(study: Study) -> pd.DataFrame:
    """How well the shared goals stand for the rest, by the representations that ran on both."""
    shared = study.shared.shape[1]
    scores = study.learned.groupby(["name", "rank"])["auc"].mean().groupby("name")
    table = scores.agg(goals="size", mean="mean", sd="std").query(f"goals > {shared} > 0")
    deviation = table.pop("sd") * np.sqrt((table["goals"] - shared) / (table["goals"] * shared))
    return table.assign(
        shared_goals=shared,
        shared_mean=study.shared.mean(axis="columns").reindex(table.index),
        sd_of_shared_mean=deviation,
    ).reset_index()
