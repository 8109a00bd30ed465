"""The same states as several tasks show them, found by repeating one walk's seed and actions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from probe.data.collecting import Step
from probe.data.transitions import Transitions
from probe.encoders.playing import Actor, acting, policy_of, walk
from probe.errors import ProbeError
from probe.tasks.held_out import tests_of
from probe.tasks.layouts import LayoutSet
from probe.tasks.registry import find_task, with_frames
from probe.tasks.shifts import shift_of
from probe.tasks.task import Task
from probe.tracking import track

_STRIDE = 4  # neighbouring steps are nearly alike


def _states(steps: Iterable[Step], source: str, path: Path) -> Transitions:
    """Every few steps' observation. They wait on disk, as there may be many shifts of large pictures."""
    np.save(path, [step.observation for step in islice(steps, 0, None, _STRIDE)])
    observations = np.load(path, mmap_mode="r")
    rows = np.arange(len(observations))
    return Transitions(source, observations, rows, None, rows, {})


def _noted(steps: Iterable[Step], notes: list[tuple]) -> Iterator[Step]:
    for step in steps:
        notes.append((np.copy(step.action)[()], step.reward, step.terminated, step.truncated))
        yield step


def _layouts(task: Task) -> object:
    plain = shift_of(task)[0]
    return plain.layouts if isinstance(plain, LayoutSet) else getattr(plain, "layout", None)


def replayed(
    actor: Actor, tests: Sequence[str], count: int, seed: int, folder: Path
) -> tuple[Transitions, dict[str, Transitions]]:
    """`count` states that the actor meets, and the same in each test task. A shift goes by NAME:AMOUNT."""
    length, walked = count * _STRIDE, list[tuple]()
    with acting(actor) as (env, agent):
        frames = getattr(env, "frames", None)
        own = with_frames(find_task(actor.env_id), frames)
        tasks = [with_frames(one, frames) for one in tests_of(tests, find_task(actor.env_id)).values()]
        steps = walk(env, policy_of(actor, agent, env, seed) if agent else None, actor.epsilon, seed)
        usual = _states(_noted(islice(steps, length), walked), own.id, folder / "usual.npy")

    def replay(task: Task, file: str) -> Transitions | None:
        """None if the same actions lead elsewhere."""
        actions, again = (action for action, *_ in walked), list[tuple]()
        with closing(task.make_env()) as env:
            steps = islice(walk(env, lambda _: next(actions), 0, seed), length)
            states = _states(_noted(steps, again), task.id, folder / file)
        is_same = [one[1:] for one in again] == [one[1:] for one in walked]
        return states if is_same and _layouts(task) == _layouts(own) else None

    repeat = replay(own, "again.npy")
    if not (repeat and np.array_equal(repeat.observations, usual.observations)):  # type: ignore[arg-type]
        raise ProbeError(
            f"{own.id} does not repeat itself with the same seed and actions, so --test cannot show it the "
            "same states twice. Let it draw from its `np_random`, which `reset(seed=...)` seeds."
        )
    shifted = {}
    for place, task in enumerate(track(tasks, len(tasks), f"Repeating {length:,} steps in each test task")):
        if not (states := replay(task, f"{place}.npy")):
            raise ProbeError(
                f"The same seed and actions lead to other states in {task.id} than in {own.id}, and "
                "`probe measure --test` needs the same states with other looks. "
                "`probe compare --test` takes any task."
            )
        plain, shift = shift_of(task)
        shifted[str(shift) if shift and plain.id == shift_of(own)[0].id else task.id] = states
    return usual, shifted
