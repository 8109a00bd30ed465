"""A table, and its form as text. Columns `x`, `x_low` and `x_high` are shown as one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from probe.report.wording import UNDEFINED, fixed, number, p_value, with_interval
from probe.stats.intervals import Estimate

_BOUNDED = ("pearson", "spearman", "kendall", "r2", "gain_", "importance", "share_", "probability")


@dataclass(frozen=True)
class Table:
    """A data frame with its words. `slug` names its files.

    Attributes:
        spare: Columns that LaTeX leaves out, in this order, rather than split the table.
    """

    slug: str
    title: str
    caption: str
    data: pd.DataFrame
    spare: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> list[str]:
        """Without the bounds of intervals, and without columns that are empty."""
        bounds = {f"{name}_{end}" for name in self.data if self._is_estimate(name) for end in ("low", "high")}
        return [name for name in self.data if name not in bounds and self.data[name].notna().any()]

    @property
    def header(self) -> list[str]:
        return self.columns

    @cached_property
    def is_numeric(self) -> list[bool]:
        return [pd.api.types.is_numeric_dtype(self.data[name]) for name in self.columns]

    @cached_property
    def cells(self) -> list[list[str]]:
        return [list(row) for row in zip(*map(self._texts, self.columns), strict=True)]

    def _is_estimate(self, name: str) -> bool:
        return f"{name}_low" in self.data and f"{name}_high" in self.data

    def _texts(self, name: str) -> list[str]:
        column = self.data[name]
        if self._is_estimate(name):
            rows = self.data[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
            if name == "rank":
                return [_rank(*row) for row in rows]
            return [with_interval(Estimate(*row), name.startswith(_BOUNDED)) for row in rows]
        show = _format(name, column) if pd.api.types.is_numeric_dtype(column) else str
        return [UNDEFINED if pd.isna(value) else show(value) for value in column]


class Matrix(Table):
    """Correlations, with the names in the first column. Numbers head the columns, to keep them narrow."""

    @property
    def header(self) -> list[str]:
        return ["", *(str(self.data.columns.get_loc(name)) for name in self.columns[1:])]

    def _is_estimate(self, name: str) -> bool:
        return False

    def _texts(self, name: str) -> list[str]:
        if name == self.data.columns[0]:
            return [f"{index}. {label}" for index, label in enumerate(self.data[name], 1)]
        return list(map(fixed, self.data[name]))


def _rank(rank: float, best: float, worst: float) -> str:
    return f"{rank:.0f}" + f" [{best:.0f}, {worst:.0f}]" * bool(best < worst) if rank == rank else UNDEFINED


def _format(name: str, column: pd.Series) -> Callable[[float], str]:
    if name.endswith("step_size"):
        return "{:g}".format
    if name.endswith(("p_value", "p_holm")):
        return p_value
    if name.startswith(_BOUNDED):
        return fixed
    return "{:.0f}".format if (column.dropna() % 1 == 0).all() and column.abs().max() < 1e9 else number
