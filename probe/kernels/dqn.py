"""DQN over frozen features in any environment. It is tested against `probe.training.heads.plain`.

A head learns from rows of features. A finite task has a row for each distinct observation, and runs wholly
in `run_table`. Any other runs live: Python steps it, and `step_live` stores each observation in a ring.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from probe.constants import ACTION_DRAW, BATCH, EXPLORE_DRAW, FIRST_BATCH_DRAW, OUTCOME_DRAW, START_DRAW
from probe.kernels import counted, inlined, kernel
from probe.kernels.adam import Adam
from probe.kernels.experience import Slots, below, claim_slots
from probe.kernels.head import (
    ROW,
    HeadWeights,
    Layers,
    head_forward,
    hidden_layers,
)
from probe.kernels.replay import (
    COMPLETE,
    CURRENT_ROW,
    GOES_ON,
    OBSERVATIONS,
    OLDEST,
    STEP,
    TERMINATED,
    TRUNCATED,
    Replay,
    draw,
    remember,
)
from probe.kernels.transfer import look_up, lower_update
from probe.kernels.vectors import add_to, load, multiply_add, prefetch, store, total, where_positive, zeros

CACHE_LINE = 16  # numbers
UPDATES, STATE, EPISODE_STEPS = range(3)  # the entries of `Learner.counts`
RUNNING, NOT_FINITE, STOPPED = range(3)  # a live run's status


class Rules(NamedTuple):
    """`HeadSettings` explains them. `seed` is for `draw`."""

    seed: int
    update_period: int
    target_period: int
    learning_starts: int
    final_epsilon: float
    exploration_steps: float


class Target(NamedTuple):
    """The target network. A row's value is computed when it is first needed, and kept until the next copy."""

    weights: np.ndarray
    head: HeadWeights
    values: np.ndarray  # by row: max Q
    copies: np.ndarray  # by row: the number of the copy, from 1, that gave its value


class Batch(NamedTuple):
    """Scratch space. A row that is drawn twice has one slot, and is computed once."""

    places: np.ndarray  # in the replay buffer
    rows: np.ndarray
    slot_of: np.ndarray
    slots: Slots
    layers: Layers
    d_layers: Layers


class Learner(NamedTuple):
    """One run. `head` and `d_head` are views of the flat `weights` and `gradient`.

    The first layer computes W(x − mean) + bias as Wx + `head.bias1`, so that it can skip the zeros of x.
    """

    rules: Rules
    counts: np.ndarray
    features: np.ndarray  # (rows, a multiple of 64)
    mean: np.ndarray
    replay: Replay
    weights: np.ndarray
    head: HeadWeights
    bias: np.ndarray
    gradient: np.ndarray
    d_head: HeadWeights
    adam: Adam
    target: Target
    batch: Batch


class Table(NamedTuple):
    """A `TaskTable`, with its probabilities summed up and multiplied by 2³², to compare with draws."""

    rows: np.ndarray  # by state
    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    outcome_bounds: np.ndarray
    start_bounds: np.ndarray
    time_limit: int
    reward_decay: float


class Lanes(NamedTuple):
    """What live runs and their environments hand each other at each step, with one lane per run."""

    actions: np.ndarray
    rewards: np.ndarray
    endings: np.ndarray
    statuses: np.ndarray
    features: np.ndarray  # of the observation to act on, which is a new episode's first if one just ended
    final_features: np.ndarray  # of the last observation of an episode that was just truncated
    anchor: np.ndarray  # a row of features is stored as (features − anchor) × feature_scale
    feature_scale: float


@kernel
def choose_action(learner: Learner) -> int:
    """ε-greedy, for the current observation. A tie goes to the first action."""
    rules, step, layers = learner.rules, learner.replay.clock[STEP], learner.batch.layers
    epsilon = max(rules.final_epsilon, 1 - (1 - rules.final_epsilon) * step / rules.exploration_steps)
    if draw(rules.seed, step, EXPLORE_DRAW) < epsilon * 2.0**32:
        return below(draw(rules.seed, step, ACTION_DRAW), len(learner.head.output))
    row = learner.replay.clock[CURRENT_ROW]
    for start in range(0, learner.features.shape[1], ROW):
        store(layers.features, (0, start), load(learner.features, (row, start), ROW))
    head_forward(learner.head, layers, 0, np.int64(1))
    best = 0
    for action in range(1, len(learner.head.output)):
        if layers.q[0, action] > layers.q[0, best]:
            best = action
    return best


