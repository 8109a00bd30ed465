"""DQN over frozen features: a whole run is one loop."""

from typing import NamedTuple

import numpy as np

from probe.constants import BATCH, TARGET_PERIOD
from probe.kernels import kernel
from probe.kernels.adam import Adam, adam_step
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
from probe.kernels.head import ROW, HeadWeights, Layers, head_backward, head_forward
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
    for slot in range(slots.count[0]):
        for start in range(0, table.shape[1], ROW):
            store(features, (slot, start), load(table, (slots.observations[slot], start), ROW))


@kernel
def refresh_targets(agent: FrozenAgent, experience: Experience) -> None:
    head_forward(agent.head, agent.every_state, 0, len(agent.every_state.q))
    td_targets(experience, agent.every_state.q, agent.targets)


@kernel
def run_frozen(agent: FrozenAgent, experience: Experience, draws: np.ndarray) -> None:
    """One step and one update for each row of `draws`."""
    slots, layers = agent.slots, agent.layers
    for step_draws in draws:
        slots.count[0] = 0
        draw_batch(experience, step_draws, agent.batch_states)
        claim_slots(slots, agent.batch_states, agent.batch_slots)
        look_up(agent.every_state.features, slots, layers.features)
        head_forward(agent.head, layers, 0, slots.count[0])
        act(experience, layers.q[agent.batch_slots[BATCH]], step_draws)
        td_errors(experience, agent.batch_slots, agent.targets, layers.q, agent.d_layers.q)
        head_backward(agent.head, agent.d_head, layers, agent.d_layers, slots.count[0], np.bool_(False))
        adam_step(agent.adam, agent.weights, agent.gradient, experience.clock[STEP])
        if experience.clock[STEP] % TARGET_PERIOD == 0:
            refresh_targets(agent, experience)
