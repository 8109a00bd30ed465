"""The tables of the report on Rainbow runs."""

from itertools import combinations
from typing import Any

import pandas as pd

from probe.metrics import ALL_PROPERTIES
from probe.report.tables import Table
from probe.stats.games import (
    ESTIMATES,
    Comparison,
    Games,
    above_random,
    final_points,
    mean_score,
    random_score,
)
from probe.stats.intervals import spread_out
from probe.tasks.names import short_name

SLUGS = ["games-scratch", "games-children", "games-asymmetry", "games-cuts", "games-paper"]


def scratch_groups(games: Games) -> list[pd.DataFrame]:
    return [runs for _, runs in games.scratch.groupby(["env", "setup", "steps"])]


def final_score(runs: pd.DataFrame) -> dict[str, float]:
    return spread_out("final", mean_score(runs, final_points(len(runs["curve"].iloc[0]))))


def _scratch_row(runs: pd.DataFrame) -> dict[str, Any]:
    run = runs.iloc[0]
    scores = final_score(runs) | spread_out("random", random_score(runs))
    size = {"spec": run["spec"], "env": run["env"], "steps": run["steps"], "seeds": len(runs)}
    return size | scores | spread_out("above_random", above_random(runs))


def _child_row(runs: pd.DataFrame, comparison: Comparison | None) -> dict[str, Any]:
    run = runs.iloc[0]
    row = {"parent": run["family"], "target": short_name(run["env"]), "treatment": run["treatment"]}
    row |= {"steps": run["steps"], "seeds": len(runs)} | final_score(runs)
    for name in ESTIMATES if comparison else ():
        row |= spread_out(name, getattr(comparison, name))
    return row | (comparison.savings() if comparison else {})


def reversed_pairs(games: Games) -> list[tuple[Comparison, Comparison]]:
    """From one game to another and back, under one treatment."""
    alike: dict[object, list[Comparison]] = {}
    for one in games.comparisons:
        run = one.runs.iloc[0]
        ends = frozenset([run["source"], run["env"]])
        alike.setdefault((ends, run["treatment"], run["setup"], run["steps"]), []).append(one)
    pairs = (pair for some in alike.values() for pair in combinations(some, 2))
    return [(there, back) for there, back in pairs if there.runs["env"].iloc[0] != back.runs["env"].iloc[0]]


def is_asymmetric(there: Comparison, back: Comparison) -> bool:
    """Help one way and harm the other needs no common scale."""
    return any(
        one.effect.low > 0 > other.effect.high or one.relative_gain.low > other.relative_gain.high
        for one, other in ((there, back), (back, there))
    )


def _pair_row(there: Comparison, back: Comparison) -> dict[str, Any]:
    run = there.runs.iloc[0]
    row = {
        "first": short_name(run["source"]),
        "second": short_name(run["env"]),
        "treatment": run["treatment"],
    }
    for way, one in (("there", there), ("back", back)):
        row |= spread_out(f"ratio_{way}", one.auc_ratio) | spread_out(f"gain_{way}", one.relative_gain)
    return row | {"asymmetric": "yes" if is_asymmetric(there, back) else "not clearly"}


def _cuts(games: Games) -> pd.DataFrame:
    if games.children.empty:
        return pd.DataFrame()
    names = [name for name in ALL_PROPERTIES if name in games.children]
    cuts = games.children.drop_duplicates(["parent", "env", "layer"])
    return cuts[["parent", "env", "layer", *names]].sort_values(["parent", "env", "layer"])


def games_tables(games: Games) -> list[Table]:
    tables = [
        Table(
            "games-scratch",
            "From scratch",
            "The final score is the mean of the last fifth of the evaluations.",
            pd.DataFrame(map(_scratch_row, scratch_groups(games))),
        ),
        Table(
            "games-children",
            "Children",
            "Jump-start and final gain are differences from Scratch, just after learning starts and over "
            "the child's last fifth. steps_to_baseline is when the child reached the level at which "
            "Scratch's whole run ends, if that is clearly above random. samples_saved sets that against "
            "Scratch's own steps to it.",
            pd.DataFrame([_child_row(runs, games.compare(runs)) for runs in games.conditions]),
        ),
        Table(
            "games-asymmetry",
            "There and back",
            "AUC ratios and relative gains, from the first game to the second and back. A pair is asymmetric "
            "if one way clearly helps and the other clearly harms, or if the gains' intervals do not meet.",
            pd.DataFrame([_pair_row(*pair) for pair in reversed_pairs(games)]),
        ),
        Table(
            "games-cuts",
            "Properties at the cut",
            "Of each parent's last transplanted layer, on a random policy's transitions in the target.",
            _cuts(games),
        ),
    ]
    return [table for table in tables if len(table.data)]
