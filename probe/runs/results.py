"""A results folder: the records of every run and measurement, and the agents that were trained for it."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from probe.encoders.encoder import Representation, on_maze, open_encoder
from probe.encoders.labels import Label
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.runs.learners import LEARNERS
from probe.runs.learners.maze_transfer import MazeTransfer, stored_maze
from probe.runs.measurement import Measurement, measure, measurement_key
from probe.runs.run import Outcome, Run, TrainedAgent, Trainer
from probe.store.containers import looks_whole
from probe.store.provenance import checked_digest, digest
from probe.store.records import Document, Listing, Records, key_of
from probe.tasks.maze import Maze

logger = logging.getLogger(__name__)
MEASUREMENTS, ENCODERS = "measurements", "encoders"
DONE, FAILED, LEFT = STATES = ("done", "failed", "left")
AGENT_SUFFIXES = (".pt", ".h5")
_SLOTS = "runs"  # in a record that several runs share, their results by slot


def _label_from(record: Document) -> Label:
    return Label(**record["label"])


# The folders of records, each with a function that raises for a record that cannot be used.
SHELVES: dict[str, Callable[[Document], object]] = {
    MEASUREMENTS: Measurement.from_record,
    ENCODERS: _label_from,
    **{learner.shelf: learner.check_record for learner in LEARNERS},
}


def state_of(result: Document | None) -> str:
    """A run is left to do again after an error that may pass."""
    if result is None or result.get("retry"):
        return LEFT
    return FAILED if result.get("error") else DONE


def _precedence(result: Document) -> tuple[int, str]:
    """Of two machines' results of one run, the digest picks one: in any order, and by no merit."""
    return STATES.index(state_of(result)), digest(result)


def _slots(records: Iterable[Document]) -> dict[str, Document]:
    merged: dict[str, Document] = {}
    for record in records:
        both = {slot: (merged[slot], record[_SLOTS][slot]) for slot in merged.keys() & record[_SLOTS].keys()}
        merged |= record[_SLOTS]
        merged |= {slot: min(pair, key=_precedence) for slot, pair in both.items() if pair[0] != pair[1]}
    return merged


def trainer_of(run: Run) -> Trainer:
    assert isinstance(run.learner, Trainer)
    return run.learner


