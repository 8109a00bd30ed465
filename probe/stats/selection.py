"""Choosing one protocol's scores and one dataset's metrics among all that a folder holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from probe.constants import FROZEN, MAZE, RAINBOW, TRANSFER_STEPS
from probe.errors import unknown
from probe.stats.cases import Columns, Origin, one_layer_each
from probe.stats.outcomes import OUTCOMES, RainbowRuns
from probe.stats.scoreboard import TARGETS, Scoreboard
from probe.stats.scores import ranked_protocols, returns_in_tests
from probe.store.results_reader import TidyTables
from probe.store.run_tables import MAZE_PROTOCOL, with_curve_arrays
from probe.tasks.goals import ranked_goals
from probe.tasks.maze import thesis_maze

# The metrics that a Rainbow run records: of its parent's last moved layer, in its own environment.
CUT = "cut"
_RAINBOW_TARGETS = ["auc", "final", *OUTCOMES]
THESIS_PROTOCOL = MAZE_PROTOCOL.format(FROZEN, "nonlinear", TRANSFER_STEPS)
_FEWEST_GOALS, _MOST_OFF_CENTRE = 4, 0.1


@dataclass(frozen=True)
class Selection:
    """One experiment's runs under one protocol, and one dataset's metrics. Any of the three may be None."""

    choices: "Choices"
    experiment: str | None
    protocol: str | None
    dataset: str | None

    @property
    def tables(self) -> TidyTables:
        return self.choices.tables

    @cached_property
    def runs(self) -> pd.DataFrame:
        """All of the experiment's."""
        own = self.tables.runs["experiment"] == self.experiment
        return self.tables.runs if own.all() else self.tables.runs[own]  # a large study is not copied

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self.tables.metrics[self.tables.metrics["dataset"] == self.dataset]

    @cached_property
    def board(self) -> Scoreboard:
        ranks = self.runs["rank"].dropna().unique().tolist()
        if self.experiment == MAZE:
            ranks += list(self.tables.goals["rank"])
        ran = self.runs.drop_duplicates(["protocol", "name"])
        ran = ran[ran["protocol"] == self.protocol]
        found = measurements_of(ran, self.metrics, any_layer=ran["layer"].isna()).dropna()
        scored = self.metrics.loc[found].assign(
            **{key: ran.loc[found.index, key].to_numpy() for key in ("name", "spec")}
        )
        others = one_layer_each(self.metrics[~self.metrics["name"].isin(self.metrics.loc[found, "name"])])
        measured = pd.concat([scored, others]).sort_index(kind="stable")
        return Scoreboard(measured, self.runs, self.protocol, range(int(max(ranks, default=-1)) + 1))

    @cached_property
    def rainbow_runs(self) -> RainbowRuns:
        return RainbowRuns(with_curve_arrays(self.runs))

    @property
    def origin(self) -> Origin:
        parts = []
        if self.protocol:
            parts.append(f"Protocol: {self.protocol}.")
        if self.dataset == CUT:
            parts.append(f"Data: {CUT} (each parent's last moved layer, in the child's environment).")
        elif self.dataset:
            parts.append(describe_dataset(self.dataset, self.metrics))
        choices = self.choices.protocols, self.choices.datasets
        return Origin(self.protocol, self.dataset, *choices, " ".join(parts), (), self._like_published())

    def _like_published(self) -> list[str]:
        """The published scores stand for all goals, so the runs must be spread over near and far ones."""
        rows = self.metrics
        if not (self.is_in_thesis_maze and len(rows) and (rows["normalization"] == "thesis").all()):
            return []
        if rows["data"].notna().any():  # other transitions than the maze's fixed ones
            return []
        ranks, count = self.board.shared_scores["rank"].drop_duplicates(), len(self.board.ranks)
        is_spread = len(ranks) >= _FEWEST_GOALS and abs(ranks.mean() / count - 0.5) < _MOST_OFF_CENTRE
        return ["data", "runs"] if self.follows_thesis and is_spread else ["data"]

    @property
    def is_in_thesis_maze(self) -> bool:
        goals = {tuple(goal) for goal in self.tables.goals[["row", "col", "rank"]].to_numpy()}
        return self.experiment == MAZE and goals == {
            (g.row, g.col, g.rank) for g in ranked_goals(thesis_maze())
        }

    @property
    def follows_thesis(self) -> bool:
        """Whether the scores come from the thesis's maze and protocol."""
        return self.protocol == THESIS_PROTOCOL and self.is_in_thesis_maze


def is_maze(dataset: str) -> bool:
    return dataset.partition("@")[0] == MAZE


def describe_dataset(dataset: str, metrics: pd.DataFrame) -> str:
    first = metrics.iloc[0]
    details = str(first.get("source")).split(", ")[1:]
    if pd.api.types.is_number(first["transitions"]) and first["transitions"] > 0:
        details.append(f"{first['transitions']:,.0f} transitions")
    return f"Data: {dataset} ({', '.join(details)})." if details else f"Data: {dataset}."


def measurements_of(
    runs: pd.DataFrame, metrics: pd.DataFrame, any_layer: pd.Series | bool = True
) -> pd.Series:
    """For each run, the index of its encoder's `metrics` at its layer, or with `any_layer` the usual one."""
    usual = one_layer_each(metrics)
    by_layer, by_name = (
        dict(zip(zip(rows["encoder_id"], rows[key].fillna(""), strict=True), rows.index, strict=True))
        for rows, key in ((metrics, "layer"), (usual, "name"))
    )
    by_id = dict(zip(usual["encoder_id"], usual.index, strict=True))
    labels = [
        by_layer.get((encoder, layer), by_name.get((encoder, name), by_id.get(encoder)) if may else None)
        for encoder, layer, name, may in runs[["encoder_id", "layer", "name"]]
        .assign(may=any_layer)
        .to_numpy()
    ]
    return pd.Series(labels, index=runs.index, dtype="Int64")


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
        elif columns.target == "gap":
            tested = set(
                self.tables.runs.loc[
                    returns_in_tests(self.tables.runs).notna().any(axis="columns"), "protocol"
                ]
            )
            protocols = sorted(protocols, key=lambda name: name not in tested)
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
