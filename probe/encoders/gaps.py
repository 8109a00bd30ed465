"""How much of its return an agent's own policy loses on test tasks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from scipy import stats

from probe.encoders.formats import recorded_keys
from probe.encoders.playing import (
    LEVEL,
    Actor,
    acting,
    exceeds,
    finite_returns,
    play,
    policy_of,
    same_episodes,
)
from probe.tasks.goals import ranked_goals
from probe.tasks.held_out import SHIFTS, log_trained_layouts, tests_of, without_trained_layouts
from probe.tasks.names import with_keys
from probe.tasks.registry import find_task, with_frames
from probe.tasks.task import Task


def _gap(trained: Sequence[float], tested: np.ndarray) -> dict[str, Any]:
    """The mean difference of paired episodes, with Student's interval."""
    losses = np.subtract(trained, tested)
    gap, interval = float(losses.mean()), None
    if len(losses) > 1:
        half = float(stats.t.ppf(1 - LEVEL / 2, len(losses) - 1) * stats.sem(losses))
        interval = [gap - half, gap + half]
    return {"gap": gap, "gap_interval": interval}


def _held_out(actors: Sequence[Actor], names: Sequence[str]) -> Iterator[dict[str, Task]]:
    """Each actor's tests, by name, with the parts of the observation that it takes."""
    known: dict[tuple[Task, str | None], dict[str, Task]] = {}
    for actor in actors:
        keys = recorded_keys(actor.checkpoint, actor.options)
        trained = ranked_goals(actor.maze)[0] if actor.maze else find_task(with_keys(actor.env_id, keys))
        if (trained, keys) not in known:
            tests = tests_of([name if name == SHIFTS else with_keys(name, keys) for name in names], trained)
            log_trained_layouts(tests, [trained])
            known[trained, keys] = {
                name: without_trained_layouts(test, [trained])[0] for name, test in tests.items()
            }
        yield known[trained, keys]


def _tested(actor: Actor, tests: Mapping[str, Task], episodes: int, seed: int) -> dict[str, Any]:
    played, returns = play(actor, episodes, seed, same_episodes), {}
    with acting(actor) as (home, agent):
        assert agent is not None
        at_random = finite_returns(same_episodes(home, None, 1, seed), episodes, "Playing random actions")
        for name, task in tests.items():
            with closing(with_frames(task, agent.conventions["atari"]).make_env()) as env:
                endless = same_episodes(env, policy_of(actor, agent, env, seed), actor.epsilon, seed)
                returns[name] = finite_returns(endless, episodes, f"Playing {name}")
    table, notes = np.array(list(returns.values())), played["notes"]
    if episodes == 1:
        notes["gap_interval"] = "an interval needs more than one episode"
    elif not exceeds(played["returns"], at_random):
        notes["unlearned"] = "it does not clearly beat random actions, so a small gap means nothing"
    elif not np.ptp(played["returns"] - table, axis=1).all():
        notes["gap_interval"] = (
            "an interval is a single value where every episode had the same gap. "
            "More --episodes may find rare failures"
        )
    gaps = {name: _gap(played["returns"], np.array(own)) | {"returns": own} for name, own in returns.items()}
    return played | {
        "random_return": float(np.mean(at_random)),
        "test_return": float(table.mean()),
        **_gap(played["returns"], table.mean(axis=0)),
        "level": 1 - LEVEL,
        "tests": dict(zip(returns, table.mean(axis=1).tolist(), strict=True)),
        "gaps": gaps,
    }


def play_alike(
    actors: Sequence[Actor], tests: Sequence[str], episodes: int, seed: int
) -> list[dict[str, Any]]:
    """What `play` gives of each actor, on the same episodes, with its gap on each of the `tests`."""
    if not tests:
        return [play(actor, episodes, seed, same_episodes) for actor in actors]
    held_out = list(_held_out(actors, tests))  # first, so that a mistake costs no play
    return [_tested(*pair, episodes, seed) for pair in zip(actors, held_out, strict=True)]