class Results:
    """Each shelf is read once, when it is first needed. `reread` sees what has been stored since.

    Any number of processes may store into one folder at once. An instance is picklable.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._listings: dict[str, Listing] = {}
        self._records: dict[str, dict[str, list[Document]]] = {}
        self._slots: dict[str, dict[str, Document]] = {}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.folder,)

    def reread(self) -> "Results":
        return type(self)(self.folder)

    def shelf(self, name: str) -> Records:
        return Records(self.folder / name)

    def _read(self, shelf: str, key: str = "") -> Listing:
        listing = self.shelf(shelf).read(key)
        for path, record in list(listing.documents.items()):
            try:
                SHELVES[shelf](record)
            except (ProbeError, LookupError, TypeError, ValueError, AttributeError):
                del listing.documents[path]
                listing.damaged.append(path)
        return listing

    def listing(self, shelf: str) -> Listing:
        if shelf not in self._listings:
            self._listings[shelf] = self._read(shelf)
        return self._listings[shelf]

    @property
    def damaged(self) -> list[Path]:
        return [path for shelf in SHELVES for path in self.listing(shelf).damaged]

    def warn_of_damage(self) -> None:
        for path in self.damaged:
            logger.warning(f"{path} is damaged. What it held counts as not done, and is run when asked for.")

    @property
    def mazes(self) -> set[Maze]:
        """Those that it has transfer runs in."""
        return {stored_maze(records[0]) for records in self.records(MazeTransfer.shelf).values()}

    def records(self, shelf: str) -> dict[str, list[Document]]:
        """By key, with finished runs first. Only a merge or a race gives one key several."""
        if shelf not in self._records:
            found = defaultdict(list)
            for path, record in self.listing(shelf).documents.items():
                found[key_of(path)].append(record)
            ordered = (sorted(some, key=lambda one: STATES.index(state_of(one))) for some in found.values())
            self._records[shelf] = dict(zip(found, ordered, strict=True))
        return self._records[shelf]

    def slots(self, shelf: str, key: str) -> dict[str, Document]:
        """The results of the runs that share a record."""
        if key not in self._slots:
            self._slots[key] = _slots(self.records(shelf).get(key, ()))
        return self._slots[key]

    def found(self, run: Run) -> Sequence[Document]:
        """The run's results, the best first."""
        record, slot = run.key
        if slot is None:
            return self.records(run.learner.shelf).get(record, ())
        result = self.slots(run.learner.shelf, record).get(slot)
        return () if result is None else (result,)

    def result(self, run: Run) -> Document | None:
        found = self.found(run)
        return found[0] if found else None

    def ended(self, run: Run) -> Document | None:
        """Its result, unless the run is left to do."""
        result = self.result(run)
        return None if state_of(result) == LEFT else result

    def store(self, outcomes: Sequence[Outcome]) -> None:
        """A record comes last: with it, its run counts as done."""
        shared = defaultdict(list)
        for outcome in outcomes:
            if outcome.run.key.slot is None:
                self._store_alone(outcome)
            else:
                shared[outcome.run.key.record].append(outcome)
        for key, some in shared.items():
            run, new = some[0].run, {one.run.key.slot: one.result for one in some}
            self._add_slots(run.learner.shelf, key, run.learner.heading(run) | {_SLOTS: new})

    def _add_slots(self, shelf: str, key: str, record: Document | None = None) -> None:
        """Write the record anew, with all that its earlier files held, and then remove those."""
        listing = self._read(shelf, key)
        records = [*filter(None, [record]), *listing.documents.values()]
        if records and _SLOTS in records[0]:
            slots = dict(sorted(_slots(records).items(), key=lambda item: (len(item[0]), item[0])))
            self.shelf(shelf).write(key, records[0] | {_SLOTS: slots}, [*listing.documents, *listing.damaged])

    def fold_duplicates(self) -> None:
        """Workers that finished at the same moment leave a shared record in two files."""
        for learner in LEARNERS:
            for key in self.shelf(learner.shelf).repeated_keys():
                self._add_slots(learner.shelf, key)

    def _store_alone(self, outcome: Outcome) -> None:
        run, result, agent, _ = outcome
        if agent and run.keeps_agent:
            path = self.agent_path(run, result)
            for suffix in AGENT_SUFFIXES:
                trainer_of(run).save_agent(run, agent, path.with_suffix(suffix))
            self.measure_agent(run, agent)
        listing = self._read(run.learner.shelf, run.key.record)

        def is_outdated(earlier: Document) -> bool:
            """Other weights that a merge brought stay, as long as their file is whole."""
            if state_of(earlier) != DONE or state_of(result) != DONE:
                return state_of(earlier) == LEFT
            if not run.keeps_agent or earlier["fingerprint"] == result["fingerprint"]:
                return True
            return not looks_whole(self.agent_path(run, earlier))

        outdated = [path for path, earlier in listing.documents.items() if is_outdated(earlier)]
        self.shelf(run.learner.shelf).write(run.key.record, result, [*outdated, *listing.damaged])

    def agent_path(self, run: Run, result: Document) -> Path:
        """The `.pt` of a finished run. Under its fingerprint, no agent can replace another."""
        name = re.sub(r"[/\\:\0]", "-", result.get("name") or run.name)
        return self.folder / "checkpoints" / checked_digest(result["fingerprint"]) / f"{name}.pt"

    def agent_files(self, run: Run, result: Document) -> list[Path]:
        return [self.agent_path(run, result).with_suffix(suffix) for suffix in AGENT_SUFFIXES]

    def usable_agent(self, run: Run, result: Document) -> TrainedAgent | None:
        """Its weights, if either of its files has them. The other is then written again, if it is spoilt."""
        agent, spoilt = None, []
        for path in self.agent_files(run, result):
            try:
                found = trainer_of(run).read_agent(path)
                if not found or found.fingerprint != result["fingerprint"]:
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

    def lacks_measurement(self, run: Run, result: Document) -> bool:
        key = trainer_of(run).measurement_key(run, result["fingerprint"])
        return key is not None and key not in self.records(MEASUREMENTS)

    def measure_agent(self, run: Run, agent: TrainedAgent) -> None:
        if trainer_of(run).measurement_key(run, agent.fingerprint):
            self.store_measurement(measure(on_maze(open_encoder(Source(run.name, agent)))))

    def measure_once(self, representations: Sequence[Representation]) -> list[str]:
        """See that each is measured in its maze, and return the measurements' keys."""
        keys = [measurement_key(one.label.fingerprint, one.layer, one.data) for one in representations]
        for key, one in zip(keys, representations, strict=True):
            if key not in self.measurements:
                self.store_measurement(measure(one))
        return keys

    @cached_property
    def measurements(self) -> dict[str, Measurement]:
        """By key. Where a merge brought several, each adds what the others lack."""
        merged = {}
        for key, records in self.records(MEASUREMENTS).items():
            merged[key], *others = map(Measurement.from_record, records)
            for other in others:
                merged[key] = merged[key].completed_by(other)
        return merged

    def store_measurement(self, measurement: Measurement) -> None:
        """In place of an earlier one of the same encoder, layer and data, whose further values stay."""
        listing = self._read(MEASUREMENTS, measurement.key)
        if measurement.former_fingerprint:
            key = measurement_key(measurement.former_fingerprint, measurement.layer, measurement.data)
            for path, record in self._read(MEASUREMENTS, key).documents.items():
                if record["label"]["name"] == measurement.label.name and "stem" not in record["label"]:
                    listing.documents[path] = record
        if measurement.labels_identity:
            key = measurement_key(measurement.label.fingerprint, measurement.layer, measurement.data)
            for path, record in self._read(MEASUREMENTS, key).documents.items():
                used_labels = record["details"].get("probes") or record["values"].get("td_interference")
                if not used_labels or record["details"].get("source") == measurement.details.get("source"):
                    listing.documents[path] = record
        for earlier in listing.documents.values():
            measurement = measurement.completed_by(Measurement.from_record(earlier))
        superseded = [*listing.documents, *listing.damaged]
        self.shelf(MEASUREMENTS).write(measurement.key, asdict(measurement), superseded)

    @cached_property
    def labels(self) -> dict[str, Label]:
        """By fingerprint, what each encoder was last called, and where it came from."""
        measured = {one.label.fingerprint: one.label for one in self.measurements.values()}
        return measured | {key: _label_from(records[0]) for key, records in self.records(ENCODERS).items()}

    def remember(self, label: Label) -> None:
        """From now on, the encoder's results go by this label. A spec that its file was given stays."""
        listing = self._read(ENCODERS, label.fingerprint)
        for earlier in map(_label_from, listing.documents.values()):
            if label.spec == label.name and earlier.spec != earlier.name and earlier.path == label.path:
                label = earlier
        record = {"label": asdict(label.named(label.stem or label.name))}
        if [one["label"] for one in listing.documents.values()] != [record["label"]] or listing.damaged:
            self.shelf(ENCODERS).write(label.fingerprint, record, [*listing.documents, *listing.damaged])

    def adopt(self, shelf: str, record: Document) -> None:
        """Take in the record that an agent's file holds of its own training, if the folder lacks it."""
        if record["key"] not in self.records(shelf):
            self.shelf(shelf).write(record["key"], record)


