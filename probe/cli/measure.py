from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from probe.cli.options import ANALYSIS, CHECKPOINTS, Json, Results
from probe.cli.output import print_json, print_table, stderr, stdout

_COLUMNS_AT_MOST = 4  # with more representations than this, each takes a row instead


class Normalization(StrEnum):
    THESIS = "thesis"
    POPULATION = "population"


def measure(
    paths: Annotated[
        list[Path] | None,
        Argument(help="Checkpoints, features files, or folders of them.", show_default="checkpoints"),
    ] = None,
    normalization: Annotated[
        Normalization | None,
        Option(
            "--normalize",
            help="Where the maxima for complexity reduction and non-interference come from.",
            show_default="thesis in its maze, else population",
        ),
    ] = None,
    out: Results = ANALYSIS,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of a table.")] = False,
) -> None:
    """Compute the properties of each representation, exactly over all pairs of transitions."""
    import pandas as pd

    from probe.protocols import measure as measuring
    from probe.protocols.representation import load_representations
    from probe.protocols.tables import write_tables
    from probe.store.atomic import prepare_folder
    from probe.store.spreadsheet import csv_text

    raw = [measuring.measure(one, normalization) for one in load_representations(paths or [CHECKPOINTS])]
    prepare_folder(out)
    for measurement in raw:
        measuring.save_measurement(out, measurement)
    write_tables(out)

    measurements = measuring.normalize(raw)
    if as_json:
        print_json([{**m.row(), "notes": m.notes} for m in measurements])
    elif as_csv:
        print(csv_text(pd.DataFrame([m.row() for m in measurements])), end="")
    else:
        names = list(measurements[0].values)
        rows = [[m.label.name, *(m.values[name] for name in names), m.normalization] for m in measurements]
        table = [["name", *names, "normalization"], *rows]
        header, *body = zip(*table, strict=True) if len(rows) <= _COLUMNS_AT_MOST else table
        print_table([str(title) for title in header], body)
    for m in measurements:
        for name, note in m.notes.items():
            stderr.print(f"{m.label.name}, {name}: {note}.")
    if not (as_json or as_csv):
        stdout.print(f"\nSaved in {out / 'representations.csv'}")
