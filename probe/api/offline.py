"""`probe compare --offline`: a ranking from metrics alone, with no run, beside their track record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from scipy import stats

from probe.api.arguments import Result
from probe.api.measuring import measure_all
from probe.constants import OFFLINE_TRANSITIONS, VISION_TRANSITIONS
from probe.encoders.formats import is_model_name
from probe.encoders.sampling import TRANSITIONS, Sampling
from probe.encoders.sources import Source
from probe.errors import ProbeError, unknown
from probe.metrics import OFFLINE_METRICS, Values
from probe.metrics.held_out import MOST_GROUPS
from probe.metrics.sample import OFFLINE
from probe.report.wording import fixed
from probe.runs.measurement import Measurement
from probe.runs.measuring import UNTRAINED, UNTRAINED_OFFLINE, MeasureOptions
from probe.runs.run import ENCODER_KIND
from probe.stats.intervals import ALPHA, t_quantile
from probe.stats.track_record import RANDOM, RULE, SKILLED, Finding, findings
from probe.store.text import listed
from probe.tasks.names import MAZE_ID

_OFFLINE_NAMES = [one.name for one in OFFLINE_METRICS]
NAMES = list(dict.fromkeys([*_OFFLINE_NAMES, *RULE]))
_POOLED = [name for name in _OFFLINE_NAMES if name != "logme"]  # it has no upper limit
_MOST_REGRET = 0.1  # a good order can still have a poor first choice, and that is what is recommended
_DECIDE = "Decide with real runs: `probe compare` without --offline."
UNTESTED = f"On such transitions, this order has not yet been tested against real transfer. {_DECIDE}"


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
    values: Values
    details: dict[str, dict[str, Any]]
    notes: dict[str, str]

    @property
    def is_collapsed(self) -> bool:
        return self.values["sparsity"] is None

    def score(self, names: Sequence[str], is_pooled: bool) -> tuple[float, np.ndarray]:
        """The mean of those metrics, and its errors by group of episodes.

        If `is_pooled`, each is first rescaled so that chance is 0, and 1 stays 1.
        """
        if self.is_collapsed:
            return 0.0, np.zeros(MOST_GROUPS)
        total, errors = 0.0, []
        for name in names:
            value, chance = self.values[name], self.details[name]["chance"] if is_pooled else 0
            assert value is not None
            total += (value - chance) / (1 - chance)
            by_group = (
                self.details[name]["errors_by_group"] if name in _OFFLINE_NAMES else np.zeros(MOST_GROUPS)
            )
            errors.append(np.array(by_group) / (1 - chance))
        return total / len(names), np.mean(errors, axis=0)


def _contenders(measurements: Sequence[Measurement]) -> Iterator[Contender]:
    plain = all(one.default_layer for one in measurements)
    for one in measurements:
        name = one.label.name if plain else f"{one.label.name}:{one.layer}"
        yield Contender(name, ENCODER_KIND, one.values, one.details.get(OFFLINE, {}), one.notes)
        if UNTRAINED in one.details:
            values, details = one.details[UNTRAINED], one.details[UNTRAINED_OFFLINE]
            yield Contender(f"{name} untrained", UNTRAINED, values, details, {})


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
    beats = (scores[:, None] - scores > reach * paired) & (paired > 1e-12)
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


def _row(one: Contender, score: float, errors: np.ndarray, rank: int, ranks: list[int]) -> Result:
    reach = t_quantile(len(errors) - 1) * float(np.linalg.norm(errors))
    return {
        "name": one.name,
        "kind": one.kind,
        "rank": rank,
        "rank_interval": ranks,
        "score": score,
        "score_interval": [score - reach, score + reach] if reach > 1e-12 or one.is_collapsed else None,
        "runs": 0,
        **{name: one.values.get(name) for name in NAMES},
        "intervals": {name: details["interval"] for name, details in one.details.items()},
    }


def _ranking(contenders: Sequence[Contender], names: Sequence[str], is_pooled: bool) -> list[Result]:
    scored = [one.score(names, is_pooled) for one in contenders]
    scores = np.array([score for score, _ in scored])
    intervals = rank_intervals(scores, [errors for _, errors in scored])
    rows = [
        _row(one, score, errors, 1 + int((scores > score).sum()), ranks)
        for one, (score, errors), ranks in zip(contenders, scored, intervals, strict=True)
    ]
    if not is_pooled:
        for row in rows:  # a metric's own interval stays within the values that it can take
            row["score_interval"] = row["intervals"].get(names[0], row["score_interval"])
    return sorted(rows, key=lambda row: row["rank"])


def _track_record(metric: str, sampling: Sampling, measured: Measurement) -> list[Finding]:
    """What is known of it on transitions like these. Nothing is known of a user's own data."""
    if sampling.data or not measured.facts["env"]:
        return []
    from probe.tasks.registry import find_task  # here, as the maze needs no Gymnasium

    family = "maze" if measured.in_maze else find_task(measured.facts["env"]).family
    return findings(metric, SKILLED if sampling.policy else RANDOM, family)


def _default_metric(records: dict[str, list[Finding]], sampling: Sampling) -> str | None:
    """`records` are in the order of `RULE`, which was chosen on a random policy's data and no other."""
    if sampling.policy:
        return max(records, key=lambda name: fmean(one.rho for one in records[name]), default=None)
    return next(iter(records), None)


def _told_of(test: Finding) -> str:
    rho = f"{fixed(test.rho)} ({fixed(test.rho_low)} to {fixed(test.rho_high)})"
    if test.rho_among_agents is not None:
        rho += f", and {fixed(test.rho_among_agents)} among the agents trained on that task"
    return (
        f"In {test.population}, it was {rho}. Its first choice lost {test.regret:.0%} of the range of scores."
    )


