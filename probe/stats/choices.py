"""An analysis uses one protocol's scores and one dataset's metrics. Here they are chosen."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from probe.constants import MAZE, RAINBOW
from probe.errors import ProbeError, unknown
from probe.stats.cases import Cases, Columns, Origin, choose_cases, one_layer_each
from probe.stats.outcomes import OUTCOMES
from probe.stats.scoreboard import TARGETS
from probe.stats.scores import ranked_protocols
from probe.stats.selection import CUT, STORED_SCORES, Selection, describe_dataset, is_maze
from probe.store.results_reader import TidyTables, dataset_names, default_layers

_RAINBOW_TARGETS = ["auc", "final", *OUTCOMES]


class Choices:
    """The protocols and the datasets of a folder, the main ones first."""

    def __init__(self, tables: TidyTables) -> None:
        self.tables = tables
        self.protocols = ranked_protocols(tables.runs)
        scored = tables.runs.loc[tables.runs["score"].notna(), ["protocol", "experiment", "encoder_id"]]
        scored = scored.dropna(subset="protocol").drop_duplicates()
        self._experiments = dict(zip(scored["protocol"], scored["experiment"], strict=True))
        self._ran = {protocol: set(own) for protocol, own in scored.groupby("protocol")["encoder_id"]}
        rows = dict(iter(tables.metrics.groupby("dataset")))
        self._rows = {
            str(name): rows[name] for name in sorted(rows, key=lambda name: -rows[name]["name"].nunique())
        }
        if RAINBOW in self.protocols:
            self._rows = {CUT: tables.runs[tables.runs["protocol"] == RAINBOW], **self._rows}
        self.datasets = list(self._rows)

    def _check(self, protocol: str | None, data: str | None) -> None:
        if protocol is not None and protocol not in self.protocols:
            raise unknown("--protocol", protocol, self.protocols)
        if data is not None and data not in self.datasets:
            raise unknown("--data", data, self.datasets)

    def coverage(self, protocol: str | None, dataset: str | None) -> int:
        """How many of a protocol's encoders were measured on a dataset."""
        if protocol is None or dataset is None or (dataset == CUT and protocol != RAINBOW):
            return 0
        return len(self._ran[protocol] & set(self._rows[dataset]["encoder_id"].dropna()))

    def _select(self, protocol: str | None, dataset: str | None) -> Selection:
        without_runs = MAZE if dataset is None or is_maze(dataset) else None
        return Selection(self, self._experiments.get(protocol, without_runs), protocol, dataset)

    def _best_dataset(self, protocol: str | None, among: Sequence[str]) -> str | None:
        """The one that covers the most of its encoders. Of equals, the maze's runs take the maze's."""
        in_maze = self._experiments.get(protocol, MAZE) == MAZE
        return max(
            among, key=lambda name: (self.coverage(protocol, name), in_maze and is_maze(name)), default=None
        )

    def choose(self, protocol: str | None, data: str | None, columns: Columns) -> Selection:
        """What is not given is the main choice among those that have the named columns, and go together."""
        self._check(protocol, data)
        is_score = columns.target in (None, "all", *TARGETS, *_RAINBOW_TARGETS)
        named = [*columns.properties, *([] if is_score else [columns.target])]
        datasets = [data] if data else self.datasets
        have = {
            name: self._rows[name].reindex(columns=list(set(named))).notna().any().sum() for name in datasets
        }
        datasets = [name for name in datasets if have[name] == max(have.values())]
        if protocol:
            return self._select(protocol, self._best_dataset(protocol, datasets))
        protocols = self.protocols
        if columns.target in ("final", *OUTCOMES):
            protocols = [name for name in protocols if name == RAINBOW]
        elif columns.target in TARGETS[1:] or not (is_score or CUT in datasets):
            protocols = [name for name in protocols if name != RAINBOW]
        for name in protocols:
            dataset = self._best_dataset(name, datasets)
            if self.coverage(name, dataset):
                return self._select(name, dataset)
        if columns.target in ("final", *OUTCOMES) or (
            not datasets and set(self.tables.runs["experiment"]) == {RAINBOW}
        ):
            return Selection(self, RAINBOW, None, next(iter(datasets), None))
        return self._select(None, self._best_dataset(None, datasets))

    def everything(self, protocol: str | None, data: str | None) -> list[Selection]:
        """One for each experiment, and one for each dataset that none of them shows.

        `protocol` and `data` take the place of the main ones in each experiment that they fit.
        """
        self._check(protocol, data)
        experiments = set(self.tables.runs["experiment"].unique())
        if any(map(is_maze, self.datasets)) or len(self.tables.training):
            experiments.add(MAZE)
        found = []
        for experiment in sorted(experiments, key=lambda name: (name != MAZE, name)):
            own = [name for name in self.protocols if self._experiments[name] == experiment]
            chosen = protocol if protocol in own else next(iter(own), None)
            fitting = [name for name in self.datasets if self.coverage(chosen, name)]
            if experiment == MAZE and not fitting:
                fitting = list(filter(is_maze, self.datasets))
            dataset = data if data in fitting else self._best_dataset(chosen, fitting)
            found.append(Selection(self, experiment, chosen, dataset))
        shown = {CUT, *(one.dataset for one in found if one.experiment != RAINBOW)}
        return found + [Selection(self, None, None, name) for name in self.datasets if name not in shown]


def cases_of_table(
    table: pd.DataFrame, data: str | None, columns: Columns, unreadable: dict[str, str] | None = None
) -> Cases:
    """From a user's table. If its rows are probe's own measurements, they too count one dataset at a time.

    The exception is a table in which each row has its own, as when each agent is measured on its own play.
    """
    if not {"name", "default_layer", "transitions"} <= set(table):
        if data:
            raise ProbeError("--data chooses among probe's measurements, and this table has none.")
        return choose_cases(table, columns, unreadable)
    names = dataset_names(table)
    if "layer" in table:
        table = table.assign(default_layer=default_layers(table))
    sizes = names[one_layer_each(table.assign(dataset=names)).index].value_counts()
    datasets = list(sizes.index)
    if data is not None and data not in datasets:
        raise unknown("--data", data, datasets)
    if table.empty or (data is None and len(sizes) > 1 and sizes.max() == 1):
        cases = choose_cases(table, columns, unreadable)
        return replace(cases, notes=["Each row was measured on other transitions.", *cases.notes])
    rows = table[names == (data or datasets[0])]
    origin = Origin(None, data or datasets[0], [], datasets, describe_dataset(data or datasets[0], rows))
    cases = choose_cases(rows, columns, unreadable)
    notes = (
        [*cases.notes, STORED_SCORES] if cases.target == "auc" and "normalization" in table else cases.notes
    )
    return replace(cases, origin=origin, notes=notes)