@inlined
def prefetch_row(features: np.ndarray, row: int) -> None:
    """The processor foresees the rest of a longer row."""
    for k in range(0, min(features.shape[1], 2 * ROW), CACHE_LINE):
        prefetch(features, (row, k))


@kernel
def draw_batch(replay: Replay, seed: int, features: np.ndarray, batch: Batch) -> None:
    oldest, capacity = replay.clock[OLDEST], len(replay.actions)
    for i in range(BATCH):
        place = oldest % capacity + below(
            draw(seed, replay.clock[STEP], FIRST_BATCH_DRAW + i), replay.clock[COMPLETE] - oldest
        )
        batch.places[i] = place - capacity if place >= capacity else place
    for i in range(BATCH):
        batch.rows[i] = replay.rows[batch.places[i]]
        prefetch_row(features, replay.next_rows[batch.places[i]])
    for row in batch.rows:
        prefetch_row(features, row)


@kernel
def refresh_values(target: Target, copy: int, replay: Replay, features: np.ndarray, batch: Batch) -> None:
    """Compute max Q for each of the batch's next rows that this copy of the target network has not seen."""
    slots, count = batch.slots, np.int64(0)
    for place in batch.places:
        row = replay.next_rows[place]
        if replay.discounts[place] != 0 and target.copies[row] != copy:
            target.copies[row], slots.observations[count] = copy, row
            count += 1
    slots.used[0] = count
    look_up(features, slots, batch.layers.features)
    head_forward(target.head, batch.layers, 0, count)
    for slot in range(count):
        best = batch.layers.q[slot, 0]
        for action in range(1, len(target.head.output)):
            best = max(best, batch.layers.q[slot, action])
        target.values[slots.observations[slot]] = best


@kernel
def huber_backward(
    head: HeadWeights, d_head: HeadWeights, replay: Replay, values: np.ndarray, batch: Batch
) -> None:
    """The gradient of the mean Huber loss, down to the last hidden layer. Only the actions taken need a Q."""
    hidden, d_hidden = batch.layers.hidden2, batch.d_layers.hidden2
    for slot in range(batch.slots.used[0]):
        store(d_hidden, (slot, 0), zeros(ROW))
    for i in range(BATCH):
        place, slot = batch.places[i], batch.slot_of[i]
        action, wanted = replay.actions[place], replay.returns[place]
        if replay.discounts[place] != 0:
            wanted += replay.discounts[place] * values[replay.next_rows[place]]
        inputs, weights = load(hidden, (slot, 0), ROW), load(head.output, (action, 0), ROW)
        error = total(inputs * weights) + head.output_bias[action] - wanted
        slope = min(max(error, np.float32(-1)), np.float32(1)) * np.float32(1 / BATCH)
        d_head.output_bias[action] += slope
        add_to(d_head.output, (action, 0), inputs * slope)
        add_to(d_hidden, (slot, 0), where_positive(inputs, weights * slope))


@kernel
def fold_mean(head: HeadWeights, mean: np.ndarray, bias: np.ndarray) -> None:
    """Set `head.bias1` to `bias` − W · `mean`."""
    row = load(bias, (0,), ROW)
    for k in range(len(mean)):
        if mean[k]:
            row = multiply_add(-mean[k], load(head.hidden1, (k, 0), ROW), row)
    store(head.bias1, (0,), row)


@kernel
def update(learner: Learner) -> None:
    head, d_head, replay, batch = learner.head, learner.d_head, learner.replay, learner.batch
    layers, d, target = batch.layers, batch.d_layers, learner.target
    draw_batch(replay, learner.rules.seed, learner.features, batch)
    copy = learner.counts[UPDATES] // learner.rules.target_period + 1
    refresh_values(target, copy, replay, learner.features, batch)

    batch.slots.used[0] = 0
    claim_slots(batch.slots, batch.rows, batch.slot_of)
    count = batch.slots.used[0]
    look_up(learner.features, batch.slots, layers.features)
    hidden_layers(head, layers, range(count))

    huber_backward(head, d_head, replay, target.values, batch)
    learner.counts[UPDATES] += 1
    step, mean = learner.counts[UPDATES], learner.mean
    lower_update(learner.adam, learner.weights, learner.gradient, head, d_head, layers, d, count, step, mean)
    fold_mean(head, mean, learner.bias)
    if step % learner.rules.target_period == 0:
        for at in range(0, len(learner.weights), ROW):
            store(target.weights, (at,), load(learner.weights, (at,), ROW))


