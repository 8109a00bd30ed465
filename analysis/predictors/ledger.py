"""A population's three tables, which hold all that the comparison of predictors needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from probe.store.spreadsheet import write_csv

NO_DATA = "none"
REAL_RUNS = "real_runs"
_COLUMNS = {
    "encoders": ["name", "spec", "kind", "architecture", "width", "weights"],
    "runs": ["name", "task", "seed", "score"],
    "scores": ["name", "candidate", "data", "value", "seconds"],
}


class Score(NamedTuple):
    """What a candidate says of one encoder, on the data of one policy. `value` is None if it is undefined."""

    candidate: str
    data: str
    value: float | None
    seconds: float


@dataclass
class Entries:
    """What is known of a population.

    Attributes:
        encoders: A row for each encoder. `weights` is a digest.
        runs: The real runs. An encoder's true score is the mean of its own.
        scores: A `Score` for each encoder and candidate. `real_runs` has the true score's cost.
    """

    encoders: pd.DataFrame
    runs: pd.DataFrame
    scores: pd.DataFrame


class Ledger(Entries):
    """The entries in a folder. Every change is written at once, so the work can be stopped at any time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        super().__init__(*map(self._read, _COLUMNS))

    def _read(self, table: str) -> pd.DataFrame:
        path = self.folder / f"{table}.csv"
        if not path.exists():
            return pd.DataFrame(columns=_COLUMNS[table])
        return pd.read_csv(path, dtype={"weights": str})

    def _change(self, table: str, kept: pd.Series, added: Iterable[Mapping[str, Any]] = ()) -> None:
        rows = [*getattr(self, table)[kept].to_dict("records"), *added]
        changed = pd.DataFrame(rows, columns=_COLUMNS[table])
        write_csv(self.folder / f"{table}.csv", changed)
        setattr(self, table, changed)

    def enter(self, encoder: Mapping[str, Any]) -> None:
        """Training on another processor gives other weights, and then the earlier results are dropped."""
        is_it = self.encoders["name"] == encoder["name"]
        if list(self.encoders["weights"][is_it]) != [encoder["weights"]]:
            self._change("scores", self.scores["name"] != encoder["name"])
            self._change("runs", self.runs["name"] != encoder["name"])
            self._change("encoders", ~is_it, [encoder])

    def drop_scores(self, data: str) -> None:
        self._change("scores", self.scores["data"] != data)

    def has_score(self, name: str, candidate: str, data: str) -> bool:
        return bool((self.scores[["name", "candidate", "data"]] == (name, candidate, data)).all(axis=1).any())

    def seeds(self, name: str) -> set[int]:
        return set(self.runs["seed"][self.runs["name"] == name])

    def add_runs(self, name: str, runs: pd.DataFrame) -> None:
        rows = runs.assign(name=name).round({"score": 5}).to_dict("records")
        self._change("runs", (self.runs["name"] != name) | ~self.runs["seed"].isin(runs["seed"]), rows)

    def set_scores(self, name: str, scores: Iterable[Score]) -> None:
        rows = {
            (name, one.candidate, one.data): one._asdict() | {"name": name, "seconds": round(one.seconds, 4)}
            for one in scores
        }
        for row in rows.values():
            row["value"] = row["value"] and float(f"{row['value']:.6g}")
        keys = pd.MultiIndex.from_frame(self.scores[["name", "candidate", "data"]])
        self._change("scores", pd.Series(~keys.isin(list(rows)), self.scores.index), rows.values())
