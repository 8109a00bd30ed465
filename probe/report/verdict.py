"""What a ranking comes to, in sentences and as `--json` gives it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probe.constants import CLONE, RAINBOW, RANDOM_POLICY
from probe.errors import ProbeError
from probe.report import cloning
from probe.report.wording import number, score_label, signed
from probe.stats import published_specs
from probe.stats.race import LEVEL, MOST_TRIALS, RaceEstimate, Standings, difference_of_seeds
from probe.stats.ranking import Ranking
from probe.store.text import counted, listed

_FEW_REWARDED = 0.5
_UNSETTLED_SHARE = 0.1  # of a curve's whole rise, that still comes in its last fifth


def _some(names: Sequence[str]) -> str:
    return listed(names, most=4)


def _baselines(names: list[str]) -> str:
    return f"the {'baseline' if len(names) == 1 else 'baselines'} {_some(names)}"


def _saw_reward(runs: pd.DataFrame) -> pd.Series:
    """For each run, whether it met one in learning or afterwards."""
    return runs.reindex(columns=["score", "train_score", "rewarded_steps"]).fillna(0).any(axis="columns")


def _fifths(runs: pd.DataFrame) -> pd.DataFrame:
    """The mean of each fifth of each run's curve, on the scale of its score. A failed run has none."""
    done = runs.dropna(subset="score")
    fifths = np.array([np.repeat(curve, 5).reshape(5, -1).mean(axis=1) for curve in done["curve"]]).reshape(
        -1, 5
    )
    means = fifths.mean(axis=1)
    scale = np.divide(done["score"].to_numpy(), means, out=np.ones(len(means)), where=means != 0)
    return pd.DataFrame(fifths * scale[:, None], done.index).reindex(runs.index)


