"""`probe.population`."""

from pathlib import Path

import pandas as pd

from probe.api.arguments import File
from probe.encoders.stored_agents import ARCHIVE, FOLDER, read_agents
from probe.errors import ProbeError
from probe.stats.scoreboard import is_even_draw
from probe.store.containers import reading
from probe.store.results_reader import read_tables


def _is_whole(runs: pd.DataFrame, steps: float, n_goals: int) -> bool:
    """Whether one agent's runs, sorted by rank, are its own draw of goals under one protocol."""
    if len(runs) == 1 or not is_even_draw(runs["rank"].to_numpy(), n_goals):
        return False
    return runs["step_size"].nunique() == 1 and bool((runs["steps"] == steps).all())


def population(folder: File = FOLDER, *, collapsed: bool = False) -> pd.DataFrame:
    """The published maze agents with their transfer scores, for testing a new property without any run.

    Args:
        folder: `analysis/claims` in a clone of probe. It is too large to be installed with the package.
        collapsed: Whether to include the agents that have the same features in every state. They all
            score about 1, so any property that merely notices them would seem to predict transfer.

    Returns:
        A row for each agent that was transferred with the usual head. It has `name`, `spec`, `activation`,
        `seed`, whether it `converged` on its training task, and the score `auc`. `features` is an array
        (173, d) and `q_values` one of (173, 4), with the maze's free cells in reading order.
        `probe.correlate` takes the table once it has your own column.
    """
    path = Path(folder, ARCHIVE)
    if not path.is_file():
        raise ProbeError(f"There is no {path}. Name the folder {FOLDER.as_posix()} in a clone of probe.")
    with reading(path):
        agents = read_agents(path.parent)
    tables, rows = read_tables(Path(folder)), []
    runs = tables.runs[(tables.runs["head"] == "nonlinear") & (tables.runs["kind"] == "representation")]
    is_unfinished = bool(tables.summary.get("unfinished"))
    steps = runs["steps"].mode().max()
    for name, own in runs.sort_values("rank").groupby("name"):
        if name not in agents or not _is_whole(own, steps, len(tables.goals)):
            if is_unfinished:
                continue
            raise ProbeError(f"{folder} has runs of {name} that its study did not plan. Restore the folder.")
        record, features, q_values = agents[str(name)]
        if not collapsed and (features == features[0]).all():
            continue
        labels = {"name": name, "spec": record["family"], "activation": record["spec"]["activation"]}
        labels |= {"seed": record["seed"], "converged": record["converged"]}
        score = own["score"].fillna(0).mean()  # a run that diverged scores 0
        rows.append(labels | {"auc": score, "features": features, "q_values": q_values})
    return pd.DataFrame(rows)
