"""The statistics that one section of the page draws on, each computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from probe.constants import MAZE
from probe.errors import ProbeError
from probe.report.measured import PropertyEvidence, with_labels
from probe.stats.analysis import Analysis, analyse
from probe.stats.cases import Columns
from probe.stats.comparisons import (
    against_scratch,
    compare_protocols,
    planned_differences,
    step_size_choices,
    summarise_specs,
)
from probe.stats.outcomes import Lineage
from probe.stats.scoreboard import Scoreboard
from probe.stats.selection import Selection

MOST_SPECS_NAMED = 4


@dataclass(frozen=True)
class Evidence:
    """`compared` are the specs that the user asked to see side by side."""

    selection: Selection
    compared: Sequence[str] = ()

    @property
    def board(self) -> Scoreboard:
        return self.selection.board

    @property
    def lineage(self) -> Lineage:
        return self.selection.lineage

    @property
    def in_maze(self) -> bool:
        return self.selection.experiment == MAZE

    @cached_property
    def specs(self) -> pd.DataFrame:
        return summarise_specs(self.board)

    @property
    def learned_specs(self) -> pd.DataFrame:
        """`specs` without the baselines."""
        return self.specs if self.specs.empty else self.specs[self.specs["learned"]]

    @cached_property
    def scratch(self) -> pd.DataFrame:
        return against_scratch(self.board)

    @cached_property
    def planned(self) -> pd.DataFrame:
        return planned_differences(self.board, self.compared)

    @cached_property
    def measured(self) -> PropertyEvidence:
        board, layers = self.board, with_labels(self.selection.metrics)
        return PropertyEvidence(
            board.representations, layers, board.properties, self.analysis, compared=self.compared
        )

    @cached_property
    def step_sizes(self) -> pd.DataFrame:
        return step_size_choices(self.board)

    @cached_property
    def protocols(self) -> pd.DataFrame:
        return compare_protocols(self.board)

    @cached_property
    def analysis(self) -> Analysis | str:
        """Or the reason why there is none, since half a study still gets a report."""
        try:
            return analyse(self.selection.cases(Columns()))
        except ProbeError as error:
            return str(error)

    @property
    def panel_key(self) -> str:
        """A few specs are shown one by one; many, by activation."""
        return "spec" if len(self.learned_specs) <= MOST_SPECS_NAMED else "activation"
