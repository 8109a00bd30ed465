"""The reference population: published agents of the thesis's maze, and what they say of a new one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from probe.constants import NARROW
from probe.stats.correlation import correlation
from probe.stats.intervals import Estimate
from probe.store.provenance import digest

# None of these needs action values, which a bare encoder lacks.
FIT = "tangent_fit"
INPUTS = [FIT, "orthogonality", "feature_norm"]
_LENGTH_SCALES = [0.25, 5, 4]  # about three standard deviations of each, as `positions_of` has them
_LEAST_ORTHOGONALITY = 1e-3  # keeps its logarithm finite
_SHAPE = ["dynamics_awareness", "orthogonality", "sparsity"]
_SHAPE_MARGIN, _NORM_FACTOR = 0.05, 2
_FIT_MARGIN = 0.01  # many agents are within this of a perfect fit, which is no reason to decline
ACCURACY_FILE = "reference_accuracy.csv"

Values = Mapping[str, float | None]

LEVEL = 0.9
HIGHEST_SCORE = 10
# Variances, as multiples of the Matérn kernel's. The mean's is so large that it is all but free.
MEAN_VARIANCE, NOISE_VARIANCE = 100, 0.015


def _covariance(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Matérn's kernel of order 3/2, and a constant."""
    distances = sqrt(3) * scipy.spatial.distance.cdist(rows, columns)
    return (1 + distances) * np.exp(-distances) + MEAN_VARIANCE


def conformal_reach(errors: np.ndarray) -> float:
    """The size that a new error like these stays within, with a chance of at least `LEVEL`."""
    ranked = np.sort(np.abs(errors))
    return float(ranked[min(ceil(LEVEL * (len(ranked) + 1)), len(ranked)) - 1])


def with_bounds(scores: np.ndarray, reach: np.ndarray | float) -> np.ndarray:
    """(3, rows): the scores and the ends of their intervals, all kept among the possible scores."""
    return np.stack([scores, scores - reach, scores + reach]).clip(0, HIGHEST_SCORE)


@dataclass(frozen=True)
class Forecaster:
    """Gaussian process regression. The seeds of a spec err together, so whole specs are left out.

    Attributes:
        x: (agents, inputs), each input divided by its length scale.
        y: (agents,), their scores.
        specs: (agents,), their labels.
    """

    x: np.ndarray
    y: np.ndarray
    specs: np.ndarray

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(_covariance(self.x, self.x) + NOISE_VARIANCE * np.eye(len(self.x)))

    @cached_property
    def reach(self) -> float:
        """How many of the process's standard deviations hold a share `LEVEL` of the left-out errors."""
        weights, errors = self._precision @ self.y, []
        for spec in np.unique(self.specs):
            held = self.specs == spec
            covariance = np.linalg.inv(self._precision[np.ix_(held, held)])  # given all the other specs
            errors.append(covariance @ weights[held] / np.sqrt(covariance.diagonal()))
        return conformal_reach(np.concatenate(errors))

    def predict(self, new: np.ndarray) -> np.ndarray:
        """(3, rows): scores and their intervals, which are wider where the population is sparse."""
        covariance = _covariance(new, self.x)
        weights = covariance @ self._precision
        variances = 1 + MEAN_VARIANCE + NOISE_VARIANCE - (weights * covariance).sum(axis=1)
        return with_bounds(weights @ self.y, self.reach * np.sqrt(variances))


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


def positions_of(agents: pd.DataFrame) -> np.ndarray:
    fit, orthogonality, norm = agents[INPUTS].to_numpy(float).T
    return np.column_stack([fit, np.log(orthogonality + _LEAST_ORTHOGONALITY), np.log(norm)]) / _LENGTH_SCALES


@dataclass(frozen=True)
class Reference:
    """`path` has a row for each agent, with its `spec`, `width`, properties and score `auc`."""

    path: Path

    @cached_property
    def agents(self) -> pd.DataFrame:
        """Those that have properties and a score."""
        table = pd.read_csv(self.path, dtype={"fingerprint": str})
        return table.dropna(subset=[*_SHAPE, "auc"], ignore_index=True)

    @cached_property
    def fitted(self) -> pd.DataFrame:
        return self.agents.dropna(subset=INPUTS, ignore_index=True)

    def percentiles(self, values: Values) -> dict[str, float]:
        """The share of the population that is lower, in percent. A tie, up to rounding, counts half."""
        found = {}
        for name, value in values.items():
            if value is not None and name in self.agents and self.agents[name].notna().any():
                known = self.agents[name].dropna()
                tied = np.isclose(known, value, rtol=1e-9, atol=0)
                found[name] = float(100 * np.where(tied, 0.5, known < value).mean())
        return found

    @cached_property
    def forecaster(self) -> Forecaster:
        table = self.fitted
        return Forecaster(positions_of(table), table["auc"].to_numpy(), table["spec"].to_numpy())

    def predict(self, values: Values) -> list[float]:
        """The transfer score, and the ends of its interval."""
        return self.forecaster.predict(positions_of(pd.DataFrame([values])))[:, 0].tolist()

    @cached_property
    def id(self) -> str:
        return digest(self.path.read_text(encoding="utf-8"))

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """With each spec left out of the fit in turn. It has a row for `all`, and one for each activation."""
        return pd.read_csv(self.path.with_name(ACCURACY_FILE), index_col="activation")

    def summary(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "n_agents": len(self.agents),
            "n_fitted": len(self.fitted),
            "n_fitted_specs": self.fitted["spec"].nunique(),
            "level": LEVEL,
            **self.accuracy.loc["all"].to_dict(),
        }


REFERENCE = Reference(Path(__file__).with_name("reference.csv"))


class Placed(NamedTuple):
    """A few specs of the thesis's maze, set among the reference population.

    Attributes:
        values: Properties, and the score `auc`, by encoders. The seeds of a spec have one mean.
        percentiles: Likewise. The score has none unless its runs were like the population's.
        links: For each property, Spearman's ρ with the score in the population.
    """

    values: pd.DataFrame
    percentiles: pd.DataFrame
    links: dict[str, Estimate]


def place(encoders: pd.DataFrame, properties: Sequence[str], same_runs: bool) -> Placed:
    """`encoders` has a row for each, with its `name`, `spec`, `properties` and its score `auc`."""
    agents = REFERENCE.agents
    names, links = [name for name in properties if name in agents], {}
    labels = encoders["spec"].where(encoders["spec"].duplicated(keep=False), encoders["name"])
    values = encoders.groupby(labels, sort=False)[["auc", *names]].mean().T
    ranked = values if same_runs else values.drop("auc")
    percentiles = {spec: REFERENCE.percentiles(own.dropna().to_dict()) for spec, own in ranked.items()}
    for name in names:
        known = agents.dropna(subset=name)
        x, y = known[[name, "auc"]].to_numpy().T
        links[name] = correlation("spearman", x, y, known["spec"].to_numpy(str))
    return Placed(values, pd.DataFrame(percentiles, values.index, dtype=float), links)
