"""The replay buffer of a head in any environment: n-step transitions between rows of features."""

from typing import NamedTuple

import numpy as np

from probe.kernels import kernel

# The entries of `Replay.clock`. Transitions are numbered by their step. Those from OLDEST up to COMPLETE
# can be drawn, and the later ones still wait for some of their n rewards.
STEP, OLDEST, COMPLETE, OBSERVATIONS, CURRENT_ROW = range(5)
GOES_ON, TERMINATED, TRUNCATED = range(3)  # how a step leaves its episode


class Replay(NamedTuple):
    """The transitions that start from the last `len(actions)` observations. Each array is a ring, by step.

    A transition's target is `returns + discounts · max Q(next_rows)`.
    """

    gamma: float
    n_step: int
    reward_unit: np.ndarray  # one number, which divides the rewards. If it is 0, the first reward sets it
    clock: np.ndarray
    rows: np.ndarray  # of the features that the transition starts from
    actions: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray
    next_rows: np.ndarray
    observation_numbers: np.ndarray  # how many observations came before the one that it starts from


@kernel
def draw(seed: int, step: int, column: int) -> int:
    """32 random bits that depend on the three arguments alone: SplitMix64, as a counter. `column` < 64."""
    z = np.uint64(seed) + np.uint64(64 * step + column + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def remember(replay: Replay, action: int, reward: float, next_row: int, ending: int, start_row: int) -> None:
    """Store one step. `start_row` is the next episode's first observation, if this one ends.

    An episode that a time limit cuts still bootstraps, from `next_row`.
    """
    clock, capacity = replay.clock, len(replay.actions)
    step = clock[STEP]
    newest = step % capacity
    if reward:
        replay.reward_unit[0] = replay.reward_unit[0] or abs(reward)
        reward /= replay.reward_unit[0]
    replay.rows[newest], replay.actions[newest] = clock[CURRENT_ROW], action
    replay.returns[newest], replay.discounts[newest] = 0, 1
    replay.observation_numbers[newest] = clock[OBSERVATIONS]
    for waiting in range(clock[COMPLETE], step + 1):
        at = waiting % capacity
        replay.returns[at] += replay.discounts[at] * reward
        replay.discounts[at] *= 0.0 if ending == TERMINATED else replay.gamma
        replay.next_rows[at] = next_row
    clock[STEP] = step + 1
    clock[COMPLETE] = max(clock[COMPLETE], step + 2 - replay.n_step) if ending == GOES_ON else step + 1
    clock[CURRENT_ROW] = next_row if ending == GOES_ON else start_row
    clock[OBSERVATIONS] += 2 if ending == TRUNCATED else 1  # a terminal observation is never needed
    while clock[OBSERVATIONS] - replay.observation_numbers[clock[OLDEST] % capacity] >= capacity:
        clock[OLDEST] += 1
