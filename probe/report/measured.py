"""Measurements on one dataset, as the page, the command line and a notebook show them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from probe.report.glossary import is_property
from probe.stats.cases import NO_STRATUM, one_layer_each, property_columns, series_of, strata_of
from probe.store.text import counted

if TYPE_CHECKING:
    from probe.stats.analysis import Analysis

MOST_COLOURS = 8
MOST_SIDE_BY_SIDE = 8


def with_labels(rows: pd.DataFrame) -> pd.DataFrame:
    """With the columns that every figure expects, whoever made the table."""
    rows = rows.reset_index(drop=True)
    blank = pd.Series(np.nan, rows.index, object)
    names = rows.get("name", blank).astype(object).fillna("row " + (rows.index.to_series() + 1).astype(str))
    return rows.assign(
        name=names.astype(str),
        spec=rows.get("spec", blank).astype(object).fillna(names).astype(str),
        activation=strata_of(rows),
        aux=rows.get("aux", blank),
    )


@dataclass(frozen=True)
class PropertyEvidence:
    """The properties of some encoders, and any scores to set them against.

    Attributes:
        table: A row for each encoder, from `with_labels`.
        layers: A row for each encoder and layer.
        properties: The columns to show.
        analysis: How they go with the scores, or the reason why that is not known.
        score: The column of `table` that holds the scores, if it has one.
        compared: The specs that the user asked to see side by side.
    """

    table: pd.DataFrame
    layers: pd.DataFrame
    properties: Sequence[str]
    analysis: "Analysis | str" = ""
    score: str = "auc"
    compared: Sequence[str] = ()

    @classmethod
    def of_documents(cls, documents: Sequence[Mapping[str, Any]]) -> Self:
        """From what `probe measure --json` prints."""
        layers = with_labels(pd.DataFrame(documents))
        names = [name for name in layers if is_property(name)]
        layers = layers.astype(dict.fromkeys(names, float))
        return cls(one_layer_each(layers), layers, property_columns(layers[names]))

    @cached_property
    def series(self) -> pd.Series:
        """For each row of `table`, a code that the checkpoints of one training run share."""
        return pd.Series(series_of(self.table), self.table.index)

    @cached_property
    def over_training(self) -> pd.DataFrame:
        """The rows of the runs that have several steps, in order, with their code as `series`."""
        rows = self.table.assign(series=self.series)
        if "step" not in rows or not pd.api.types.is_numeric_dtype(rows["step"]):
            return rows.iloc[:0]
        rows = rows.dropna(subset="step").sort_values(["series", "step"], kind="stable")
        return rows[rows.groupby("series")["step"].transform("nunique") > 1]

    @cached_property
    def latest(self) -> pd.DataFrame:
        """`table`, with only the last checkpoint of each run. These rows may count as seeds."""
        earlier = self.over_training[self.over_training.duplicated(["series", "spec"], keep="last")]
        return self.table.drop(earlier.index)

    @property
    def hue(self) -> str:
        """The column to colour by: the activation if it is known, or else the specs if they are few."""
        is_unknown = (self.table["activation"] == NO_STRATUM).all()
        return "spec" if is_unknown and self.table["spec"].nunique() <= MOST_COLOURS else "activation"

    @property
    def scope(self) -> str:
        size, specs = counted(len(self.table), "representations"), self.table["spec"].nunique()
        if len(self.over_training):
            size += f" from {counted(self.series.nunique(), 'training runs')}"
        return f"{size} of {counted(specs, 'specs')}" if specs < len(self.table) else size

    def summary(self) -> tuple[str, pd.DataFrame]:
        """A caption, and a table with a row for each property and few columns, however many encoders."""
        rows, names = self.latest, list(self.properties)
        which = " at each run's last checkpoint" if len(rows) < len(self.table) else ""
        if rows["spec"].nunique() > MOST_SIDE_BY_SIDE:
            spread = rows[names].agg(["min", "median", "max"]).set_axis(["lowest", "median", "highest"])
            return f"The range of each property{which}.", spread.T
        means = rows.groupby("spec", sort=False)[names].mean().T.rename_axis(columns=None)
        if rows["spec"].duplicated().any():
            return f"Each spec's mean over its seeds{which}.", means
        return f"The value of each property{which}.", means
