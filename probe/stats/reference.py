"""The reference population: the representations of the published study of the thesis's maze."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probe.constants import NARROW
from probe.stats.prediction import LEVEL, Forecaster, accuracy
from probe.store.provenance import digest

PATH = Path(__file__).with_name("reference.csv")
# None of these needs action values, which a bare encoder lacks.
FIT = "tangent_fit"
INPUTS = [FIT, "orthogonality", "feature_norm"]
_LENGTH_SCALES = [0.25, 5, 4]  # about three standard deviations of each, as `_positions` has them
_LEAST_ORTHOGONALITY = 1e-3  # keeps its logarithm finite
_SHAPE = ["dynamics_awareness", "orthogonality", "sparsity"]
_SHAPE_MARGIN, _NORM_FACTOR = 0.05, 2
_FIT_MARGIN = 0.01  # many agents are within this of a perfect fit, which is no reason to decline
ENDS = ["predicted", "low", "high"]

Values = Mapping[str, float | None]


@cache
def population() -> pd.DataFrame:
    """Those that have properties and a score."""
    table = pd.read_csv(PATH, dtype={"fingerprint": str})
    return table.dropna(subset=[*_SHAPE, "auc"], ignore_index=True)


@cache
def fitted_agents() -> pd.DataFrame:
    return population().dropna(subset=INPUTS, ignore_index=True)


def percentiles(values: Values) -> dict[str, float]:
    """The share of the population that is lower, in percent. A tie, up to rounding, counts half."""
    found = {}
    for name, value in values.items():
        if value is not None and name in population() and population()[name].notna().any():
            known = population()[name].dropna()
            tied = np.isclose(known, value, rtol=1e-9, atol=0)
            found[name] = float(100 * np.where(tied, 0.5, known < value).mean())
    return found


def out_of_range(values: Values, width: int, among: pd.DataFrame) -> list[str]:
    """A phrase for each value that is beyond those of `among`."""
    # Whether a norm suits transfer depends on the step size, which depends on the width.
    norms = among.loc[(among["width"] <= NARROW) == (width <= NARROW), "feature_norm"]
    ranges = {
        FIT: (among[FIT].min() - _FIT_MARGIN, among[FIT].max() + _FIT_MARGIN),
        "feature_norm": (norms.min() / _NORM_FACTOR, norms.max() * _NORM_FACTOR),
        **{
            name: (among[name].min() - _SHAPE_MARGIN, among[name].max() + _SHAPE_MARGIN)
            for name in ["value_fit", *_SHAPE]
        },
    }
    phrases = []
    for name, (low, high) in ranges.items():
        value = values[name]
        if value is not None and not low <= value <= high:
            side = f"under {low:.4g}" if value < low else f"over {high:.4g}"
            phrases.append(f"{name} {value:.4g} is {side}")
    return phrases


def _positions(agents: pd.DataFrame) -> np.ndarray:
    fit, orthogonality, norm = agents[INPUTS].to_numpy(float).T
    return np.column_stack([fit, np.log(orthogonality + _LEAST_ORTHOGONALITY), np.log(norm)]) / _LENGTH_SCALES


@cache
def forecaster() -> Forecaster:
    table = fitted_agents()
    return Forecaster(_positions(table), table["auc"].to_numpy(), table["spec"].to_numpy())


def predict(values: Values) -> list[float]:
    """The transfer score, and the ends of its interval."""
    return forecaster().predict(_positions(pd.DataFrame([values])))[:, 0].tolist()


@cache
def left_out() -> pd.DataFrame:
    """The agents that would get a prediction, with its `ENDS`, had their spec not been in the population."""
    table, parts = fitted_agents(), []
    for spec, own in table.groupby("spec"):
        others = table[table["spec"] != spec]
        given = own[[not out_of_range(row, row["width"], others) for row in own.to_dict("records")]]
        ends = forecaster().without(spec).predict(_positions(given))
        parts.append(given.assign(**dict(zip(ENDS, ends, strict=True))))
    return pd.concat(parts)


@cache
def model_summary() -> dict[str, Any]:
    """The accuracy is of `left_out`."""
    table, given = fitted_agents(), left_out()
    return {
        "id": digest(PATH.read_text(encoding="utf-8")),
        "n_agents": len(population()),
        "n_fitted": len(table),
        "n_fitted_specs": table["spec"].nunique(),
        "level": LEVEL,
        "declined": 1 - len(given) / len(table),
        **accuracy(given[ENDS].to_numpy().T, given["auc"].to_numpy())._asdict(),
    }
