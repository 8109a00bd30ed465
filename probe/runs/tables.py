"""The tables of a results folder. They are views of its records, and are rebuilt from those."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from probe import migrations
from probe.constants import MAZE_LEARNER
from probe.data.transitions import maze_identity
from probe.encoders.labels import Label, told_apart
from probe.errors import ProbeError
from probe.runs.learner import Learner
from probe.runs.learners import LEARNERS
from probe.runs.learners.maze_training import MazeTraining
from probe.runs.learners.maze_transfer import stored_maze
from probe.runs.measurement import Measurement, apart_by_labels, normalize
from probe.runs.record import RunFile, RunRecord
from probe.runs.results import SHELVES, Results
from probe.stats.outcomes import OUTCOMES
from probe.stats.scores import own_scores
from probe.store.results_reader import METRICS_FILE
from probe.store.rewriting import has_rows, keep_copy, rewrite_table
from probe.store.run_tables import CURVES, RUNS_FILE, TEXT, tidy_runs
from probe.store.summary import SUMMARY, DamagedSummary, write_summary
from probe.tasks.goals import goal_rows

logger = logging.getLogger(__name__)
Index = TypeVar("Index")
_NAMES = ["name", "spec", "activation", "aux"]
_RELATIVE = ["complexity_reduction", "complexity_reduction_sd", "non_interference"]
_FIRST = [
    "name",
    "spec",
    "kind",
    "layer",
    "adapter",
    "learner",
    "env",
    "task",
    "rank",
    "seed",
    "steps",
    "score",
    "error",
]
_LAST = ["fingerprint", "architecture", "width", "step", "series", "path", "setup", "ceiling", *CURVES]
_ORDER = ["learner", "env", "name", "setup", "adapter", "steps", "seed", "rank", "task", "step_size", "layer"]
TEST_PREFIX = "test:"  # of the column for each test task


def _by_learner(records: Mapping[Index, RunRecord]) -> Iterable[tuple[type[Learner], dict[Index, RunRecord]]]:
    found: dict[str, dict[Index, RunRecord]] = defaultdict(dict)
    for index, record in records.items():
        found[record.learner][index] = record
    return [(LEARNERS.get(name, Learner), own) for name, own in sorted(found.items())]


def encoders_in(records: Mapping[Any, RunRecord]) -> list[Label]:
    return [label for kind, own in _by_learner(records) for label in kind.encoders_in(list(own.values()))]


def _versions_apart(records: Mapping[Index, RunRecord]) -> Mapping[Index, RunRecord]:
    """Tasks from two versions of one file get a mark each, and so do an encoder's two default layers."""
    names: dict[str | None, tuple[str, str]] = {}
    defaults = set()
    for one in records.values():
        if one.task_identity:
            names[one.task_identity] = one.env, one.task
        if one.default_layer and one.width:
            defaults.add((one.label.fingerprint, one.env, one.setup, one.adapter.layer))
    versions, layers = Counter(task for _, task in names.values()), Counter(one[:3] for one in defaults)
    for identity, (env, task) in names.items():
        mark = f" ({str(identity).removeprefix('table:')[:8]})" * (versions[task] > 1)
        names[identity] = env + mark, task + mark
    changed = dict(records)
    for index, one in records.items():
        if one.task_identity:
            changed[index] = one = replace(
                one, env=names[one.task_identity][0], task=names[one.task_identity][1]
            )
        if layers[one.label.fingerprint, one.env, one.setup] > 1:
            changed[index] = replace(one, default_layer=False)
    return changed


def runs_table(records: Mapping[Any, RunRecord], labels: Mapping[str, Label]) -> pd.DataFrame:
    """A row for each record, under its index there and with `curve` still a list."""
    parts = [
        learner.table(list(own.values()), labels).set_axis(pd.Index(list(own), tupleize_cols=False))
        for learner, own in _by_learner(_versions_apart(records))
    ]
    return pd.concat(parts) if parts else pd.DataFrame(columns=[*_FIRST, "tests", "curve"])


