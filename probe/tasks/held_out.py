"""Test tasks that hold no layout which was trained on."""

from collections.abc import Sequence

from probe.errors import ProbeError
from probe.tasks.layouts import LayoutSet, fingerprints
from probe.tasks.minigrid import MiniGridTask
from probe.tasks.shifts import Shifted, shift_of
from probe.tasks.task import Task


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
