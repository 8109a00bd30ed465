"""A results folder: the records of every run and measurement, and the agents that were trained for it."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, reduce
from itertools import chain
from os import PathLike
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from probe import migrations
from probe.constants import MAZE_LEARNER
from probe.encoders.encoder import Representation, on_maze, read_encoder
from probe.encoders.labels import Label
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.runs.learner import trainer_of
from probe.runs.learners import LEARNERS
from probe.runs.learners.maze_transfer import stored_maze
from probe.runs.measurement import Measurement, measure, measurement_key
from probe.runs.record import DONE, LEFT, RunFile, RunRecord, packed
from probe.runs.run import Outcome, Run, TrainedAgent
from probe.store.containers import looks_whole
from probe.store.provenance import checked_digest
from probe.store.records import Document, Records, decoded, is_intact, key_of
from probe.tasks.maze import Maze

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)
MEASUREMENTS, ENCODERS, RUNS = "measurements", "encoders", "runs"
RUN_SHELVES = (RUNS, *migrations.OLD_SHELVES)
SHELVES = (MEASUREMENTS, ENCODERS, *RUN_SHELVES)
AGENT_SUFFIXES = (".pt", ".h5")


class Stored(NamedTuple):
    """What one file holds: a measurement, an encoder's labels, or runs by slot."""

    key: str
    content: Any


def _parsed(shelf: str, key: str, document: Document) -> Stored:
    if shelf == MEASUREMENTS:
        return Stored(key, Measurement.from_record(document))
    if shelf == ENCODERS:
        return Stored(key, [Label(**one) for one in (document["label"], *document.get("others", ()))])
    key, document = migrations.upgraded_record(shelf, key, document)
    runs = RunFile(document)
    if runs.example.learner in LEARNERS:
        LEARNERS[runs.example.learner].check_record(runs.example)
    return Stored(key, runs)


def _records_in(files: Sequence[Mapping[str, RunRecord]], slot: str) -> list[RunRecord]:
    """The best first. Only a merge or a race gives one run several records."""
    found = [runs[slot] for runs in files if slot in runs]
    return sorted(found, key=lambda record: record.precedence) if len(found) > 1 else found


def _best_of(files: Sequence[Mapping[str, RunRecord]]) -> dict[str, RunRecord]:
    return {slot: _records_in(files, slot)[0] for slot in dict.fromkeys(chain(*files))}


def _place(label: Label) -> tuple[str | None, int | None]:
    """What new weights take over. A file that is saved over as training goes on has one for each step."""
    return label.path, label.step if label.series else None