def _whole_numbers(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """pandas would turn a column of integers with a gap into floats."""
    return pd.DataFrame(rows, dtype=object) if rows else pd.DataFrame(columns=_NAMES)


def _as_text(curves: pd.Series) -> pd.Series:
    texts = [("%.7g " * len(one) % tuple(one))[:-1] if isinstance(one, list) else None for one in curves]
    return pd.Series(texts, curves.index, object)


def _one_default_each(measurements: list[Measurement]) -> list[Measurement]:
    """Of an encoder's rows for several sets of transitions, mark the set that most encoders share."""
    defaults = [one for one in measurements if one.default_layer]
    shared = Counter(one.data for one in defaults)
    ranked = sorted(defaults, key=lambda one: (shared[one.data], not one.data, one.data))
    chosen = {one.label.name: one for one in ranked}
    return [replace(one, default_layer=chosen.get(one.label.name) is one) for one in measurements]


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

    @cached_property
    def _files(self) -> dict[str, RunFile]:
        return {
            key: runs
            for key, runs in sorted(self.results.records.items())
            if key not in self.set_aside
            and runs.example.learner != MazeTraining.name
            and set(runs).difference(self.hidden.get(key, ()))
        }

    @cached_property
    def _measured(self) -> list[Measurement]:
        return [one for key, one in sorted(self.results.measured.items()) if key not in self.set_aside]

    @cached_property
    def labels(self) -> dict[str, list[Label]]:
        """By fingerprint, of every encoder that is shown."""
        latest = self.results.labels | {key: [label] for key, label in self.named.items()}
        ran = encoders_in({key: runs.example for key, runs in self._files.items()})
        shown = {one.fingerprint: one for one in [*ran, *(one.label for one in self._measured)]}
        every = [(key, one) for key, label in shown.items() for one in latest.get(key, [label])]
        apart = told_apart(
            replace(one, fingerprint=f"{key}{place}") for place, (key, one) in enumerate(every)
        )
        found = defaultdict(list)
        for place, (key, _) in enumerate(every):
            found[key].append(replace(apart[f"{key}{place}"], fingerprint=key))
        return found

    @cached_property
    def measurements(self) -> list[Measurement]:
        found = [
            replace(one, label=label, history=self.histories.get(label.fingerprint, one.history))
            for one in apart_by_labels(self._measured)
            for label in self.labels[one.label.fingerprint]
        ]
        return sorted(
            _one_default_each(normalize(found)), key=lambda one: (one.label.name, one.layer, one.data)
        )

    @cached_property
    def _runs(self) -> pd.DataFrame:
        labels = {key: some[0] for key, some in self.labels.items()}
        records = (runs.all_but(set(self.hidden.get(key, ()))) for key, runs in self._files.items())
        table = runs_table(dict(enumerate(chain.from_iterable(records))), labels)
        return table.sort_values([name for name in _ORDER if name in table], ignore_index=True)

    def runs(self) -> pd.DataFrame:
        """The rows of runs.csv. A further column that no run has a value for is left out."""
        table = self._runs
        tests = pd.DataFrame(list(table["tests"]), table.index) if any(table["tests"]) else table[[]]
        table = table.drop(columns="tests").join(tests.sort_index(axis="columns").add_prefix(TEST_PREFIX))
        if "train_score" in table:
            table["gap"] = table["train_score"].astype(float) - tests.mean(axis="columns")
        table = table.assign(**{name: _as_text(table[name]) for name in CURVES if name in table})
        further = [name for name in table if name not in (*_FIRST, *_LAST)] + [n for n in _LAST if n in table]
        further = [name for name in further if name == "curve" or table[name].notna().any()]
        table = table[[*_FIRST, *further]]
        return table.assign(**{name: table[name].convert_dtypes() for name in table if name not in TEXT})

    def representations(self) -> pd.DataFrame:
        # Only a study stores its trainings. Its agents of one spec are scored together.
        trainings = (self.results.run_files[key] for key in self.results.examples(MazeTraining.name))
        trained = {runs.example.label.fingerprint for runs in chain(*trainings)}
        in_study = [some[0].name for key, some in self.labels.items() if key in trained]
        scores = own_scores(tidy_runs(self._runs[self._runs["learner"] == MAZE_LEARNER]), in_study).round(10)
        transferred = {
            (record.label.fingerprint, record.adapter.layer, maze_identity(stored_maze(record)))
            for record in (runs.example for runs in self._files.values())
            if record.learner == MAZE_LEARNER
        }
        rows = []
        for one in self.measurements:
            was_transferred = (one.label.fingerprint, one.layer, one.data) in transferred
            name = self.labels[one.label.fingerprint][0].name
            rows.append(one.row() | {"auc": scores.get(name) if was_transferred else None})
        return _whole_numbers(rows)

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

    def tasks(self) -> pd.DataFrame:
        return next((pd.DataFrame(goal_rows(maze)) for maze in self.results.mazes), pd.DataFrame())


class View(NamedTuple):
    """A CSV file, which is written once it has rows.

    Attributes:
        identity: The columns that tell one row from another, whatever its encoder and its task are called.
        derived: The columns that depend on other rows.
    """

    file: str
    build: Callable[[Tables], pd.DataFrame]
    identity: Collection[str]
    derived: Collection[str] = ()


VIEWS = [
    View(
        METRICS_FILE,
        Tables.representations,
        ["fingerprint", "layer", "transitions", "sparsity", "orthogonality"],
        ["auc", "default_layer", "replaced", *_RELATIVE],
    ),
    View(
        RUNS_FILE,
        Tables.runs,
        ["kind", "layer", "adapter", "setup", "steps", "seed", "rank", "curve"],
        ["relative_to_scratch", "gap", "replaced", *OUTCOMES],
    ),
    View("training.csv", Tables.training, ["seed", "step", "return", "lipschitz"], _RELATIVE),
    View("tasks.csv", Tables.tasks, ["row", "col"], ["similarity"]),
]


def check_rebuildable(results: Results) -> None:
    """Refuse to write into a folder that has tables alone, as a published one may."""
    migrations.check_old_tables(results.folder)
    if all(results.shelf(shelf).is_empty() for shelf in SHELVES):
        for path in filter(has_rows, (results.folder / view.file for view in VIEWS)):
            raise ProbeError(
                f"{path} holds results, but {results.folder} has none of the records that tables are "
                "rebuilt from, so they would be lost. Choose another folder with --out, "
                "or move the tables away."
            )


def summary_of(results: Results, repair: bool = True) -> dict[str, Any]:
    """The folder's, with every key. With `repair`, a damaged one counts as empty, and so is written again."""
    summary: dict[str, Any] = {name: {} for name in ("settings", "runs_set_aside", "tables")}
    summary |= {name: [] for name in ("unfinished", "failed", "set_aside", "asked_for", "rankings")}
    try:
        summary |= migrations.upgraded_summary(results.folder)
    except DamagedSummary:
        if not repair:
            raise
        keep_copy(results.folder / SUMMARY, "is damaged")
    hidden = summary["runs_set_aside"]
    summary["runs_set_aside"] = dict(zip(results.present_keys(hidden), hidden.values(), strict=True))
    return summary | {"set_aside": results.present_keys(summary["set_aside"])}


def _warn_of_shared_names(labels: Iterable[Label]) -> None:
    marked = Counter(one.name[:-9] for one in labels if one.name.endswith(f"@{one.fingerprint[:8]}"))
    for name, count in sorted(marked.items()):
        if count > 1:
            logger.warning(f"{count} sets of weights are named {name}. Each is kept, as NAME@FINGERPRINT.")


def write_tables(tables: Tables, asked_for: Collection[str] = (), said: Mapping[str, Any] = {}) -> None:
    """Write every view that has something to show, and the summary.

    Args:
        asked_for: The keys of the records that a command wants. No study sets those aside.
        said: What the work in hand has to say in the summary, in place of what was said there before.
    """
    results = tables.results
    summary = summary_of(results) | dict(said)
    keys = {*results.records, *results.measured}
    # Until a study has run here, everything in the folder is a command's.
    commands = keys.intersection([*summary["asked_for"], *asked_for]) if summary["settings"] else set()
    summary["asked_for"] = sorted(commands)
    summary["set_aside"] = sorted(keys.intersection(summary["set_aside"]).difference(asked_for))
    summary["runs_set_aside"] = {
        k: slots for k, slots in summary["runs_set_aside"].items() if k not in asked_for
    }
    tables = replace(tables, set_aside=set(summary["set_aside"]), hidden=summary["runs_set_aside"])
    _warn_of_shared_names(some[0] for some in tables.labels.values() if not some[0].replaced)
    everything, digests = Tables(results), {}
    for file, build, identity, derived in VIEWS:
        table, path = build(tables), results.folder / file
        if len(table) or path.exists():
            written = summary["tables"].get(file)
            digests[file] = rewrite_table(path, table, written, identity, derived, partial(build, everything))
    normalizations = {one.normalization for one in tables.measurements}
    summary["normalization"] = min(normalizations) if len(normalizations) == 1 else None
    write_summary(results.folder, summary | {"tables": digests})
    migrations.retire_old_tables(results.folder)