@dataclass(frozen=True)
class Verdict:
    """A ranking, with what was asked of it.

    Attributes:
        against: The row, or the published spec, that the others are set against.
        wanted: In a race that was cut short, the rows that need more runs.
        task_count: The most tasks that any of its environments has, run or not.
    """

    ranking: Ranking
    against: str | None = None
    wanted: Sequence[str] = ()
    task_count: int = 1

    @property
    def is_published(self) -> bool:
        return self.against is not None and self.against not in self.ranking.rows

    @property
    def _is_cloned(self) -> bool:
        return bool(self.ranking.runs["learner"].iloc[0] == CLONE)

    @property
    def _tolerance(self) -> str:
        return f"{float(f'{self.ranking.race.tolerance:.2g}'):g}"

    def row(self, name: str) -> dict[str, Any]:
        ranking, (kind, runs, _) = self.ranking, self.ranking.rows[name]
        is_ranked, interval = ranking.telling.any(), ranking.interval(name)
        return (
            {
                "name": name,
                "kind": kind,
                "layer": ", ".join(runs["layer"].dropna().unique()) or None,
                "rank": ranking.standings.rank(name) if is_ranked else None,
                "rank_interval": list(ranking.standings.rank_interval(name)) if is_ranked else None,
                "score": ranking.standings.scores[name].value,
                "score_interval": interval,
                "runs": len(runs),
                "failed": int(runs["failed"].sum()),
                "encoders": ranking.rows[name].encoders,
                "by_env": {}
                if ranking.in_maze
                else dict(zip(ranking.envs, ranking.by_env(name), strict=True)),
            }
            | (self._tested(name) if ranking.is_tested else {})
            | (cloning.further_scores(runs) if self._is_cloned else {})
        )

    def _tested(self, name: str) -> dict[str, Any]:
        gap, score = self.ranking.gaps.scores[name].value, self.ranking.standings.scores[name].value
        ends = self.ranking.gaps.score_interval(name)
        tests = pd.DataFrame(list(self.ranking.rows[name].runs["tests"]), dtype=float).mean().dropna()
        interval = list(ends) if np.isfinite(ends).all() else None
        return {"train_score": score + gap, "gap": gap, "gap_interval": interval, "tests": tests.to_dict()}

    def _unlearned(self) -> Iterator[tuple[str, str]]:
        ranking = self.ranking
        for chance in (name for name, row in ranking.rows.items() if row.kind == RANDOM_POLICY):
            leads = {name: ranking.training.difference(name, chance) for name in ranking.encoders}
            if names := [name for name, lead in leads.items() if not lead.interval()[0] > 0]:
                yield (
                    "unlearned",
                    (
                        f"On {_some(names)}, the head did not clearly learn the training task, "
                        "so a small gap there means nothing."
                    ),
                )

    def _needed(self, gap: RaceEstimate, size: float, names: Sequence[str]) -> dict[str, int]:
        """The seeds of each spec, or the runs of each encoder, that would show a difference of `size`."""
        growth, rows = max(gap.growth_to_decide(size), 1.2) if size else math.inf, self.ranking.rows
        if not math.isfinite(growth):
            return {}
        if gap.from_seeds:
            return {"seeds": math.ceil(growth * max(len(rows[name].encoders) for name in names))}
        return {"runs": math.ceil(growth * min(len(rows[name].runs) for name in names))}

    def _what_it_takes(self, needed: dict[str, int]) -> str:
        ranking = self.ranking
        if _saw_reward(ranking.rows[ranking.race.leader].runs).mean() < _FEW_REWARDED:
            return "Most runs never saw a reward, so raise --steps, or try an easier task."
        if not needed or needed.get("runs", 0) > MOST_TRIALS * len(ranking.envs):
            return "They are too close to tell apart in reasonable time. Raise --tolerance."
        if self.wanted and "runs" in needed:
            return (
                f"It may take {needed['runs']:,} runs each. Repeat the command to go on, or raise --minutes."
            )
        if self.wanted:
            return (
                f"Repeat the command to go on. It may also take about {needed['seeds']:,} seeds of each spec."
            )
        if "seeds" in needed:
            return (
                "More runs of these encoders would not help. "
                f"Deciding it takes about {needed['seeds']:,} trained seeds of each spec."
            )
        if max(map(ranking.standings.count, ranking.rows)) == MOST_TRIALS:
            return f"The limit of {MOST_TRIALS:,} trials is reached. Raise --tolerance."
        return f"It would take about {needed['runs']:,} runs of each, and a lower --tolerance."

    def _baselines_ahead(self) -> list[str]:
        """Those that clearly beat the leader."""
        standings, leader = self.ranking.standings, self.ranking.race.leader
        baselines = (name for name in standings.order if name not in (*self.ranking.encoders, leader))
        return [name for name in baselines if standings.difference(name, leader).interval()[0] > 0]

    def _beats_chance(self, name: str, standings: Standings) -> bool:
        chance = (other for other, row in self.ranking.rows.items() if row.kind == RANDOM_POLICY)
        return all(standings.difference(name, other).value > 0 for other in chance)

    def _choice(self) -> tuple[str | None, str]:
        """The row to use, if that is known, and the sentence that says so."""
        ranking, tolerance = self.ranking, self._tolerance
        race, standings, leader = ranking.race, ranking.standings, ranking.race.leader
        first = next((name for name in standings.order if name in ranking.encoders), leader)
        if len(ranking.rows) == 1:
            score = number(standings.scores[first].value)
            return None, f"{first} scores {score}. --baselines sets that beside others."
        if not ranking.telling.any():
            cause = (
                "Every run scored the same" if _saw_reward(ranking.runs).any() else "No run ever saw a reward"
            )
            return None, f"{cause}, so nothing is ranked. Try more --steps, or an easier task."
        if not self._beats_chance(first, standings):
            if ranking.is_tested and any(
                self._beats_chance(one, ranking.training) for one in ranking.encoders
            ):
                return None, (
                    "On the tests, no encoder did better than random actions, although heads learned their "
                    "training task. Train on a more varied task, such as more layouts, or try other encoders."
                )
            return None, "No encoder did better than random actions. Try more --steps, or other encoders."
        others = [name for name in standings.order if name in race.candidates and name != leader]
        is_clear = all(standings.is_ahead(leader, name) for name in others)
        leads = f"{leader} leads{' the encoders' * (standings.rank(leader) > 1)}"
        if ranking.first is None and not is_clear:
            return None, f"{leads}, but not clearly. `probe compare` runs until that is decided."
        if race.rivals:
            closest, gap = max(race.rivals.items(), key=lambda pair: pair[1].interval()[1])
            needed = self._needed(gap, race.tolerance + max(-gap.value, 0), [leader, closest])
            return None, (
                f"It is undecided. {leads}, but {_some(list(race.rivals))} could be better by "
                f"more than {tolerance}. {self._what_it_takes(needed)}"
            )
        if leader not in ranking.encoders and is_clear:
            return leader, f"{first} is clearly worse than the baseline {leader}."
        if leader not in ranking.encoders:
            return leader, f"{first} is no better, by more than {tolerance}, than the baseline {leader}."
        sentence, ahead = f"Use {leader}.", self._baselines_ahead()
        if ahead:
            sentence = f"No encoder is as good as {_baselines(ahead)}. Of the encoders, use {leader}."
        close = [name for name in others if not standings.difference(leader, name).excludes_zero()]
        if close := [name for name in close if self._beats_chance(name, standings)]:
            rest = f"{_some(close)} may be as good, but not better by more than the tolerance of {tolerance}."
            return leader, f"{sentence} On these runs, {rest}"
        return leader, f"{sentence} It is {'clearly ' if is_clear else ''}ahead of the others."

    def _published_difference(self, name: str) -> RaceEstimate:
        """Seeds are taken to vary about as they do in the published specs of that activation."""
        population = published_specs.agents()
        theirs = population[population["spec"] == self.against]
        alike = population[population["activation"] == theirs["activation"].iloc[0]]
        usual, own = float(alike.groupby("spec")["auc"].var().mean()), self.ranking.standings.trials[name]
        return difference_of_seeds(np.nanmean(own, axis=1), theirs["auc"].to_numpy(), usual)

    def difference(self, name: str) -> dict[str, Any]:
        against, names = str(self.against), [name]
        if self.is_published:
            gap = self._published_difference(name)
        else:
            gap, names = self.ranking.standings.difference(name, against), [name, against]
        (low, high), tolerance = gap.interval(), self.ranking.race.tolerance
        span, needed = f"{LEVEL:.0%} interval {signed(low)} to {signed(high)}", {}
        if gap.excludes_zero():
            side = "better" if low > 0 else "worse"
            sentence = f"{name} is {side} than {against}, by {number(abs(gap.value))} ({span})."
            if name in self.wanted:
                sentence = f"So far, {sentence} That could still change: repeat the command to go on."
        elif max(-low, high) <= tolerance:
            sentence = f"{name} and {against} are within {self._tolerance} of each other ({span})."
        else:
            needed = self._needed(gap, max(abs(gap.value), tolerance), names)
            sentence = f"It is undecided whether {name} is better than {against}. "
            sentence += f"The difference is {signed(gap.value)} ({span}). {self._what_it_takes(needed)}"
        found = {"name": name, "against": against, "difference": gap.value, "interval": [low, high]}
        return found | {
            "seeds_needed": needed.get("seeds"),
            "runs_needed": needed.get("runs"),
            "answer": sentence,
        }

    def _curve_cautions(self) -> Iterator[tuple[str, str]]:
        ranking, leader = self.ranking, self.ranking.race.leader
        fifths = _fifths(ranking.runs)
        lowest = ranking.runs["score"].groupby(ranking.runs["env"]).transform("min")
        rise, whole = (
            ranking.standings_of((fifths[4] - start).fillna(0), is_difference=True).scores[leader]
            for start in (fifths[3], fifths[0])
        )
        if rise.interval()[0] > 0 and rise.value > _UNSETTLED_SHARE * abs(whole.value):
            yield (
                "unsettled",
                f"The curve of {leader} is still rising. With more --steps, the order may change.",
            )
        ends, rank = ranking.standings_of(fifths[4].fillna(lowest)), ranking.standings.rank
        if passing := [
            name for name in ends.order if ends.is_ahead(name, leader) and rank(name) > rank(leader)
        ]:
            yield (
                "crossing",
                f"The curves cross: {_some(passing)} ends above {leader}, and may lead with more --steps.",
            )

    def _cautions(self) -> Iterator[tuple[str, str]]:
        ranking = self.ranking
        standings, leader, ahead = ranking.standings, ranking.race.leader, self._baselines_ahead()
        baselines = [name for name in standings.order if name not in (*ranking.encoders, *ahead)]
        unbeaten = [name for name in baselines if standings.difference(leader, name).interval()[0] <= 0]
        if ahead and (ranking.race.rivals or self.against):
            yield "beaten", f"{leader} is clearly worse than {_baselines(ahead)}."
        if unbeaten and leader in ranking.encoders:
            yield "baselines", f"{leader} is not clearly better than {_baselines(unbeaten)}."
        if ranking.is_tested:
            yield from self._unlearned()
        elif ranking.first and not self._is_cloned:
            yield from self._curve_cautions()
        if self._is_cloned:
            yield from cloning.cautions(ranking.runs).items()
        if silent := [env for env, tells in zip(ranking.envs, ranking.telling, strict=True) if not tells]:
            yield (
                "left out",
                f"Every run scored the same in {_some(silent)}, which is left out of the scores.",
            )
        if self.is_published:
            scores = published_specs.agents().query("spec == @self.against")["auc"]
            mean = number(scores.mean())
            yield (
                "published",
                f"The {len(scores)} published agents of {self.against} score {mean} on average.",
            )

    def _failures(self) -> Iterator[tuple[str, str]]:
        failed = {name: row.runs[row.runs["failed"]] for name, row in self.ranking.rows.items()}
        if failed := {name: runs for name, runs in failed.items() if len(runs)}:
            count, cause = sum(map(len, failed.values())), str(next(iter(failed.values()))["error"].iloc[0])
            yield (
                "diverged",
                (
                    f"{counted(count, 'runs')} of {_some(list(failed))} failed, and each counts as the "
                    f"lowest score. {cause[:1].upper()}{cause[1:].rstrip('.')}."
                ),
            )

    def _meaning(self) -> str:
        ranking = self.ranking
        sentences = ["A score is the mean return while learning."]
        if len(ranking.envs) > 1:
            sentences = [
                "A score is the mean return while learning, averaged over the environments. In each, "
                "0 is the worst row that learns in the first round, and 1 the best."
            ]
        elif ranking.in_maze or ranking.runs["learner"].iloc[0] == RAINBOW:
            sentences = ["A score is the area under the learning curve."]
        if ranking.is_tested:
            sentences[0] = sentences[0].replace("while learning", "on the test tasks, after learning")
            sentences.append("The gap is the same head's return on its training task, less that score.")
        if self._is_cloned:
            sentences = cloning.meaning(ranking.runs, sentences)
        if ranking.in_maze:
            sentences.append("As in the thesis, the features are neither centred nor scaled.")
        if used := sorted(set(ranking.runs.reindex(columns=["shortcuts"])["shortcuts"].dropna())):
            sentences.append(f"For speed, the vision models ran {', or '.join(used)}.")
        counts = set(map(ranking.standings.count, ranking.rows))
        if max(counts) < self.task_count:
            sentences.append(f"The runs sample up to {max(counts)} of the {self.task_count} tasks.")
        if len(counts) > 1:
            sentences.append("A row with fewer runs is adjusted for how hard its tasks and seeds were.")
        return " ".join(sentences)

    def document(self) -> dict[str, Any]:
        """What `probe compare --json` prints."""
        ranking = self.ranking
        if not ranking.rows:
            raise ProbeError("These runs share no task, so they cannot be ranked.")
        (best, answer), is_ranked = self._choice(), ranking.telling.any()
        rows = list(map(self.row, ranking.standings.order))
        notes = dict(self._failures()) | (dict(self._cautions()) if is_ranked else {"rank": answer})
        notes |= {} if best else {"best": answer}
        if not all(row["score_interval"] for row in rows):
            notes["score_interval"] = "An interval needs more than one seed. --seeds 0-3 gives four."
        found = {"best": best, "answer": answer, "runs": sum(row["runs"] for row in rows)}
        found |= {"unit": "spec" if ranking.specs else "encoder", "meaning": self._meaning(), "level": LEVEL}
        found |= {"tolerance": ranking.race.tolerance, "ranking": rows, "notes": notes}
        found["score_label"] = score_label(ranking.runs, ranking.is_tested)
        if self.against is not None:
            differences = [
                self.difference(name) for name in ranking.encoders if name != self.against and is_ranked
            ]
            found["answer"] = "\n".join(one["answer"] for one in differences) or answer
            found["differences"] = differences
        return found
