"""What a linear map can read from the features about rewards, actions and the state, in unseen episodes."""

import warnings

import numpy as np

from probe.metrics import experience
from probe.metrics.held_out import (
    FOLDS,
    HeldOutScore,
    components,
    jackknifed,
    sums_by_group,
    typical_length,
)
from probe.metrics.linear_probe import held_out_ridge
from probe.metrics.sample import Sample, Undefined, offline_metric

_LOGISTIC_PENALTY = 4e-9  # of ½‖w‖², beside the mean loss, as in the code of Zhang et al.
_LOGISTIC_STEPS = 300


def _logistic_predictions(sample: Sample, classes: np.ndarray) -> np.ndarray:
    """Each row's class, from the other folds. Each row of features is first centred and given length 1."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    rows = sample.features - sample.features.mean(axis=1, keepdims=True, dtype=np.float64)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    rows /= np.where(norms > 0, norms, 1)
    if rows.shape[1] < 3 or (rows == rows[0]).all():
        raise Undefined("centres each feature vector and gives it length 1, which leaves too little of these")
    inputs, predicted = components(rows)(rows), np.empty_like(classes)
    # The same problem at a scale at which the solver does not stop early.
    scale = typical_length(inputs)
    inputs = (inputs / scale).astype(np.float32)
    for fold in range(FOLDS):
        held = sample.groups % FOLDS == fold
        strength = scale**2 / (_LOGISTIC_PENALTY * np.count_nonzero(~held))
        model = LogisticRegression(C=strength, max_iter=_LOGISTIC_STEPS, tol=1e-5)
        if np.ptp(classes[~held]) == 0:
            predicted[held] = classes[~held][0]
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the number of steps is part of the method
            warnings.filterwarnings("ignore", "'C' was deprecated")  # releases before 1.10 have no other way
            predicted[held] = model.fit(inputs[~held], classes[~held]).predict(inputs[held])
    return predicted


def _confusions(sample: Sample, classes: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """(group, true class, predicted class), the counts."""
    counts = np.zeros((sample.group_count, classes.max() + 1, classes.max() + 1))
    np.add.at(counts, (sample.groups, classes, predicted), 1)
    return counts


def _f1_by_class(confusion: np.ndarray) -> np.ndarray:
    return 2 * confusion.diagonal() / np.maximum(confusion.sum(axis=0) + confusion.sum(axis=1), 1)


def _r_squared(sample: Sample, rows: np.ndarray, targets: np.ndarray) -> HeldOutScore:
    """1 − the squared error / that of the other folds' mean, with every column of `targets` standardised."""
    groups, targets = sample.groups[rows], (targets - targets.mean(axis=0)) / targets.std(axis=0)
    predicted, guessed = held_out_ridge(sample.inputs[rows], targets, groups % FOLDS)
    errors = np.stack([((targets - one) ** 2).sum(axis=1) for one in (predicted, guessed)], axis=1)
    sums = sums_by_group(errors, groups, sample.group_count)
    return jackknifed(lambda total: 1 - total[0] / total[1], sums, 0.0)


@offline_metric("A linear map can tell the states in which a reward comes.", bounds=(0, 1))
def reward_probe(sample: Sample) -> HeldOutScore:
    """The F1 of logistic regression for reward ≠ 0 (Zhang et al. 2022). Chance is always saying yes."""
    classes = experience.rewarded(sample).astype(int)
    confusions = _confusions(sample, classes, _logistic_predictions(sample, classes))
    share = classes.mean()
    return jackknifed(lambda total: _f1_by_class(total)[1], confusions, 2 * share / (1 + share))


@offline_metric("A linear map can tell which action the data's policy takes.", bounds=(0, 1))
def action_probe(sample: Sample) -> HeldOutScore:
    """The F1 of each action, weighted by how often it is taken (Zhang et al. 2022).

    Chance is the better of guessing at the actions' frequencies, and of always naming the commonest.
    """
    if experience.is_random(sample):
        raise Undefined("a random policy's actions cannot be predicted; name a skilled one with --policy")
    classes = experience.actions(sample)
    confusions = _confusions(sample, classes, _logistic_predictions(sample, classes))
    shares = np.bincount(classes) / len(classes)
    chance = max(float(shares @ shares), 2 * shares.max() ** 2 / (1 + shares.max()))
    return jackknifed(lambda total: _f1_by_class(total) @ total.sum(axis=1) / total.sum(), confusions, chance)


@offline_metric(
    "A linear map can tell which action led from a state to the next.", "next_features", bounds=(0, 1)
)
def inverse_dynamics(sample: Sample) -> HeldOutScore:
    """The accuracy of a ridge classifier on φ and φ′ − φ. Chance is always naming the commonest action."""
    kept = experience.with_true_successor(sample)
    classes, folds = experience.actions(sample)[kept], sample.groups[kept] % FOLDS
    if len(np.unique(folds)) < FOLDS:
        raise Undefined("needs each step's next state, and too few are stored")
    changes = (sample.next_inputs - sample.inputs)[kept]
    inputs = np.hstack([sample.inputs[kept], changes / typical_length(changes)])
    scores, _ = held_out_ridge(inputs, np.eye(classes.max() + 1)[classes], folds)
    hits = np.stack([scores.argmax(axis=1) == classes, np.ones(len(classes))], axis=1)
    sums = sums_by_group(hits, sample.groups[kept], sample.group_count)
    chance = np.bincount(classes).max() / len(classes)
    return jackknifed(lambda total: total[0] / total[1], sums, chance)


@offline_metric("A linear map can predict the discounted return of the data's policy.", bounds=(-np.inf, 1))
def return_probe(sample: Sample) -> HeldOutScore:
    rows, returns = experience.returns(sample)
    return _r_squared(sample, rows, returns[:, None])


@offline_metric("A linear map can read the simulator's state from the features.", bounds=(-np.inf, 1))
def state_probe(sample: Sample) -> HeldOutScore:
    return _r_squared(sample, np.arange(len(sample.features)), experience.state_variables(sample))
