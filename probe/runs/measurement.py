"""The metrics of one encoder's layer on one set of transitions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from probe.encoders.encoder import Representation
from probe.encoders.labels import Label
from probe.errors import ProbeError
from probe.metrics import METRICS, Metric, Sample, Values, compute_metrics, thresholds
from probe.metrics.normalization import (
    RAW_OF,
    SMALLEST_POPULATION,
    THESIS_MAXIMA,
    normalized,
    population_maxima,
)
from probe.metrics.sample import OFFLINE
from probe.metrics.spread import PATIENT_SIDE, QUICK_SIDE, spreads
from probe.networks.conventions import Convention
from probe.networks.network import CRITIC, Agent
from probe.store.provenance import checked_digest, digest
from probe.store.records import Document
from probe.tasks.maze import thesis_maze

NORMALIZATIONS = ("thesis", "population")
VALUES_FROM = "values_from"


def measurement_key(fingerprint: str, layer: str, data: str) -> str:
    return digest([fingerprint, layer, data] if data else [fingerprint, layer])


@dataclass(frozen=True)
class Measurement:
    """It belongs to an encoder, a layer and a set of transitions, and to nothing else in its folder.

    Attributes:
        normalization: Where the maxima of the two relative scores come from.
        values: By metric. They are raw until `normalize` adds those two.
        notes: By metric, why it has no value; and by topic, what may be wrong with the network or the data.
        facts: Further columns of the table.
        history: What was logged while the agent trained.
        spreads: Standard deviations over resampled transitions.
        data: The transitions' identity.
        details: What does not fit in a table, such as the conventions, CKA and the untrained twin's values.
        labels_identity: That of the transitions' labels, if they have any.
    """

    label: Label
    layer: str
    normalization: str
    values: Values
    notes: dict[str, str]
    facts: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    spreads: Values = field(default_factory=dict)
    data: str = ""
    default_layer: bool = True
    details: dict[str, Any] = field(default_factory=dict)
    labels_identity: str = ""

    @classmethod
    def from_record(cls, record: Document) -> "Measurement":
        fields: dict[str, Any] = {name: record[name] for name in cls.__dataclass_fields__ if name in record}
        fields["label"] = Label(**record["label"])
        checked_digest(fields["label"].fingerprint)
        if record["normalization"] not in NORMALIZATIONS:
            raise ValueError("unknown normalization")
        return cls(**fields)

    @property
    def key(self) -> str:
        return measurement_key(self.label.fingerprint, self.layer, self.data + self.labels_identity)

    @property
    def in_maze(self) -> bool:
        """Whether it was made on a maze's fixed transitions."""
        return "feature_norm" in self.values or "saved_at" in self.facts

    @property
    def population(self) -> tuple[object, ...]:
        """Scores are relative to others of the same transitions, of a like layer, and with like values."""
        states = self.data or self.in_maze
        return (
            self.normalization,
            states,
            "" if self.default_layer else self.layer,
            self.facts.get(VALUES_FROM),
        )

    def row(self) -> dict[str, Any]:
        return {
            **self.label.columns(),
            "layer": self.layer,
            "default_layer": self.default_layer,
            "data": self.data or None,
            **self.facts,
            "normalization": self.normalization,
            **self.values,
            **{f"{name}_sd": spread for name, spread in self.spreads.items()},
        }

    def document(self) -> dict[str, Any]:
        return {**self.row(), **self.details, "thresholds": thresholds(), "notes": self.notes}

    def could_have_labels_of(self, other: "Measurement") -> bool:
        """Whether nothing in it rests on labels, or else it is of the same source."""
        used_labels = self.details.get("probes") or self.values.get("td_interference")
        return not used_labels or self.details.get("source") == other.details.get("source")

    def completed_by(self, earlier: "Measurement") -> "Measurement":
        """With whatever only the `earlier` one has a value for, such as a probe or a spread."""

        def filled(own: Values, theirs: Values) -> Values:
            return own | {name: value for name, value in theirs.items() if own.get(name) is None}

        values = filled(self.values, earlier.values)
        notes = {name: note for name, note in earlier.notes.items() if name in values.keys() - self.values}
        notes |= {
            name: note for name, note in self.notes.items() if values.get(name) == self.values.get(name)
        }
        details = earlier.details | self.details
        details["probes"] = earlier.details.get("probes", {}) | self.details.get("probes", {})
        if OFFLINE in details:
            details[OFFLINE] = earlier.details.get(OFFLINE, {}) | self.details.get(OFFLINE, {})
        spreads = filled(self.spreads, earlier.spreads)
        return replace(self, values=values, notes=notes, spreads=spreads, details=details)


