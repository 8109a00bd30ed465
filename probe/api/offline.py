"""`probe compare --offline`: a ranking from the offline metrics alone, with no run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from probe.api.arguments import Result
from probe.api.measuring import measure_all
from probe.encoders.formats import is_model_name
from probe.encoders.sampling import Sampling
from probe.encoders.sources import Source
from probe.errors import ProbeError, unknown
from probe.metrics import COLLAPSED, OFFLINE_METRICS, Values
from probe.metrics.held_out import MOST_GROUPS, influences
from probe.metrics.sample import OFFLINE
from probe.runs.measurement import Measurement
from probe.runs.measuring import UNTRAINED, UNTRAINED_OFFLINE, MeasureOptions
from probe.stats.intervals import ALPHA, t_quantile

NAMES = [one.name for one in OFFLINE_METRICS]
_POOLED = [name for name in NAMES if name != "logme"]  # it holds nothing out, and has no upper limit
TRANSITIONS, VISION_TRANSITIONS = 5000, 750
UNTESTED = (
    "This ranking has not yet been tested against real transfer, and may disagree with it. "
    "Use it to shorten a list, and decide with real runs: `probe compare` without --offline."
)


def default_count(sources: Sequence[Source]) -> int:
    """A pretrained vision model takes a tenth of a second or so for each frame."""
    is_slow = any(isinstance(one.origin, str) and is_model_name(one.origin) for one in sources)
    return VISION_TRANSITIONS if is_slow else TRANSITIONS


@dataclass(frozen=True)
class Contender:
    """`details` has each offline metric's level of chance and jackknife, and `notes` why it has none."""

    name: str
    kind: str
    values: Values
    details: dict[str, dict[str, Any]]
    notes: dict[str, str]

    @property
    def is_collapsed(self) -> bool:
        return self.values["sparsity"] is None

    def score(self, names: Sequence[str], is_pooled: bool) -> tuple[float, np.ndarray]:
        """The mean of those metrics, and that mean without each group of episodes.

        If `is_pooled`, each is first rescaled so that chance is 0, and 1 stays 1.
        """
        if self.is_collapsed:
            return 0.0, np.zeros(MOST_GROUPS)
        scores = np.array([[self.values[name], *self.details[name]["left_out"]] for name in names])
        chance = np.array([[self.details[name]["chance"] if is_pooled else 0] for name in names])
        mean = ((scores - chance) / (1 - chance)).mean(axis=0)
        return float(mean[0]), mean[1:]


def _contenders(measurements: Sequence[Measurement]) -> Iterator[Contender]:
    plain = all(one.default_layer for one in measurements)
    for one in measurements:
        name = one.label.name if plain else f"{one.label.name}:{one.layer}"
        yield Contender(name, "representation", one.values, one.details.get(OFFLINE, {}), one.notes)
        if UNTRAINED in one.details:
            values, details = one.details[UNTRAINED], one.details[UNTRAINED_OFFLINE]
            yield Contender(f"{name} untrained", UNTRAINED, values, details, {})


def rank_intervals(scores: np.ndarray, left_out: Sequence[np.ndarray]) -> list[list[int]]:
    """Each one's possible ranks: behind all that clearly beat it, and ahead of all that it clearly beats.

    A difference's error comes from leaving the same episodes out of both. Bonferroni's bound over one
    encoder's comparisons makes its interval hold 95% of the time.

    Args:
        scores: (n,), where higher is better.
        left_out: Each score without each group of episodes.
    """
    from scipy import stats

    count, sizes = len(scores), [len(one) for one in left_out]
    shares = np.array([np.pad(influences(one), (0, max(sizes) - len(one))) for one in left_out])
    errors = np.linalg.norm(shares[:, None] - shares, axis=2)
    reach = stats.t.ppf(1 - ALPHA / 2 / max(count - 1, 1), min(sizes) - 1)
    beats = (scores[:, None] - scores > reach * errors) & (errors > 1e-12)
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


def _left_out_notes(contenders: Sequence[Contender]) -> list[str]:
    """Why some metrics have no value, with each reason once."""
    by_reason: dict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    given = [one for one in contenders if one.kind != UNTRAINED]
    for one in given:
        for name in NAMES:
            if one.values[name] is None:
                metrics, owners = by_reason[one.notes[name]]
                metrics[name] = owners[one.name] = None
    notes = []
    for reason, (metrics, owners) in by_reason.items():
        whose = "" if len(owners) == len(given) else f" of {', '.join(owners)}"
        notes.append(f"No {'metric' if reason == COLLAPSED else ', '.join(metrics)}{whose}: {reason}.")
    return notes


def _row(one: Contender, score: float, left_out: np.ndarray, rank: int, ranks: list[int]) -> Result:
    reach = t_quantile(len(left_out) - 1) * float(np.linalg.norm(influences(left_out)))
    return {
        "name": one.name,
        "kind": one.kind,
        "rank": rank,
        "rank_interval": ranks,
        "score": score,
        "score_interval": [score - reach, score + reach] if reach > 1e-12 or one.is_collapsed else None,
        "runs": 0,
        **{name: one.values[name] for name in NAMES},
        "intervals": {name: details["interval"] for name, details in one.details.items()},
    }


def rank_offline(
    sources: Sequence[Source],
    sampling: Sampling,
    *,
    layer: str | None = None,
    by: str | None = None,
    out: Path | None = None,
) -> Result:
    """What `probe compare --offline --json` prints. The first network's untrained twin is ranked too.

    Args:
        by: The one offline metric to rank by. By default, the score is the mean of those that are held out.
        out: A results folder to keep the measurements in.
    """
    if by not in (None, *NAMES):
        raise unknown("offline metric", str(by), NAMES)
    options = MeasureOptions(
        layer, vs_random=True, resamples=0, seed=sampling.seed, offline=True, one_untrained=True
    )
    measurements = measure_all(sources, sampling, options, out)
    _check_shared(measurements)
    contenders = list(_contenders(measurements))
    varied, notes = [one for one in contenders if not one.is_collapsed], _left_out_notes(contenders)
    wanted = [by] if by else _POOLED
    used = [name for name in wanted if varied and all(one.values[name] is not None for one in varied)]
    if not used:
        raise ProbeError("\n".join(["There is no metric to rank all of these by.", *notes]))

    scored = [one.score(used, is_pooled=not by) for one in contenders]
    scores = np.array([score for score, _ in scored])
    intervals = rank_intervals(scores, [left_out for _, left_out in scored])
    ranking = [
        _row(one, score, left_out, 1 + int((scores > score).sum()), ranks)
        for one, (score, left_out), ranks in zip(contenders, scored, intervals, strict=True)
    ]
    ranking.sort(key=lambda row: row["rank"])
    method = f"The score is the mean of {', '.join(used)}, each rescaled so that chance is 0."
    notes = [UNTESTED, f"The score is {by}." if by else method, *notes]
    if any(row["score_interval"] is None for row in ranking):
        notes.append("A score that is the same in every episode has no interval.")
    if all(one.kind != UNTRAINED for one in contenders):
        notes.append(f"There is no untrained baseline: it {measurements[0].notes[UNTRAINED]}.")
    return {
        "best": ranking[0]["name"] if len(ranking) > 1 and ranking[0]["rank_interval"] == [1, 1] else None,
        "runs": 0,
        "ranking": ranking,
        "transitions": measurements[0].facts["transitions"],
        "scored_by": used,
        "chance": {name: details["chance"] for name, details in varied[0].details.items()},
        "notes": notes,
    }
