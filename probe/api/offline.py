"""`probe compare --offline`: the metrics that need no run, beside their track record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from probe.api.arguments import Result, folder_or_scratch
from probe.api.measuring import measure_all
from probe.constants import ENCODER_KIND, OFFLINE_TRANSITIONS, VISION_TRANSITIONS
from probe.encoders.adapter import Adapter
from probe.encoders.formats import is_model_name
from probe.encoders.sampling import TRANSITIONS, Sampling
from probe.encoders.sources import Source
from probe.errors import ProbeError, unknown
from probe.metrics import OFFLINE_METRICS, Values
from probe.metrics.held_out import MOST_GROUPS
from probe.metrics.sample import OFFLINE
from probe.runs.experiment import experiment_of
from probe.runs.measurement import Measurement
from probe.runs.measuring import UNTRAINED, UNTRAINED_OFFLINE, MeasureOptions
from probe.runs.progress import Workload
from probe.runs.race import Race, for_racing
from probe.runs.results import Results
from probe.runs.run_set import RunSet
from probe.stats.intervals import ALPHA
from probe.stats.track_record import RANDOM, SKILLED, Finding, findings
from probe.tasks.names import MAZE_ID
from probe.tracking import duration, each_doubt_once
from probe.training.engines.choice import COMPILED

_OFFLINE_NAMES = [one.name for one in OFFLINE_METRICS]
NAMES = list(dict.fromkeys([*_OFFLINE_NAMES, "value_fit", "effective_rank"]))
# The populations of the record that had no part in choosing these metrics.
_HELD_OUT = ("the second maze study", "Atari Boxing")


def default_count(sources: Sequence[Source], sampling: Sampling) -> int:
    """How many transitions to draw. A pretrained vision model takes a tenth of a second or so for a frame."""
    if not (sampling.data or sampling.policy) and sampling.env in (None, MAZE_ID):
        return TRANSITIONS  # the maze's fixed set
    is_slow = any(isinstance(one.origin, str) and is_model_name(one.origin) for one in sources)
    return VISION_TRANSITIONS if is_slow else OFFLINE_TRANSITIONS


@dataclass(frozen=True)
class Contender:
    """`details` has each offline metric's level of chance and errors, and `notes` why it has none."""

    name: str
    kind: str
    layer: str
    values: Values
    details: dict[str, dict[str, Any]]
    notes: dict[str, str]

    @property
    def is_collapsed(self) -> bool:
        return self.values["sparsity"] is None

    def score(self, metric: str) -> tuple[float, np.ndarray]:
        """Its value, and that value's errors by group of episodes. A collapsed encoder comes last."""
        errors = self.details.get(metric, {}).get("errors_by_group", np.zeros(MOST_GROUPS))
        return -np.inf if self.is_collapsed else float(self.values[metric] or 0), np.array(errors)


def _contenders(measurements: Sequence[Measurement]) -> Iterator[Contender]:
    plain = all(one.default_layer for one in measurements)
    for one in measurements:
        name = one.label.name if plain else f"{one.label.name}:{one.layer}"
        yield Contender(name, ENCODER_KIND, one.layer, one.values, one.details.get(OFFLINE, {}), one.notes)
        if UNTRAINED in one.details:
            values, details = one.details[UNTRAINED], one.details[UNTRAINED_OFFLINE]
            yield Contender(f"{name} untrained", UNTRAINED, one.layer, values, details, {})


def rank_intervals(scores: np.ndarray, errors: Sequence[np.ndarray]) -> list[list[int]]:
    """Each one's possible ranks: behind all that clearly beat it, and ahead of all that it clearly beats.

    A difference's error comes from leaving the same episodes out of both. Bonferroni's bound over one
    encoder's comparisons makes its interval hold 95% of the time.

    Args:
        scores: (n,), where higher is better.
        errors: Each score's errors by group of episodes.
    """
    count, sizes = len(scores), [len(one) for one in errors]
    padded = np.array([np.pad(one, (0, max(sizes) - len(one))) for one in errors])
    paired = np.linalg.norm(padded[:, None] - padded, axis=2)
    reach = stats.t.ppf(1 - ALPHA / 2 / max(count - 1, 1), min(sizes) - 1)
    beats = (scores[:, None] > scores + reach * paired) & (paired > 1e-12)
    return np.stack([1 + beats.sum(axis=0), count - beats.sum(axis=1)], axis=1).tolist()


def _check_shared(measurements: Sequence[Measurement]) -> None:
    """One environment may still give each encoder its own kind of frames."""
    first = measurements[0]
    for one in measurements:
        same_env = one.facts["env"] == first.facts["env"] and bool(one.facts["env"] or one.data == first.data)
        if not same_env or one.facts["transitions"] != first.facts["transitions"]:
            raise ProbeError(
                f"{first.label.name} and {one.label.name} were not measured on the same transitions, so they "
                "cannot be ranked. Give networks one --env or --data, and features files the same rows."
            )


def _why_missing(contenders: Sequence[Contender]) -> dict[str, str]:
    """By metric, why some have no value for it."""
    notes = {}
    for name in NAMES:
        without = [one for one in contenders if one.values.get(name) is None]
        if without:
            whose = (
                "" if len(without) == len(contenders) else f" (for {', '.join(one.name for one in without)})"
            )
            notes[name] = without[0].notes.get(name, "cannot be computed here") + whose
    return notes


