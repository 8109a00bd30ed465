"""How well can a label be read off the features by a linear map, in episodes that the map has not seen?"""

from typing import NamedTuple

import numpy as np

from probe.metrics.held_out import FOLDS
from probe.metrics.sample import Metric, Sample, Undefined
from probe.metrics.threads import one_blas_thread

MOST_CLASSES = 32
_PENALTIES = np.logspace(-3, 5, 9)


class ProbeScore(NamedTuple):
    """`baseline` is the score of a guess that ignores the features."""

    metric: str
    score: float
    baseline: float


def linear_probe(features: np.ndarray, labels: np.ndarray, episodes: np.ndarray) -> ProbeScore:
    """Ridge predictions pooled over five folds of whole episodes.

    Text, flags and integers with few values are classes, scored by accuracy. Anything else is scored by R²,
    averaged over the label's columns that vary.
    """
    from sklearn.dummy import DummyClassifier, DummyRegressor
    from sklearn.linear_model import RidgeClassifierCV, RidgeCV
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.model_selection import GroupKFold, cross_val_predict

    labels = labels.reshape(len(labels), -1)
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise Undefined("the label has NaN or infinite values")
    labels = labels[:, (labels != labels[0]).any(axis=0)]
    if not labels.size:
        raise Undefined("the label never changes")
    _, episodes, lengths = np.unique(
        episodes.reshape(len(episodes), -1)[:, 0], return_inverse=True, return_counts=True
    )
    if len(labels) - lengths.max() < FOLDS:
        raise Undefined(
            f"holding out by episode needs two episodes or more, with {FOLDS} rows outside the longest"
        )
    values, classes = np.unique(labels[:, 0], return_inverse=True)
    if labels.dtype.kind != "f" and labels.shape[1] == 1 and len(values) <= MOST_CLASSES:
        metric, score, targets = "accuracy", accuracy_score, classes
        models = RidgeClassifierCV(_PENALTIES), DummyClassifier()
    elif labels.dtype.kind in "biuf":
        metric, score, targets = "r2", r2_score, labels.astype(np.float64)
        models = RidgeCV(_PENALTIES), DummyRegressor()
    else:
        raise Undefined(f"a text label needs one column with at most {MOST_CLASSES} values")
    # One common scale: scaling each unit would blow up those that fire in a single episode.
    inputs = features.astype(np.float64) / (features.std(axis=0, dtype=np.float64).mean() or 1)
    folds = GroupKFold(min(FOLDS, len(lengths)))
    with one_blas_thread():
        predictions = [cross_val_predict(one, inputs, targets, groups=episodes, cv=folds) for one in models]
    return ProbeScore(metric, *(float(score(targets, predicted)) for predicted in predictions))


def held_out_ridge(
    inputs: np.ndarray, targets: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `targets` (N, k), as ridge regression on the other folds predicts them, and as their mean.

    Each target's penalty in a fold is the one that did best in the other folds. To choose it by leaving out
    single rows would favour fits that recognise an episode, since neighbouring steps are nearly alike.
    """
    gram, moments = inputs.T @ inputs, inputs.T @ targets
    guessed, paths, errors = np.empty_like(targets), [], []
    for held in (folds == fold for fold in np.unique(folds)):
        own, count = inputs[held], np.count_nonzero(~held)
        centre, mean = inputs[~held].mean(axis=0), targets[~held].mean(axis=0)
        eigenvalues, axes = np.linalg.eigh(gram - own.T @ own - count * np.outer(centre, centre))
        fitted = axes.T @ (moments - own.T @ targets[held] - count * np.outer(centre, mean))
        turned = (own - centre) @ axes
        path = np.stack([mean + turned / (eigenvalues + penalty) @ fitted for penalty in _PENALTIES])
        guessed[held] = mean
        paths.append((held, path))
        errors.append(((path - targets[held]) ** 2).sum(axis=1))
    predicted = np.empty_like(targets)
    for (held, path), own_errors in zip(paths, errors, strict=True):
        best = (sum(errors) - own_errors).argmin(axis=0)
        predicted[held] = np.take_along_axis(path, best[None, None], axis=0)[0]
    return predicted, guessed


def label_probe(label: str) -> Metric:
    """`probe_LABEL`. Its kind of score and its baseline go into the sample's details."""

    def compute(sample: Sample) -> float:
        origin = sample.origin
        if origin is None or origin.episodes is None:
            raise Undefined("holding out by episode needs an array named `episodes`")
        score = linear_probe(sample.features, origin.labels[label](), origin.episodes)
        sample.details.setdefault("probes", {})[label] = score._asdict()
        return score.score

    return Metric(f"probe_{label}", f"A linear map can read {label} from the features.", compute)
