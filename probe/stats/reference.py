"""The reference population: the representations of the published study of the thesis's maze."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probe.stats.prediction import LEVEL, Forecaster, accuracy

PATH = Path(__file__).with_name("reference.csv")
# None of these needs action values, which a bare encoder lacks.
INPUTS = ["value_fit"]
BOUNDED = [*INPUTS, "feature_norm", "dynamics_awareness", "orthogonality", "sparsity"]

Values = Mapping[str, float | None]


@cache
def population() -> pd.DataFrame:
    """Those that have properties and a score."""
    table = pd.read_csv(PATH, dtype={"fingerprint": str})
    return table.dropna(subset=[*BOUNDED, "auc"], ignore_index=True)


def percentiles(values: Values) -> dict[str, float]:
    """The share of the population that is lower, in percent. A tie counts half."""
    found = {}
    for name, value in values.items():
        if value is not None and name in population() and len(known := population()[name].dropna()):
            found[name] = float(50 * ((known < value).mean() + (known <= value).mean()))
    return found


def out_of_range(values: Values) -> list[str]:
    """A phrase for each value that is beyond all of the population's."""
    among = population()
    return [
        f"{name} {value:.4g} is not within {among[name].min():.4g} to {among[name].max():.4g}"
        for name in BOUNDED
        if (value := values[name]) is not None and not among[name].min() <= value <= among[name].max()
    ]


@cache
def forecaster() -> Forecaster:
    table = population()
    return Forecaster(table[INPUTS].to_numpy(), table["auc"].to_numpy(), pd.factorize(table["spec"])[0])


def predict(values: Values) -> list[float]:
    """The transfer score, and the ends of its interval."""
    return forecaster().predict(np.array([[values[name] for name in INPUTS]]))[:, 0].tolist()


@cache
def model_summary() -> dict[str, Any]:
    model = forecaster()
    sizes = {"representations": len(model.y), "specs": len(set(model.specs))}
    return {"inputs": tuple(INPUTS), **sizes, "level": LEVEL, **accuracy(model.held_out(), model.y)._asdict()}