def _rows(contenders: Sequence[Contender], metric: str | None) -> list[Result]:
    """In the order that they came in, unless there is a `metric` to rank them by."""
    rows: list[Result] = [
        {"name": one.name, "kind": one.kind, "layer": one.layer, "runs": 0}
        | dict.fromkeys(("rank", "rank_interval", "score", "score_interval"))
        | {name: one.values.get(name) for name in NAMES}
        | {"intervals": {name: details["interval"] for name, details in one.details.items()}}
        for one in contenders
    ]
    if metric is None:
        return rows
    values, errors = zip(*(one.score(metric) for one in contenders), strict=True)
    for row, value, ranks in zip(rows, values, rank_intervals(np.array(values), errors), strict=True):
        row |= {"rank": 1 + sum(other > value for other in values), "rank_interval": ranks}
        row |= {"score": row[metric], "score_interval": row["intervals"].get(metric)}
    return sorted(rows, key=lambda row: row["rank"])


def _track_record(metric: str, sampling: Sampling, measured: Measurement) -> list[Finding]:
    """What is known of it on transitions like these. Nothing is known of a user's own data."""
    if sampling.data or not measured.facts["env"]:
        return []
    from probe.tasks.registry import find_task  # here, as the maze needs no Gymnasium

    family = "maze" if measured.in_maze else find_task(measured.facts["env"]).family
    return findings(metric, SKILLED if sampling.policy else RANDOM, family)


def _answer(ranking: Sequence[Result], metric: str | None) -> tuple[str | None, str]:
    """The clear leader, if there is one, and a sentence that says so."""
    leader = ranking[0]["name"]
    if metric is None:
        return (
            None,
            "No metric predicts real runs well enough to choose by, so these encoders are not ranked.",
        )
    if len(ranking) == 1:
        return None, f"There is nothing to compare {leader} with."
    if ranking[0]["rank_interval"] == [1, 1]:
        return leader, f"By {metric}, {leader} is clearly ahead."
    if metric not in _OFFLINE_NAMES:
        return None, f"By {metric}, {leader} leads. That metric has no interval, so the lead may be chance."
    return None, f"By {metric}, {leader} leads, but not clearly. More --transitions may decide it."


def _next_step(sources: Sequence[Source], sampling: Sampling, layer: str | None) -> tuple[float | None, str]:
    """The CPU time of a first round of real runs, from a short timing, and a sentence that gives it."""
    advice = "Decide with real runs: `probe compare` without --offline"
    if sampling.data:
        return None, f"{advice}, and with --env in place of --data."
    try:
        experiment = experiment_of(sources, sampling.env, maze=sampling.maze, adapters=[Adapter(layer)])
        with folder_or_scratch(None) as folder:
            runs = Race([for_racing(experiment)]).next_round(Results(folder))
        seconds = Workload(RunSet(runs)).seconds(COMPILED)
    except ProbeError as error:
        return None, f"Real runs would decide it, but cannot be made: {error}"
    return seconds, f"{advice}. Its first round takes about {duration(seconds)} of one core."


def rank_offline(
    sources: Sequence[Source], sampling: Sampling, layer: str | None, rank_by: str | None, out: Path | None
) -> Result:
    """What `probe compare --offline --json` prints. The first network's untrained twin has a row too."""
    if rank_by not in (None, *NAMES):
        raise unknown("offline metric", str(rank_by), NAMES)
    options = MeasureOptions(
        layer, vs_random=True, resamples=0, seed=sampling.seed, offline=True, one_untrained=True
    )
    said: set[str] = set()
    with each_doubt_once(said):
        measurements = measure_all(sources, sampling, options, out)
    _check_shared(measurements)
    contenders, first = list(_contenders(measurements)), measurements[0]
    varied = [one for one in contenders if not one.is_collapsed]
    if not varied:
        raise ProbeError("Every encoder has collapsed: each gives the same features for every state.")
    missing = _why_missing(varied)
    if rank_by in missing:
        raise ProbeError(f"These cannot all be ranked by {rank_by}: it {missing[str(rank_by)]}.")
    metrics = [name for name in NAMES if any(one.values.get(name) is not None for one in varied)]
    record = [
        one for name in ([rank_by] if rank_by else metrics) for one in _track_record(name, sampling, first)
    ]
    ranking, transitions = _rows(contenders, rank_by), first.facts["transitions"]
    best, answer = _answer(ranking, rank_by)
    meaning = f"The metrics are of {transitions:,} transitions. "
    notes = missing | ({} if best else {"best": answer})
    if record:
        meaning += "ρ is how well a metric ranked real runs in our tests: 1 is perfect, and 0 is chance."
    else:
        meaning += "On such transitions, they have not been tested against real runs."
    if record and not first.in_maze and transitions < OFFLINE_TRANSITIONS:
        notes["transitions"] = f"The record is for {OFFLINE_TRANSITIONS:,} transitions. Fewer may do worse."
    if len(varied) < len(contenders):
        collapsed = ", ".join(one.name for one in contenders if one.is_collapsed)
        notes["collapsed"] = f"The features of {collapsed} are the same for every state."
    if all(one.kind != UNTRAINED for one in contenders):
        notes[UNTRAINED] = f"There is no untrained baseline: it {first.notes[UNTRAINED]}."
    with each_doubt_once(said):
        seconds, next_step = _next_step(sources, sampling, layer)
    return {
        "best": best,
        "answer": answer,
        "runs": 0,
        "unit": "encoder",
        "meaning": meaning,
        "level": 1 - ALPHA,
        "metric": rank_by,
        "metrics": metrics,
        "missing": list(missing),
        "ranking": ranking,
        "notes": notes,
        "chance": {name: details["chance"] for one in varied for name, details in one.details.items()},
        "record": [one._asdict() | {"held_out": one.population.startswith(_HELD_OUT)} for one in record],
        "first_round_seconds": seconds,
        "next": next_step,
    }
