"""From the rewards of a run's steps to its learning curve."""

from dataclasses import dataclass, field, replace

import numpy as np

from probe.errors import ProbeError
from probe.networks.network import last_line
from probe.training.heads.policies import Policy

PARTS = 10
BAD_REWARD = "The environment paid a reward that is NaN or infinite."


class RunFailure(Exception):
    """One run cannot go on. The others are not affected."""


@dataclass(frozen=True)
class Learned:
    """What one run came to.

    Attributes:
        curve: The mean return of the episodes of each tenth of the run. Empty if it failed.
        episodes: How many ended.
        rewarded_steps: How many steps had a reward other than 0.
        feature_scale: The factor that the features were multiplied by, if there were any.
        error: Why it failed, if it did.
        may_pass: Whether that was an exception, which a second try might not meet.
        policy: The head's greedy or deterministic actions at the end. A failed or random run has none.
    """

    curve: tuple[float, ...] = ()
    episodes: int = 0
    rewarded_steps: int = 0
    feature_scale: float | None = None
    error: str | None = None
    may_pass: bool = False
    policy: Policy | None = field(default=None, compare=False, repr=False)

    def scaled_by(self, factor: float) -> "Learned":
        return replace(self, feature_scale=factor)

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
        self._ends: list[np.ndarray] = [np.zeros(0, int)]  # of the episodes, as they came in
        self._returns: list[np.ndarray] = [np.zeros(0)]

    def add(self, rewards: np.ndarray, endings: np.ndarray) -> None:
        """The next steps. `endings` is not 0 where a step was its episode's last."""
        if not np.isfinite(rewards).all():
            raise RunFailure(BAD_REWARD)
        last_steps = np.flatnonzero(endings)
        episode_of_step = np.searchsorted(last_steps, np.arange(len(rewards)))
        totals = np.bincount(episode_of_step, rewards, minlength=len(last_steps) + 1)
        totals[0] += self._unfinished
        self._ends.append(self._done + last_steps)
        self._returns.append(totals[:-1])
        self._unfinished = float(totals[-1])
        self._done += len(rewards)
        self._rewarded += int(np.count_nonzero(rewards))

    def learned(self, policy: Policy | None = None) -> Learned:
        """Each tenth has the mean return of the episodes that ended in it, or else of the one that spans it.

        The episode that is still running counts, with its return so far, if it has outlasted all those of
        the latest tenth in which any ended. A shorter one says only that the run stopped.
        """
        ends, returns = np.concatenate(self._ends), np.concatenate(self._returns)
        ended, parts = len(ends), ends * PARTS // self._steps
        lengths = np.diff([-1, *ends, self._steps - 1])
        if not ended or lengths[-1] > lengths[:-1][parts == parts[-1]].max():
            returns, parts = np.append(returns, self._unfinished), np.append(parts, PARTS - 1)
        curve: list[float] = []
        for part in range(PARTS):
            own, later = returns[parts == part], returns[parts > part]
            curve.append(float(own.mean() if len(own) else later[0] if len(later) else curve[-1]))
        return Learned(tuple(curve), ended, self._rewarded, policy=policy)
