"""DQN over frozen features: a whole run is one loop."""

from typing import NamedTuple

import numpy as np

from probe.constants import BATCH
from probe.kernels import inlined, kernel
from probe.kernels.adam import (
    Adam,
    adam_direction,
    adam_step,
    bias_corrections,
    decay_second,
    take_step,
    update_moments,
)
from probe.kernels.experience import (
    STEP,
    Experience,
    Slots,
    act,
    claim_slots,
    draw_batch,
    td_errors,
    td_targets,
)
from probe.kernels.head import (
    ROW,
    TOGETHER,
    HeadWeights,
    Layers,
    action_value,
    head_forward,
    hidden_layers,
    inputs_backward,
    mark_users,
    output_backward,
    row_gradients,
    top_layer,
)
from probe.kernels.vectors import load, multiply_add, nonzero_bits, store, zeros


class FrozenAgent(NamedTuple):
    """`head` and `d_head` are views of the flat `weights` and `gradient`."""

    weights: np.ndarray
    head: HeadWeights
    gradient: np.ndarray
    d_head: HeadWeights
    adam: Adam
    slots: Slots
    layers: Layers
    d_layers: Layers
    every_state: Layers  # its features are the frozen table, and its values the target network's
    targets: np.ndarray
    batch_states: np.ndarray
    batch_slots: np.ndarray
    target_period: int


@kernel
def look_up(table: np.ndarray, slots: Slots, features: np.ndarray) -> None:
    for slot in range(slots.used[0]):
        for start in range(0, table.shape[1], ROW):
            store(features, (slot, start), load(table, (slots.observations[slot], start), ROW))


@kernel
def refresh_targets(agent: FrozenAgent, experience: Experience) -> None:
    head_forward(agent.head, agent.every_state, 0, len(agent.every_state.q))
    td_targets(experience, agent.every_state.q, agent.targets)


@kernel
def hidden_adam(
    adam: Adam,
    weights: np.ndarray,
    rows: range,
    x: np.ndarray,
    d_out: np.ndarray,
    users: np.ndarray,
    corrections: tuple[float, float],
    mean: np.ndarray,
    d_bias: np.ndarray,
) -> None:
    """Adam on the hidden layer whose weights start at each of `rows`, with gradients straight from registers.

    The layer's inputs are `x` − `mean`, where `mean` may be empty. Its share of the gradient is one outer
    product with the bias's gradient, so the zeros of `x` still cost nothing.

    A row's square root and its division take long, and each is left to run beside the next row's gradient.
    """
    rate, unbias = corrections
    rooted = divided = -1  # the rows that wait for their division, and for their step
    first = root = direction = following = zeros(ROW)
    for k, at in enumerate(rows):
        if k % TOGETHER:
            slope = following
        else:
            slope, following = row_gradients(x, d_out, users, 0, k, k + TOGETHER - 1)
        offset = mean[k] if len(mean) else np.float32(0)
        if not users[k] and not offset and not nonzero_bits(load(adam.first, (at,), ROW)):
            decay_second(adam, at)
            continue
        if len(mean):
            slope = multiply_add(-offset, load(d_bias, (0,), ROW), slope)
        if divided >= 0:
            take_step(weights, divided, direction, rate)
        direction, divided = adam_direction(first, root, unbias), rooted
        first, root = update_moments(adam, at, slope)
        rooted = at
    if divided >= 0:
        take_step(weights, divided, direction, rate)
    if rooted >= 0:
        take_step(weights, rooted, adam_direction(first, root, unbias), rate)


@inlined
def lower_update(
    adam: Adam,
    weights: np.ndarray,
    gradient: np.ndarray,
    head: HeadWeights,
    d_head: HeadWeights,
    layers: Layers,
    d: Layers,
    count: int,
    step: int,
    mean: np.ndarray,
) -> None:
    """From the output layer's gradient and `d.hidden2`, of up to 32 slots, to the head's new weights.

    `mean` is subtracted from the features, unless it is empty.
    """
    second_layer, others = head.hidden1.size, head.hidden1.size + head.hidden2.size
    if len(head.hidden2):
        factors = bias_corrections(adam, step)
        inputs_backward(layers.hidden1, d.hidden2, head.hidden2, d.hidden1, count)
        mark_users(layers.hidden1, d.hidden2, d_head.bias2, d.users, range(count))
        rows = range(second_layer, others, ROW)
        hidden_adam(adam, weights, rows, layers.hidden1, d.hidden2, d.users, factors, mean[:0], d_head.bias2)
        mark_users(layers.features, d.hidden1, d_head.bias1, d.users, range(count))
        rows = range(0, second_layer, ROW)
        hidden_adam(adam, weights, rows, layers.features, d.hidden1, d.users, factors, mean, d_head.bias1)
    adam_step(adam, weights, gradient, step, others)


@inlined
def update(agent: FrozenAgent, step: int) -> None:
    head, layers, d = agent.head, agent.layers, agent.d_layers
    count = min(agent.slots.used[0], BATCH)  # a slot beyond the batch's is only for acting
    output_backward(top_layer(head, layers), head, agent.d_head, d.q, top_layer(head, d), count)
    weights, no_mean = agent.weights, agent.weights[:0]
    lower_update(agent.adam, weights, agent.gradient, head, agent.d_head, layers, d, count, step, no_mean)


@kernel
def run_frozen(agent: FrozenAgent, experience: Experience, draws: np.ndarray) -> None:
    """One step and one update for each row of `draws`."""
    head, slots, layers = agent.head, agent.slots, agent.layers
    for step_draws in draws:
        slots.used[0] = 0
        draw_batch(experience, step_draws, agent.batch_states)
        claim_slots(slots, agent.batch_states, agent.batch_slots)
        look_up(agent.every_state.features, slots, layers.features)
        hidden_layers(head, layers, range(slots.used[0]))
        top, current = top_layer(head, layers), agent.batch_slots[BATCH]
        for action in range(len(head.output)):
            layers.q[current, action] = action_value(top, head, current, action)
        act(experience, layers.q[current], step_draws)
        for i in range(BATCH):  # only the actions that were taken need a value
            slot, action = agent.batch_slots[i], experience.moves[experience.batch[i]] & 3
            layers.q[slot, action] = action_value(top, head, slot, action)
        td_errors(experience, agent.batch_slots, agent.targets, layers.q, agent.d_layers.q)
        update(agent, experience.clock[STEP])
        if experience.clock[STEP] % agent.target_period == 0:
            refresh_targets(agent, experience)
