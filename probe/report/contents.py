"""Every statistic that the page draws on, computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from probe.constants import TRANSFER_STEPS
from probe.errors import ProbeError, unknown
from probe.stats.analysis import Analysis, analyse
from probe.stats.comparisons import against_scratch, compare_protocols, step_size_choices, summarise_specs
from probe.stats.scores import Protocol
from probe.stats.study import Study
from probe.store.results_reader import Results
from probe.tasks.goals import ranked_goals
from probe.tasks.maze import thesis_maze

MOST_SPECS_NAMED = 4


@dataclass(frozen=True)
class Contents:
    study: Study
    training: pd.DataFrame
    specs: pd.DataFrame
    scratch: pd.DataFrame
    step_sizes: pd.DataFrame
    protocols: pd.DataFrame
    analysis: Analysis | None
    why_no_analysis: str
    chosen: Sequence[str]

    @property
    def learned_specs(self) -> pd.DataFrame:
        """`specs` without the baselines."""
        return self.specs if self.specs.empty else self.specs[self.specs["kind"] == "representation"]

    @cached_property
    def follows_thesis(self) -> bool:
        """Whether the scores come from the thesis's maze and protocol."""
        goals = {tuple(task) for task in self.study.tasks[["row", "col", "rank"]].to_numpy()}
        same_maze = goals == {(goal.row, goal.col, goal.rank) for goal in ranked_goals(thesis_maze())}
        return same_maze and self.study.protocol == Protocol("nonlinear", "frozen", TRANSFER_STEPS)

    @property
    def panel_key(self) -> str:
        """A few specs are shown one by one; many, by activation."""
        return "spec" if len(self.learned_specs) <= MOST_SPECS_NAMED else "activation"


def gather(results: Results, chosen: Sequence[str] = ()) -> Contents:
    study = Study(results.representations, results.runs, results.tasks)
    measured = list(study.representations["spec"].unique())
    for spec in chosen:
        if spec not in measured:
            raise unknown("spec", spec, measured)
    try:
        sample, why_not = study.sample(), ""
    except ProbeError as error:  # half a study still gets a report
        sample, why_not = None, str(error)
    return Contents(
        study,
        results.training,
        summarise_specs(study),
        against_scratch(study),
        step_size_choices(study),
        compare_protocols(study),
        analyse(sample) if sample else None,
        why_not,
        list(dict.fromkeys(chosen)),
    )
