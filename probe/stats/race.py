"""Standings in a race of real runs: scores, differences and ranks, and who should run next.

A *row* is an encoder, a spec or a baseline. A *trial* is a task and a seed, and two rows are compared on the
trials that both have. In a race all rows take the same trials in the same order.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, stdtrit

from probe.stats.intervals import satterthwaite

LEVEL = 0.95
FIRST_TRIALS, MOST_TRIALS = 4, 1000
# The chances of error at each look. They are set by the simulation in analysis/race, so that the race as a
# whole keeps to what it states.
_DROPPING, _SCORE, _PLANNED, _OVERWHELMING = 0.01, 0.02, 0.035, 0.001
_BORROWED_DEGREES = 4  # how far each variance is drawn toward the common one
_FUTILE_SHARE = 0.2  # of a variance. Where runs make up less, more of them are not worth their cost
_AHEAD = 0.005  # at most, so that a race of a few rows allows for its looks too
_STEPS = [(16, 4), (64, 8), (math.inf, 16)]  # below so many trials, so many are added at once
_TOLERATED_SHARE, _TOLERATED_SPREAD = 0.05, 0.5
_MAZE_CEILING = 10
_ROUNDING = 1e-9  # of the scores' size
_POWERED = 2.8  # standard errors, for an 80% chance of deciding at 5%

Limits = tuple[float, float]
NO_LIMITS = -math.inf, math.inf


class RaceEstimate(NamedTuple):
    """A value, with the part of its variance that more trials would remove, and the part that needs seeds.

    Its intervals end at the `limits` of what is possible.
    """

    value: float
    from_trials: float
    from_seeds: float
    degrees: float
    limits: Limits = NO_LIMITS

    @property
    def variance(self) -> float:
        return self.from_trials + self.from_seeds

    def reach(self, error: float = _PLANNED) -> float:
        return float(stdtrit(self.degrees, 1 - error / 2)) * math.sqrt(self.variance)

    def interval(self, error: float = _PLANNED) -> tuple[float, float]:
        (lowest, highest), reach = self.limits, self.reach(error)
        low, high = (min(max(end, lowest), highest) for end in (self.value - reach, self.value + reach))
        return low, high

    def excludes_zero(self, error: float = _PLANNED) -> bool:
        low, high = self.interval(error)
        return low > 0 or high < 0

    @property
    def needs_seeds(self) -> bool:
        return self.from_trials < _FUTILE_SHARE * self.variance

    def growth_to_decide(self, gap: float) -> float:
        """How many times the data it would take to show a true difference of `gap`."""
        return _POWERED**2 * self.variance / gap**2


def _shrunk(
    squares: np.ndarray, degrees: np.ndarray, borrowed: float, most_common: float = math.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Each sum of squares as a variance that is raised toward the common one, and its degrees of freedom.

    The common one is the pooled variance, up to `most_common`. It is worth `borrowed` degrees, up to a limit.
    """
    common = min(squares.sum() / max(degrees.sum(), 1e-12), most_common)
    borrowed = np.clip(borrowed, 0, _BORROWED_DEGREES) if degrees.any() else 0
    drawn = (squares + borrowed * common) / np.maximum(degrees + borrowed, 1e-12)
    # Never down: rows that hardly vary, as baselines often do, say nothing of those that vary more.
    return np.maximum(drawn, squares / np.maximum(degrees, 1e-12)), degrees + borrowed


