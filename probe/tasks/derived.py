"""What the tasks that are made of another task share."""

from abc import abstractmethod
from dataclasses import dataclass

from probe.tasks.task import Task, TaskTable


@dataclass(frozen=True)
class DerivedTask(Task):
    """`task`, with the same spaces and of the same family, but changed in one way."""

    task: Task

    @staticmethod
    def find(text: str) -> Task:
        """The task that its ID holds."""
        from probe.tasks.registry import find_task  # here, as the registry lists the derived families

        return find_task(text)

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.task.family

    @property
    def frames(self) -> str | None:
        """How an Atari game's screens are prepared."""
        return getattr(self.task, "frames", None)

    @abstractmethod
    def listed(self) -> TaskTable | str | None:
        """Its table, or the reason that it has none, or None if its family never has one."""

    def table(self) -> TaskTable | None:
        listed = self.listed()
        return listed if isinstance(listed, TaskTable) else None

    def why_no_table(self) -> str | None:
        listed = self.listed()
        return listed if isinstance(listed, str) else None