class Results:
    """A results folder, with its `runs` and `measurements` as data frames.

    It reads the folder once, and `reread` sees what has been stored since. Any number of processes may store
    into one folder at once.
    """

    def __init__(self, folder: str | PathLike[str] = "analysis") -> None:
        self.folder = Path(folder)
        self._files: dict[Path, Stored | None] = {}  # they never change, so each is parsed once
        self._shelves: dict[str, dict[Path, Stored | None]] = {}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.folder,)

    def reread(self) -> Self:
        fresh = type(self)(self.folder)
        fresh._files = self._files
        return fresh

    @cached_property
    def runs(self) -> "pd.DataFrame":
        """The rows of runs.csv: one for each run of any learner."""
        from probe.store.results_reader import read_runs

        return read_runs(self._existing_folder())

    @cached_property
    def measurements(self) -> "pd.DataFrame":
        """The rows of representations.csv: one for each encoder, layer and set of transitions."""
        from probe.store.results_reader import read_metrics

        return read_metrics(self._existing_folder()).reset_index(drop=True)

    def _existing_folder(self) -> Path:
        if not self.folder.is_dir():
            raise ProbeError(f"There is no results folder {self.folder}.")
        return self.folder

    def shelf(self, name: str) -> Records:
        return Records(self.folder / name)

    def _read(self, shelf: str, key: str = "") -> dict[Path, Stored | None]:
        """A shelf's files, or one key's. A damaged one gives None."""
        found: dict[Path, Stored | None] = {}
        for path, content in self.shelf(shelf).contents(key):
            found[path] = None
            if is_intact(path, content):
                if path not in self._files:
                    document = decoded(path, migrations.as_utf8(content))
                    try:
                        self._files[path] = _parsed(shelf, key_of(path), document)
                    except (ProbeError, LookupError, TypeError, ValueError, AttributeError, StopIteration):
                        self._files[path] = None
                found[path] = self._files[path]
        return found

    def files(self, shelf: str) -> dict[Path, Stored | None]:
        if shelf not in self._shelves:
            self._shelves[shelf] = self._read(shelf)
        return self._shelves[shelf]

    def _by_key(self, *shelves: str) -> dict[str, list[Any]]:
        found = defaultdict(list)
        for stored in (one for shelf in shelves for one in self.files(shelf).values() if one):
            found[stored.key].append(stored.content)
        return found

    def present_keys(self, keys: Iterable[str]) -> list[str]:
        """The keys that the files with these names now have."""
        now = {
            key_of(path): one.key for shelf in RUN_SHELVES for path, one in self.files(shelf).items() if one
        }
        return [now.get(key, key) for key in keys]

    @property
    def damaged(self) -> list[Path]:
        return [path for shelf in SHELVES for path, stored in self.files(shelf).items() if not stored]

    def warn_of_damage(self) -> None:
        for path in self.damaged:
            logger.warning(f"{path} is damaged. What it held counts as not done, and is run when asked for.")

    @cached_property
    def run_files(self) -> dict[str, list[RunFile]]:
        """By key. Only a merge or a race leaves several."""
        return dict(self._by_key(*RUN_SHELVES))

    @cached_property
    def records(self) -> dict[str, RunFile]:
        """The best record of every run, by key and slot."""
        return {
            key: files[0] if len(files) == 1 else RunFile(packed(_best_of(files)))
            for key, files in self.run_files.items()
        }

    def examples(self, learner: str | None = None) -> dict[str, RunRecord]:
        """By key, one record of each file."""
        firsts = {key: runs.example for key, runs in self.records.items()}
        return {key: record for key, record in firsts.items() if learner in (None, record.learner)}

    @property
    def mazes(self) -> set[Maze]:
        """Those that it has transfer runs in."""
        return set(map(stored_maze, self.examples(MAZE_LEARNER).values()))

    def found(self, run: Run) -> Sequence[RunRecord]:
        """The run's records, the best first."""
        key, slot = run.key
        return _records_in(self.run_files.get(key, ()), slot)

    def record(self, run: Run) -> RunRecord | None:
        return next(iter(self.found(run)), None)

    def ended(self, run: Run) -> RunRecord | None:
        """Its record, unless the run is left to do."""
        record = self.record(run)
        return record if record and run.is_ended_by(record) else None

    def raised(self, run: Run) -> str | None:
        """The error that may pass, if the run last met one."""
        record = self.record(run)
        return record.error if record and record.retry else None

    def store(self, outcomes: Sequence[Outcome]) -> None:
        """A record comes last: with it, its run counts as done."""
        shared: dict[str, dict[str, RunRecord]] = defaultdict(dict)
        for outcome in outcomes:
            key, slot = outcome.run.key
            if slot:
                shared[key][slot] = outcome.record
            else:
                self._store_alone(outcome)
        for key, new in shared.items():
            self._add_slots(key, new)

    def _add_slots(self, key: str, new: Mapping[str, RunRecord]) -> None:
        """Write the file anew, with all that its earlier ones held, and then remove those."""
        files = self._read(RUNS, key)
        earlier = list(filter(None, files.values()))
        every = [new, *(one.content for one in earlier)]
        best = _best_of(every) | {slot: one for slot, one in new.items() if one.tests}
        if best and "" not in best:
            for slot, one in best.items():
                best[slot] = reduce(RunRecord.with_tests_of, _records_in(every, slot), one)
            self.shelf(RUNS).write(earlier[0].key if earlier else key, packed(best), files)
            for path in files:
                self._files.pop(path, None)

    def fold_duplicates(self) -> None:
        """Workers that finished at the same moment leave their runs in two files."""
        for key in self.shelf(RUNS).repeated_keys():
            self._add_slots(key, {})

    def _store_alone(self, outcome: Outcome) -> None:
        run, record, agent, _ = outcome
        if agent and run.keeps_agent:
            path = self.agent_path(run, record)
            for suffix in AGENT_SUFFIXES:
                trainer_of(run).save_agent(run, agent, path.with_suffix(suffix))
            self.measure_agent(run, agent)

        def is_outdated(earlier: RunRecord) -> bool:
            """Other weights that a merge brought stay, as long as their file is whole."""
            if earlier.state != DONE or record.state != DONE:
                return earlier.state == LEFT
            if not run.keeps_agent or earlier.label.fingerprint == record.label.fingerprint:
                return True
            return not looks_whole(self.agent_path(run, earlier))

        files = self._read(RUNS, run.key.record)
        outdated = [path for path, one in files.items() if not one or is_outdated(one.content[""])]
        self.shelf(RUNS).write(run.key.record, packed({"": record}), outdated)

    def adopt(self, records: Mapping[str, RunRecord]) -> None:
        """Take in, by key, those that agents' files hold of their own training."""
        for key in records.keys() - self.records.keys():
            self.shelf(RUNS).write(key, packed({"": records[key]}))

    def agent_path(self, run: Run, record: RunRecord | None) -> Path:
        """The `.pt` of a finished run. Under its fingerprint, no agent can replace another."""
        assert record
        name = re.sub(r"[/\\:\0]", "-", record.label.name)
        return self.folder / "checkpoints" / checked_digest(record.label.fingerprint) / f"{name}.pt"

    def agent_files(self, run: Run, record: RunRecord | None) -> list[Path]:
        return [self.agent_path(run, record).with_suffix(suffix) for suffix in AGENT_SUFFIXES]

    def usable_agent(self, run: Run, record: RunRecord) -> TrainedAgent | None:
        """Its weights, if either of its files has them. The other is then written again, if it is spoilt."""
        agent, spoilt = None, []
        for path in self.agent_files(run, record):
            try:
                found = trainer_of(run).read_agent(path)
                if not found or found.fingerprint != record.label.fingerprint:
                    raise ProbeError(f"{path} no longer holds the weights that were trained.")
                agent = found
            except ProbeError:
                spoilt.append(path)
        for path in spoilt:
            if agent:
                logger.warning(f"{path} is missing or damaged, and is written again from its twin.")
                trainer_of(run).save_agent(run, agent, path)
            elif path.exists():
                logger.warning(f"{path} is damaged, and its agent's other file cannot replace it.")
        return agent

    def lacks_measurement(self, run: Run, record: RunRecord) -> bool:
        key = trainer_of(run).measurement_key(run, record.label.fingerprint)
        return key is not None and key not in self.measured

    def measure_agent(self, run: Run, agent: TrainedAgent) -> None:
        if trainer_of(run).measurement_key(run, agent.fingerprint):
            self.store_measurement(measure(next(on_maze(read_encoder(Source(run.name, agent))))))

    def measure_once(self, representations: Sequence[Representation]) -> list[str]:
        """See that each is measured in its maze, and return the measurements' keys."""
        keys = [measurement_key(one.label.fingerprint, one.layer, one.data) for one in representations]
        for key, one in zip(keys, representations, strict=True):
            if key not in self.measured:
                self.store_measurement(measure(one))
        return keys

    @cached_property
    def measured(self) -> dict[str, Measurement]:
        """By key. Where a merge brought several, each adds what the others lack."""
        return {
            key: reduce(Measurement.completed_by, some) for key, some in self._by_key(MEASUREMENTS).items()
        }

    def store_measurement(self, measurement: Measurement) -> None:
        """In place of an earlier one of the same encoder, layer and data, whose further values stay."""
        files = self._read(MEASUREMENTS, measurement.key)
        if measurement.labels_identity:  # the same states may have been measured without their labels
            key = measurement_key(measurement.label.fingerprint, measurement.layer, measurement.data)
            for path, stored in self._read(MEASUREMENTS, key).items():
                if stored and stored.content.could_have_labels_of(measurement):
                    files[path] = stored
        earlier = [one.content for one in files.values() if one]
        whole = reduce(Measurement.completed_by, earlier, measurement)
        self.shelf(MEASUREMENTS).write(measurement.key, asdict(whole), files)

    def _portable(self, label: Label) -> Label:
        """Its family is taken from the folder's parent on, so that copies of a project share their specs."""
        project = self.folder.absolute().parent
        if label.family and PurePath(label.family).is_relative_to(project):
            return replace(label, family=f"/{PurePath(label.family).relative_to(project).as_posix()}")
        return label

    @cached_property
    def labels(self) -> dict[str, list[Label]]:
        """By fingerprint, what each encoder was last called. One that begins several specs has several."""
        labels = {one.label.fingerprint: [one.label] for one in self.measured.values()}
        labels |= {key: files[0] for key, files in self._by_key(ENCODERS).items()}
        return {key: list(map(self._portable, some)) for key, some in labels.items()}

    def _write_labels(self, first: Label, *others: Label) -> None:
        files = self._read(ENCODERS, first.fingerprint)
        if [one and one.content for one in files.values()] != [[first, *others]]:
            document = {"label": asdict(first)} | ({"others": list(map(asdict, others))} if others else {})
            self.shelf(ENCODERS).write(first.fingerprint, document, files)

    def remember(self, labels: Iterable[Label]) -> None:
        """From now on, these encoders go by these labels, and replace their files' earlier weights."""
        known = {key: files[0] for key, files in self.reread()._by_key(ENCODERS).items()}
        labels = [self._portable(label.named(label.stem or label.name)) for label in labels]
        for label in labels:
            earlier = known.get(label.fingerprint, [])
            for one in earlier:  # a spec that its file was given stays
                if label.spec == label.name and one.spec != one.name and one.path == label.path:
                    label = replace(one, contents=label.contents, replaced=None)
            starts = [one for one in earlier if one.family and one.step is not None and label.family]
            others = [one for one in starts if one.family != label.family and Path(str(one.path)).exists()]
            known[label.fingerprint] = sorted([label, *others], key=lambda one: str(one.path))
        files = {_place(label): label.contents for label in labels if label.contents}
        fingerprints = {label.fingerprint for label in labels}
        for key, (first, *others) in known.items():
            if key in fingerprints:
                self._write_labels(first, *others)
            elif first.contents and files.get(_place(first), first.contents) != first.contents:
                self._write_labels(*(others or [replace(first, replaced=True)]))


