"""What the tasks that are made of another task share."""

from dataclasses import dataclass

from probe.tasks.task import Task


@dataclass(frozen=True)
class DerivedTask(Task):
    """`task`, with the same spaces and of the same family, but changed in one way."""

    task: Task

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.task.family

    @property
    def frames(self) -> str | None:
        """How an Atari game's screens are prepared."""
        return getattr(self.task, "frames", None)
