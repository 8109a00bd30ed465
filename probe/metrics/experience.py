"""What happened in a sample's transitions, checked for what the offline metrics need of it."""

import numpy as np

from probe.data.returns import HORIZON, discounted_returns, time_limit_of
from probe.data.transitions import ACTIONS, REWARDS, TERMINATED
from probe.metrics.held_out import FOLDS
from probe.metrics.linear_probe import MOST_CLASSES
from probe.metrics.sample import Sample, Undefined
from probe.store.columns import starts_of
from probe.tasks.names import MAZE_ID

# As `probe collect` and D4RL name them, with or without `infos/` in front.
STATE_VARIABLES = ("row", "col", "direction", "carrying", "ram", "qpos", "qvel", "state")
_MORE = "more --transitions, or a better --policy, may help"
_COLLECT = (
    f"record the maze's episodes with `probe collect --env {MAZE_ID} --out maze.npz`, and give them as --data"
)


def _label(sample: Sample, name: str) -> np.ndarray:
    """(N, k)."""
    assert sample.origin
    if name not in sample.origin.labels:
        raise Undefined(f"needs an array named `{name}`, and there is none")
    values = sample.origin.labels[name]()
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise Undefined(f"needs `{name}` to be finite numbers")
    return values.reshape(len(values), -1)


def _is_common(is_case: np.ndarray, groups: np.ndarray) -> bool:
    """Whether it happens in enough episodes to be learned in some, and tested in others."""
    found = np.unique(groups[is_case])
    return len(found) >= FOLDS and len(np.unique(found % FOLDS)) > 1


def _varies(values: np.ndarray, groups: np.ndarray) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    return _is_common(values != distinct[counts.argmax()], groups)


def actions(sample: Sample) -> np.ndarray:
    """(N,), numbered from 0 among those that were taken."""
    taken = _label(sample, ACTIONS)
    if (taken.astype(np.float64) % 1).any():
        raise Undefined("needs discrete actions, and these are continuous")
    kinds, numbers = np.unique(taken, axis=0, return_inverse=True)
    if len(kinds) > MOST_CLASSES:
        raise Undefined(f"needs at most {MOST_CLASSES} different actions, and there are {len(kinds):,}")
    if not _varies(numbers.ravel(), sample.groups):
        raise Undefined(f"needs more than one action to be taken, in {FOLDS} episodes or more")
    return numbers.ravel()


def with_true_successor(sample: Sample) -> np.ndarray:
    """(N,). Where a file lacks the state after a terminal step, an earlier one stands in for it."""
    transitions = sample.origin.transitions if sample.origin else None
    if transitions is None or transitions.maze or transitions.next_rows is None:
        return np.ones(len(sample.features), bool)
    return transitions.next_rows > transitions.rows


def is_random(sample: Sample) -> bool | None:
    """Whether the actions are a random policy's; None if the data do not say."""
    transitions = sample.origin.transitions if sample.origin else None
    return transitions.random_policy if transitions else None


def rewards(sample: Sample) -> np.ndarray:
    """(N,), of which some are not 0."""
    paid = _label(sample, REWARDS)
    if paid.shape[1] > 1:
        raise Undefined(f"needs one reward per step, and there are {paid.shape[1]}")
    if not paid.any():
        advice = _COLLECT if sample.origin and sample.origin.maze else _MORE
        raise Undefined(f"no reward was ever seen in these transitions; {advice}")
    return paid[:, 0].astype(np.float64)


def rewarded(sample: Sample) -> np.ndarray:
    """(N,), whether the reward is other than 0. Both cases occur in enough episodes."""
    is_paid = rewards(sample) != 0
    if not _is_common(is_paid, sample.groups):
        raise Undefined(f"only {is_paid.sum():,} reward(s) were seen, in too few episodes; {_MORE}")
    if not _is_common(~is_paid, sample.groups):
        raise Undefined("every step, or nearly, has a reward, so there is nothing to tell apart")
    return is_paid


def terminated(sample: Sample) -> np.ndarray:
    return _label(sample, TERMINATED)[:, 0] != 0


def _returns_of_rows(sample: Sample) -> np.ndarray:
    """Features come with no other record, so their rows must be whole episodes, step by step."""
    assert sample.origin and sample.origin.episodes is not None
    features, following, count = sample.features, sample.next_features, len(sample.features)
    episodes = sample.origin.episodes.reshape(count, -1)[:, 0]
    goes_on = episodes[1:] == episodes[:-1]
    lengths = np.diff(np.flatnonzero(np.r_[True, ~goes_on, True]))
    tolerance = 1e-3 * features.std(axis=0).max()
    if (
        following is None
        or len(lengths) > len(np.unique(episodes))
        or not np.allclose(following[:-1][goes_on], features[1:][goes_on], rtol=0, atol=tolerance)
    ):
        raise Undefined(
            "needs whole episodes in order, where a row's `next_features` are the next row's `features`. "
            "Returns from a sample of the steps would be cut short"
        )
    starts, rows = starts_of(lengths), np.arange(count)
    ends = terminated(sample)[starts + lengths - 1]
    own = np.repeat(np.arange(len(lengths)), lengths)
    limit = time_limit_of(lengths, ends)
    return discounted_returns(rewards(sample).take, rows, rows - starts[own], lengths[own], ends[own], limit)


def returns(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose discounted return is known, and those returns."""
    assert sample.origin
    transitions = sample.origin.transitions
    rewards(sample)
    if transitions and transitions.returns is None:
        raise Undefined(f"needs whole episodes, and these are single steps; {_COLLECT}")
    found = transitions.returns() if transitions and transitions.returns else _returns_of_rows(sample)
    rows = np.flatnonzero(np.isfinite(found))
    if not _is_common(np.isfinite(found), sample.groups):
        raise Undefined(
            f"needs the next {HORIZON} steps or the episode's end, and the episodes are cut short"
        )
    if not _varies(found[rows].astype(np.float32), sample.groups[rows]):
        raise Undefined(f"the return varies in too few episodes; {_MORE}")
    return rows, found[rows]


def state_variables(sample: Sample) -> np.ndarray:
    """(N, k), those that vary in enough episodes."""
    assert sample.origin
    names = [name for name in sample.origin.labels if name.removeprefix("infos/") in STATE_VARIABLES]
    if not names:
        raise Undefined(
            "needs state variables. They are recorded for the maze, MiniGrid and Atari; elsewhere, name them "
            "`state` in the environment's `info` or in the data"
        )
    variables = np.hstack([_label(sample, name) for name in names], dtype=np.float64)
    variables = variables[:, [_varies(column, sample.groups) for column in variables.T]]
    if not variables.size:
        raise Undefined(f"no state variable varies in {FOLDS} episodes or more")
    return variables
