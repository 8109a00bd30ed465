"""How good the predicted score is, for specs that its model has not seen."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.stats.reference import Forecaster, Reference, out_of_range, positions_of

ENDS = ["predicted", "low", "high"]


class Accuracy(NamedTuple):
    """Of predictions for specs that neither the model nor its interval had seen."""

    rmse: float
    r2: float
    coverage: float


def accuracy(predictions: np.ndarray, y: np.ndarray) -> Accuracy:
    scores, low, high = predictions
    squared = float(np.square(scores - y).mean())
    return Accuracy(squared**0.5, 1 - squared / float(y.var()), float(((low <= y) & (y <= high)).mean()))


def coverage_by(column: str, agents: pd.DataFrame) -> pd.Series:
    """For each value of `column`, the share of its agents whose `auc` is within their interval."""
    return agents["auc"].between(agents["low"], agents["high"]).groupby(agents[column]).mean()


def without(model: Forecaster, spec: object) -> Forecaster:
    kept = model.specs != spec
    return Forecaster(model.x[kept], model.y[kept], model.specs[kept])


def left_out(reference: Reference) -> pd.DataFrame:
    """The agents that would get a prediction, with its `ENDS`, had their spec not been among them."""
    table, parts = reference.fitted, []
    for spec, own in table.groupby("spec"):
        others = table[table["spec"] != spec]
        given = own[[not out_of_range(row, row["width"], others) for row in own.to_dict("records")]]
        ends = without(reference.forecaster, spec).predict(positions_of(given))
        parts.append(given.assign(**dict(zip(ENDS, ends, strict=True))))
    return pd.concat(parts)


def accuracy_table(reference: Reference) -> pd.DataFrame:
    """What `Reference.accuracy` reads. It is rounded, so that every machine writes the same."""
    agents, rows = reference.fitted.join(left_out(reference)[ENDS]), []
    for activation, own in [("all", agents), *agents.groupby("activation")]:
        given = own.dropna(subset="predicted")
        found = accuracy(given[ENDS].to_numpy().T, given["auc"].to_numpy())
        rows.append({"activation": activation, "declined": 1 - len(given) / len(own), **found._asdict()})
    return pd.DataFrame(rows).round(6)