class AgentFolder(Results):
    """The folder of `probe train`. An agent is `NAME.pt`, which holds its record and is never overwritten."""

    def agent_path(self, run: Run, record: RunRecord | None = None) -> Path:
        return self.folder / f"{run.name}.pt"

    def found(self, run: Run) -> Sequence[RunRecord]:
        """Anything under the run's name that is not the identical run is an error."""
        record = None
        for path in filter(Path.exists, self.agent_files(run, None)[::-1] if run.keeps_agent else []):
            try:
                agent = trainer_of(run).read_agent(path)
                if agent is None:
                    raise ValueError("is not such an agent of probe's")
                record = trainer_of(run).record_in(run, agent)
            except ValueError as cause:
                raise ProbeError(
                    f"{path} exists and {cause}. Nothing is overwritten: move it, or use --out."
                ) from cause
        return [record] if record else [one for one in super().found(run) if one.error or not run.keeps_agent]

    def _store_alone(self, outcome: Outcome) -> None:
        run, _, agent, _ = outcome
        if not (agent and run.keeps_agent):
            super()._store_alone(outcome)
            return
        for path in self.agent_files(run, None):
            if not path.exists():
                trainer_of(run).save_agent(run, agent, path)

    def lacks_measurement(self, run: Run, record: RunRecord) -> bool:
        return False
