"""The result of one run, which has the same form for every learner."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from pydantic import TypeAdapter

from probe.constants import SCRATCH
from probe.encoders.adapter import Adapter
from probe.encoders.labels import Label
from probe.store.provenance import digest
from probe.store.records import Document

DONE, FAILED, LEFT = STATES = ("done", "failed", "left")
TEST_VERSIONS = "test_versions"  # among the details, what each test task was, if its ID does not say


@dataclass(frozen=True, slots=True)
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
        own = {name: getattr(self, name) for name in _FIELDS} | self.extras
        own |= {"label": vars(self.label), "adapter": vars(self.adapter)}
        return {name: value for name, value in own.items() if value not in (None, {})}

    def row(self, label: Label) -> dict[str, Any]:
        """Its row of runs.csv, under the `label` that its encoder now has."""
        suffix = "" if self.default_layer else f":{self.adapter.layer}"
        return {
            "name": label.name + suffix,
            "spec": label.spec + suffix,
            "layer": self.adapter.layer,
            "adapter": "trained" if self.kind == SCRATCH else self.adapter.name,
            **{name: getattr(self, name) for name in _COLUMNS},
            **{name: getattr(label, name) for name in ("fingerprint", "step", "series", "path", "replaced")},
            **self.extras,
        }


_FIELDS = dict.fromkeys(one.name for one in fields(RunRecord) if one.name != "extras")
_COLUMNS = [
    *["kind", "learner", "env", "task", "rank", "seed", "steps", "score", "error", "width", "architecture"],
    *["setup", "ceiling", "tests", "curve"],
]
_VALIDATOR = TypeAdapter(RunRecord)


def packed(records: Mapping[str, RunRecord]) -> Document:
    """The file of some runs, by slot. What they all share is written once."""
    runs = {slot: records[slot].flat() for slot in sorted(records, key=lambda slot: (len(slot), slot))}
    first, *others = runs.values()
    shared = {name: value for name, value in first.items() if all(one.get(name) == value for one in others)}
    own = {slot: {name: one[name] for name in one if name not in shared} for slot, one in runs.items()}
    return {"shared": shared, "runs": own}


def unpacked(document: Document) -> dict[str, RunRecord]:
    """The runs of such a file, by slot. A faulty one raises a ValueError or a TypeError."""
    shared = dict(document["shared"])
    for name, kind in (("label", Label), ("adapter", Adapter)):
        if name in shared:
            shared[name] = kind(**shared[name])
    return {slot: from_flat(shared | own) for slot, own in document["runs"].items()}


def from_flat(flat: Document) -> RunRecord:
    extras = {name: value for name, value in flat.items() if name not in _FIELDS}
    return _VALIDATOR.validate_python(flat | {"extras": extras})