@kernel
def update_if_due(learner: Learner) -> None:
    rules, clock = learner.rules, learner.replay.clock
    is_due = clock[STEP] >= rules.learning_starts and clock[STEP] % rules.update_period == 0
    if is_due and clock[COMPLETE] > clock[OLDEST]:
        update(learner)


@kernel
def pick(bounds: np.ndarray, drawn: int) -> int:
    """The first place whose bound is above `drawn`."""
    low, high = 0, len(bounds) - 1
    while low < high:
        middle = (low + high) // 2
        if bounds[middle] > drawn:
            high = middle
        else:
            low = middle + 1
    return low


@kernel
def run_table(learner: Learner, table: Table, rewards: np.ndarray, endings: np.ndarray) -> None:
    """Take `len(rewards)` steps, and write down what each paid and how it left its episode."""
    counts, seed = learner.counts, learner.rules.seed
    for i in range(len(rewards)):
        step, state = learner.replay.clock[STEP], counts[STATE]
        action = choose_action(learner)
        outcome = pick(table.outcome_bounds[state, action], draw(seed, step, OUTCOME_DRAW))
        counts[STATE] = following = table.next_states[state, action, outcome]
        counts[EPISODE_STEPS] += 1
        decay = 1 - table.reward_decay * counts[EPISODE_STEPS] / table.time_limit
        rewards[i], endings[i] = table.rewards[state, action, outcome] * decay, GOES_ON
        if table.terminated[state, action, outcome]:
            endings[i] = TERMINATED
        elif counts[EPISODE_STEPS] == table.time_limit:
            endings[i] = TRUNCATED
        if endings[i] != GOES_ON:
            counts[STATE], counts[EPISODE_STEPS] = (
                pick(table.start_bounds, draw(seed, step + 1, START_DRAW)),
                0,
            )
        next_row, start_row = table.rows[following], table.rows[counts[STATE]]
        remember(learner.replay, action, rewards[i], next_row, endings[i], start_row)
        update_if_due(learner)


@kernel
def store_row(ring: np.ndarray, copies: np.ndarray, row: int, features: np.ndarray, lanes: Lanes) -> bool:
    """Whether the features are all finite."""
    into, anchor, factor, finite = ring[row], lanes.anchor, np.float32(lanes.feature_scale), True
    for k in range(len(features)):
        into[k] = (features[k] - anchor[k]) * factor
        finite &= abs(into[k]) < np.inf
    copies[row] = 0
    return finite


@kernel
def store_observations(
    ring: np.ndarray, copies: np.ndarray, replay: Replay, lanes: Lanes, lane: int, is_first: bool
) -> tuple[int, int]:
    """Put a step's features in the ring. Returns the row that it led to, and the row to act on."""
    next_row = row = 0 if is_first else (replay.clock[OBSERVATIONS] + 1) % len(ring)
    finite = True
    if lanes.endings[lane] == TRUNCATED:
        finite = store_row(ring, copies, next_row, lanes.final_features[lane], lanes)
        row = (next_row + 1) % len(ring)
    if not (store_row(ring, copies, row, lanes.features[lane], lanes) and finite):
        lanes.statuses[lane] = NOT_FINITE
    return next_row, row


@kernel
def step_lane(learner: Learner, lanes: Lanes, lane: int, is_first: bool) -> None:
    """Learn from the step that the lane's environment has just taken, and choose its next action."""
    copies, replay = learner.target.copies, learner.replay
    next_row, row = store_observations(learner.features, copies, replay, lanes, lane, is_first)
    if lanes.statuses[lane] != RUNNING:
        return
    if not is_first:
        remember(replay, lanes.actions[lane], lanes.rewards[lane], next_row, lanes.endings[lane], row)
        update_if_due(learner)
    lanes.actions[lane] = choose_action(learner)


# Numba takes tens of microseconds to receive a `Learner` from Python. A typed list is received at once.
@counted
def new_crowd(lanes: Lanes, lane: int, learner: Learner) -> Any:
    crowd = numba.typed.List()
    crowd.append((lanes, lane, learner))
    return crowd


@counted
def join_crowd(crowd: Any, lanes: Lanes, lane: int, learner: Learner) -> None:
    crowd.append((lanes, lane, learner))


@counted
def step_live(crowd: Any, is_first: bool) -> None:
    """`step_lane` for every run that goes on."""
    for lanes, lane, learner in crowd:
        if lanes.statuses[lane] == RUNNING:
            step_lane(learner, lanes, lane, is_first)
