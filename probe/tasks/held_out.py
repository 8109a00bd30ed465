"""Test tasks: they have the spaces of the training task, and hold no layout which was trained on."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import lru_cache

from probe.errors import ProbeError
from probe.tasks.layouts import LayoutSet, fingerprints
from probe.tasks.minigrid import MiniGridTask
from probe.tasks.registry import find_task
from probe.tasks.shifts import Shifted, shift_of, shifts_of
from probe.tasks.task import Task

logger = logging.getLogger(__name__)
SHIFTS = "shifts"  # among the tests, stands for every shift that applies


def _spaces(task: Task) -> tuple[object, ...]:
    """What a network and its head rely on. The bounds of continuous observations may differ."""
    with closing(task.make_env()) as env:
        seen = env.observation_space
        return (f"{seen.shape} of {seen.dtype}" if hasattr(seen, "low") else seen), env.action_space


def tests_of(names: Sequence[str], trained: Task) -> dict[str, Task]:
    """The test tasks, by the names that they were asked for by."""
    tests: dict[str, Task] = {}
    for name in names:
        tests |= {one.id: one for one in shifts_of(trained)} if name == SHIFTS else {name: find_task(name)}
    for name, test in tests.items():
        for what, own, theirs in zip(
            ("observations", "actions"), _spaces(test), _spaces(trained), strict=True
        ):
            if own != theirs:
                raise ProbeError(
                    f"The test task {name} has the {what} {own}, and {trained.id} has {theirs}. "
                    "A head can be tested only where they are the same."
                )
    return tests


@lru_cache(maxsize=256)
def _layouts(task: Task) -> dict[int, str]:
    """The fingerprint of each of its fixed layouts, whatever its shift."""
    plain = shift_of(task)[0]
    if isinstance(plain, LayoutSet):
        return fingerprints(plain.task, plain.layouts)
    if isinstance(plain, MiniGridTask) and plain.layout is not None:
        return fingerprints(plain, [plain.layout])
    return {}


def without_trained_layouts(test: Task, trained: Sequence[Task]) -> tuple[Task, int]:
    """`test` without the layouts that equal one of the `trained` tasks', and how many those were.

    A test of just the training layouts, as under a shift, asks about those, and is left whole.
    """
    plain, shift = shift_of(test)
    own, others = _layouts(test), [_layouts(task) for task in trained]
    seen = {fingerprint for other in others for fingerprint in other.values()}
    kept = [layout for layout, fingerprint in own.items() if fingerprint not in seen]
    if len(kept) == len(own) or own in others:
        return test, 0
    if not kept:
        raise ProbeError(
            f"Every layout of {test.id} equals one that is trained on. "
            "Train on fewer layouts, or test on more, or use a larger environment."
        )
    assert isinstance(plain, LayoutSet)
    fewer = LayoutSet.of(plain.task, kept)
    return (Shifted(fewer, shift) if shift else fewer), len(own) - len(kept)


def log_trained_layouts(tests: Mapping[str, Task], trained: Sequence[Task]) -> None:
    """Say how many layouts of each test are left out, for a head that learns one of the `trained` tasks."""
    for name, test in tests.items():
        if seen := max(without_trained_layouts(test, [task])[1] for task in trained):
            logger.info(f"Of the layouts of {name}, {seen} equal a training one, and are left out.")
