"""Soft actor-critic over frozen features. It is tested against `probe.training.heads.plain_sac`.

Python steps the environments, as it does for `probe.kernels.dqn`. Actions lie within ±1 here.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from probe.kernels import counted, kernel
from probe.kernels.actor_critic import (
    Activations,
    Gradients,
    add_action_gradients,
    backward,
    forward,
    take_features,
    weight_gradients,
)
from probe.kernels.adam import Adam, adam_step
from probe.kernels.dqn import RUNNING, Lanes, prefetch_row, store_observations
from probe.kernels.experience import below
from probe.kernels.head import ROW, HeadWeights
from probe.kernels.replay import COMPLETE, CURRENT_ROW, OLDEST, STEP, Replay, draw, remember
from probe.kernels.vectors import load, multiply_add, store

LOWEST_LOG_STD, HIGHEST_LOG_STD = -20.0, 2.0
# The columns of `draw`. A normal number takes two.
PLACE_DRAW, RANDOM_ACTION_DRAW, ACTING_NOISE, NOISE, NEXT_NOISE = 0, 1, 2, 4, 6
_LOG_DENSITY_CONSTANT = -math.log(2 * math.pi) / 2 - math.log(4)  # the normal's, and that of tanh's slope


class Rules(NamedTuple):
    """`SacSettings` explains them. `seed` is for `draw`."""

    seed: int
    learning_starts: int
    train_freq: int
    gradient_steps: int
    tau: float


class Networks(NamedTuple):
    """Views of `flat`, with the critics first. A first layer has a row for each column of `Batch.inputs`."""

    flat: np.ndarray
    critics: tuple[HeadWeights, HeadWeights]
    actor: HeadWeights  # gives each action's mean, and then the logarithms of their deviations
    log_temperature: np.ndarray


class Sample(NamedTuple):
    """The actor's actions for a batch: tanh(mean + `offsets`)."""

    layers: Activations
    offsets: np.ndarray
    actions: np.ndarray
    log_densities: np.ndarray


class Batch(NamedTuple):
    """Scratch space, with one row for each transition that is drawn."""

    places: np.ndarray  # in the replay buffer
    inputs: np.ndarray  # the features, the action that was taken, and padding
    next_inputs: np.ndarray
    taken: np.ndarray
    wanted: np.ndarray  # of the critics
    sample: Sample
    d_actions: np.ndarray
    critics: tuple[Activations, Activations]
    d: Gradients


class Learner(NamedTuple):
    """One run. `features` and `actions` are rings, with a row for each observation."""

    rules: Rules
    updates: np.ndarray  # one number
    features: np.ndarray
    actions: np.ndarray
    replay: Replay
    networks: Networks
    gradient: Networks
    adam: Adam
    target_weights: np.ndarray
    targets: tuple[HeadWeights, HeadWeights]
    batch: Batch


@kernel
def fill_normal(out: np.ndarray, seed: int, number: int, column: int) -> None:
    """The `number`-th matrix of normal numbers from that column of draws, by Box and Muller's method."""
    values, unit = out.reshape(out.size), np.float32(2.0**-32)
    for at in range(0, out.size, 2):
        index = number * out.size + at
        radius = np.sqrt(np.float32(-2) * np.log(np.float32(draw(seed, index, column) + 1) * unit))
        angle = np.float32(draw(seed, index, column + 1)) * unit * np.float32(2 * math.pi)
        values[at] = radius * np.cos(angle)
        if at + 1 < out.size:
            values[at + 1] = radius * np.sin(angle)