@dataclass(frozen=True)
class Standings:
    """What the trials so far say.

    Attributes:
        trials: For each row, its scores as (encoders, trials). One that it lacks is NaN, or cut off.
        specs: The rows whose encoders are a sample of seeds, so that another seed might score otherwise.
        tasks: Each trial's task, if a score is meant for just those. Otherwise they are a sample.
        each_once: Whether each trial is another of those tasks, and no more will come.
        limits: The lowest and the highest score that is possible.
    """

    trials: Mapping[str, np.ndarray]
    specs: Collection[str] = ()
    tasks: np.ndarray | None = None
    each_once: bool = False
    limits: Limits = NO_LIMITS

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.trials)}

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """(rows, trials): the mean over each row's encoders, or 0; and 1 where the row has that trial."""
        table = np.full((len(self.trials), max(one.shape[1] for one in self.trials.values())), np.nan)
        for row, scores in zip(table, self.trials.values(), strict=True):
            row[: scores.shape[1]] = scores.mean(axis=0)
        return np.nan_to_num(table), np.isfinite(table).astype(float)

    @cached_property
    def _rounding(self) -> float:
        return _ROUNDING * float(np.abs(self._table[0]).max())

    @cached_property
    def _is_spec(self) -> np.ndarray:
        return np.array([name in self.specs for name in self.trials])

    @cached_property
    def _pooled_degrees(self) -> int:
        return sum(len(self.trials[name]) - 1 for name in self.specs)

    @cached_property
    def _seeds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the variance that its seeds add to its score, and its degrees of freedom."""
        squares, degrees, sizes = (np.zeros(len(self.trials)) for _ in range(3))
        for name in self.specs:
            scores, place = self.trials[name], self._places[name]
            scores = scores[:, np.isfinite(scores).all(axis=0)]
            means, count = scores.mean(axis=1), scores.shape[1]
            noise = np.square(scores - scores.mean(axis=0) - means[:, None] + means.mean()).sum() / max(
                count - 1, 1
            )
            squares[place] = max(np.square(means - means.mean()).sum() - noise / count, 0)
            degrees[place], sizes[place] = len(means) - 1, 1 / len(means)
        # A few specs whose seeds sometimes collapse would rule a pooled variance, and widen all the others.
        unbiased = squares[degrees > 0] / chdtri(degrees[degrees > 0], 0.5)
        typical = float(np.median(unbiased)) if len(unbiased) else math.inf
        variances, shrunk = _shrunk(squares, degrees, self._pooled_degrees, typical)
        return variances * sizes, np.minimum(shrunk, self._pooled_degrees)

    @cached_property
    def _run_noise(self) -> np.ndarray:
        """For each row, the variance that its runs add to its score, if its encoders show that, or NaN.

        On fixed tasks it is no error that a spec suits some of them better than others.
        """
        noise = np.full(len(self.trials), np.nan)
        for name in self.specs if self.each_once else ():
            scores = self.trials[name][:, np.isfinite(self.trials[name]).all(axis=0)]
            if min(scores.shape) > 1:
                within = (scores - scores.mean(axis=0)).var(axis=1, ddof=1).sum() / (len(scores) - 1)
                noise[self._places[name]] = within / scores.size
        return noise

    @cached_property
    def _differences(self) -> np.ndarray:
        """(rows, rows, 4): the fields of each row's `RaceEstimate` less each other's."""
        table, has = self._table
        table = has * (table - table.sum() / has.sum())  # so that the sums of squares do not cancel
        shared, sums, squares = has @ has.T, table @ has.T, np.square(table) @ has.T
        counts, others = np.maximum(shared, 1), 1 - np.eye(len(table))
        means = np.where(shared > 0, (sums - sums.T) / counts, np.nan)
        deviations = np.maximum(squares + squares.T - 2 * table @ table.T - (sums - sums.T) ** 2 / counts, 0)
        variances, degrees = _shrunk(deviations * others, (counts - 1) * others, len(table) - 2)
        seeds, seed_degrees = self._seeds
        # A spec has no more degrees than the seeds give it, even where they seem not to vary.
        own_degrees = np.where(self._is_spec, seed_degrees, 0)
        of_seeds = np.minimum(own_degrees[:, None] + own_degrees, self._pooled_degrees)
        is_known = degrees > 0
        degrees = np.where(of_seeds > 0, np.where(is_known, np.minimum(degrees, of_seeds), of_seeds), degrees)
        # With one trial each, a spec's noise is in the spread of its seeds, and any other row's is unknown.
        variances = np.where(is_known | np.outer(self._is_spec, self._is_spec), variances, np.nan)
        noise = self._run_noise[:, None] + self._run_noise
        is_own = np.isfinite(noise) & (has.sum(axis=1) == shared) & (has.sum(axis=1)[:, None] == shared)
        variances, degrees = np.where(is_own, noise, variances / counts), np.where(is_own, of_seeds, degrees)
        return np.stack([means, variances, seeds[:, None] + seeds, degrees], axis=-1)

    def difference(self, name: str, other: str) -> RaceEstimate:
        span = self.limits[1] - self.limits[0]
        value, trials, seeds, degrees = self._differences[self._places[name], self._places[other]].tolist()
        return RaceEstimate(value, trials, seeds, degrees, (-span, span))

    @cached_property
    def scores(self) -> dict[str, RaceEstimate]:
        """By least squares with an effect for each trial, so that a row gains nothing by easy trials."""
        table, has = self._table
        counts, rows = has.sum(axis=1), has.sum(axis=0)
        trial_means = table.sum(axis=0) / rows
        normal = np.diag(counts) - (has / rows) @ has.T
        effects = np.linalg.lstsq(normal + 1, table.sum(axis=1) - has @ trial_means, rcond=None)[0]
        hardness = trial_means - effects @ has / rows
        squares = np.square(has * (table - effects[:, None] - hardness)).sum(axis=1)
        degrees = (has @ (1 - 1 / rows)) * (1 - 1 / counts)
        variances, degrees = _shrunk(squares, degrees, len(table) - 2)
        own = variances / counts, degrees
        _, tasks = np.unique(np.zeros(len(rows)) if self.tasks is None else self.tasks, return_inverse=True)
        luck = hardness - (np.bincount(tasks, hardness) / np.bincount(tasks))[tasks]
        repeats = len(rows) - tasks.max() - 1
        shared = np.full(len(table), luck @ luck / max(repeats, 1) / len(rows)), np.full(len(table), repeats)
        # A row that varies less than the trials do, as a random policy's does, cannot have felt them in full.
        means, own_hardness = table.sum(axis=1) / counts, has @ hardness / counts
        spread = np.square(has * (table - means[:, None])).sum(axis=1)
        spread_of_trials = np.square(has * (hardness - own_hardness[:, None])).sum(axis=1)
        felt = np.sqrt(np.minimum(spread / np.maximum(spread_of_trials, 1e-300), 1))
        values = means - felt * (own_hardness - hardness.mean())
        is_known, (seeds, seed_degrees) = degrees + repeats > 0, self._seeds
        is_own = np.isfinite(self._run_noise) & (counts == len(rows))
        from_trials = np.where(is_own, self._run_noise, own[0] + shared[0])
        from_trials = np.where(from_trials < self._rounding**2, 0, from_trials)
        fields = values, np.where(is_known | self._is_spec, from_trials, np.nan), seeds
        combined = np.where(is_known & ~is_own, satterthwaite(own, shared), np.inf)
        combined = np.where(self._is_spec, np.minimum(combined, seed_degrees), combined)
        return {
            name: RaceEstimate(*one)._replace(limits=self.limits)
            for name, one in zip(self.trials, np.c_[*fields, combined].tolist(), strict=True)
        }

    def score_interval(self, name: str) -> tuple[float, float]:
        return self.scores[name].interval(_SCORE)

    @cached_property
    def order(self) -> list[str]:
        return sorted(self.trials, key=lambda name: -self.scores[name].value)

    @cached_property
    def _is_ahead(self) -> np.ndarray:
        """(rows, rows). The chance of error is shared among all of a row's comparisons."""
        means, from_trials, from_seeds, degrees = np.moveaxis(self._differences, -1, 0)
        error = min((1 - LEVEL) / max(len(means) - 1, 1), _AHEAD)
        return means > stdtrit(degrees, 1 - error / 2) * np.sqrt(from_trials + from_seeds) + self._rounding

    def is_ahead(self, name: str, other: str) -> bool:
        return bool(self._is_ahead[self._places[name], self._places[other]])

    def rank(self, name: str) -> int:
        """1 is the best, and equal scores share a rank."""
        return 1 + sum(one.value > self.scores[name].value + self._rounding for one in self.scores.values())

    def rank_interval(self, name: str) -> tuple[int, int]:
        place, rank = self._places[name], self.rank(name)
        best, worst = 1 + self._is_ahead[:, place].sum(), len(self.trials) - self._is_ahead[place].sum()
        return min(int(best), rank), max(int(worst), rank)

    def count(self, name: str) -> int:
        return int(self._table[1][self._places[name]].sum())


