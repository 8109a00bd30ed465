"""Who takes part in a comparison, the runs of each trial, and the scores that a folder has of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from probe.errors import ProbeError
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.results import Results
from probe.runs.run import ENCODER_KIND, FROZEN, Cut, Run
from probe.stats.race import MOST_TRIALS

MOST_ROWS, TENTHS = 1000, 10
_GOLDEN = (math.sqrt(5) - 1) / 2


class Row(NamedTuple):
    """An encoder, a spec or a baseline.

    Attributes:
        kind: `representation`, or the baseline's.
        runs: By environment, by encoder and by task, a run whose seed is yet to be set.
    """

    kind: str
    runs: Sequence[Sequence[Sequence[Run]]]

    @property
    def cuts(self) -> list[Cut]:
        return [runs[0].encoder for runs in self.runs[0] if runs[0].encoder]


def _suffix(cut: Cut) -> str:
    return "" if getattr(cut, "default_layer", True) else f":{cut.layer}"


def _run_of(cut: Cut) -> object:
    """What tells one training run of a spec from another."""
    label = cut.label
    return label.seed if label.seed is not None else label.series or label.fingerprint


def _spec_names(cuts: Sequence[Cut]) -> dict[Cut, str]:
    """Where a seed has several checkpoints, those of each step are a spec of their own."""
    seeds = Counter((cut.label.spec + _suffix(cut), _run_of(cut)) for cut in cuts)
    in_series = {spec for (spec, _), count in seeds.items() if count > 1}
    names = {cut: cut.label.spec + _suffix(cut) for cut in cuts}
    names = {
        cut: f"{spec} at step {cut.label.step}" if spec in in_series else spec for cut, spec in names.items()
    }
    repeated = Counter((name, _run_of(cut)) for cut, name in names.items())
    return {
        cut: name if repeated[name, _run_of(cut)] == 1 else cut.label.name + _suffix(cut)
        for cut, name in names.items()
    }


def _baseline_names(baselines: Mapping[Cut, str], encoders: Mapping[Cut, str]) -> dict[Cut, str]:
    """By kind. Where there are several of a kind, each is named after an encoder that it resembles."""
    names = {}
    for cut, kind in baselines.items():
        names[cut] = kind
        if list(baselines.values()).count(kind) > 1:
            shape = getattr(cut, "architecture", None) or cut.label.activation
            like = (
                name
                for one, name in encoders.items()
                if shape in (getattr(one, "architecture", None), one.label.activation)
            )
            names[cut] = f"{kind} (like {next(like, cut.label.spec)})"
    return names


def _rows_in(runs: Iterable[Run], by_spec: bool | None) -> dict[str, tuple[str, list[list[Run]]]]:
    by_cut: dict[Cut, list[Run]] = defaultdict(list)
    for run in runs:
        assert run.encoder
        by_cut[run.encoder].append(run)
    kinds = {cut: some[0].treatment.kind for cut, some in by_cut.items()}
    encoders = [cut for cut in by_cut if kinds[cut] == FROZEN]
    names = _spec_names(encoders)
    has_seeds = len(set(names.values())) < len(names)
    if by_spec is False or not has_seeds or (by_spec is None and len(set(names.values())) == 1):
        names = {cut: cut.label.name + _suffix(cut) for cut in encoders}
    baselines = _baseline_names({cut: kind for cut, kind in kinds.items() if kind != FROZEN}, names)
    names |= {
        cut: f"{name} (baseline)" if name in names.values() else name for cut, name in baselines.items()
    }
    rows: dict[str, tuple[str, list[list[Run]]]] = {}
    for cut, name in names.items():
        rows.setdefault(name, (ENCODER_KIND if kinds[cut] == FROZEN else kinds[cut], []))[1].append(
            by_cut[cut]
        )
    return rows


def rows_of(environments: Sequence[Sequence[Run]], by_spec: bool | None) -> dict[str, Row]:
    """From each environment's runs with one seed.

    Specs are rows only if one of them has several seeds, and with `by_spec` None only if there are two specs.
    """
    found = [_rows_in(runs, by_spec) for runs in environments]
    shared = [name for name in found[0] if all(name in rows for rows in found)]
    if len(shared) > MOST_ROWS:
        raise ProbeError(f"That is {len(shared):,} rows to compare, and the limit is {MOST_ROWS:,}.")
    return {name: Row(found[0][name][0], [rows[name][1] for rows in found]) for name in shared}


@lru_cache(maxsize=16)
def spread_order(count: int, seed: int) -> np.ndarray:
    """An order of `count` ranked tasks, any start of which is spread evenly over the ranks."""
    places = (np.random.default_rng(seed).random() + _GOLDEN * np.arange(count)) % 1
    return np.argsort(np.argsort(places))


class Curves(NamedTuple):
    """A row's finished trials.

    Attributes:
        returns: (environments, encoders, trials, points), on the scale of the score, which is their mean.
            A run that diverged has NaN.
        rewarded: Whether any of them saw a reward.
    """

    returns: np.ndarray
    rewarded: bool


@dataclass(frozen=True)
class Contest:
    """Trial i takes the next task in each environment, and a seed that no other trial has."""

    rows: Mapping[str, Row]
    seed: int

    def trial(self, name: str, index: int) -> list[Run]:
        seed = self.seed * MOST_TRIALS + index
        return [
            runs[spread_order(len(runs), self.seed)[index % len(runs)]]._replace(seed=seed)
            for encoders in self.rows[name].runs
            for runs in encoders
        ]

    def runs(self, counts: Mapping[str, int]) -> list[Run]:
        """Of each row's first so many trials."""
        return [
            run for name, count in counts.items() for index in range(count) for run in self.trial(name, index)
        ]

    def curves(self, name: str, results: Results, most: int | None = None) -> Curves:
        """Up to the first trial that is not finished."""
        trials, rewarded = [], False
        for index in range(most or MOST_TRIALS):
            runs = self.trial(name, index)
            found = [result for result in map(results.ended, runs) if result]
            if len(found) < len(runs):
                break
            rewarded = rewarded or any(
                one.get("rewarded_steps", any(one.get("curve") or ())) for one in found
            )
            trials.append([_tenths(run, one.get("curve")) for run, one in zip(runs, found, strict=True)])
        shape = len(trials), len(self.rows[name].runs), len(self.rows[name].runs[0]), TENTHS
        return Curves(np.reshape(trials, shape).transpose(1, 2, 0, 3), rewarded)


def _tenths(run: Run, curve: Sequence[float] | None) -> list[float]:
    """A curve in ten equal parts, whose mean is the run's score. In a maze the score is the curve's sum."""
    if not curve:
        return [math.nan] * TENTHS
    scale = len(curve) if isinstance(run.learner, MazeTransfer) else 1
    return [scale * fmean(part) for part in np.repeat(curve, TENTHS).reshape(TENTHS, -1).tolist()]
