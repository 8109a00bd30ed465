"""The published tables: each candidate against each population's true scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from analysis.predictors import maze
from analysis.predictors.ledger import NO_DATA, REAL_RUNS, Entries, Ledger
from analysis.predictors.statistics import Truth, split_half_reliability
from analysis.predictors.study_file import AGENT, FOLDER, read_population
from probe.metrics import METRICS, OFFLINE_METRICS
from probe.stats.intervals import spread_out
from probe.stats.track_record import RANDOM, Finding
from probe.tasks.registry import find_task

POPULATIONS = [
    maze.MAZE,
    "minigrid",
    "breakout",
    "space-invaders",
    "asterix",
    "atari-breakout",
    "ms-pacman",
    "boxing",
]
WIDTH, AGENTS_FIRST = "width", "agents_first"
RIVALS = ["reward_probe", "effective_rank"]
LEAST_DEFINED = 0.9  # a candidate that fewer of the encoders have gets no row
LEAST_RELIABLE = 0.8  # noisier true scores would make a good candidate look useless


@dataclass(frozen=True)
class Scored:
    """A population, as far as its ledger has come. `planned` is the number of encoders that it is to have."""

    title: str
    family: str
    planned: int
    ledger: Entries

    @classmethod
    def read(cls, folder: Path) -> Self:
        if folder.name == maze.MAZE:
            return cls(maze.SECOND_TITLE, maze.MAZE, maze.planned_agents(), Ledger(folder))
        plan = read_population(folder)
        return cls(plan.label, find_task(plan.env).family, len([*plan.members()]), Ledger(folder))

    @cached_property
    def truth(self) -> Truth:
        return Truth.of(self.ledger)

    @cached_property
    def candidates(self) -> dict[tuple[str, str], pd.DataFrame]:
        """By candidate and data: the `value` and `seconds` of each encoder."""
        found = {
            key: own.set_index("name")[["value", "seconds"]]
            for key, own in self.ledger.scores.groupby(["candidate", "data"], sort=False)
            if key[0] != REAL_RUNS and own["value"].notna().mean() >= LEAST_DEFINED
        }
        found[WIDTH, NO_DATA] = pd.DataFrame({"value": self.truth.encoders["width"], "seconds": 0.0})
        is_agent = self.truth.encoders["kind"] == AGENT
        if not is_agent.all():
            found[AGENTS_FIRST, NO_DATA] = pd.DataFrame({"value": is_agent.astype(float), "seconds": 0.0})
        return found

    @cached_property
    def reliability(self) -> float:
        return split_half_reliability(self.ledger.runs)

    def summary(self) -> dict[str, Any]:
        encoders = self.truth.encoders
        return {
            "population": self.title,
            "encoders": len(encoders),
            "planned": self.planned,
            "specs": encoders["spec"].nunique(),
            "lowest": encoders["score"].min(),
            "highest": encoders["score"].max(),
            "reliability": self.reliability,
            "seconds": encoders["seconds"].mean(),
        }

    def row(self, candidate: str, data: str, scores: pd.DataFrame) -> dict[str, Any]:
        """With its lead over each rival on a random policy's data, and its ρ within each architecture."""
        row = {"population": self.title, "candidate": candidate, "data": data}
        row |= self.truth.row(scores["value"], scores["seconds"])
        for rival in RIVALS:
            if (rival, RANDOM) in self.candidates:
                lead = self.truth.lead(scores["value"], self.candidates[rival, RANDOM]["value"])
                row |= spread_out(f"over_{rival}", lead)
        return row | {f"within {name}": rho for name, rho in self.truth.within(scores["value"]).items()}

    def rows(self) -> Iterator[dict[str, Any]]:
        for (candidate, data), scores in self.candidates.items():
            yield self.row(candidate, data, scores)


def scored_populations(folder: Path = FOLDER) -> list[Scored]:
    """Those that have been begun."""
    first = maze.first_study()
    begun = [Scored.read(folder / name) for name in POPULATIONS if (folder / name / "scores.csv").exists()]
    return [Scored(maze.FIRST_TITLE, maze.MAZE, len(first.encoders), first), *begun]


def predictors_table(populations: list[Scored]) -> pd.DataFrame:
    reliable = [one for one in populations if one.reliability >= LEAST_RELIABLE]
    return pd.DataFrame(row for one in reliable for row in one.rows()).round(3)


def track_record(table: pd.DataFrame, populations: list[Scored]) -> pd.DataFrame:
    """The rows of probe's own metrics that have an interval, as the package ships them."""
    facts = pd.DataFrame({"population": one.title, "family": one.family} for one in populations)
    own = table[table["candidate"].isin([one.name for one in (*METRICS, *OFFLINE_METRICS)])]
    return (
        own.dropna(subset="rho_low")
        .rename(columns={"candidate": "metric"})
        .merge(facts)[list(Finding._fields)]
    )
