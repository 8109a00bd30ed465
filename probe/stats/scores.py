"""From transfer runs (the rows of transfer.csv) to one score per representation."""

from typing import NamedTuple

import pandas as pd

GOAL = ["row", "col"]


class Protocol(NamedTuple):
    """Runs that differ in any of these are never averaged together."""

    head: str
    encoder: str
    steps: int


def main_protocol(runs: pd.DataFrame) -> Protocol | None:
    """The protocol with the most representations × steps, so not a quick trial."""
    if runs.empty:
        return None
    scored = runs[(runs["kind"] == "representation") & runs["auc"].notna()]
    covered = scored.groupby(list(Protocol._fields))["name"].nunique()
    counts = {Protocol(head, encoder, int(steps)): n for (head, encoder, steps), n in covered.items()}
    return max(
        counts,
        key=lambda p: (counts[p] * p.steps, p.encoder == "frozen", p.head == "nonlinear", p.steps),
        default=None,
    )


def under(runs: pd.DataFrame, protocol: Protocol) -> pd.DataFrame:
    """The runs of one protocol, with the baselines that share its head and length."""
    is_baseline = runs["kind"] != "representation"
    comparable = (runs["head"] == protocol.head) & (runs["steps"] == protocol.steps)
    return runs[comparable & (is_baseline | (runs["encoder"] == protocol.encoder))]


def at_best_step_size(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one protocol's runs, those at the step size that is best for their spec and goal.

    Only step sizes that equally many of the spec's representations finished compete on `auc`, so that one
    lucky seed cannot carry a step size at which the others failed or were never run.
    """
    scored = runs[runs["auc"].notna()]
    setting = ["spec", *GOAL, "step_size"]
    per_name = scored.groupby([*setting, "name"])["auc"].mean()
    merit = per_name.groupby(setting).agg(["size", "mean"])
    merit = merit.sort_values(["size", "mean"], ascending=False, kind="stable")
    place = pd.Series(range(len(merit)), index=merit.index, name="place")
    places = scored[setting].join(place, on=setting)["place"]
    return scored[places == places.groupby([scored[key] for key in ["name", *GOAL]]).transform("min")]


def goal_scores(runs: pd.DataFrame, value: str = "auc") -> pd.DataFrame:
    """Names by goals: `value` at the best step size, averaged over run seeds. For one protocol's runs."""
    return at_best_step_size(runs).groupby(["name", *GOAL])[value].mean().unstack(GOAL)


def transfer_scores(runs: pd.DataFrame) -> pd.Series:
    """Each representation's mean `auc` over the goals that all share; NaN if they share none."""
    protocol = main_protocol(runs)
    if protocol is None:
        return pd.Series(dtype=float, name="auc")
    table = goal_scores(under(runs[runs["kind"] == "representation"], protocol))
    return table.dropna(axis="columns").mean(axis="columns").astype(float).rename("auc")


def scratch_auc(runs: pd.DataFrame) -> pd.Series:
    """For each run, Scratch's mean `auc` for the same activation, goal, head and length, or NaN.

    Scratch is taken at its best step size. Input, and someone else's encoder, are set against `relu`.
    """
    reference = pd.Series(float("nan"), index=runs.index)
    if runs.empty:
        return reference
    runs = runs.assign(activation=runs["activation"].astype(object).fillna("relu"))
    task = ["activation", *GOAL, "head", "steps"]
    scratch = runs[(runs["kind"] == "scratch") & runs["auc"].notna()].dropna(subset=task)
    if scratch.empty:
        return reference
    best = pd.concat(at_best_step_size(part) for _, part in scratch.groupby(["head", "steps"]))
    return runs[task].join(best.groupby(task)["auc"].mean(), on=task)["auc"].astype(float)


def relative_to_scratch(runs: pd.DataFrame) -> pd.Series:
    """Each run's `auc` over `scratch_auc`; NaN where Scratch was not run, or scored 0."""
    reference = scratch_auc(runs)
    return (runs.get("auc", reference).astype(float) / reference.where(reference > 0)).rename(
        "relative_to_scratch"
    )