def _provenance(representation: Representation) -> tuple[dict[str, Any], dict[str, Any]]:
    """How its features were obtained: as facts for the table, and as details."""
    agent, transitions, training = representation.agent, representation.transitions, representation.training
    rows, width = representation.features.features.shape
    facts: dict[str, Any] = {"transitions": rows, "width": width, "env": transitions and transitions.env}
    details: dict[str, Any] = {}
    if agent and transitions:
        conventions = agent.conventions.document()
        details = {"format": agent.format, "source": transitions.source, "conventions": conventions}
        if not (training and representation.maze):
            told = (f"{name}={Convention(**one).text} ({one['source']})" for name, one in conventions.items())
            facts |= details | {"conventions": "; ".join(told)}
    if agent and representation.layer in agent.network.profile:
        facts["depth"] = agent.network.profile.index(representation.layer) + 1
    if agent and agent.values_layer == CRITIC:
        facts[VALUES_FROM] = "critic"
    if training:
        facts |= {"saved_at": training.saved_at, "converged": training.converged}
    return facts, details


def critic_notes(agent: Agent | None, values: Values) -> dict[str, str]:
    """Marks the values for which an actor-critic's critic stood in for action values."""
    if agent is None or agent.values_layer != CRITIC:
        return {}
    note = "is taken from the critic's state values, as the network has no action values"
    return {one.name: note for one in METRICS if "q_values" in one.needs and values.get(one.name) is not None}


def measure(
    representation: Representation,
    normalization: str | None = None,
    resamples: int | None = None,
    seed: int = 0,
    further: Sequence[Metric] = (),
) -> Measurement:
    """Every metric in the registry, and the `further` ones.

    `normalization` is `thesis` or `population`; by default, `thesis` in the thesis's maze.
    """
    in_thesis_maze = representation.maze == thesis_maze()
    if normalization == "thesis" and not in_thesis_maze:
        raise ProbeError(
            f"The thesis's maxima hold only in its maze, and {representation.label.name} is from elsewhere. "
            "Use --normalize population."
        )
    sample, agent, transitions = Sample.of(representation), representation.agent, representation.transitions
    values, notes = compute_metrics(sample, [*METRICS, *further])
    # Beside loading and running a network, a second or two more is not felt.
    deviations, spread_notes = spreads(sample, resamples, seed, PATIENT_SIDE if agent else QUICK_SIDE)
    deviations |= {name: one["standard_error"] for name, one in sample.details.get(OFFLINE, {}).items()}
    notes = critic_notes(agent, values) | notes
    facts, details = _provenance(representation)
    return Measurement(
        representation.label,
        representation.layer,
        normalization or ("thesis" if in_thesis_maze else "population"),
        values,
        notes | spread_notes | (agent.doubts if agent else {}) | (transitions.doubts if transitions else {}),
        facts,
        representation.training.history if representation.training else [],
        deviations,
        representation.data,
        representation.default_layer,
        details | {"labels": list(representation.labels), "probes": {}} | sample.details,
        transitions.labels_identity if transitions else "",
    )


def apart_by_labels(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Where the same states came with different labels, each set counts as other data."""
    groups = defaultdict(list)
    for one in measurements:
        groups[one.data].append(one)
    mixed = {
        data
        for data, group in groups.items()
        if len({one.labels_identity for one in group} - {""}) > 1
        or len({(one.label.fingerprint, one.layer) for one in group}) < len(group)
    }
    return [
        replace(one, data=digest([one.data, one.labels_identity]))
        if one.data in mixed and one.labels_identity
        else one
        for one in measurements
    ]


def normalize(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Add complexity reduction and non-interference."""
    populations = defaultdict(list)
    for measurement in measurements:
        populations[measurement.population].append(measurement.values)
    maxima = {
        key: THESIS_MAXIMA if key[0] == "thesis" else population_maxima(values)
        for key, values in populations.items()
    }
    return [_with_scores(one, maxima[one.population]) for one in measurements]


def _with_scores(measurement: Measurement, maxima: dict[str, float]) -> Measurement:
    values = normalized(measurement.values, maxima)
    notes, deviations = dict(measurement.notes), dict(measurement.spreads)
    too_few = (
        f"is relative to a population, which takes {SMALLEST_POPULATION} or more representations "
        "(Q-networks and actor-critics are counted apart)"
    )
    for score, raw in RAW_OF.items():
        if values.get(score) is None:
            notes[score] = notes.get(raw, too_few) if values.get(raw) is None else f"{too_few}; see {raw}"
        elif raw in notes:
            notes[score] = notes[raw]
        if raw in deviations:
            deviation = deviations[raw]
            deviations[score] = deviation / maxima[raw] if deviation is not None and raw in maxima else None
    history = [normalized(row, maxima) for row in measurement.history]
    return replace(measurement, values=values, notes=notes, history=history, spreads=deviations)