@kernel
def sample_actions(learner: Learner, inputs: np.ndarray, number: int, column: int) -> None:
    """Fill `batch.sample` for the rows of `inputs`, with the noise that `number` and `column` name."""
    actor, sample, width = learner.networks.actor, learner.batch.sample, learner.features.shape[1]
    count, size, outputs = len(inputs), sample.actions.shape[1], sample.layers.outputs
    fill_normal(sample.offsets[:count], learner.rules.seed, number, column)
    take_features(actor, inputs, width, sample.layers, learner.batch.d.live)
    no_actions = sample.actions[:0].reshape(count, 0)
    forward(actor, no_actions, width, sample.layers)
    one, two = np.float32(1), np.float32(2)
    for i in range(count):
        log_density = np.float32(size * _LOG_DENSITY_CONSTANT)
        for j in range(size):
            noise = sample.offsets[i, j]
            log_std = min(max(outputs[i, size + j], np.float32(LOWEST_LOG_STD)), np.float32(HIGHEST_LOG_STD))
            sample.offsets[i, j] = noise * np.exp(log_std)
            u = outputs[i, j] + sample.offsets[i, j]
            # With e = exp(−2|u|), tanh |u| is (1 − e) / (1 + e), and its slope is 4e / (1 + e)².
            e = np.exp(-two * abs(u))
            sample.actions[i, j] = math.copysign((one - e) / (one + e), u)
            log_density += two * (abs(u) + np.log(one + e)) - log_std - noise * noise / two
        sample.log_densities[i] = log_density


@kernel
def draw_batch(learner: Learner) -> None:
    replay, batch, features = learner.replay, learner.batch, learner.features
    oldest, count, width = replay.clock[OLDEST], len(batch.places), features.shape[1]
    first, capacity = oldest % len(replay.rows), len(replay.rows)
    for i in range(count):
        drawn = draw(learner.rules.seed, learner.updates[0] * count + i, PLACE_DRAW)
        place = first + below(drawn, replay.clock[COMPLETE] - oldest)
        batch.places[i] = place = place - capacity if place >= capacity else place
        prefetch_row(features, replay.rows[place])
    for i, place in enumerate(batch.places):
        row, next_row = replay.rows[place], replay.next_rows[place]
        now, following = features[row], features[next_row]
        inputs, next_inputs = batch.inputs[i], batch.next_inputs[i]
        for k in range(width):
            inputs[k] = now[k]
        for k in range(width):
            next_inputs[k] = following[k]
        for j in range(batch.taken.shape[1]):
            inputs[width + j] = batch.taken[i, j] = learner.actions[row, j]


@kernel
def soft_targets(learner: Learner, temperature: float) -> None:
    """return + discount · (the lower target Q − temperature · log π), for a newly drawn next action."""
    batch, replay, width = learner.batch, learner.replay, learner.features.shape[1]
    sample_actions(learner, batch.next_inputs, learner.updates[0], np.int64(NEXT_NOISE))
    for which in range(2):
        take_features(learner.targets[which], batch.next_inputs, width, batch.critics[which], batch.d.live)
        forward(learner.targets[which], batch.sample.actions, width, batch.critics[which])
    for i, place in enumerate(batch.places):
        lower = min(batch.critics[0].outputs[i, 0], batch.critics[1].outputs[i, 0])
        value = lower - temperature * batch.sample.log_densities[i]
        batch.wanted[i] = replay.returns[place] + replay.discounts[place] * value


@kernel
def critic_gradients(learner: Learner) -> None:
    """Of half of each critic's mean squared error."""
    batch, width, share = learner.batch, learner.features.shape[1], np.float32(1 / len(learner.batch.places))
    for which in range(2):
        critic, layers = learner.networks.critics[which], batch.critics[which]
        take_features(critic, batch.inputs, width, layers, batch.d.live)
        forward(critic, batch.taken, width, layers)
        for i in range(len(batch.places)):
            batch.d.outputs[i, 0] = (layers.outputs[i, 0] - batch.wanted[i]) * share
        backward(critic, layers, batch.d)
        weight_gradients(learner.gradient.critics[which], batch.inputs, layers, batch.d)


