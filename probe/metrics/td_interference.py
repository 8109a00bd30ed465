"""Interference for a network that we did not train: Eq. 3.10 over a short spell of DQN on a copy of it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from probe.constants import BATCH, TARGET_PERIOD
from probe.data.transitions import ACTIONS, REWARDS, TERMINATED, Transitions
from probe.metrics.interference import update_interference, worst_periods
from probe.metrics.sample import Metric, Sample, Undefined
from probe.networks.inputs import prepare
from probe.networks.network import OUTPUT, Agent
from probe.networks.threads import exact_convolutions
from probe.tracking import track

PERIODS = 10
STEP_SIZE = 1e-4
_MOST_TRANSITIONS = 1000


def _outcomes(agent: Agent, transitions: Transitions) -> tuple[Tensor, Tensor, Tensor]:
    """Actions, rewards and discounts."""
    columns, n = transitions.columns, len(transitions.rows)
    if transitions.next_rows is None or not {ACTIONS, REWARDS} <= columns.keys():
        raise Undefined("needs transitions with actions, rewards and next observations")
    actions, rewards = (columns[name]().astype(np.float32).ravel() for name in (ACTIONS, REWARDS))
    count = agent.network.shapes[OUTPUT][-1]
    if len(actions) != n or len(rewards) != n or not np.isin(actions, range(count)).all():
        raise Undefined(f"needs one reward per step, and actions numbered 0 to {count - 1}")
    if agent.conventions["atari"]:
        rewards = rewards.clip(-1, 1)  # the units that Atari agents' values are in
    goes_on = columns[TERMINATED]().ravel() == 0 if TERMINATED in columns else np.ones(n)
    return (
        torch.tensor(actions).long(),
        torch.tensor(rewards),
        torch.tensor(goes_on * agent.conventions["gamma"]).float(),
    )


@torch.enable_grad()
@exact_convolutions()
def _estimate(agent: Agent, transitions: Transitions, seed: int = 0) -> float:
    """The rise in squared TD error on 32 transitions that the updates never use."""
    actions, rewards, discounts = _outcomes(agent, transitions)
    if len(actions) < 2 * BATCH:
        raise Undefined(f"needs {2 * BATCH} transitions or more")
    if not agent.network.weights():
        raise Undefined("needs gradients, which only a PyTorch module gives")
    network = agent.network.copy()
    weights = [weight.requires_grad_() for weight in network.weights() if weight.is_floating_point()]
    random = np.random.default_rng(seed)
    chosen = random.permutation(len(actions))[:_MOST_TRANSITIONS]
    actions, rewards, discounts = actions[chosen], rewards[chosen], discounts[chosen]
    assert transitions.next_rows is not None
    states, next_states = (
        transitions.read(transitions.rows[chosen]),
        transitions.read(transitions.next_rows[chosen]),
    )

    def q_values(observations: np.ndarray) -> Tensor:
        return network.features(prepare(observations, agent.conventions), OUTPUT).cpu()

    def taken(rows: np.ndarray) -> Tensor:
        return q_values(states[rows]).gather(1, actions[rows, None])[:, 0]

    optimiser, held_out, per_period = torch.optim.Adam(weights, STEP_SIZE), np.arange(BATCH), []
    for _ in track(range(PERIODS), PERIODS, f"Making {PERIODS * TARGET_PERIOD} TD updates"):
        with torch.no_grad():  # the target network is the network as the period starts
            best = [
                q_values(next_states[start : start + BATCH]).amax(1) for start in range(0, len(chosen), BATCH)
            ]
            targets, before = rewards + discounts * torch.cat(best), taken(held_out)
        for rows in random.integers(BATCH, len(chosen), (TARGET_PERIOD, BATCH)):
            optimiser.zero_grad()
            if not (loss := functional.mse_loss(taken(rows), targets[rows])).requires_grad:
                raise Undefined("needs gradients, and the network's output has none")
            loss.backward()
            optimiser.step()
        with torch.no_grad():
            per_period.append(
                update_interference(targets[held_out].numpy(), before.numpy(), taken(held_out).numpy())
            )
    if not np.isfinite(per_period).all() or (value := worst_periods(per_period)) is None:
        raise Undefined("the TD updates diverged")
    return value


def td_interference(seed: int) -> Metric:
    """It belongs to the network, and so is estimated once for all of its layers."""
    latest: dict[str, float] = {}

    def compute(sample: Sample) -> float:
        origin = sample.origin
        assert origin and origin.agent and origin.transitions
        if not origin.agent.has_q_values:
            raise Undefined("needs action values, and a critic gives only the state's value")
        key = origin.label.fingerprint + origin.data
        if key not in latest:
            latest[key] = _estimate(origin.agent, origin.transitions, seed)
        return latest[key]

    meaning = "A short spell of Q-learning in some states raises the error in others."
    return Metric("td_interference", meaning, compute, ("network", "q_values"))
