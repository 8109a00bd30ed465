"""`probe.population`."""

from pathlib import Path

import pandas as pd

from probe.api.arguments import File
from probe.encoders.stored_agents import ARCHIVE, FOLDER, read_agents
from probe.errors import ProbeError
from probe.stats.bands import is_even_draw
from probe.store.containers import reading
from probe.store.results_reader import read_tables


def population(folder: File = FOLDER) -> pd.DataFrame:
    """The published maze agents with their transfer scores, for testing a new property without any run.

    Args:
        folder: `analysis/claims` in a clone of probe. It is too large to be installed with the package.

    Returns:
        A row for each agent that was transferred with the usual head. It has `name`, `spec`, `activation`,
        `seed` and the score `auc`. `features` is an array (173, d) and `q_values` one of (173, 4), with the
        maze's free cells in reading order. `probe.correlate` takes the table once it has your own column.
    """
    path = Path(folder, ARCHIVE)
    if not path.is_file():
        raise ProbeError(f"There is no {path}. Name the folder {FOLDER.as_posix()} in a clone of probe.")
    with reading(path):
        agents = read_agents(path.parent)
    tables, rows = read_tables(Path(folder)), []
    runs = tables.runs[(tables.runs["head"] == "nonlinear") & (tables.runs["kind"] == "representation")]
    for name, own in runs.sort_values("rank").groupby("name"):
        if len(own) == 1 or not is_even_draw(own["rank"].to_numpy(), len(tables.goals)):
            continue  # its runs were interrupted
        record, features, q_values = agents[str(name)]
        labels = {"name": name, "spec": record["family"], "activation": record["spec"]["activation"]}
        score = own["score"].fillna(0).mean()  # a run that diverged scores 0
        rows.append(
            labels | {"seed": record["seed"], "auc": score, "features": features, "q_values": q_values}
        )
    return pd.DataFrame(rows)
