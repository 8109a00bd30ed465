"""The statistics that the page draws on for one experiment and dataset, each computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from probe.constants import MAZE
from probe.errors import ProbeError
from probe.report.measured import PropertyEvidence, with_labels
from probe.stats.analysis import Analysis, analyse
from probe.stats.cases import Columns
from probe.stats.joining import cases_of_selection
from probe.stats.outcomes import RainbowRuns
from probe.stats.scoreboard import Scoreboard
from probe.stats.selection import Selection


@dataclass(frozen=True)
class Evidence:
    """A selection with its analysis. `compared` are the specs that the user asked to see side by side."""

    selection: Selection
    compared: Sequence[str] = ()

    @property
    def board(self) -> Scoreboard:
        return self.selection.board

    @property
    def rainbow_runs(self) -> RainbowRuns:
        return self.selection.rainbow_runs

    @property
    def in_maze(self) -> bool:
        return self.selection.experiment == MAZE

    @cached_property
    def measured(self) -> PropertyEvidence:
        board, layers = self.board, with_labels(self.selection.metrics)
        return PropertyEvidence(
            board.representations, layers, board.properties, self.analysis, compared=self.compared
        )

    @cached_property
    def analysis(self) -> Analysis | str:
        """How the properties go with the scores, or why that is not known. Half a study still gets a page."""
        try:
            return analyse(cases_of_selection(self.selection, Columns()))
        except ProbeError as error:
            return str(error)
