"""Scores on episodes that a fit has not seen, and how much they would change with other episodes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FOLDS = 5
MOST_GROUPS = 20
MOST_COMPONENTS = 512


class HeldOutScore(NamedTuple):
    """A score, and where its error comes from.

    Attributes:
        value: On all episodes.
        chance: What a guess without features scores.
        errors: (G,), a term for each group of episodes. Their Euclidean norm is the standard error, and
            that of two scores' differences is the standard error of the paired difference.
    """

    value: float
    chance: float
    errors: np.ndarray


def episode_groups(episodes: np.ndarray) -> np.ndarray:
    """(N,): the episodes, dealt in turn into up to 20 groups. Group g is in fold g mod 5."""
    return np.unique(episodes.reshape(len(episodes), -1)[:, 0], return_inverse=True)[1] % MOST_GROUPS


def sums_by_group(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """From (N, k) to (count, k)."""
    return (np.arange(count)[:, None] == groups) @ values.astype(np.float64)


def jackknife_errors(left_out: np.ndarray) -> np.ndarray:
    """From a value without each group in turn."""
    return (left_out.mean() - left_out) * np.sqrt((len(left_out) - 1) / len(left_out))


def jackknifed(score: Callable[[np.ndarray], float], sums: np.ndarray, chance: float) -> HeldOutScore:
    """A `score` of the total of `sums`, which has a row for each group's held-out predictions.

    An episode is scored in one fold and trains the others. The jackknife sees only the first part, and
    that can be half of the variance, so the variance is doubled.
    """
    total = sums.sum(axis=0)
    left_out = np.array([score(total - own) for own in sums])
    return HeldOutScore(score(total), chance, np.sqrt(2) * jackknife_errors(left_out))


def components(features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A map that centres rows like `features`, and beyond 512 columns keeps the principal components.

    It sees no label, so it may be fitted to all episodes.
    """
    centre = features.mean(axis=0, dtype=np.float64)
    varying = (features != features[0]).any(axis=0)

    def centred(rows: np.ndarray) -> np.ndarray:
        return rows[:, varying] - centre[varying]

    if varying.sum() <= MOST_COMPONENTS:
        return centred
    from sklearn.utils.extmath import randomized_svd

    *_, axes = randomized_svd(centred(features), MOST_COMPONENTS, n_iter=2, random_state=0)
    return lambda rows: centred(rows) @ axes.T


def typical_length(rows: np.ndarray) -> float:
    """The root mean square of their norms, or 1 if all are zero."""
    return float(np.linalg.norm(rows) / np.sqrt(len(rows))) or 1.0
