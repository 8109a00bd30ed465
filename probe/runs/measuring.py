"""All that `probe measure` does: each encoder's layers, their yardsticks, and how alike they are."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probe.data.transitions import Transitions
from probe.encoders.encoder import Encoder, FeatureTable, Representation, read_encoder
from probe.encoders.encoding import encode
from probe.encoders.labels import told_apart
from probe.encoders.sampling import TRANSITIONS, Sampler, Sampling
from probe.encoders.sources import Source
from probe.errors import ProbeError, unknown
from probe.metrics import METRICS, OFFLINE_METRICS, Metric, Sample, compute_metrics
from probe.metrics.linear_probe import label_probe
from probe.metrics.movement import movements
from probe.metrics.sample import OFFLINE
from probe.metrics.similarity import centred_gram, cka
from probe.metrics.td_interference import td_interference
from probe.networks.inputs import ShapeMismatch
from probe.networks.network import ALL_LAYERS
from probe.runs.measurement import Measurement, measure

logger = logging.getLogger(__name__)
MOST_COMPARED = 40
UNTRAINED, UNTRAINED_OFFLINE = "untrained", "untrained_offline"


@dataclass(frozen=True)
class MeasureOptions:
    """What to compute beyond the registry's metrics of the default layer.

    With `one_untrained`, `vs_random` holds only for the first encoder that has an untrained twin.
    """

    layer: str | None = None
    normalization: str | None = None
    labels: Sequence[str] = ()
    vs_random: bool = False
    td_interference: bool = False
    resamples: int | None = None
    seed: int = 0
    offline: bool = False
    one_untrained: bool = False
    own_metrics: Sequence[Metric] = ()


def _probes(representation: Representation, options: MeasureOptions) -> list[Metric]:
    offered, wanted = representation.labels, options.labels
    for name in wanted:
        if name not in ("all", *offered):
            raise unknown("label", name, ["all", *offered])
    probes = [label_probe(name) for name in (offered if "all" in wanted else wanted)]
    return [*probes, *(OFFLINE_METRICS if options.offline else ()), *options.own_metrics]


def _untrained(representation: Representation, options: MeasureOptions) -> dict[str, dict]:
    """As details, the metrics of the same layer of the same architecture with new random weights."""
    agent, transitions = representation.agent, representation.transitions
    if agent is None or transitions is None:
        raise ProbeError("needs a network, and these are only its features")
    twin = replace(agent, network=agent.network.untrained(options.seed))
    _, features, table = next(encode(twin, transitions, [representation.layer]))
    sample = Sample.of(replace(representation, features=features, table=table, agent=twin, training=None))
    metrics = [one for one in METRICS if "training" not in one.needs]
    details: dict[str, dict] = {
        UNTRAINED: compute_metrics(sample, metrics + _probes(representation, options))[0]
    }
    if options.offline:
        details[UNTRAINED_OFFLINE] = sample.details.get(OFFLINE, {})
    return details


def _measure(representation: Representation, options: MeasureOptions, further: list[Metric]) -> Measurement:
    metrics = [*_probes(representation, options), *further]
    measurement = measure(representation, options.normalization, options.resamples, options.seed, metrics)
    if options.vs_random:
        try:
            measurement.details.update(_untrained(representation, options))
        except ProbeError as reason:
            measurement.notes[UNTRAINED] = str(reason).rstrip(".")
    return measurement


class _Alignments:
    """CKA between the representations that were measured on the same states."""

    def __init__(self) -> None:
        self._groups: dict[object, list[tuple[Measurement, np.ndarray]]] = defaultdict(list)

    def add(self, representation: Representation, measurement: Measurement) -> None:
        features = representation.features.features
        states = representation.data if representation.transitions else None
        group = self._groups[states, len(features)]
        if len(group) < MOST_COMPARED:
            group.append((measurement, centred_gram(features)))
        else:
            measurement.notes["cka"] = f"is computed among the first {MOST_COMPARED} representations"

    def write_into_measurements(self) -> None:
        for group in self._groups.values():
            measurements, grams = zip(*group, strict=True)
            if len(group) > 1:
                self._write(measurements, list(grams))
            elif len(self._groups) > 1:
                measurements[0].notes["cka"] = "needs another representation of the same transitions"

    @staticmethod
    def _write(measurements: Sequence[Measurement], grams: list[np.ndarray]) -> None:
        labels = told_apart(one.label for one in measurements)
        names = [labels[one.label.fingerprint].name for one in measurements]
        if len(labels) < len(measurements):
            names = [f"{name}:{one.layer}" for name, one in zip(names, measurements, strict=True)]
        for key, matrix in zip(("cka", "cka_unbiased"), cka(grams), strict=True):
            for one, row in zip(measurements, matrix.tolist(), strict=True):
                one.details[key] = {n: None if np.isnan(v) else v for n, v in zip(names, row, strict=True)}
                if np.isnan(row).any():
                    one.notes[key] = "is undefined beside a collapsed representation, or on under 4 rows"
                elif not (one.data or one.in_maze):
                    one.notes["cka"] = "takes these files' rows for the same states, which it cannot check"


def _check_fit(encoder: Encoder, transitions: Transitions, is_chosen: bool, sampling: Sampling) -> None:
    """Load the network, and say what is doubtful about it."""
    name = encoder.source.name
    is_fallback = not (is_chosen or encoder.maze) and transitions.maze is not None
    try:
        agent = encoder.agent(transitions.example)
    except ShapeMismatch as error:
        if not is_fallback:
            raise
        raise ProbeError(
            f"{name} needs transitions to be measured on: give --env ID or --data FILE. "
            f"Without them the maze is used, which does not fit. {error}"
        ) from error
    if is_fallback:
        message = f"With no --data or --env, {name} is measured on the maze."
        logger.info(message, extra={"doubt": "it is measured on the maze"})
    if sampling.policy and agent.conventions["atari"]:
        given = (
            read_encoder(Source("policy", sampling.policy, sampling.policy_options)).frames() or "deepmind"
        )
        if given != agent.conventions["atari"]:
            agent.doubts["atari"] = (
                f"it takes {agent.conventions['atari']} frames, but sees the policy's {given}"
            )
    agent.warn(name)


def measure_sources(
    sources: Sequence[Source], sampling: Sampling, options: MeasureOptions
) -> Iterator[Measurement]:
    """Each as it is finished, and the same encoder once. CKA is added to them all after the last."""
    further = [td_interference(options.seed)] if options.td_interference else []
    alignments, seen = _Alignments(), set[tuple[str, str | None]]()
    count_is_unwarned, has_untrained = sampling.count != TRANSITIONS, False
    with Sampler(sampling) as sampler:
        for source in sources:
            if options.one_untrained and has_untrained:
                options = replace(options, vs_random=False)
            encoder = read_encoder(source)
            transitions = sampler.transitions_for(encoder)
            if transitions and not isinstance(encoder, FeatureTable):
                _check_fit(encoder, transitions, sampler.is_chosen, sampling)
            shifts = movements(*sampler.shifted_for(encoder)) if sampling.tests else []
            own = replace(options, own_metrics=[*options.own_metrics, *shifts])
            for place, representation in enumerate(encoder.represent(transitions, options.layer)):
                label = representation.label
                # Two specs that start from the same weights each keep their first checkpoint.
                who = label.fingerprint, None if label.step is None else label.family
                if place == 0 and who in seen:
                    message = f"{source.name} is the same as an earlier one, and is left out."
                    logger.info(message, extra={"doubt": "it is the same as an earlier one"})
                    break
                seen.add(who)
                if count_is_unwarned and representation.maze:
                    count_is_unwarned = False
                    logger.warning(
                        f"The maze is measured on its fixed set of {len(representation.features.features):,} "
                        f"transitions, not on {sampling.count:,}."
                    )
                measurement = _measure(representation, own, further)
                has_untrained |= UNTRAINED in measurement.details
                if len(sources) > 1 or options.layer == ALL_LAYERS:
                    alignments.add(representation, measurement)
                del representation  # before the next layer's features are made
                yield measurement
    alignments.write_into_measurements()
