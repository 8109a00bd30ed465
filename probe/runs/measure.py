"""Measuring: from a representation to its properties, and keeping them in a results folder."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from probe.encoders.representation import Label, Representation
from probe.errors import ProbeError
from probe.metrics import ALL_PROPERTIES, COLLAPSED, THRESHOLDS, Sample, compute_properties
from probe.metrics.normalization import (
    RAW_OF,
    SMALLEST_POPULATION,
    THESIS_MAXIMA,
    normalized,
    population_maxima,
)
from probe.metrics.spread import PATIENT_SIDE, QUICK_SIDE, spreads
from probe.metrics.table import table_properties
from probe.networks.conventions import Convention
from probe.store.provenance import digest
from probe.store.records import Document, Records
from probe.tasks.goals import optimal_values
from probe.tasks.maze import Maze, thesis_maze


@dataclass(frozen=True)
class Measurement:
    """`values` are raw until `normalize` adds the two relative scores. `facts` are further table columns.

    `spreads` are standard deviations over resampled transitions, which `data` stands for. `details` do not
    fit in a table: the conventions, CKA, the probes' baselines, and the untrained twin's values.
    """

    label: Label
    layer: str
    normalization: str
    values: dict[str, float | None]
    notes: dict[str, str]
    facts: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    spreads: dict[str, float | None] = field(default_factory=dict)
    data: str = ""
    default_layer: bool = True
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return digest([self.label.fingerprint, self.layer, *filter(None, [self.data])])

    @property
    def population(self) -> tuple[str, str, str]:
        """Scores are relative to others of the same transitions, and of a like layer."""
        return self.normalization, self.data, "" if self.default_layer else self.layer

    def row(self) -> dict[str, Any]:
        return {
            **asdict(self.label),
            "layer": self.layer,
            "default_layer": self.default_layer,
            **self.facts,
            "normalization": self.normalization,
            **self.values,
            **{f"{name}_sd": spread for name, spread in self.spreads.items()},
        }

    def document(self) -> dict[str, Any]:
        return {**self.row(), **self.details, "thresholds": THRESHOLDS, "notes": self.notes}


def all_properties(
    sample: Sample, maze: Maze | None, table: np.ndarray | None
) -> tuple[dict[str, float | None], dict[str, str]]:
    """Values and notes. A maze's `table` of features has three more than a mere sample."""
    values, notes = compute_properties(sample, ALL_PROPERTIES)
    if maze and table is not None:
        values |= table_properties(table, optimal_values(maze))
        notes |= {name: COLLAPSED for name in values if values[name] is None and name not in notes}
    return values, notes


def measure(
    representation: Representation,
    normalization: str | None = None,
    resamples: int | None = None,
    seed: int = 0,
) -> Measurement:
    """`normalization` is `thesis` or `population`; by default, `thesis` in the thesis's maze."""
    in_thesis_maze = representation.maze == thesis_maze()
    if normalization == "thesis" and not in_thesis_maze:
        raise ProbeError(
            f"The thesis's maxima hold only in its maze, and {representation.label.name} is from elsewhere. "
            "Use --normalize population."
        )
    values, notes = all_properties(representation.sample, representation.maze, representation.table)
    # Beside loading and running a network, a second or two more is not felt.
    side = PATIENT_SIDE if representation.details else QUICK_SIDE
    deviations, spread_notes = spreads(representation.sample, resamples, seed, side)
    facts: dict[str, Any] = dict(
        zip(("transitions", "width"), representation.sample.features.shape, strict=True)
    )
    details = dict(representation.details)
    if details and not (representation.checkpoint and representation.maze):
        facts |= {"format": details["format"], "source": details["source"]}
        facts["conventions"] = "; ".join(
            f"{name}={Convention(**one).text} ({one['source']})"
            for name, one in details["conventions"].items()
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
            else "is recorded during `probe train`, and there is no such record"
        )
    return Measurement(
        representation.label,
        representation.layer,
        normalization or ("thesis" if in_thesis_maze else "population"),
        values,
        notes | spread_notes,
        facts,
        training.history if training else [],
        deviations,
        representation.data,
        representation.default_layer,
        details,
    )


def normalize(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Add complexity reduction and non-interference, and leave each set of weights one default row."""
    populations = defaultdict(list)
    for measurement in measurements:
        populations[measurement.population].append(measurement.values)
    maxima = {
        key: THESIS_MAXIMA if key[0] == "thesis" else population_maxima(values)
        for key, values in populations.items()
    }
    return _one_default_each([_with_scores(one, maxima[one.population]) for one in measurements])


def _one_default_each(measurements: list[Measurement]) -> list[Measurement]:
    """Of weights measured on several sets of transitions, the set that most representations share."""
    defaults = [one for one in measurements if one.default_layer]
    shared = Counter(one.data for one in defaults)
    ranked = sorted(defaults, key=lambda one: (shared[one.data], not one.data, one.data))
    chosen = {one.label.fingerprint: one for one in ranked}
    return [replace(one, default_layer=chosen.get(one.label.fingerprint) is one) for one in measurements]


def _with_scores(measurement: Measurement, maxima: dict[str, float]) -> Measurement:
    values, notes = normalized(measurement.values, maxima), dict(measurement.notes)
    too_few = f"is relative to a population, which takes {SMALLEST_POPULATION} or more representations"
    for score, raw in RAW_OF.items():
        if values[score] is None:
            notes[score] = notes[raw] if values[raw] is None else f"{too_few}; see {raw}"
    history = [normalized(row, maxima) for row in measurement.history]
    deviations = dict(measurement.spreads)
    for score, raw in RAW_OF.items():
        if raw in deviations:
            deviation = deviations[raw]
            deviations[score] = deviation / maxima[raw] if deviation is not None and raw in maxima else None
    return replace(measurement, values=values, notes=notes, history=history, spreads=deviations)


def measurement_records(folder: Path) -> Records:
    return Records(folder / "measurements")


def save_measurement(folder: Path, measurement: Measurement) -> None:
    """Keep it in the results folder, in place of an earlier one of the same weights, layer and data.

    Values that only the earlier one has, such as a probe's, are carried over.
    """
    records = measurement_records(folder)
    listing, values = records.read(measurement.key), dict(measurement.values)
    for earlier in listing.documents.values():
        values |= {name: value for name, value in earlier["values"].items() if name not in values}
    records.write(measurement.key, asdict(replace(measurement, values=values)), superseding=listing.paths)


def measurement_from(document: Document) -> Measurement:
    fields: dict[str, Any] = {
        name: document[name] for name in Measurement.__dataclass_fields__ if name in document
    }
    fields["label"] = Label(**document["label"])
    return Measurement(**fields)
