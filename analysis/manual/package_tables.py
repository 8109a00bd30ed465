"""Writes the tables that the package takes from the published studies of the maze."""

from pathlib import Path

import pandas as pd

from analysis.claims.accuracy import accuracy_table
from analysis.claims.rules import SEEDS
from analysis.thesis.candidates import STUDY as SMALLER_STUDY
from probe import population
from probe.encoders.stored_agents import FOLDER
from probe.stats import published_specs
from probe.stats.reference import ACCURACY_FILE, REFERENCE, Reference
from probe.store.spreadsheet import write_csv

CLAIMS = Path(__file__).parents[2] / FOLDER
_LABELS = ["name", "spec", "fingerprint", "activation", "seed", "width"]


def _representations(folder: Path) -> pd.DataFrame:
    return pd.read_csv(
        folder / "representations.csv", dtype={"fingerprint": str}, float_precision="round_trip"
    )


def reference() -> pd.DataFrame:
    """The same seeds of every spec, so that those with more seeds do not outweigh the rest."""
    table = _representations(CLAIMS)
    table = table[table["name"].isin(population(CLAIMS, collapsed=True)["name"]) & table["seed"].isin(SEEDS)]
    return table[[*_LABELS, *table.loc[:, "lipschitz":"non_interference"], "auc"]]


def write_tables(folder: Path) -> None:
    write_csv(folder / REFERENCE.path.name, reference())
    write_csv(folder / ACCURACY_FILE, accuracy_table(Reference(folder / REFERENCE.path.name)))
    scores = _representations(SMALLER_STUDY)[["name", "spec", "activation", "auc"]]
    write_csv(folder / published_specs.PATH.name, scores)


if __name__ == "__main__":
    write_tables(REFERENCE.path.parent)
