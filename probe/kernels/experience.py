"""Acting in the maze, the replay buffer, and the TD errors of a batch."""

from typing import NamedTuple

import numpy as np

from probe.constants import (
    ACTION_DRAW,
    ANNEALING_STEPS,
    BATCH,
    EPSILON,
    EXPLORE_DRAW,
    FIRST_BATCH_DRAW,
    GAMMA,
    START_DRAW,
)
from probe.kernels import kernel

STEP, STATE, EPISODE_STEPS, EPISODES = range(4)  # the entries of `Experience.clock`


class Experience(NamedTuple):
    """A transition is stored as its move, 4 × state + action, from which the rest follows."""

    next_state: np.ndarray  # by move
    goal: int
    episode_cap: int
    annealed: bool
    clock: np.ndarray
    moves: np.ndarray  # a ring, by step
    episodes: np.ndarray  # a ring, by step: the number of the move's episode
    episode_ends: np.ndarray  # a ring, by episode: its latest step
    successes: np.ndarray  # a ring, by episode
    batch: np.ndarray  # the places in `moves` of this step's batch


class Slots(NamedTuple):
    """The distinct observations that this update needs. Each is computed once, in its own row."""

    observations: np.ndarray
    of_state: np.ndarray  # trusted only where `observations` agrees, so it never needs clearing
    used: np.ndarray


@kernel
def below(draw: int, limit: int) -> int:
    """A 32-bit draw as an integer in [0, limit)."""
    return (np.int64(draw) * limit) >> 32  # type: ignore[return-value]


@kernel
def claim_slots(slots: Slots, observations: np.ndarray, claimed: np.ndarray) -> None:
    count = slots.used[0]
    for i, observation in enumerate(observations):
        shifted = observation >= len(slots.of_state)
        slot = count if shifted else slots.of_state[observation]
        fresh = (slot >= count) | (slots.observations[slot] != observation)
        claimed[i] = slot = count if fresh else slot
        slots.observations[slot] = observation
        if not shifted:
            slots.of_state[observation] = slot
        count += fresh
    slots.used[0] = count


@kernel
def draw_batch(experience: Experience, draws: np.ndarray, states: np.ndarray) -> None:
    """Put the batch's states in `states`, and the current state last, so that acting rides in the batch.

    The transition about to be made may be drawn too: only its action is still unknown.
    """
    step, capacity = experience.clock[STEP], len(experience.moves)
    experience.moves[step % capacity] = 4 * experience.clock[STATE]
    for i in range(BATCH):
        experience.batch[i] = below(draws[FIRST_BATCH_DRAW + i], min(step + 1, capacity))
        states[i] = experience.moves[experience.batch[i]] >> 2
    states[BATCH] = experience.clock[STATE]


@kernel
def choose_action(q: np.ndarray, epsilon: float, draws: np.ndarray) -> int:
    if draws[EXPLORE_DRAW] < epsilon * 2.0**32:
        return below(draws[ACTION_DRAW], 4)
    best = max(q[0], q[1], q[2], q[3])
    skip = below(draws[ACTION_DRAW], (q[0] == best) + (q[1] == best) + (q[2] == best) + (q[3] == best))
    for action in range(3):
        skip -= q[action] == best
        if skip < 0:
            return action
    return 3


@kernel
def act(experience: Experience, q: np.ndarray, draws: np.ndarray) -> None:
    """Take and store one step, from the current state's action values `q`."""
    clock, capacity = experience.clock, len(experience.moves)
    step, episode = clock[STEP], clock[EPISODES]
    epsilon = max(EPSILON, 1 - (1 - EPSILON) * step / ANNEALING_STEPS) if experience.annealed else EPSILON
    move = 4 * clock[STATE] + choose_action(q, epsilon, draws)
    experience.moves[step % capacity] = move
    experience.episodes[step % capacity] = episode
    experience.episode_ends[episode % capacity] = step
    clock[STEP] += 1
    clock[EPISODE_STEPS] += 1
    clock[STATE] = experience.next_state[move]
    if clock[STATE] == experience.goal or clock[EPISODE_STEPS] == experience.episode_cap:
        experience.successes[episode % len(experience.successes)] = clock[STATE] == experience.goal
        start = below(draws[START_DRAW], len(experience.next_state) // 4 - 1)
        clock[STATE] = start + (start >= experience.goal)
        clock[EPISODE_STEPS] = 0
        clock[EPISODES] += 1


@kernel
def td_targets(experience: Experience, target_q: np.ndarray, targets: np.ndarray) -> None:
    """r + γ max Q(s′, ·) for every move. It holds for a whole target period."""
    for move, following in enumerate(experience.next_state):
        q = target_q[following]
        targets[move] = 1 if following == experience.goal else np.float32(GAMMA) * max(q[0], q[1], q[2], q[3])


@kernel
def td_errors(
    experience: Experience, batch_slots: np.ndarray, targets: np.ndarray, q: np.ndarray, d_q: np.ndarray
) -> None:
    """Add the gradient of the batch's mean squared TD error to `d_q`."""
    for i in range(BATCH):
        move, slot = experience.moves[experience.batch[i]], batch_slots[i]
        d_q[slot, move & 3] += np.float32(2 / BATCH) * (q[slot, move & 3] - targets[move])
