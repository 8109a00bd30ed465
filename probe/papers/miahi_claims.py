"""What Miahi (2022) claims, each with its section, and the bounds and estimates that test the claims.

Goals are fixed, and seeds or specs are the sample.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from probe.stats.intervals import Estimate, jackknife_interval, mean_interval, welch_interval
from probe.stats.scoreboard import by_task

CLAIMS = [
    "Most ReLU representations transfer well only to similar goals (7).",
    "On ReLU, only ATC and VF5 transfer well to near and far goals (7).",
    "ATC does much worse without augmentation (7).",
    "Augmentation alone improves transfer (7).",
    "FTA improves transfer (7).",
    "With a linear head, no representation beats Scratch (7).",
    "Scratch scores 7.63 on ReLU (Figure 5.1).",
    "Scratch scores 8.49 on FTA (Figure 5.1).",
    "Middling values of a property do best (5.2, 7).",
    "Diversity and complexity reduction correlate strongly (B.2.4).",
    "Properties have settled by the early save (5.2.1).",
    "The Laplacian is the worst loss on ReLU (5.1.2).",
    "A small γ improves it (5.1.2).",
    "DA+O lifts ReLU (6.1).",
    "CR+O helps ReLU (6.2).",
    "CR+O harms FTA (6.2).",
    "CR+O harms the wide ReLU (6.2).",
]
# The thesis draws no conclusion about the sixth, non-interference.
PROPERTIES = ["complexity_reduction", "dynamics_awareness", "diversity", "orthogonality", "sparsity"]
SAME_SCORE, STRONG_CORRELATION, SETTLED = 0.5, 0.5, 0.1


def lead(first: pd.DataFrame, second: pd.DataFrame, tasks: Collection[str] | None = None) -> Estimate:
    """How far one spec's scores are above another's, on the goals that both have among `tasks`."""
    ours, theirs = by_task(first, "replicate").align(by_task(second, "replicate"), "inner", axis="columns")
    kept = [task for task in ours if tasks is None or task in tasks]
    if not kept:
        return Estimate()
    one, other = (table[kept].mean(axis=1) for table in (ours, theirs))
    parts = [(seeds.var() / len(seeds), len(seeds) - 1.0) for seeds in (one, other)]
    return welch_interval(float(one.mean() - other.mean()), parts)


def share_good_only_nearby(
    specs: Sequence[pd.DataFrame], scratch: pd.DataFrame, near: Collection[str], far: Collection[str]
) -> Estimate:
    """The share of representations above Scratch's mean on near goals and below it on far ones.

    The specs are fixed. That their chances differ only makes the binomial interval cautious.
    """
    usual = scratch.groupby("task")["score"].mean()
    outcomes: list[bool] = []
    for scores in specs:
        margins = (by_task(scores, "replicate") - usual).dropna(axis="columns")
        nearby, distant = (margins.loc[:, margins.columns.isin(tasks)].mean(axis=1) for tasks in (near, far))
        outcomes += list(((nearby > 0) & (distant < 0))[nearby.notna() & distant.notna()])
    if not outcomes:
        return Estimate()
    share = binomtest(sum(outcomes), len(outcomes))
    return Estimate(share.statistic, *share.proportion_ci())


def leads_of_middle_third(table: pd.DataFrame, name: str) -> list[Estimate]:
    """The score of a property's middle third, less that of its lowest and of its highest third.

    Thirds and scores are taken within each activation, which would otherwise decide both.
    """
    table = table.dropna(subset=[name, "auc"])
    by_activation = table.groupby("activation")
    place = (by_activation[name].rank() - 0.5) / by_activation[name].transform("size")
    third = (3 * place).astype(int).to_numpy()
    scores = (table["auc"] - by_activation["auc"].transform("mean")).to_numpy()

    def lead_over(outer: int) -> Estimate:
        def gap(keep: np.ndarray) -> float:
            means = pd.Series(scores[keep]).groupby(third[keep]).mean().reindex([1, outer])
            return float(means.iloc[0] - means.iloc[1])

        return jackknife_interval(gap, table["spec"].to_numpy())

    return [lead_over(0), lead_over(2)]


def drift_after_save(
    training: pd.DataFrame, table: pd.DataFrame, name: str, population: pd.DataFrame
) -> Estimate:
    """How far a property moves from the save to the end, as a share of its spread over the `population`.

    That runs from the 10th to the 90th percentile, since one outlier would make any change look small.
    Only agents that trained on for at least as long again count.
    """
    last = training.sort_values("step").groupby("name").last().reindex(table["name"])
    saved = table.set_index("name")
    moved = (last[name] - saved[name]).abs()[last["step"] >= 2 * saved["saved_at"]].dropna()
    drift = mean_interval(
        moved.to_numpy() / (population[name].quantile(0.9) - population[name].quantile(0.1))
    )
    return drift._replace(low=float(np.maximum(drift.low, 0)))