def _told(record: Sequence[Finding]) -> str:
    metric, data = record[0].metric, record[0].data
    lines = [
        f"We measured the rank correlation of {metric} with real runs, where 1 is perfect and 0 is chance.",
        *map(_told_of, record),
    ]
    chosen_on = [one.population for one in record if not one.held_out]
    if chosen_on and metric in RULE and data == RANDOM:
        lines.append(f"It was chosen on {listed(chosen_on)}, which flatters it there.")
    return "\n".join([*lines, _DECIDE])


def _doubt(metric: str | None, record: Sequence[Finding]) -> str | None:
    """Why the record does not support a recommendation, unless it does."""
    if not record:
        return "This order has no record here"
    if any(one.rho_low <= 0 for one in record):
        return f"The record of the metric {metric} is too weak here"
    if any(one.regret > _MOST_REGRET for one in record):
        return f"In tasks like this, the metric {metric} has put a poor encoder first"
    if not any(one.held_out for one in record):
        return f"In tasks like this, the metric {metric} has had no independent test"
    return None


def _answer(ranking: Sequence[Result], metric: str | None, doubt: str | None) -> tuple[str | None, str]:
    """The clear leader, if there is one, and a sentence that says so.

    Args:
        metric: The one that the ranking is by, if it is a single one.
        doubt: A reason to recommend none.
    """
    leader, *others = ranking
    if not others:
        return None, f"There is nothing to compare {leader['name']} with."
    if doubt:
        return None, f"{doubt}, so no encoder is recommended."
    if leader["rank_interval"] == [1, 1]:
        return leader["name"], f"By {metric}, {leader['name']} is clearly ahead."
    if metric not in _OFFLINE_NAMES:
        return (
            None,
            f"By {metric}, {leader['name']} leads. That metric has no interval, so the lead may be chance.",
        )
    return None, f"By {metric}, {leader['name']} leads, but not clearly. More --transitions may decide it."


def rank_offline(
    sources: Sequence[Source],
    sampling: Sampling,
    *,
    layer: str | None = None,
    rank_by: str | None = None,
    out: Path | None = None,
) -> Result:
    """What `probe compare --offline --json` prints. The first network's untrained twin is ranked too.

    Args:
        rank_by: The one metric to rank by. By default it is the first of `RULE` that has values and a track
            record here. Without any, the rows are ordered by the mean of the probes, and none is recommended.
        out: A results folder to keep the measurements in.
    """
    if rank_by not in (None, *NAMES):
        raise unknown("offline metric", str(rank_by), NAMES)
    options = MeasureOptions(
        layer, vs_random=True, resamples=0, seed=sampling.seed, offline=True, one_untrained=True
    )
    measurements = measure_all(sources, sampling, options, out)
    _check_shared(measurements)
    contenders = list(_contenders(measurements))
    varied = [one for one in contenders if not one.is_collapsed]
    if not varied:
        raise ProbeError("Every encoder has collapsed: each gives the same features for every state.")
    missing = _why_missing(varied)
    candidates = [rank_by] if rank_by else RULE
    records = {name: _track_record(name, sampling, measurements[0]) for name in candidates}
    usable = {name: record for name, record in records.items() if record and name not in missing}
    metric = rank_by or _default_metric(usable, sampling)
    wanted, record = ([metric], records[metric]) if metric else (_POOLED, [])
    used = [name for name in wanted if name not in missing]
    if not used:
        reasons = "".join(f"\n{name}: {missing[name]}." for name in wanted)
        raise ProbeError(f"There is no metric to rank all of these by.{reasons}")

    ranking = _ranking(contenders, used, is_pooled=not metric)
    best, answer = _answer(ranking, metric, None if rank_by else _doubt(metric, record))
    notes = {"record": _told(record)} if record else {"untested": UNTESTED}
    notes |= {name: reason for name, reason in missing.items() if name in _OFFLINE_NAMES}
    transitions = measurements[0].facts["transitions"]
    if record and not measurements[0].in_maze and transitions < OFFLINE_TRANSITIONS:
        notes["transitions"] = f"The record is for {OFFLINE_TRANSITIONS:,} transitions. Fewer may do worse."
    if best is None:
        notes["best"] = answer
    if len(varied) < len(contenders):
        collapsed = ", ".join(one.name for one in contenders if one.is_collapsed)
        notes["collapsed"] = f"The features of {collapsed} are the same for every state, which scores 0."
    flat = [
        f"{name} of {one.name}"
        for one in varied
        for name in used
        if name in _OFFLINE_NAMES and not one.details[name]["interval"]
    ]
    if flat:
        notes["score_interval"] = (
            f"These are the same in every episode, so the intervals leave out their error: {', '.join(flat)}."
        )
    if all(one.kind != UNTRAINED for one in contenders):
        notes[UNTRAINED] = f"There is no untrained baseline: it {measurements[0].notes[UNTRAINED]}."
    pooled = f"the mean of {', '.join(used)}, each rescaled so that chance is 0"
    return {
        "best": best,
        "answer": answer,
        "runs": 0,
        "unit": "encoder",
        "meaning": f"The score is {metric or pooled}, on {transitions:,} transitions.",
        "level": 1 - ALPHA,
        "metric": metric,
        "ranking": ranking,
        "record": [one._asdict() for one in record],
        "chance": {name: details["chance"] for one in varied for name, details in one.details.items()},
        "notes": notes,
    }
