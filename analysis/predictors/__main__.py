"""Which cheap scores predict transfer? README.md describes the study.

This makes what the populations lack, and rewrites the tables, the figure and the record that probe ships.
"""

import logging
from typing import Annotated

import pandas as pd
import typer

from analysis.predictors import maze
from analysis.predictors.figure import draw
from analysis.predictors.page import estimate_text, population_titles
from analysis.predictors.study_file import FOLDER
from analysis.predictors.tables import (
    LEAST_DEFINED,
    POPULATIONS,
    Scored,
    predictors_table,
    scored_populations,
    track_record,
)
from probe.cli.output import print_table
from probe.errors import ProbeError, unknown
from probe.metrics import Metric
from probe.report.wording import fixed
from probe.stats import track_record as shipped
from probe.store.spreadsheet import write_csv
from probe.user_code import blaming, load_object, split_reference


def publish() -> None:
    populations = scored_populations()
    table = predictors_table(populations)
    write_csv(FOLDER / "populations.csv", pd.DataFrame(one.summary() for one in populations).round(3))
    write_csv(FOLDER / "predictors.csv", table)
    write_csv(shipped.PATH, track_record(table, populations))
    draw(table, population_titles(), FOLDER / "predictors.png")


def try_metric(reference: str) -> None:
    """Print its row for the maze, beside those of some of probe's own."""
    metric = load_object(reference)
    if not isinstance(metric, Metric):
        raise ProbeError(
            f'{reference} is not a metric. It needs @metric("What a high value means.") above it.'
        )
    population = Scored.read(FOLDER / maze.MAZE)
    with blaming([split_reference(reference)[0]]):
        values, reasons = maze.values_of(metric, population.ledger)
    lacking = " ".join(f"{count} agent(s) have no value: {why}." for why, count in reasons.items())
    if len(values) < LEAST_DEFINED * len(population.ledger.encoders):
        raise ProbeError(f"{metric.name} is defined for too few of the agents. {lacking}")
    if values.nunique() == 1:
        raise ProbeError(f"{metric.name} is {values.iloc[0]:g} for every agent, so it cannot rank them.")
    rows = [population.row(metric.name, shipped.RANDOM, pd.DataFrame({"value": values, "seconds": 0.0}))]
    rows += [
        population.row(name, shipped.RANDOM, population.candidates[name, shipped.RANDOM])
        for name in maze.BESIDE
    ]
    within = [key for key in rows[0] if key.startswith("within")]
    cells = [
        [
            row["candidate"],
            row["encoders"],
            estimate_text(row, "rho"),
            f"{row['regret']:.0%}",
            *(fixed(row.get(key, float("nan"))) for key in within),
        ]
        for row in rows
    ]
    print_table(["metric", "agents", "Spearman's ρ", "regret", *within], cells)
    typer.echo("Regret is what taking the highest value loses, as a share of the range of the scores.")
    if lacking:
        typer.echo(lacking)


def run(names: list[str]) -> None:
    from analysis.predictors.environments import run_population  # here, as it needs Stable-Baselines3

    for name in set(names) - set(POPULATIONS):
        raise unknown("population", name, POPULATIONS)
    for name in names:
        if name == maze.MAZE:
            maze.run_maze(FOLDER / name)
        else:
            run_population(FOLDER / name)


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help="The populations to finish; by default, all.")
    ] = None,
    runs: Annotated[bool, typer.Option(help="Without it, only what is finished is written up.")] = True,
    metric: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Only score this metric of yours, in the maze.")
    ] = None,
) -> None:
    """Score every candidate against real transfer."""
    try:
        if metric:
            try_metric(metric)
            return
        if runs:
            run(names or POPULATIONS)
        publish()
    except ProbeError as error:
        typer.echo(error, err=True)
        raise typer.Exit(2) from error


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    logging.getLogger("probe").setLevel(logging.ERROR)
    typer.run(main)
