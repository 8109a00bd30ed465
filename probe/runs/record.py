"""The result of one run, which has the same form for every learner."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from functools import cache, cached_property
from itertools import chain, repeat
from operator import add, attrgetter
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from probe.constants import SCRATCH
from probe.encoders.adapter import Adapter
from probe.encoders.labels import Label
from probe.store.provenance import digest
from probe.store.records import Document

DONE, FAILED, LEFT = STATES = ("done", "failed", "left")
TEST_VERSIONS = "test_versions"  # among the details, what each test task was, if its ID does not say


@dataclass(slots=True)  # never changed, but a frozen one takes five times as long to make
class RunRecord:
    """Who ran, with which adapter, where and for how long, and what came of it.

    Attributes:
        kind: `representation` for an encoder, or else the baseline's name.
        setup: Stands for the learner's settings. Only runs that share it are compared.
        task_identity: What the task was when it ran, if its ID does not say.
        rank: How unlike the source task it is, if that is known.
        architecture: What the encoder shares with its `untrained` and `scratch` baselines.
        ceiling: The highest score that is possible, if that is known.
        tests: By task, the mean return of the head after it had learned.
        retry: Whether its `error` may pass, so that the run is left to do.
        extras: The learner's own columns of runs.csv.
        details: Whatever else the learner keeps, such as its settings.
    """

    label: Label
    kind: str
    learner: str
    setup: str
    env: str
    task: str
    seed: int
    steps: int
    adapter: Adapter = field(default_factory=Adapter)
    default_layer: bool = True
    task_identity: str | None = None
    rank: int | None = None
    width: int | None = None
    architecture: str | None = None
    ceiling: float | None = None
    score: float | None = None
    curve: list[float] | None = None
    tests: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    retry: bool = False
    extras: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def state(self) -> str:
        return LEFT if self.retry else FAILED if self.error else DONE

    @property
    def precedence(self) -> tuple[int, int, str]:
        """Of two machines' results of one run, the digest picks one: in any order, and by no merit."""
        return STATES.index(self.state), -len(self.tests), digest(self.flat())

    def with_tests_of(self, earlier: "RunRecord") -> "RunRecord":
        """With those tests too that only the `earlier` record of its run has."""
        if earlier.tests.keys() <= self.tests.keys():
            return self
        versions = earlier.details.get(TEST_VERSIONS, {}) | self.details.get(TEST_VERSIONS, {})
        return replace(
            self, tests=earlier.tests | self.tests, details=self.details | {TEST_VERSIONS: versions}
        )

    def flat(self) -> Document:
        """As JSON, with its extras among its fields, and without what is empty."""
        own = {name: getattr(self, name) for name in _STORED} | self.extras
        own |= {"label": vars(self.label), "adapter": vars(self.adapter)}
        return {name: value for name, value in own.items() if value not in (None, {})}

    def row(self, label: Label) -> dict[str, Any]:
        """Its row of runs.csv, under the `label` that its encoder now has."""
        return {name: cells[0] for name, cells in columns_of([self], {self.label.fingerprint: label}).items()}


_FIELDS = {one.name: one for one in fields(RunRecord)}
_STORED = [name for name in _FIELDS if name != "extras"]
_COLUMNS = [
    *["kind", "learner", "env", "task", "rank", "seed", "steps", "score", "error", "width", "architecture"],
    *["setup", "ceiling", "tests", "curve"],
]
_LABEL_COLUMNS = ["fingerprint", "step", "series", "path", "replaced"]


def columns_of(records: Sequence[RunRecord], labels: Mapping[str, Label]) -> dict[str, np.ndarray]:
    """Their columns of runs.csv. `labels` are what their encoders are now called, by fingerprint."""
    named = [labels[one.label.fingerprint] for one in records]
    suffixes = ["" if one.default_layer else f":{one.adapter.layer}" for one in records]
    extras = [one.extras for one in records]
    columns: dict[str, Iterable[Any]] = {
        "name": map(add, map(attrgetter("name"), named), suffixes),
        "spec": map(add, map(attrgetter("spec"), named), suffixes),
        "layer": map(attrgetter("adapter.layer"), records),
        "adapter": ("trained" if one.kind == SCRATCH else one.adapter.name for one in records),
        **{name: map(attrgetter(name), records) for name in _COLUMNS},
        **{name: map(attrgetter(name), named) for name in _LABEL_COLUMNS},
        **{name: map(dict.get, extras, repeat(name)) for name in dict.fromkeys(chain(*extras))},
    }
    return {name: np.fromiter(cells, object, len(records)) for name, cells in columns.items()}


def packed(records: Mapping[str, RunRecord]) -> Document:
    """The file of some runs, by slot. What they all share is written once."""
    runs = {slot: records[slot].flat() for slot in sorted(records, key=lambda slot: (len(slot), slot))}
    first, *others = runs.values()
    shared = {name: value for name, value in first.items() if all(one.get(name) == value for one in others)}
    own = {slot: {name: one[name] for name in one if name not in shared} for slot, one in runs.items()}
    return {"shared": shared, "runs": own}


def _default(one: Field[Any]) -> Any:
    return one.default if one.default_factory is MISSING else one.default_factory()


@cache
def _validator(name: str) -> TypeAdapter[list[Any]]:
    kind: Any = _FIELDS[name].type if name in _STORED else Any
    return TypeAdapter(list[kind])


class RunFile(Mapping[str, RunRecord]):
    """The runs of a `packed` file, by slot. A faulty one raises a ValueError, a TypeError or a LookupError.

    A study has hundreds of thousands, so they are kept as columns until their records are asked for.
    """

    def __init__(self, document: Document) -> None:
        runs = document["runs"]
        shared = {name: _default(_FIELDS[name]) for name in _STORED} | document["shared"]
        varying = dict.fromkeys(chain(*runs.values()))
        self._slots = dict.fromkeys(runs)
        self._columns = {}  # what the runs share is in a column of one
        for name in shared | varying:
            usual = shared.get(name)
            cells = [own.get(name, usual) for own in runs.values()] if name in varying else [usual]
            self._columns[name] = _validator(name).validate_python(cells)
        self.example = next(self._made())[1]

    def _cells(self, name: str) -> Iterator[Any]:
        column = self._columns[name]
        return repeat(column[0]) if len(column) == 1 else iter(column)

    def _made(self) -> Iterator[tuple[str, RunRecord]]:
        names = [name for name in self._columns if name not in _STORED]
        rows = zip(*map(self._cells, names), strict=False) if names else repeat(())
        extras = map(dict, map(zip, repeat(names), rows))
        cells = (extras if name == "extras" else self._cells(name) for name in _FIELDS)
        return zip(self._slots, map(RunRecord, *cells), strict=False)

    @cached_property
    def _records(self) -> dict[str, RunRecord]:
        return dict(self._made())

    def all_but(self, slots: Collection[str]) -> Iterator[RunRecord]:
        """The records of the other slots, which it does not keep."""
        return (record for slot, record in self._made() if slot not in slots)

    @property
    def done(self) -> set[str]:
        """The slots of the runs that ended without an error."""
        errors = zip(self._slots, self._cells("error"), self._cells("retry"), strict=False)
        return {slot for slot, error, retry in errors if not (error or retry)}

    def __getitem__(self, slot: str) -> RunRecord:
        return self._records[slot]

    def __contains__(self, slot: object) -> bool:
        return slot in self._slots

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)


def from_flat(flat: Document) -> RunRecord:
    return RunFile({"shared": flat, "runs": {"": {}}}).example
