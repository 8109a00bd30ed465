"""Fitted Q iteration: do linear action values on the features pick actions that really pay?"""

import numpy as np

from probe.data.returns import DISCOUNT
from probe.metrics import experience
from probe.metrics.held_out import FOLDS, HeldOutScore, jackknifed, sums_by_group
from probe.metrics.linear_probe import held_out_ridge
from probe.metrics.sample import Sample, Undefined, offline_metric

ITERATIONS = 40
PENALTY = 1.0  # for features whose typical length is 1
_MOST_PREDICTABLE = 0.02  # the R² up to which actions of unknown origin pass for random


def _ridge_map(inputs: np.ndarray) -> np.ndarray:
    """(d, N): from targets to weights."""
    gram = inputs.T.astype(np.float64) @ inputs + PENALTY * np.eye(inputs.shape[1])
    return np.linalg.inv(gram).astype(np.float32) @ inputs.T


def with_bias(inputs: np.ndarray) -> np.ndarray:
    return np.pad(inputs.astype(np.float32), ((0, 0), (0, 1)), constant_values=1)


def fit_action_values(
    inputs: np.ndarray, next_inputs: np.ndarray, taken: np.ndarray, rewards: np.ndarray, discounts: np.ndarray
) -> np.ndarray:
    """(A, d), the weights of Q after 40 regressions on r + γ max Q(s′, ·).

    Each fits one value for all actions, and then each action's difference from it. So the penalty draws a
    rare action toward the others, and not toward zero.

    Args:
        inputs, next_inputs: (N, d).
        taken: (N, A), whether each action was the one taken.
        rewards, discounts: (N,). The discount is 0 at a terminal step.
    """
    shared_map, action_maps = _ridge_map(inputs), [(own, _ridge_map(inputs[own])) for own in taken.T]
    # No policy can earn more or less than this, and unbounded linear backups can diverge.
    limits = np.array([min(rewards.min(), 0), max(rewards.max(), 0)]) / (1 - DISCOUNT)
    weights = np.zeros((len(action_maps), inputs.shape[1]), np.float32)
    for _ in range(ITERATIONS):
        best = (weights @ next_inputs.T).max(axis=0).clip(*limits)
        targets = (rewards + discounts * best).astype(np.float32)
        shared = shared_map @ targets
        residuals = targets - inputs @ shared
        weights = shared + np.stack([action_map @ residuals[own] for own, action_map in action_maps])
    return weights


def _check_random(sample: Sample, taken: np.ndarray) -> None:
    """Were actions chosen by the state, the return after one would also say where it tends to be chosen."""
    is_random = experience.is_random(sample)
    if is_random is None:
        predicted, guessed = held_out_ridge(sample.inputs, taken.astype(np.float64), sample.groups % FOLDS)
        is_random = ((taken - predicted) ** 2).sum() > (1 - _MOST_PREDICTABLE) * (
            (taken - guessed) ** 2
        ).sum()
    if not is_random:
        raise Undefined("needs a random policy's actions, and these depend on the state")


@offline_metric("Linear Q-learning on the features finds actions that pay.", "next_features")
def fitted_q(sample: Sample) -> HeldOutScore:
    """How much more return followed the greedy action than a random one, in its standard deviations.

    That is the mean of (1[a = π(s)] / p(a) − 1) (G − V(s)) over held-out steps. V, the return probe's
    prediction, only lowers the variance. Q's own estimate of its gain is not used, since it grows with Q's
    errors.
    """
    actions, folds = experience.actions(sample), sample.groups % FOLDS
    taken = actions[:, None] == np.arange(actions.max() + 1)
    _check_random(sample, taken)
    rows, returns = experience.returns(sample)
    inputs, next_inputs = with_bias(sample.inputs), with_bias(sample.next_inputs)
    steps = inputs, next_inputs, taken, experience.rewards(sample), DISCOUNT * ~experience.terminated(sample)
    greedy = np.empty_like(actions)
    for held in (folds == fold for fold in range(FOLDS)):
        weights = fit_action_values(*(one[~held] for one in steps))
        greedy[held] = (inputs[held] @ weights.T).argmax(axis=1)
    expected, _ = held_out_ridge(sample.inputs[rows], returns[:, None], folds[rows])
    importance = (greedy == actions) / taken.mean(axis=0)[actions] - 1
    gains = importance[rows] * (returns - expected[:, 0]) / returns.std()
    sums = sums_by_group(
        np.stack([gains, np.ones(len(rows))], axis=1), sample.groups[rows], sample.group_count
    )
    return jackknifed(lambda total: total[0] / total[1], sums, 0.0)
