"""How well each metric has ranked real transfer, in the populations of analysis/predictors."""

from functools import cache
from math import nan
from pathlib import Path
from typing import NamedTuple

import pandas as pd

PATH = Path(__file__).with_name("track_record.csv")
RANDOM, SKILLED = "random", "skilled"  # the policy that made the transitions


class Finding(NamedTuple):
    """One metric in one population.

    Attributes:
        family: That of the population's tasks.
        rho: Spearman's ρ with the true scores. `rho_low` and `rho_high` are its 95% interval over specs.
        rho_among_agents: The same for only the agents that were trained on the task. It is None if all were.
        regret: What taking the highest value lost, as a share of the gap between the best and worst encoder.
        reversed_among: The architectures within which ρ clearly has the other sign, in words.
    """

    metric: str
    data: str
    population: str
    family: str
    encoders: int
    rho: float
    rho_low: float
    rho_high: float
    regret: float
    rho_among_agents: float | None = None
    reversed_among: str | None = None


@cache
def _every_finding() -> list[Finding]:
    return [
        Finding(**row)
        for row in pd.read_csv(PATH, usecols=Finding._fields).replace({nan: None}).to_dict("records")
    ]


def findings(metric: str, data: str, family: str | None = None) -> list[Finding]:
    """In the populations of one family of tasks, or of all."""
    return [
        one
        for one in _every_finding()
        if (one.metric, one.data) == (metric, data) and family in (None, one.family)
    ]
