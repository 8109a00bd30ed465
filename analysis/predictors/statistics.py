"""How well a candidate's values rank a population. A spec's encoders err together, so specs are the unit."""

from dataclasses import dataclass
from math import nan
from typing import Any, Self

import numpy as np
import pandas as pd

from analysis.predictors.ledger import REAL_RUNS, Entries
from analysis.predictors.study_file import AGENT
from probe.stats.correlation import COEFFICIENTS, correlation
from probe.stats.intervals import MIN_GROUPS, Estimate, jackknife_interval, spread_out, varies, with_ties
from probe.store.text import listed

SMALLEST_PART = 5  # encoders


def spearman(x: np.ndarray, y: np.ndarray) -> float:
    return float(COEFFICIENTS["spearman"](with_ties(x), with_ties(y))) if varies(x) and varies(y) else nan


def split_half_reliability(runs: pd.DataFrame) -> float:
    """Spearman's ρ between the means of each encoder's odd and even runs, stepped up to all: 2ρ / (1 + ρ)."""
    ordered = runs.sort_values(["name", "task", "seed"])
    halves = ordered.groupby(["name", ordered.groupby("name").cumcount() % 2])["score"].mean().unstack()
    rho = spearman(*halves.to_numpy().T)
    return 2 * rho / (1 + rho)


def _rho(table: pd.DataFrame) -> Estimate:
    return correlation("spearman", *table[["value", "score"]].to_numpy().T, table["spec"].to_numpy(str))


def _clear_sign(rho: Estimate) -> int:
    """It is 0 if the interval holds 0, or there is none."""
    return int(rho.low > 0) - int(rho.high < 0)


@dataclass(frozen=True)
class Truth:
    """`encoders` is the ledger's, by name, with the true `score` and, if it was timed, its `seconds`."""

    encoders: pd.DataFrame

    @classmethod
    def of(cls, entries: Entries) -> Self:
        real = entries.scores[entries.scores["candidate"] == REAL_RUNS].set_index("name")
        scores = entries.runs.groupby("name")["score"].mean()
        encoders = entries.encoders.set_index("name").assign(score=scores, seconds=real["seconds"])
        return cls(encoders.dropna(subset="score"))

    def _beside(self, **values: pd.Series) -> pd.DataFrame:
        """Only the encoders that have all of the values."""
        return self.encoders.assign(**values).dropna(subset=[*values]).astype(dict.fromkeys(values, float))

    def regret(self, values: pd.Series) -> float:
        """What taking the highest value loses, as a share of the range of the true scores."""
        table = self._beside(value=values)
        picked = table["score"][table["value"] == table["value"].max()].mean()
        return float((self.encoders["score"].max() - picked) / np.ptp(self.encoders["score"]))

    def _by_architecture(self, values: pd.Series) -> dict[str, pd.DataFrame]:
        groups = self._beside(value=values).groupby("architecture")
        return {str(name): own for name, own in groups if len(own) >= SMALLEST_PART}

    def within(self, values: pd.Series) -> dict[str, float]:
        """Spearman's ρ, by architecture."""
        return {
            name: spearman(own["value"].to_numpy(), own["score"].to_numpy())
            for name, own in self._by_architecture(values).items()
        }

    def reversed_among(self, values: pd.Series, overall: Estimate) -> list[str]:
        """The architectures within which ρ is clearly on the other side of 0 than it clearly is overall."""
        parts = self._by_architecture(values)
        return [name for name, own in parts.items() if _clear_sign(overall) * _clear_sign(_rho(own)) < 0]

    def among_agents(self, values: pd.Series) -> float:
        """Spearman's ρ among the agents of the task itself, if the population has other kinds too."""
        table = self._beside(value=values)
        agents = table[table["kind"] == AGENT]
        if not SMALLEST_PART <= len(agents) < len(table):
            return nan
        return spearman(agents["value"].to_numpy(), agents["score"].to_numpy())

    def lead(self, values: pd.Series, rival: pd.Series) -> Estimate:
        """How much higher the ρ of `values` is than the rival's, on the encoders that have both."""
        table = self._beside(value=values, rival=rival)
        if table["spec"].nunique() < MIN_GROUPS:
            return Estimate()
        own, other, score = table[["value", "rival", "score"]].to_numpy().T
        return jackknife_interval(
            lambda keep: spearman(own[keep], score[keep]) - spearman(other[keep], score[keep]),
            table["spec"].to_numpy(str),
        )

    def row(self, values: pd.Series, seconds: pd.Series) -> dict[str, Any]:
        """A candidate's row of the published table. Both arguments are by the encoders' names."""
        table = self._beside(value=values)
        rho = _rho(table)
        reversed_among = self.reversed_among(values, rho)
        return {
            "encoders": len(table),
            "specs": table["spec"].nunique(),
            **spread_out("rho", rho),
            "rho_among_agents": self.among_agents(values),
            "reversed_among": listed(reversed_among) if reversed_among else nan,
            "regret": self.regret(values) if np.isfinite(rho.value) else nan,
            "cost": seconds.mean() / self.encoders["seconds"].mean(),
        }