@kernel
def actor_gradients(learner: Learner, temperature: float) -> None:
    """Of the mean of temperature · log π − the lower Q. It reuses the start of the critics' passes."""
    batch, critics, width = learner.batch, learner.networks.critics, learner.features.shape[1]
    sample, d, (count, size) = batch.sample, batch.d, batch.taken.shape
    share = np.float32(1 / count)
    sample_actions(learner, batch.inputs, learner.updates[0], np.int64(NOISE))
    for which in range(2):
        forward(critics[which], sample.actions, width, batch.critics[which])
    batch.d_actions[:] = 0
    for which in range(2):
        for i in range(count):
            lower = np.int64(batch.critics[1].outputs[i, 0] < batch.critics[0].outputs[i, 0])
            d.outputs[i, 0] = -share * np.float32(lower == which)
        backward(critics[which], batch.critics[which], d)
        add_action_gradients(critics[which], width, d, batch.d_actions)
    for i in range(count):
        for j in range(size):
            action, log_std = sample.actions[i, j], sample.layers.outputs[i, size + j]
            d_mean = batch.d_actions[i, j] * (1 - action * action) + 2 * action * temperature * share
            d_log_std = d_mean * sample.offsets[i, j] - temperature * share
            d.outputs[i, j] = d_mean
            d.outputs[i, size + j] = d_log_std if LOWEST_LOG_STD <= log_std <= HIGHEST_LOG_STD else 0
    backward(learner.networks.actor, sample.layers, d)
    weight_gradients(learner.gradient.actor, batch.inputs, sample.layers, d)


@kernel
def update(learner: Learner) -> None:
    """One step of Adam for the critics, the actor and the temperature together."""
    weights, targets, sample = learner.networks.flat, learner.target_weights, learner.batch.sample
    temperature = np.exp(learner.networks.log_temperature[0])
    draw_batch(learner)
    soft_targets(learner, temperature)
    critic_gradients(learner)
    actor_gradients(learner, temperature)
    entropy, wanted_entropy = -sample.log_densities.mean(), -sample.actions.shape[1]
    learner.gradient.log_temperature[0] = entropy - wanted_entropy
    learner.updates[0] += 1
    adam_step(learner.adam, weights, learner.gradient.flat, learner.updates[0], np.int64(0))
    for at in range(0, len(targets), ROW):
        old = load(targets, (at,), ROW)
        store(targets, (at,), multiply_add(load(weights, (at,), ROW) - old, learner.rules.tau, old))


@kernel
def choose_action(learner: Learner, out: np.ndarray) -> None:
    """For the current observation: at random until learning starts, and then from the actor."""
    step, row, batch = learner.replay.clock[STEP], learner.replay.clock[CURRENT_ROW], learner.batch
    chosen = batch.sample.actions[0]
    if step < learner.rules.learning_starts:
        for j in range(len(out)):
            chosen[j] = draw(learner.rules.seed, step * len(out) + j, RANDOM_ACTION_DRAW) / 2.0**31 - 1
    else:
        sample_actions(learner, learner.features[row : row + 1], step, np.int64(ACTING_NOISE))
    for j in range(len(out)):  # a run whose weights are NaN soon fails, and until then must not send a NaN
        out[j] = learner.actions[row, j] = 0 if np.isnan(chosen[j]) else chosen[j]


@kernel
def step_lane(learner: Learner, lanes: Lanes, lane: int, is_first: bool) -> None:
    """Learn from the step that the lane's environment has just taken, and choose its next action."""
    rules, replay, clock = learner.rules, learner.replay, learner.replay.clock
    next_row, row = store_observations(learner.features, learner.actions, replay, lanes, lane, is_first)
    if lanes.statuses[lane] != RUNNING:
        return
    if not is_first:  # the replay buffer keeps only whole numbers as actions, so ours lie beside it
        remember(replay, np.int64(0), lanes.rewards[lane], next_row, lanes.endings[lane], row)
        is_due = clock[STEP] >= rules.learning_starts and clock[STEP] % rules.train_freq == 0
        if is_due and clock[COMPLETE] > clock[OLDEST]:
            for _ in range(rules.gradient_steps):
                update(learner)
    choose_action(learner, lanes.actions[lane])


@counted
def step_live(crowd: Any, is_first: bool) -> None:
    """`step_lane` for every run that goes on."""
    for lanes, lane, learner in crowd:
        if lanes.statuses[lane] == RUNNING:
            step_lane(learner, lanes, lane, is_first)
