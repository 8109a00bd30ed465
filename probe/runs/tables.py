"""The tables of a results folder. They are views of its records, and are rebuilt from those."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import pandas as pd

from probe.data.dataset import maze_identity
from probe.encoders.labels import Label, told_apart
from probe.errors import ProbeError
from probe.runs.learners.heads.learner import HeadLearner
from probe.runs.learners.heads.table import head_rows
from probe.runs.learners.maze_training import MazeTraining
from probe.runs.learners.maze_transfer import MazeTransfer, stored_maze
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.learners.rainbow.table import game_rows, games_table, parent_labels
from probe.runs.measurement import Measurement, apart_by_labels, normalize
from probe.runs.results import MEASUREMENTS, SHELVES, Results
from probe.runs.run import Run
from probe.stats.outcomes import OUTCOMES
from probe.stats.scores import own_scores, relative_to_scratch
from probe.store.records import Document
from probe.store.rewriting import has_rows, keep_copy, rewrite_table
from probe.store.run_tables import maze_runs
from probe.store.summary import DamagedSummary, read_summary, write_summary
from probe.tasks.goals import goal_rows

logger = logging.getLogger(__name__)
_NAMES = ["name", "spec", "activation", "aux"]
_SETTINGS = ["kind", "head", "encoder", "steps", "seed"]
_RUN_COLUMNS = [*_NAMES, *_SETTINGS, "row", "col", "rank", "step_size", "auc", "error", "curve"]
_RELATIVE = ["complexity_reduction", "complexity_reduction_sd", "non_interference"]


def _whole_numbers(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """pandas would turn a column of integers with a gap into floats."""
    return pd.DataFrame(rows, dtype=object) if rows else pd.DataFrame(columns=_NAMES)


def _with_curves_as_text(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.assign(curve=[one and " ".join(f"{point:.6g}" for point in one) for one in runs["curve"]])


def _one_default_each(measurements: list[Measurement]) -> list[Measurement]:
    """Of an encoder's rows for several sets of transitions, mark the set that most encoders share."""
    defaults = [one for one in measurements if one.default_layer]
    shared = Counter(one.data for one in defaults)
    ranked = sorted(defaults, key=lambda one: (shared[one.data], not one.data, one.data))
    chosen = {one.label.fingerprint: one for one in ranked}
    return [replace(one, default_layer=chosen.get(one.label.fingerprint) is one) for one in measurements]


