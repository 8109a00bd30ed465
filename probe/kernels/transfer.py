"""DQN over frozen features: a whole run is one loop."""

from typing import NamedTuple

import numpy as np

from probe.constants import BATCH, TARGET_PERIOD
from probe.kernels import kernel
from probe.kernels.adam import Adam, adam_row, adam_step, bias_corrections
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
    HeadWeights,
    Layers,
    head_forward,
    mark_users,
    row_gradient,
    upper_backward,
)
from probe.kernels.vectors import load, store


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
def update(agent: FrozenAgent, step: int) -> None:
    """The first layer holds most of the weights, so its gradient goes to Adam straight from registers."""
    features, d = agent.layers.features, agent.d_layers
    count = min(agent.slots.used[0], BATCH)  # a slot beyond the batch's is only for acting
    upper_backward(agent.head, agent.d_head, agent.layers, d, count)
    if len(agent.head.hidden2):
        mark_users(features, d.hidden1, agent.d_head.bias1, d.users, range(count))
    rate, unbias = bias_corrections(agent.adam, step)
    adam, weights, d_out, users = agent.adam, agent.weights, d.hidden1, d.users
    for k in range(len(agent.head.hidden1)):
        adam_row(adam, weights, k * ROW, row_gradient(features, d_out, users, 0, k), rate, unbias)
    adam_step(adam, weights, agent.gradient, step, agent.head.hidden1.size)


@kernel
def run_frozen(agent: FrozenAgent, experience: Experience, draws: np.ndarray) -> None:
    """One step and one update for each row of `draws`."""
    slots, layers = agent.slots, agent.layers
    for step_draws in draws:
        slots.used[0] = 0
        draw_batch(experience, step_draws, agent.batch_states)
        claim_slots(slots, agent.batch_states, agent.batch_slots)
        look_up(agent.every_state.features, slots, layers.features)
        head_forward(agent.head, layers, 0, slots.used[0])
        act(experience, layers.q[agent.batch_slots[BATCH]], step_draws)
        td_errors(experience, agent.batch_slots, agent.targets, layers.q, agent.d_layers.q)
        update(agent, experience.clock[STEP])
        if experience.clock[STEP] % TARGET_PERIOD == 0:
            refresh_targets(agent, experience)
