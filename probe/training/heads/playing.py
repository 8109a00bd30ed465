"""The mean return of a head that has learned, with no more learning and no exploration."""

from contextlib import ExitStack, closing
from functools import lru_cache

import numpy as np

from probe.constants import PLAYED_EPISODES
from probe.networks.threads import one_thread
from probe.tasks.task import LONGEST_EPISODE, Task, TaskTable
from probe.training.heads.inputs import survey
from probe.training.heads.policies import Policy
from probe.training.heads.returns import BAD_REWARD, RunFailure

LANES = 8
EPISODES_PER_LANE = PLAYED_EPISODES // LANES
_LEAST_CAP = 1000  # steps of an episode. A longer run allows an eighth of its own
_ROWS_AT_ONCE = 32
_NEGLIGIBLE = 1e-9  # the chance that an episode is still running
_table_of = lru_cache(maxsize=32)(lambda task: task.table())


def mean_return(policy: Policy | None, task: Task, seed: int, steps: int) -> float:
    """Of `policy`, or of random actions, after a run of `steps`. The episodes depend on `seed` alone.

    On a finite task it is the exact expectation over all episodes.
    """
    longest, table = min(max(_LEAST_CAP, steps // LANES), LONGEST_EPISODE), _table_of(task)
    with one_thread():
        found = _expected(policy, task, table, longest) if table else _played(policy, task, seed, longest)
    if not np.isfinite(found):
        raise RunFailure(BAD_REWARD)
    return found


def _expected(policy: Policy | None, task: Task, table: TaskTable, longest: int) -> float:
    """Carries the distribution of states forward. The policy sees only the observations that it reaches."""
    known, count = survey(task), table.next_states.shape[1]
    assert known.rows is not None
    choices = np.full((len(known.observations), count), np.nan if policy else 1 / count)
    states, total = np.flatnonzero(table.starts), 0.0
    chances = table.starts[states]
    for step in range(1, min(table.time_limit, longest) + 1):
        rows = known.rows[states]
        new = np.unique(rows[np.isnan(choices[rows, 0])])
        for start in range(0, len(new), _ROWS_AT_ONCE):
            assert policy
            some = np.resize(
                new[start : start + _ROWS_AT_ONCE], _ROWS_AT_ONCE
            )  # so that rounding never varies
            choices[some] = policy(known.observations[some])[:, None] == np.arange(count)
        flows = (chances[:, None] * choices[rows])[..., None] * table.probabilities[states]
        total += (flows * table.rewards[states]).sum() * (1 - table.reward_decay * step / table.time_limit)
        goes_on = (flows > 0) & ~table.terminated[states]
        states, places = np.unique(table.next_states[states][goes_on], return_inverse=True)
        chances = np.bincount(places, flows[goes_on])
        if chances.sum() < _NEGLIGIBLE:
            break
    return float(total)


def _played(policy: Policy | None, task: Task, seed: int, longest: int) -> float:
    episodes = np.random.default_rng([seed, LANES]).integers(2**31, size=(LANES, EPISODES_PER_LANE)).tolist()
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(task.make_env())) for _ in range(LANES)]
        for env, seeds in zip(envs, episodes, strict=True):
            env.action_space.seed(seeds[0])
        seen = np.stack([env.reset(seed=seeds.pop())[0] for env, seeds in zip(envs, episodes, strict=True)])
        lengths, total = dict.fromkeys(range(LANES), 0), 0.0
        while lengths:
            actions = policy(seen) if policy else [env.action_space.sample() for env in envs]
            for lane in list(lengths):
                seen[lane], reward, terminated, truncated, _ = envs[lane].step(actions[lane])
                total, lengths[lane] = total + float(reward), lengths[lane] + 1
                if terminated or truncated or lengths[lane] == longest:
                    del lengths[lane]
                    if episodes[lane]:
                        seen[lane], lengths[lane] = envs[lane].reset(seed=episodes[lane].pop())[0], 0
    return total / PLAYED_EPISODES