@dataclass(frozen=True)
class Tables:
    """The results of a folder as data frames.

    Attributes:
        set_aside: The keys of the records to leave out.
        hidden: For a shared record, the slots of the runs to leave out.
        named: By fingerprint, labels that stand above the stored ones.
        histories: Likewise, what was logged in training.
    """

    results: Results
    set_aside: Collection[str] = ()
    hidden: Mapping[str, Collection[str]] = field(default_factory=dict)
    named: Mapping[str, Label] = field(default_factory=dict)
    histories: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict)

    @classmethod
    def of_runs(cls, results: Results, runs: Collection[Run], beside: Collection[str] = ()) -> "Tables":
        """Of the records of `runs` and those `beside` them, under the names that the runs were given."""
        shown = {run.key.record for run in runs}.union(beside)
        others = {key for shelf in SHELVES for key in results.records(shelf)} - shown
        named = {run.encoder.label.fingerprint: run.encoder.label for run in runs if run.encoder}
        return cls(results, others, named=named)

    def records(self, shelf: str) -> dict[str, Document]:
        found = sorted(self.results.records(shelf).items())
        return {key: records[0] for key, records in found if key not in self.set_aside}

    @cached_property
    def labels(self) -> dict[str, Label]:
        """By fingerprint, of every encoder that is shown."""
        shown = [Label(**record["subject"]["label"]) for record in self.records(MazeTransfer.shelf).values()]
        shown += parent_labels(self.records(Rainbow.shelf).values())
        shown += [Label(**record["label"]) for record in self.records(HeadLearner.shelf).values()]
        shown += [self.results.measurements[key].label for key in self.records(MEASUREMENTS)]
        latest = self.results.labels | dict(self.named)
        return told_apart(latest.get(label.fingerprint, label) for label in shown)

    @cached_property
    def measurements(self) -> list[Measurement]:
        found = apart_by_labels([self.results.measurements[key] for key in self.records(MEASUREMENTS)])
        found = [
            replace(
                one,
                label=self.labels[one.label.fingerprint],
                history=self.histories.get(one.label.fingerprint, one.history),
            )
            for one in found
        ]
        return sorted(
            _one_default_each(normalize(found)), key=lambda one: (one.label.name, one.layer, one.data)
        )

    @cached_property
    def goal_runs(self) -> pd.DataFrame:
        """The rows of transfer.csv, by the key of each run, and with each `curve` still a list."""
        rows, keys = [], []
        for key, record in self.records(MazeTransfer.shelf).items():
            subject, protocol, step_size = record["subject"], record["protocol"], record["step_size"]
            label = self.labels[subject["label"]["fingerprint"]]
            start = [*(getattr(label, name) for name in _NAMES), subject["kind"]]
            start += [protocol["head"], protocol["encoder"], protocol["steps"], record["seed"]]
            results = self.results.slots(MazeTransfer.shelf, key)
            for slot in results.keys() - set(self.hidden.get(key, ())):
                result = results[str(slot)]
                curve, goal = result.get("curve"), (result["row"], result["col"], int(str(slot)))
                auc = float("nan") if curve is None else round(sum(curve), 10)
                rows.append([*start, *goal, step_size, auc, result.get("error"), curve])
                keys.append(f"{key}/{slot}")
        order = ["name", "head", "encoder", "steps", "seed", "rank", "step_size"]
        table = pd.DataFrame(rows, keys, _RUN_COLUMNS).sort_values(order)
        ratios = relative_to_scratch(maze_runs(table))
        table.insert(_RUN_COLUMNS.index("auc") + 1, "relative_to_scratch", ratios)
        return table

    def representations(self) -> pd.DataFrame:
        # Only a study stores its trainings. Its agents of one spec are scored together.
        trainings = self.results.records(MazeTraining.shelf).values()
        trained = {record.get("fingerprint") for records in trainings for record in records}
        in_study = [label.name for label in self.labels.values() if label.fingerprint in trained]
        scores = own_scores(maze_runs(self.goal_runs), in_study).round(10)
        transferred = {
            (
                record["subject"]["label"]["fingerprint"],
                record["subject"]["layer"],
                maze_identity(stored_maze(record)),
            )
            for record in self.records(MazeTransfer.shelf).values()
        }
        rows = []
        for one in self.measurements:
            was_transferred = (one.label.fingerprint, one.layer, one.data) in transferred
            rows.append(one.row() | {"auc": scores.get(one.label.name) if was_transferred else None})
        return _whole_numbers(rows)

    def transfer(self) -> pd.DataFrame:
        return _with_curves_as_text(self.goal_runs)

    def training(self) -> pd.DataFrame:
        """An agent that was measured on several sets of transitions has its history once."""
        by_merit = sorted(
            self.measurements, key=lambda one: (one.default_layer, one.normalization == "thesis")
        )
        chosen = {one.label.name: one for one in by_merit if one.history}
        rows = [
            {name: getattr(one.label, name) for name in (*_NAMES, "seed")} | point
            for _, one in sorted(chosen.items())
            for point in one.history
        ]
        return _whole_numbers(rows)

    def tasks(self) -> pd.DataFrame | None:
        records = self.records(MazeTransfer.shelf).values()
        return next((pd.DataFrame(goal_rows(stored_maze(record))) for record in records), None)

    @cached_property
    def game_runs(self) -> pd.DataFrame:
        """The rows of games.csv, with each curve still an array."""
        return game_rows(self.records(Rainbow.shelf).values(), self.labels)

    def games(self) -> pd.DataFrame:
        return games_table(self.game_runs)

    @cached_property
    def head_runs(self) -> pd.DataFrame:
        """The rows of learners.csv, by the key of each run, and with each `curve` still a list."""
        records, shown = self.records(HeadLearner.shelf), {}
        for key in records:
            results = self.results.slots(HeadLearner.shelf, key)
            shown[key] = {slot: results[slot] for slot in results if slot not in self.hidden.get(key, ())}
        return head_rows(records, shown, self.labels)

    def learners(self) -> pd.DataFrame:
        return _with_curves_as_text(self.head_runs)


class View(NamedTuple):
    """A CSV file.

    Attributes:
        build: Gives its rows, or None if the file should not be written.
        identity: The columns that tell one row from another, whatever its encoder is called.
        derived: The columns that depend on other rows.
    """

    file: str
    build: Callable[[Tables], pd.DataFrame | None]
    identity: Collection[str]
    derived: Collection[str] = ()


class ViewGroup(NamedTuple):
    """Views that are written together once any of their `shelves` is in use, and their summary's file."""

    summary: str
    shelves: Collection[str]
    views: Collection[View]


