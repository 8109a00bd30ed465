"""Which change of an encoder repairs it, from each change's paired gain over the encoder as it is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from probe.stats.race import FIRST_TRIALS, RaceEstimate, Standings

CONDITIONING, LAYER, INFORMATION, FROZEN_WEIGHTS = CAUSES = ("conditioning", "layer", "information", "frozen")
NO_CAUSE = "none"
MOST_SLOW_TRIALS, MOST_QUICK_TRIALS = 12, 32  # the latter in a finite task, whose runs are quick and noisy
_CONFIRMING_TRIALS = 8  # at least
_MOST_OF_THE_GAIN = 0.5
_TOLERATED_SHARE = 0.1
_SETTLING = 0.1  # the chance of error in choosing a remedy, which fresh seeds then have to confirm


def usual_tolerance(best: float, chance: float = 0) -> float:
    """A tenth of the `best` score, counted from that of random actions if that makes it less."""
    return _TOLERATED_SHARE * min(abs(best), abs(best - chance))


@dataclass(frozen=True)
class Diagnosis:
    """What the trials so far say of one encoder.

    Attributes:
        base: The row of the encoder as it is.
        causes: For the row of each change, the cause that it would cure.
        tolerance: A gain that is too small to matter.
    """

    standings: Standings
    base: str
    causes: Mapping[str, str]
    tolerance: float

    @cached_property
    def gains(self) -> dict[str, RaceEstimate]:
        """The likeliest cause first, and within a cause the largest gain."""
        gains = {name: self.standings.difference(name, self.base) for name in self.causes}
        order = sorted(gains, key=lambda name: (CAUSES.index(self.causes[name]), -gains[name].value))
        return {name: gains[name] for name in order}

    @cached_property
    def _clear(self) -> dict[str, float]:
        return {name: gain.value for name, gain in self.gains.items() if gain.interval(_SETTLING)[0] > 0}

    @property
    def _bar(self) -> float:
        return max(self.tolerance, _MOST_OF_THE_GAIN * max(self._clear.values(), default=0))

    @property
    def remedy(self) -> str | None:
        """The first change, in the order of the causes, that gets most of the best gain."""
        return next((name for name, gain in self._clear.items() if gain > self._bar), None)

    def remedies(self) -> Iterator[str]:
        """The remedy, and then each change that would be it if those before had not been tried."""
        if remedy := self.remedy:
            yield remedy
            others = {name: cause for name, cause in self.causes.items() if name != remedy}
            yield from replace(self, causes=others).remedies()

    @property
    def is_sound(self) -> bool:
        """Whether every gain is shown to be under the tolerance."""
        return all(gain.interval(_SETTLING)[1] <= self.tolerance for gain in self.gains.values())

    def wanted(self, most: int) -> dict[str, int]:
        """More trials, up to `most`, for the changes that could still fall on either side of the bar."""
        last = CAUSES.index(self.causes[self.remedy]) if self.remedy else len(CAUSES)
        open_ = [
            name
            for name, gain in self.gains.items()
            if CAUSES.index(self.causes[name]) <= last
            and gain.interval(_SETTLING)[0] < self._bar < gain.interval(_SETTLING)[1]
            and self.standings.count(name) < most
        ]
        wanted = {name: min(self.standings.count(name) + FIRST_TRIALS, most) for name in open_}
        return wanted and wanted | {self.base: max(*wanted.values(), self.standings.count(self.base))}


def confirming_trials(chosen_from: int, most: int) -> int:
    return max(chosen_from, _CONFIRMING_TRIALS, most // 2)


def is_confirmed(gain: RaceEstimate) -> bool:
    """Of a remedy's gain on fresh seeds."""
    return gain.interval()[0] > 0
