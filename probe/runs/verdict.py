"""What a comparison found, as `probe compare --json` gives it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from probe.errors import ProbeError
from probe.runs.comparison import Comparison
from probe.runs.contest import TENTHS
from probe.runs.learners.heads.learner import RANDOM_POLICY, UNTRAINED
from probe.runs.run import RANDOM
from probe.stats import published_specs
from probe.stats.race import LEVEL, MOST_TRIALS, Estimate, difference_of_seeds
from probe.store.text import listed
from probe.training.run import log_steps

_LAST_FIFTH = np.r_[np.zeros(TENTHS - 2), 0.5, 0.5]
_LAST_RISE = _LAST_FIFTH - np.roll(_LAST_FIFTH, -2)
_FEW_REWARDED = 0.5
_UNSETTLED_SHARE = 0.1  # of a curve's whole rise, that still comes in its last fifth


def _some(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f"{', '.join(names[:3])} and {len(names) - 3} more"
    return listed(names)


def _runs(comparison: Comparison, name: str) -> int:
    return math.prod(comparison.curves[name].returns.shape[:3])


def _score_interval(comparison: Comparison, name: str) -> list[float]:
    """In the maze a score is a sum of success rates, so the interval ends where scores do."""
    ends = comparison.race.standings.score_interval(name)
    if comparison.question.envs:
        return list(ends)
    steps = comparison.question.contest.rows[name].runs[0][0][0].steps
    return np.clip(ends, 0, len(log_steps(steps, fewest=10))).tolist()


def _row(comparison: Comparison, name: str) -> dict[str, Any]:
    standings, row = comparison.race.standings, comparison.question.contest.rows[name]
    found = {
        "name": name,
        "kind": row.kind,
        "rank": standings.rank(name),
        "rank_interval": list(standings.rank_interval(name)),
        "score": standings.scores[name].value,
        "score_interval": _score_interval(comparison, name),
        "runs": _runs(comparison, name),
        "encoders": [cut.label.name for cut in row.cuts],
        "by_env": dict(zip(comparison.question.envs, comparison.by_env(name), strict=False)),
    }
    if not comparison.telling.any():
        found |= {"rank": None, "rank_interval": None}
    return found


def _needed(comparison: Comparison, gap: Estimate, size: float, names: Sequence[str]) -> dict[str, int]:
    """The seeds of each spec, or the runs of each encoder, that would show a difference of `size`."""
    growth = max(gap.growth_to_decide(size), 1.2)
    rows = comparison.question.contest.rows
    if gap.from_seeds:
        return {"seeds": math.ceil(growth * max(len(rows[name].cuts) for name in names))}
    return {"runs": math.ceil(growth * min(_runs(comparison, name) for name in names))}


def _what_it_takes(comparison: Comparison, needed: dict[str, int]) -> str:
    if comparison.rewarded_share < _FEW_REWARDED:
        return "Most runs never saw a reward, so raise --steps, or try an easier task."
    if needed.get("runs", 0) > MOST_TRIALS * len(comparison.task_counts):
        return "They are too close to tell apart in reasonable time. Raise --tolerance."
    if comparison.next_round and "runs" in needed:
        return f"It may take {needed['runs']:,} runs each. Repeat the command to go on, or raise --minutes."
    if comparison.next_round:
        return f"Repeat the command to go on. It may also take about {needed['seeds']:,} seeds of each spec."
    if "seeds" in needed:
        return (
            "More runs of these encoders would not help. "
            f"Deciding it takes about {needed['seeds']:,} trained seeds of each spec."
        )
    if max(comparison.counts.values()) == MOST_TRIALS:
        return f"The limit of {MOST_TRIALS:,} trials is reached. Raise --tolerance."
    return f"It would take about {needed['runs']:,} runs of each, and a lower --tolerance."


def _baselines_ahead(comparison: Comparison) -> list[str]:
    """Those that clearly beat the leader."""
    standings, leader = comparison.race.standings, comparison.race.leader
    baselines = (name for name in standings.order if name not in comparison.encoders and name != leader)
    return [name for name in baselines if standings.difference(name, leader).interval()[0] > 0]


def _choice(comparison: Comparison) -> tuple[str | None, str]:
    """The row to use, if that is known, and the sentence that says so."""
    race, tolerance = comparison.race, f"{comparison.tolerance:g}"
    leader, standings, rows = race.leader, race.standings, comparison.question.contest.rows
    if not comparison.telling.any():
        cause = "Every run scored the same" if comparison.saw_reward else "No run ever saw a reward"
        return None, f"{cause}, so nothing is ranked. Try more --steps, or an easier task."
    first = next(name for name in standings.order if name in comparison.encoders)
    for name in (name for name in rows if rows[name].kind == RANDOM_POLICY):
        if standings.difference(first, name).value <= 0:
            return None, "No encoder did better than random actions. Try more --steps, or other encoders."
    if race.rivals:
        closest, gap = max(race.rivals.items(), key=lambda pair: pair[1].interval()[1])
        needed = _needed(comparison, gap, comparison.tolerance + max(-gap.value, 0), [leader, closest])
        return None, (
            f"It is undecided. {leader} leads, but {_some(list(race.rivals))} could be better by more than "
            f"{tolerance}. {_what_it_takes(comparison, needed)}"
        )
    if leader not in comparison.encoders:
        return leader, f"{first} is no better, by more than {tolerance}, than the baseline {leader}."
    sentence, ahead = f"Use {leader}.", _baselines_ahead(comparison)
    if ahead:
        sentence = f"No encoder is as good as {_baselines(ahead)}. Of the encoders, use {leader}."
    close = [name for name in standings.order if name in race.candidates and name != leader]
    close = [name for name in close if not standings.is_ahead(leader, name)]
    if close:
        others = f"{_some(close)} may be as good, but not better by more than the tolerance of {tolerance}."
        return leader, f"{sentence} On these runs, {others}"
    return leader, f"{sentence} It is clearly ahead of the others."


def _published_difference(comparison: Comparison, name: str) -> Estimate:
    """Seeds are taken to vary about as they do in the published specs of that activation."""
    population, against = published_specs.agents(), comparison.question.against
    theirs = population[population["spec"] == against]
    alike = population[population["activation"] == theirs["activation"].iloc[0]]
    usual = float(alike.groupby("spec")["auc"].var().mean())
    return difference_of_seeds(comparison.scaled(name).mean(axis=(1, 2)), theirs["auc"].to_numpy(), usual)


def _difference(comparison: Comparison, name: str) -> dict[str, Any]:
    against, names = str(comparison.question.against), [name]
    if comparison.question.is_published:
        gap = _published_difference(comparison, name)
    else:
        gap, names = comparison.race.standings.difference(name, against), [name, against]
    (low, high), tolerance = gap.interval(), comparison.tolerance
    span, needed = f"{LEVEL:.0%} interval {low:+.3g} to {high:+.3g}", {}
    if gap.excludes_zero():
        sentence = (
            f"{name} is {'better' if low > 0 else 'worse'} than {against}, by {abs(gap.value):.3g} ({span})."
        )
        if name in comparison.wanted:
            sentence = f"So far, {sentence} That could still change: repeat the command to go on."
    elif max(-low, high) <= tolerance:
        sentence = f"{name} and {against} are within {tolerance:g} of each other ({span})."
    else:
        needed = _needed(comparison, gap, max(abs(gap.value), tolerance), names)
        sentence = f"It is undecided whether {name} is better than {against}. "
        sentence += f"The difference is {gap.value:+.3g} ({span}). "
        sentence += _what_it_takes(comparison, needed)
    found = {"name": name, "against": against, "difference": gap.value, "interval": [low, high]}
    return found | {
        "seeds_needed": needed.get("seeds"),
        "runs_needed": needed.get("runs"),
        "answer": sentence,
    }


def _baselines(names: list[str]) -> str:
    return f"the {'baseline' if len(names) == 1 else 'baselines'} {_some(names)}"


def _cautions(comparison: Comparison) -> Iterator[tuple[str, str]]:
    standings, leader = comparison.race.standings, comparison.race.leader
    baselines = [name for name in standings.order if name not in comparison.encoders]
    unbeaten = [name for name in baselines if standings.difference(leader, name).interval()[0] <= 0]
    ahead = _baselines_ahead(comparison)
    unbeaten = [name for name in unbeaten if name not in ahead]
    if ahead and (comparison.race.rivals or comparison.question.against):
        yield "beaten", f"{leader} is clearly worse than {_baselines(ahead)}."
    if unbeaten and leader in comparison.encoders:
        yield "baselines", f"{leader} is not clearly better than {_baselines(unbeaten)}."
    curve, rise = (
        comparison.scaled(leader).mean(axis=(0, 1)),
        comparison.standings_by(_LAST_RISE).scores[leader],
    )
    if rise.interval()[0] > 0 and rise.value > _UNSETTLED_SHARE * np.ptp(curve):
        yield "unsettled", f"The curve of {leader} is still rising. With more --steps, the order may change."
    ends = comparison.standings_by(_LAST_FIFTH)
    passing = [name for name in ends.order if name != leader and ends.is_ahead(name, leader)]
    passing = [name for name in passing if standings.rank(name) > standings.rank(leader)]
    if passing:
        yield (
            "crossing",
            f"The curves cross: {_some(passing)} ends above {leader}, and may lead with more --steps.",
        )
    silent = [
        env for env, tells in zip(comparison.question.envs, comparison.telling, strict=False) if not tells
    ]
    if silent:
        yield "left out", f"Every run scored the same in {_some(silent)}, which is left out of the scores."
    against = comparison.question.contest.rows.get(str(comparison.question.against))
    if against and against.kind in (UNTRAINED, RANDOM):
        yield (
            "one draw",
            "The untrained baseline is one draw of weights. Another draw could score quite differently.",
        )
    if comparison.question.is_published:
        spec = comparison.question.against
        scores = published_specs.agents().query("spec == @spec")["auc"]
        yield (
            "published",
            f"The {len(scores)} published agents of {spec} score {scores.mean():.3g} on average.",
        )
    diverged = [name for name, curves in comparison.curves.items() if np.isnan(curves.returns).any()]
    if diverged:
        yield (
            "diverged",
            f"Runs of {_some(diverged)} diverged. Each counts as the first round's lowest score.",
        )


def _meaning(comparison: Comparison) -> str:
    tasks, trials = max(comparison.task_counts), max(comparison.counts.values())
    sampled = f" The runs sample up to {trials} of the {tasks} tasks." if trials < tasks else ""
    uneven = len(set(comparison.counts.values())) > 1
    adjusted = " A row with fewer runs is adjusted for how hard its tasks and seeds were." if uneven else ""
    return _score_meaning(comparison) + sampled + adjusted


def _score_meaning(comparison: Comparison) -> str:
    count = len(comparison.question.envs)
    if count > 1:
        return (
            "A score is the mean return while learning, averaged over the environments. In each, 0 is the "
            "worst row of the first round and 1 the best."
        )
    return (
        "A score is the mean return while learning."
        if count
        else "A score is the area under the learning curve."
    )


def verdict(comparison: Comparison) -> dict[str, Any]:
    if comparison.error:
        raise ProbeError(
            f"{comparison.error}\nThe other runs are kept: put that right and repeat the command."
        )
    race, against = comparison.race, comparison.question.against
    best, answer = _choice(comparison)
    found: dict[str, Any] = {
        "best": best,
        "answer": answer,
        "runs": sum(_runs(comparison, name) for name in comparison.curves),
        "unit": "spec" if comparison.specs else "encoder",
        "meaning": _meaning(comparison),
        "level": LEVEL,
        "tolerance": comparison.tolerance,
        "ranking": [_row(comparison, name) for name in race.standings.order],
        "notes": dict(_cautions(comparison)) if comparison.telling.any() else {"rank": answer},
    }
    if found["best"] is None:
        found["notes"]["best"] = found["answer"]
    if against is not None:
        names = [name for name in comparison.encoders if name != against and comparison.telling.any()]
        found["differences"] = [_difference(comparison, name) for name in names]
        found["answer"] = "\n".join(one["answer"] for one in found["differences"]) or found["answer"]
    return found