GROUPS = [
    ViewGroup(
        "summary.json",
        (MEASUREMENTS, MazeTransfer.shelf, MazeTraining.shelf),
        [
            View(
                "representations.csv",
                Tables.representations,
                ["fingerprint", "layer", "transitions", "sparsity", "orthogonality"],
                ["auc", "default_layer", *_RELATIVE],
            ),
            View(
                "transfer.csv",
                Tables.transfer,
                [*_SETTINGS, "rank", "step_size", "curve"],
                ["relative_to_scratch"],
            ),
            View("training.csv", Tables.training, ["seed", "step", "return", "lipschitz"], _RELATIVE),
            View("tasks.csv", Tables.tasks, ["row", "col"], ["similarity"]),
        ],
    ),
    ViewGroup("games.json", [Rainbow.shelf], [View("games.csv", Tables.games, ["key"], OUTCOMES)]),
    ViewGroup(
        "learners.json",
        [HeadLearner.shelf],
        [
            View(
                "learners.csv",
                Tables.learners,
                ["fingerprint", "layer", "setup", "steps", "seed", "task", "curve"],
            )
        ],
    ),
]


def check_rebuildable(results: Results) -> None:
    """Refuse to write into a folder that has tables alone, as a published one may."""
    if all(results.shelf(shelf).is_empty() for shelf in SHELVES):
        for path in (results.folder / view.file for group in GROUPS for view in group.views):
            if has_rows(path):
                raise ProbeError(
                    f"{path} holds results, but {results.folder} has none of the records that tables are "
                    "rebuilt from, so they would be lost. Choose another folder with --out, "
                    "or move the tables away."
                )


def summary_of(results: Results, group: ViewGroup) -> dict[str, Any]:
    """A damaged one counts as empty, and so is written again."""
    try:
        return read_summary(results.folder, group.summary)
    except DamagedSummary:
        keep_copy(results.folder / group.summary, "is damaged")
        return {}


def _warn_of_shared_names(labels: Collection[Label]) -> None:
    marked = Counter(one.name[:-9] for one in labels if one.name.endswith(f"@{one.fingerprint[:8]}"))
    for name, count in sorted(marked.items()):
        logger.warning(f"{count} sets of weights are named {name}. Each is kept, as NAME@FINGERPRINT.")


def write_tables(
    tables: Tables,
    asked_for: Collection[str] = (),
    in_use: Collection[str] = (),
    said: Mapping[str, Any] = {},
) -> Tables:
    """Write every view that has something to show, and return the tables as they were written.

    What the last study set aside stays out, unless it is `asked_for` again by key.

    Args:
        in_use: The shelves of the work in hand. Their views are written even if they are empty.
        said: What the work in hand has to say in their summaries, in place of what was said there before.
    """
    results, summaries = tables.results, {}
    for group in GROUPS:
        is_in_use = any(shelf in in_use for shelf in group.shelves)
        if is_in_use or any(map(results.records, group.shelves)):
            empty: dict[str, Any] = {
                "settings": {},
                "unfinished": [],
                "failed": [],
                "set_aside": [],
                "runs_set_aside": {},
                "tables": {},
            }
            summary = empty | summary_of(results, group) | dict(said if is_in_use else {})
            keys = {key for shelf in group.shelves for key in results.records(shelf)}
            summary["set_aside"] = sorted(keys.intersection(summary["set_aside"]).difference(asked_for))
            hidden = summary["runs_set_aside"].items()
            summary["runs_set_aside"] = {key: slots for key, slots in hidden if key not in asked_for}
            summaries[group.summary] = {key: summary[key] for key in empty}
    tables = replace(
        tables,
        set_aside={key for one in summaries.values() for key in one["set_aside"]},
        hidden={key: slots for one in summaries.values() for key, slots in one["runs_set_aside"].items()},
    )
    everything = Tables(results)
    _warn_of_shared_names(tables.labels.values())
    normalizations = {one.normalization for one in tables.measurements}
    for group in (one for one in GROUPS if one.summary in summaries):
        summary, digests = summaries[group.summary], {}
        for view in group.views:
            table = view.build(tables)
            if table is not None:
                digests[view.file] = rewrite_table(
                    results.folder / view.file,
                    table,
                    summary["tables"].get(view.file),
                    view.identity,
                    view.derived,
                    partial(view.build, everything),
                )
        if MEASUREMENTS in group.shelves:
            summary = {"normalization": min(normalizations) if len(normalizations) == 1 else None} | summary
        write_summary(results.folder, summary | {"tables": digests}, group.summary)
    return tables
