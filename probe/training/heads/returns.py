"""From the rewards of a run's steps to its learning curve."""

from dataclasses import dataclass

import numpy as np

from probe.errors import ProbeError
from probe.networks.network import last_line

PARTS = 10


class RunFailure(Exception):
    """One run cannot go on. The others are not affected."""


@dataclass(frozen=True)
class Learned:
    """What one run came to.

    Attributes:
        curve: The mean return of the episodes that ended in each tenth of the run. Empty if it failed.
        episodes: How many ended.
        rewarded_steps: How many steps had a reward other than 0.
        error: Why it failed, if it did.
        may_pass: Whether that was an exception, which a second try might not meet.
    """

    curve: tuple[float, ...] = ()
    episodes: int = 0
    rewarded_steps: int = 0
    error: str | None = None
    may_pass: bool = False

    @classmethod
    def failure(cls, error: Exception) -> "Learned":
        if isinstance(error, RunFailure):
            return cls(error=str(error))
        return cls(error=str(error) if isinstance(error, ProbeError) else last_line(error), may_pass=True)


class Returns:
    """The undiscounted returns of a run of `steps` steps, with the rewards as the environment paid them."""

    def __init__(self, steps: int) -> None:
        self._steps, self._done, self._rewarded = steps, 0, 0
        self._unfinished = 0.0
        self._sums, self._counts = np.zeros(PARTS), np.zeros(PARTS, int)

    def add(self, rewards: np.ndarray, endings: np.ndarray) -> None:
        """The next steps. `endings` is not 0 where a step was its episode's last."""
        if not np.isfinite(rewards).all():
            raise RunFailure("The environment paid a reward that is NaN or infinite.")
        last_steps = np.flatnonzero(endings)
        episode_of_step = np.searchsorted(last_steps, np.arange(len(rewards)))
        totals = np.bincount(episode_of_step, rewards, minlength=len(last_steps) + 1)
        totals[0] += self._unfinished
        parts = (self._done + last_steps) * PARTS // self._steps
        np.add.at(self._sums, parts, totals[:-1])
        np.add.at(self._counts, parts, 1)
        self._unfinished = float(totals[-1])
        self._done += len(rewards)
        self._rewarded += int(np.count_nonzero(rewards))

    def learned(self) -> Learned:
        """A tenth in which no episode ended repeats the one before, or else the first that had one.

        If no episode ever ended, the curve is the return so far.
        """
        known = np.flatnonzero(self._counts)
        if not len(known):
            return Learned((self._unfinished,) * PARTS, 0, self._rewarded)
        latest = known[np.maximum(np.searchsorted(known, np.arange(PARTS), side="right") - 1, 0)]
        curve = self._sums[latest] / self._counts[latest]
        return Learned(tuple(curve.tolist()), int(self._counts.sum()), self._rewarded)
