"""One protocol's scores joined to one dataset's metrics, as the cases of an analysis."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from probe.constants import MAZE, RAINBOW
from probe.errors import ProbeError, unknown
from probe.metrics import array_metrics
from probe.stats.cases import Cases, Columns, Origin, choose_cases, one_layer_each, property_columns
from probe.stats.outcomes import OUTCOMES, Lineage, outcomes_of
from probe.stats.scoreboard import TARGETS, Scoreboard
from probe.store.results_reader import FEATURES, TidyTables, env_of
from probe.store.run_tables import with_curve_arrays

if TYPE_CHECKING:
    from probe.stats.choices import Choices

CUT = (
    "cut"  # the metrics that a Rainbow run records: of its parent's last moved layer, in its own environment
)
_MOST_PATHS_NAMED = 8
STORED_SCORES = (
    "Each stored auc is from that representation's own goals and protocol, which may differ among them. "
    "With runs.csv in the folder, they are compared on the goals that they share."
)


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
        found = _measurements_of(ran, self.metrics, any_layer=ran["layer"].isna()).dropna()
        scored = self.metrics.loc[found].assign(
            **{key: ran.loc[found.index, key].to_numpy() for key in ("name", "spec")}
        )
        others = one_layer_each(self.metrics[~self.metrics["name"].isin(self.metrics.loc[found, "name"])])
        measured = pd.concat([scored, others]).sort_index(kind="stable")
        return Scoreboard(measured, self.runs, self.protocol, range(int(max(ranks, default=-1)) + 1))

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage(with_curve_arrays(self.runs))

    @property
    def origin(self) -> Origin:
        parts = []
        if self.protocol:
            parts.append(f"Protocol: {self.protocol}.")
        if self.dataset == CUT:
            parts.append(f"Data: {CUT} (each parent's last moved layer, in the child's environment).")
        elif self.dataset:
            parts.append(describe_dataset(self.dataset, self.metrics))
        return Origin(
            self.protocol, self.dataset, self.choices.protocols, self.choices.datasets, " ".join(parts)
        )

    def cases(self, columns: Columns) -> Cases:
        cases = self._children(columns) if self.experiment == RAINBOW else self._encoders(columns)
        # The columns that are not used are probe's own bookkeeping.
        return replace(cases, ignored=[], origin=self.origin)

    def _encoders(self, columns: Columns) -> Cases:
        board, table = self.board, self.board.representations
        target = "auc" if columns.target in (None, "all") else str(columns.target)
        if not board.properties:
            raise ProbeError("No representation has been measured. Run `probe measure` first.")
        if target not in table:
            raise unknown("target", target, [*TARGETS, *board.properties])
        scored = [name for name in self.choices.protocols if self.choices.coverage(name, self.dataset)]
        if target in TARGETS and scored and not self.protocol:
            options = shlex.join(["--data", str(self.dataset), "--protocol", scored[0]])
            raise ProbeError(f"To relate these measurements to transfer, run `probe correlate {options}`.")
        if target in TARGETS and table[target].isna().all():
            raise ProbeError(self._why_unscored(target))
        unused = [name for name in TARGETS if name != target]
        cases = choose_cases(table.drop(columns=unused), columns._replace(target=target))
        notes = [
            *board.gaps,
            *cases.notes,
            *self._unmeasured(set(board.learned["name"]) - set(table["name"])),
        ]
        if target == "auc" and board.protocol is None:
            notes.append(STORED_SCORES)
        return replace(cases, notes=notes)

    def _children(self, columns: Columns) -> Cases:
        """A row for each child, with its parent's metrics. Siblings are one group."""
        lineage, target = self.lineage, columns.target or "auc_ratio"
        table = lineage.distinct.assign(**outcomes_of(lineage.table).loc[lineage.distinct.index])
        if table.empty:
            raise ProbeError("No Rainbow child has finished. `probe transplant` trains one from a parent.")
        if target in OUTCOMES and not lineage.comparisons:
            raise ProbeError(
                "No child has a Scratch run to be compared with. Run `probe transplant --baselines`."
            )
        if target in OUTCOMES and table[target].isna().all():
            raise ProbeError(
                f"No child has a value for {target}: {OUTCOMES[target]}. "
                "Use --target final_gain, or run for more --steps."
            )
        table = table.drop(columns=["curve", "curve_sd", "score"]).dropna(axis="columns", how="all")
        table = table.assign(task=table["env"] + ", " + table["adapter"])
        names, notes = [one.name for one in array_metrics() if one.name in table], []
        if self.dataset != CUT:
            found = _measurements_of(table, self.metrics)
            if found.isna().all():
                raise ProbeError(f"No parent has been measured on {self.dataset}. Choose other --data.")
            notes = self._unmeasured(set(table.loc[found.isna(), "parent"]))
            table = table[found.notna()].drop(columns=names)
            measured = self.metrics.loc[found.dropna()].set_axis(table.index)
            if (measured["layer"] != table["layer"]).any():
                notes.append(
                    "Where a parent was not measured at the layer of the cut, its default layer stands in."
                )
            table = table.join(measured[[name for name in measured if name not in table]])
            names = property_columns(measured)
        names = [name for name in names if name != target]
        cases = choose_cases(
            table,
            Columns(target, columns.group or "parent", columns.within or "task", columns.properties or names),
        )
        return replace(cases, notes=[*cases.notes, *notes])

    def _unmeasured(self, names: set[str]) -> list[str]:
        if not names:
            return []
        some = ", ".join(sorted(names)[:3])
        if len(names) > 3:
            some += f" and {len(names) - 3} more"
        return [f"Transferred but not measured on {self.dataset}, so left out: {some}. Run `probe measure`."]

    def _why_unscored(self, target: str) -> str:
        board = self.board
        if board.representations["auc"].isna().all():
            if len(board.learned) and board.shared.empty:
                return "The representations share no finished task. Run `probe transfer` on all at once."
            return (
                f"No representation measured on {self.dataset} has a transfer score. {self._how_to_score()}"
            )
        if target == "relative_to_scratch":
            if board.shared_scores["scratch"].notna().any():
                return "Scratch scored 0 or less, so there is no ratio to it. Use --target auc."
            return "Scratch ran on no task that all share. Repeat `probe transfer` with --baseline scratch."
        if board.protocol and not board.ranks:
            return f"These tasks have no ranks, so none is {target}. Use --target auc."
        return f"No goal that all share is {target}. Repeat `probe transfer` with --goals spread:12."

    def _how_to_score(self) -> str:
        if str(self.dataset).partition("@")[0] == FEATURES:
            return (
                "Of features files, only a table with a row for each cell of a maze can be transferred. "
                "For others, give your own scores with --scores FILE.csv."
            )
        paths = list(self.metrics["path"].dropna().unique())
        if len(paths) > _MOST_PATHS_NAMED:
            paths = ["PATH"]
        if is_maze(str(self.dataset)):
            arguments = ["transfer", *paths, "--goals", "all"]
        else:
            arguments = ["compare", *(paths or ["PATH"]), "--env", env_of(self.metrics.iloc[0])]
        return (
            f"Run `probe {shlex.join(arguments)}`, with this folder as --out, "
            "or give your own scores with --scores FILE.csv."
        )


def is_maze(dataset: str) -> bool:
    return dataset.partition("@")[0] == MAZE


def describe_dataset(dataset: str, metrics: pd.DataFrame) -> str:
    first = metrics.iloc[0]
    details = str(first.get("source")).split(", ")[1:]
    if pd.api.types.is_number(first["transitions"]) and first["transitions"] > 0:
        details.append(f"{first['transitions']:,.0f} transitions")
    return f"Data: {dataset} ({', '.join(details)})." if details else f"Data: {dataset}."


def _measurements_of(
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
