"""Measuring: from a representation to its properties, and keeping them in a results folder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from probe.envs.maze import thesis_maze
from probe.errors import ProbeError
from probe.properties import compute_properties
from probe.properties.normalization import (
    RAW_OF,
    SMALLEST_POPULATION,
    THESIS_MAXIMA,
    normalized,
    population_maxima,
)
from probe.protocols.representation import Label, Representation
from probe.store.provenance import digest
from probe.store.records import Document, Records


@dataclass(frozen=True)
class Measurement:
    """`values` are raw until `normalize` adds the two relative scores. `facts` are further table columns."""

    label: Label
    layer: str
    normalization: str
    values: dict[str, float | None]
    notes: dict[str, str]
    facts: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def key(self) -> str:
        return digest([self.label.fingerprint, self.layer])

    def row(self) -> dict[str, Any]:
        label = asdict(self.label)
        return {
            **label,
            "layer": self.layer,
            **self.facts,
            "normalization": self.normalization,
            **self.values,
        }


def measure(representation: Representation, normalization: str | None = None) -> Measurement:
    """`normalization` is `thesis` or `population`; by default, `thesis` in the thesis's maze."""
    in_thesis_maze = representation.maze == thesis_maze()
    if normalization == "thesis" and not in_thesis_maze:
        raise ProbeError(
            f"The thesis's maxima hold only in its maze, and {representation.label.name} is from elsewhere. "
            "Use --normalize population."
        )
    values, notes = compute_properties(representation.sample)
    facts: dict[str, Any] = dict(
        zip(("transitions", "width"), representation.sample.features.shape, strict=True)
    )
    training = representation.checkpoint.training if representation.checkpoint else None
    if training:
        facts |= {"saved_at": training.saved_at, "converged": training.converged}
    values["interference"] = (
        training.interference if training and not representation.sample.collapsed else None
    )
    if values["interference"] is None:
        notes["interference"] = (
            "the representation has collapsed"
            if representation.sample.collapsed
            else "is recorded during `probe train`, every 64 steps, and there is no such record"
        )
    return Measurement(
        representation.label,
        representation.layer,
        normalization or ("thesis" if in_thesis_maze else "population"),
        values,
        notes,
        facts,
        training.history if training else [],
    )


def normalize(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Add complexity reduction and non-interference, to the values and to the history."""
    populations = defaultdict(list)
    for measurement in measurements:
        populations[measurement.normalization].append(measurement.values)
    maxima = {"thesis": THESIS_MAXIMA, "population": population_maxima(populations["population"])}
    return [_with_scores(measurement, maxima[measurement.normalization]) for measurement in measurements]


def _with_scores(measurement: Measurement, maxima: dict[str, float]) -> Measurement:
    values, notes = normalized(measurement.values, maxima), dict(measurement.notes)
    too_few = f"is relative to a population, which takes {SMALLEST_POPULATION} or more representations"
    for score, raw in RAW_OF.items():
        if values[score] is None:
            notes[score] = notes[raw] if values[raw] is None else f"{too_few}; see {raw}"
    history = [normalized(row, maxima) for row in measurement.history]
    return replace(measurement, values=values, notes=notes, history=history)


def measurement_records(folder: Path) -> Records:
    return Records(folder / "measurements")


def save_measurement(folder: Path, measurement: Measurement) -> None:
    """Keep it in the results folder, in place of an earlier one of the same weights and layer."""
    records = measurement_records(folder)
    records.write(measurement.key, asdict(measurement), superseding=records.read(measurement.key).paths)


def measurement_from(document: Document) -> Measurement:
    fields = {name: document[name] for name in Measurement.__dataclass_fields__ if name in document}
    return Measurement(**fields | {"label": Label(**document["label"])})