class AgentFolder(Results):
    """The folder of `probe train`. An agent is `NAME.pt`, which holds its record and is never overwritten."""

    def agent_path(self, run: Run, result: Document | None = None) -> Path:
        return self.folder / f"{run.name}.pt"

    def found(self, run: Run) -> Sequence[Document]:
        """Anything under the run's name that is not the identical run is an error."""
        result = None
        for path in filter(Path.exists, self.agent_files(run, {})[::-1] if run.keeps_agent else []):
            try:
                agent = trainer_of(run).read_agent(path)
                if agent is None:
                    raise ValueError("is not such an agent of probe's")
                result = trainer_of(run).result_in(run, agent)
            except ValueError as cause:
                raise ProbeError(
                    f"{path} exists and {cause}. Nothing is overwritten: move it, or use --out."
                ) from cause
        if result:
            return [result]
        return [one for one in super().found(run) if one["error"] or not run.keeps_agent]

    def _store_alone(self, outcome: Outcome) -> None:
        run, _, agent, _ = outcome
        if not (agent and run.keeps_agent):
            super()._store_alone(outcome)
            return
        for path in self.agent_files(run, {}):
            if not path.exists():
                trainer_of(run).save_agent(run, agent, path)

    def lacks_measurement(self, run: Run, result: Document) -> bool:
        return False