def usual_tolerance(contenders: np.ndarray) -> float:
    """A difference that matters, from the contenders' first scores (rows, trials). No baseline has a say.

    It is a twentieth of their range, or half the spread of single runs where they are closer than that. A
    contender far below cannot raise it past a twentieth of the two best scores.
    """
    means = np.sort(contenders.mean(axis=1))
    spread = math.sqrt(contenders.var(axis=1, ddof=1).mean())
    tolerance = max(_TOLERATED_SHARE * np.ptp(means), _TOLERATED_SPREAD * spread)
    return float(min(tolerance, _TOLERATED_SHARE * np.abs(means[-2:]).max()))


def _one_more_step(standings: Standings, names: Collection[str]) -> dict[str, int]:
    """Those with the fewest trials catch up first. Steps grow, so that there are few looks."""
    fewest = min(map(standings.count, names))
    step = next(size for below, size in _STEPS if fewest < below)
    wanted = min(fewest + step, MOST_TRIALS)
    return {name: wanted for name in names if standings.count(name) < wanted}


@dataclass(frozen=True)
class Race:
    """The search for a row that no other of the `candidates` beats by more than `tolerance`.

    The other rows are baselines, which run on until they are clearly apart from the leader.
    """

    standings: Standings
    candidates: Collection[str]
    tolerance: float

    @property
    def leader(self) -> str:
        return next(name for name in self.standings.order if name in self.candidates)

    @cached_property
    def rivals(self) -> dict[str, RaceEstimate]:
        """Those that might yet be better by more than the tolerance, and how far each is from the leader."""
        leader = self.leader
        gaps = {
            name: self.standings.difference(name, leader) for name in self.standings.order if name != leader
        }
        return {
            name: gap
            for name, gap in gaps.items()
            if name in self.candidates and gap.interval(_DROPPING)[1] > self.tolerance
        }

    def wanted(self) -> dict[str, int]:
        """The rows to run next, each with the trials that it should then have. With none, the race ends."""
        standings, leader = self.standings, self.leader
        running = [name for name, gap in self.rivals.items() if not gap.needs_seeds]
        wanted = _one_more_step(standings, [leader, *running]) if running else {}
        for name in standings.trials if wanted else ():
            is_behind = name not in self.candidates and standings.count(name) < max(wanted.values())
            if is_behind and not standings.difference(name, leader).excludes_zero(_DROPPING):
                wanted |= _one_more_step(standings, [name])
        return wanted


