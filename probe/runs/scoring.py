"""All that `probe measure` does: each source's layers, their yardsticks, and how alike they are."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probe.data.dataset import Transitions, maze_transitions
from probe.encoders.encoding import encode
from probe.encoders.features import Features
from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.maze_checkpoint import Checkpoint
from probe.encoders.representation import (
    Representation,
    Source,
    check_features_layer,
    contents_of,
    from_agent,
    from_sample,
    from_table,
    own_env,
)
from probe.encoders.sampling import TRANSITIONS, Sampling, sampled
from probe.errors import ProbeError, unknown
from probe.metrics.linear_probe import linear_probe
from probe.metrics.sample import Undefined
from probe.metrics.similarity import centred_gram, cka
from probe.metrics.td_interference import td_interference
from probe.networks.inputs import ShapeMismatch
from probe.networks.network import ALL_LAYERS, Agent
from probe.runs.measure import Measurement, all_properties, measure
from probe.tasks.maze import thesis_maze

log = logging.getLogger(__name__)
MOST_COMPARED = 40
TD_INTERFERENCE = "td_interference"
_EPISODE_NAMES = ("episodes", "episode")
Labels = Mapping[str, Callable[[], np.ndarray]]


@dataclass(frozen=True)
class Request:
    """What to compute beyond the properties of the default layer."""

    layer: str | None = None
    normalization: str | None = None
    labels: Sequence[str] = ()
    vs_random: bool = False
    td_interference: bool = False
    resamples: int | None = None
    seed: int = 0
    transitions: int = TRANSITIONS


class _Probes(NamedTuple):
    """`values` and `notes` are by property, and `scores` by label."""

    values: dict[str, float | None]
    notes: dict[str, str]
    scores: dict[str, dict[str, object]]


def _chosen(wanted: Sequence[str], labels: Labels) -> Labels:
    for name in wanted:
        if name not in ("all", *labels):
            raise unknown("label", name, ["all", *labels])
    return labels if "all" in wanted else {name: labels[name] for name in wanted}


def _probe(features: np.ndarray, labels: Labels, episodes: np.ndarray | None) -> _Probes:
    probes = _Probes({}, {}, {})
    for name, read in labels.items():
        key = f"probe_{name}"
        try:
            if episodes is None:
                raise Undefined("holding out by episode needs an array named `episodes`")
            score = linear_probe(features, read(), episodes)
            probes.values[key], probes.scores[name] = score.score, score._asdict()
        except Undefined as reason:
            probes.values[key], probes.notes[key] = None, str(reason)
    return probes


@dataclass
class Scorer:
    """Every network sees `transitions`. Without them, it sees its maze or its own environment."""

    transitions: Transitions | None
    options: LoadOptions
    request: Request
    _seen: set[str] = field(default_factory=set)
    _grams: dict[tuple[str, int], list[tuple[Measurement, np.ndarray]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def score(self, sources: Sequence[Source]) -> Iterator[Measurement]:
        """Each as it is finished, and the same weights once. CKA is added to them all after the last."""
        count_is_unwarned = self.request.transitions != TRANSITIONS
        for source in sources:
            contents = contents_of(source, self.options)
            if isinstance(contents, Features):
                found = self._score_features(source.name, contents)
            elif not self.transitions and (env := own_env(source, self.options)):
                found = self._score_at_home(source, env)
            else:
                found = self._score_network(source, contents)
            for representation, measurement in found:
                if count_is_unwarned and representation.maze:
                    count_is_unwarned = False
                    log.warning(
                        f"The maze is measured on its fixed set of {len(representation.sample.features):,} "
                        f"transitions, not on {self.request.transitions:,}."
                    )
                if len(sources) > 1 or self.request.layer == ALL_LAYERS:
                    self._keep_gram(representation, measurement)
                del representation
                yield measurement
        self._add_cka()

    def _is_new(self, fingerprint: str, name: str, ours: bool = False) -> bool:
        new = fingerprint not in self._seen
        self._seen.add(fingerprint)
        if not new and not ours:
            log.info(f"{name} is the same as an earlier one, and is left out.")
        return new

    def _measure(
        self, representation: Representation, labels: Labels, episodes: np.ndarray | None
    ) -> Measurement:
        request = self.request
        measurement = measure(representation, request.normalization, request.resamples, request.seed)
        probes = _probe(representation.sample.features, _chosen(request.labels, labels), episodes)
        measurement.values.update(probes.values)
        measurement.notes.update(probes.notes)
        measurement.details.update(labels=list(labels), probes=probes.scores)
        return measurement

    def _score_features(self, name: str, features: Features) -> Iterator[tuple[Representation, Measurement]]:
        check_features_layer(name, self.request.layer)
        maze = (
            self.transitions.maze
            if self.transitions
            else thesis_maze()
            if "cells" in features.others
            else None
        )
        episodes: np.ndarray | None
        if maze and features.sample.next_features is None:
            representation, transitions = from_table(features, name, maze), maze_transitions(maze)
            labels, episodes = transitions.columns, transitions.episodes
        else:
            representation = from_sample(features.sample, name)
            labels = {key: array.copy for key, array in features.others.items() if key not in _EPISODE_NAMES}
            episodes = features.others.get("episodes", features.others.get("episode"))
        if self._is_new(representation.label.fingerprint, name):
            measurement = self._measure(representation, labels, episodes)
            if self.request.vs_random:
                measurement.notes["untrained"] = "needs a network, and these are only its features"
            if self.request.td_interference:
                measurement.values[TD_INTERFERENCE] = None
                measurement.notes[TD_INTERFERENCE] = "needs a network, and these are only its features"
            yield representation, measurement

    def _score_at_home(self, source: Source, env: str) -> Iterator[tuple[Representation, Measurement]]:
        assert isinstance(source.origin, Path)
        if load_agent(source.origin, self.options).fingerprint not in self._seen:
            sampling = Sampling(env=env, count=self.request.transitions, seed=self.request.seed)
            with sampled(sampling.suited_to([source.origin], self.options)) as transitions:
                yield from replace(self, transitions=transitions)._score_network(source, None)

    def _load(self, source: Source, checkpoint: Checkpoint | None) -> tuple[Agent, Transitions]:
        assert not isinstance(source.origin, Features)
        transitions = self.transitions or maze_transitions(checkpoint.maze if checkpoint else thesis_maze())
        try:
            agent = load_agent(source.origin, self.options, transitions.example)
        except ShapeMismatch as error:
            if self.transitions:
                raise
            raise ProbeError(
                f"{source.name} needs transitions to be measured on: give --env ID or --data FILE. "
                f"Without them the maze is used, which does not fit. {error}"
            ) from error
        if not (self.transitions or checkpoint):
            log.info(f"With no --data or --env, {source.name} is measured on the maze.")
        return agent, transitions

    def _score_network(
        self, source: Source, checkpoint: Checkpoint | None
    ) -> Iterator[tuple[Representation, Measurement]]:
        agent, transitions = self._load(source, checkpoint)
        if not self._is_new(agent.fingerprint, source.name, checkpoint is not None):
            return
        agent.warn(source.name)
        request, values, notes = self.request, dict[str, float | None](), dict(agent.doubts)
        labels = _chosen(request.labels, transitions.columns)
        untrained = self._untrained(agent, transitions, labels, notes) if request.vs_random else {}
        if request.td_interference:
            try:
                values[TD_INTERFERENCE] = td_interference(agent, transitions, request.seed)
            except Undefined as reason:
                values[TD_INTERFERENCE], notes[TD_INTERFERENCE] = None, str(reason)
        for representation in from_agent(agent, source.name, transitions, request.layer, checkpoint):
            measurement = self._measure(representation, transitions.columns, transitions.episodes)
            measurement.values.update(values)
            measurement.notes.update(notes)
            _explain_missing(measurement, agent, transitions)
            if untrained:
                measurement.details["untrained"] = untrained[representation.layer]
            yield representation, measurement
            del representation

    def _untrained(
        self, agent: Agent, transitions: Transitions, labels: Labels, notes: dict[str, str]
    ) -> dict[str, dict[str, float | None]]:
        """By layer, the properties of the same architecture with new random weights."""
        try:
            twin = replace(agent, network=agent.network.untrained(self.request.seed))
        except ProbeError as reason:
            notes["untrained"] = str(reason).rstrip(".")
            return {}
        found = {}
        for layer, sample, table, _ in encode(twin, transitions, agent.select(self.request.layer)):
            probes = _probe(sample.features, labels, transitions.episodes)
            found[layer] = all_properties(sample, transitions.maze, table)[0] | probes.values
            del sample
        return found

    def _keep_gram(self, representation: Representation, measurement: Measurement) -> None:
        features = representation.sample.features
        alike = self._grams[representation.data, len(features)]
        if len(alike) < MOST_COMPARED:
            alike.append((measurement, centred_gram(features)))
        else:
            measurement.notes["cka"] = f"is computed among the first {MOST_COMPARED} representations"

    def _add_cka(self) -> None:
        for alike in self._grams.values():
            measurements, grams = zip(*alike, strict=True)
            if len(alike) == 1:
                if len(self._grams) > 1:
                    measurements[0].notes["cka"] = "needs another representation of the same transitions"
                continue
            names = _distinct_names(measurements)
            for key, matrix in zip(("cka", "cka_unbiased"), cka(list(grams)), strict=True):
                for measurement, row in zip(measurements, matrix.tolist(), strict=True):
                    measurement.details[key] = {
                        name: None if np.isnan(value) else value
                        for name, value in zip(names, row, strict=True)
                    }
                    if np.isnan(row).any():
                        measurement.notes[key] = (
                            "is undefined beside a collapsed representation, or on under 4 rows"
                        )


def _distinct_names(measurements: Sequence[Measurement]) -> list[str]:
    labels = {one.label for one in measurements}
    counts = Counter(label.name for label in labels)
    return [
        one.label.name
        + f"@{one.label.fingerprint[:8]}" * (counts[one.label.name] > 1)
        + f":{one.layer}" * (len(labels) < len(measurements))
        for one in measurements
    ]


def _explain_missing(measurement: Measurement, agent: Agent, transitions: Transitions) -> None:
    """Say why a network has no action values or successors, where a features file just lacks an array."""
    output, source = agent.conventions["output"], transitions.source
    reasons = {
        "`q_values`": f"needs action values, and the network's output is taken for {output}",
        "`next_features`": f"needs successor states, and {source} has no next observations or episode ends",
    }
    for name, note in measurement.notes.items():
        measurement.notes[name] = next((reason for array, reason in reasons.items() if array in note), note)
    if (
        agent.has_q_values
        and "interference" in measurement.notes
        and TD_INTERFERENCE not in measurement.values
    ):
        measurement.notes["interference"] += "; --td-interference gives an estimate"
