"""DQN with a learning encoder. A step comes in two halves, so that auxiliary losses can go between them."""

from typing import NamedTuple

import numpy as np

from probe.constants import BATCH
from probe.kernels import kernel
from probe.kernels.adam import Adam, adam_step
from probe.kernels.experience import STEP, Experience, act, draw_batch, td_errors
from probe.kernels.network import Gradient, Network, backward, forward, restart


class TrainingState(NamedTuple):
    adam: Adam
    targets: np.ndarray
    batch_states: np.ndarray
    batch_slots: np.ndarray


@kernel
def begin_step(
    network: Network, d_q: np.ndarray, learner: TrainingState, experience: Experience, draws: np.ndarray
) -> None:
    """Act, and add the TD loss's gradient to `d_q`."""
    draw_batch(experience, draws, learner.batch_states)
    forward(network, learner.batch_states, learner.batch_slots)
    act(experience, network.layers.q[learner.batch_slots[BATCH]], draws)
    td_errors(experience, learner.batch_slots, learner.targets, network.layers.q, d_q)


@kernel
def update(network: Network, gradient: Gradient, adam: Adam, step: int) -> None:
    backward(network, gradient)
    adam_step(adam, network.weights, gradient.flat, step, np.int64(0))
    restart(network)


@kernel
def run_learner(
    network: Network, gradient: Gradient, learner: TrainingState, experience: Experience, draws: np.ndarray
) -> None:
    """One step and one update for each row of `draws`, all within one target period."""
    for step_draws in draws:
        begin_step(network, gradient.layers.q, learner, experience, step_draws)
        update(network, gradient, learner.adam, experience.clock[STEP])
