"""What a score, a baseline, and near and far mean. Runs have the columns that `store.run_tables` lists."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

# What a baseline shares with the runs that are set against it.
SHARED_WITH_BASELINE = ["experiment", "setup", "steps"]
_TIE_BREAKS = {"steps": "max", "frozen": "max", "nonlinear": "max"}


def ranked_protocols(runs: pd.DataFrame) -> list[str]:
    """The protocols that have scores, the main one first.

    That is the one which the most encoders ran in full: from the nearest to the farthest task that they ran
    at all, which an interrupted command does not reach. Next the longer comes first, so not a quick trial.
    """
    merit = _merit(runs).groupby("protocol").agg({"in_full": "sum", "tasks": "sum", **_TIE_BREAKS})
    return list(_best_first(merit).index)


def _merit(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each name and protocol."""
    scored = runs.reindex(
        columns=["experiment", "name", "protocol", "task", "rank", "steps", "adapter", "head"]
    )
    scored = scored[runs["protocol"].notna() & runs["score"].notna()].fillna({"rank": 0})
    merit = scored.groupby(["experiment", "name", "protocol"], as_index=False).agg(
        nearest=("rank", "min"),
        farthest=("rank", "max"),
        tasks=("task", "nunique"),
        **{name: (name, "first") for name in ("steps", "adapter", "head")},
    )
    ever = merit.groupby(["experiment", "name"])
    ends = ever["nearest"].transform("min"), ever["farthest"].transform("max")
    return merit.assign(
        in_full=(merit["nearest"] == ends[0]) & (merit["farthest"] == ends[1]),
        frozen=merit["adapter"] == "frozen",
        nonlinear=merit["head"] == "nonlinear",
    )


def _best_first(merit: pd.DataFrame) -> pd.DataFrame:
    """Of protocols that nobody ran in full, the one with more scores comes first."""
    merit = merit.assign(tasks=merit["tasks"].where(merit["in_full"] == 0, 0))
    return merit.sort_values(["in_full", "tasks", *_TIE_BREAKS], ascending=False, kind="stable")


def with_baselines(runs: pd.DataFrame, protocol: str | None) -> pd.DataFrame:
    """The runs of one protocol, and the baselines that can be set against them."""
    own = runs["protocol"] == protocol
    if not own.any():
        return runs.iloc[:0]
    first = runs.iloc[int(own.to_numpy().argmax())]
    baselines = runs["protocol"].isna()
    for name in SHARED_WITH_BASELINE:
        baselines &= runs[name] == first[name]
    return runs[own | baselines]


def at_best_step_size(runs: pd.DataFrame, among: str = "spec") -> pd.DataFrame:
    """Of one protocol's runs, those at the step size that is best for their task and their value of `among`.

    Only step sizes that equally many names finished compete on the score, so that one lucky seed cannot carry
    a step size at which the others failed or were never run.
    """
    kept = runs["score"].notna().to_numpy(copy=True)
    scored = runs.loc[kept, [among, "name", "task", "step_size", "score"]]
    setting = scored.groupby([among, "task", "step_size"], dropna=False).ngroup()
    per_name = scored["score"].groupby([setting, scored["name"]]).mean()
    merit = per_name.groupby(level=0).agg(["size", "mean"])
    merit = merit.sort_values(["size", "mean"], ascending=False, kind="stable")
    places = setting.map(pd.Series(range(len(merit)), index=merit.index))
    kept[kept] = places == places.groupby([scored["name"], scored["task"]]).transform("min")
    return runs[kept]


def own_scores(runs: pd.DataFrame, study_names: Collection[str] = ()) -> pd.Series:
    """The score that is stored with each encoder, by name. No other encoder's runs can change it.

    It is the mean over the encoder's own tasks, under its own main protocol, at its best step size for each.
    `study_names` are the agents of a study. As in the thesis, those of one spec choose each step size
    together, and are scored on the tasks that they share.
    """
    chosen = _best_first(_merit(runs)).drop_duplicates("name").set_index("name")["protocol"]
    runs = runs[runs["protocol"].notna() & (runs["protocol"] == runs["name"].map(chosen))]
    alone = runs["name"].where(~runs["name"].isin(study_names))
    pool = runs.assign(alone=alone).groupby(["spec", "protocol", "alone"], dropna=False).ngroup()
    best = at_best_step_size(runs.assign(pool=pool), among="pool")
    cells = best.groupby(["pool", "name", "task"], as_index=False)["score"].mean()
    members = cells.groupby("pool")["name"].transform("nunique")
    shared = cells.groupby(["pool", "task"])["name"].transform("size") == members
    counted = shared | ~shared.groupby(cells["pool"]).transform("any")
    return cells[counted].groupby("name")["score"].mean().astype(float)


def scratch_scores(runs: pd.DataFrame) -> pd.Series:
    """For each run, Scratch's mean score with the same task, architecture, setup and length, or NaN.

    Scratch is taken at its best step size.
    """
    scratch = runs[(runs["kind"] == "scratch") & runs["score"].notna()]
    if scratch.empty:
        return pd.Series(np.nan, index=runs.index)
    keys = [*SHARED_WITH_BASELINE, "task", "architecture"]
    best = pd.concat(at_best_step_size(part) for _, part in scratch.groupby(SHARED_WITH_BASELINE))
    return runs[keys].join(best.groupby(keys)["score"].mean(), on=keys)["score"].astype(float)


def ratio_to_scratch(score: Any, scratch: Any) -> Any:
    """Of two numbers, or two aligned columns. It is NaN unless Scratch scored above 0."""
    return score / np.where(scratch > 0, scratch, np.nan)


def relative_to_scratch(runs: pd.DataFrame) -> pd.Series:
    """Each run's own ratio to Scratch."""
    return ratio_to_scratch(runs["score"].astype(float), scratch_scores(runs))


def mean_ratio_to_scratch(rows: pd.DataFrame, by: list[str]) -> pd.Series:
    """For each group of `rows`, its mean `score` over its mean `scratch`, on the rows that have both.

    A mean of ratios would be ruled by the tasks on which Scratch barely learns.
    """
    means = rows.dropna(subset=["score", "scratch"]).groupby(by)[["score", "scratch"]].mean()
    return ratio_to_scratch(means["score"], means["scratch"])


def near_and_far(ranks: Iterable[float]) -> dict[str, list[float]]:
    """The first and the last third of these ranks."""
    ordered = sorted(set(ranks))
    size = max(len(ordered) // 3, 1)
    return {"near": ordered[:size], "far": ordered[max(len(ordered) - size, size) :]}


def returns_in_tests(runs: pd.DataFrame) -> pd.DataFrame:
    """Runs by the test tasks that any of them took, under their IDs as a table's headers have them."""
    tests = runs.filter(regex="^test:").dropna(axis="columns", how="all")
    return tests.rename(columns=lambda name: name.removeprefix("test:")).astype(float)


def score_limits(runs: pd.DataFrame) -> tuple[float, float]:
    """The ends of the scale: the highest possible score if that is known, and 0 if no run was beyond it."""
    scores = runs.filter(["score", "train_score"]).astype(float)
    lowest, highest, ceiling = (
        scores.min(axis=None),
        scores.max(axis=None),
        runs["ceiling"].fillna(np.inf).max(),
    )
    return 0 if lowest >= 0 else -np.inf, 0 if highest <= 0 else ceiling