def wanted_against(
    standings: Standings, names: Collection[str], other: str, tolerance: float
) -> dict[str, int]:
    """As `Race.wanted`, for planned differences from `other`.

    A row stops once its difference is precise, or overwhelming (Haybittle and Peto's rule). That is so
    rare by chance that the interval need hardly be widened.
    """
    running = []
    for name in names:
        gap = standings.difference(name, other)
        if not (gap.reach() <= tolerance or gap.needs_seeds or gap.excludes_zero(_OVERWHELMING)):
            running.append(name)
    return _one_more_step(standings, [other, *running]) if running else {}


def difference_of_seeds(own: np.ndarray, other: np.ndarray, usual_variance: float) -> RaceEstimate:
    """Between two specs in the maze, from each seed's score. Each variance is drawn toward the usual one."""
    parts = []
    for scores in (own, other):
        degrees = len(scores) - 1 + _BORROWED_DEGREES
        variance = (len(scores) * scores.var() + _BORROWED_DEGREES * usual_variance) / degrees
        parts.append((np.array(variance / len(scores)), np.array(degrees)))
    variance = float(parts[0][0] + parts[1][0])
    limits = -_MAZE_CEILING, _MAZE_CEILING
    return RaceEstimate(float(own.mean() - other.mean()), 0, variance, float(satterthwaite(*parts)), limits)
