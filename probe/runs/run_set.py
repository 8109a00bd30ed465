"""Runs by the record that keeps them. A study has hundreds of thousands, so it counts them by the record."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from probe.runs.run import Run
from probe.tasks.task import Task

RunsBySlot = Mapping[str, Run]


@dataclass(frozen=True)
class OnTasks(RunsBySlot):
    """The runs that are like `run` but for their task. Each is made only when it is asked for."""

    run: Run
    tasks: Mapping[str, Task]

    def __getitem__(self, slot: str) -> Run:
        return self.run._replace(task=self.tasks[slot])

    def __contains__(self, slot: object) -> bool:
        return slot in self.tasks

    def __iter__(self) -> Iterator[str]:
        return iter(self.tasks)

    def __len__(self) -> int:
        return len(self.tasks)


def first_run(runs: RunsBySlot) -> Run:
    return next(iter(runs.values()))


class RunSet(Collection[Run]):
    """Each run once. Of two with the same key, the later one stays.

    Attributes:
        records: By the key of each record, its runs. None of them is empty.
    """

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.records: dict[str, RunsBySlot] = {}
        self.update(runs)

    @property
    def examples(self) -> list[Run]:
        """One run of each record."""
        return [first_run(runs) for runs in self.records.values()]

    def add_record(self, record: str, runs: RunsBySlot) -> None:
        if record in self.records:
            self.records[record] = {**self.records[record], **runs}
        elif runs:
            self.records[record] = runs

    def update(self, runs: Iterable[Run]) -> None:
        records = runs.records if isinstance(runs, RunSet) else _by_record(runs)
        for record, own in records.items():
            self.add_record(record, own)

    def __contains__(self, run: object) -> bool:
        return isinstance(run, Run) and run.key.slot in self.records.get(run.key.record, ())

    def __iter__(self) -> Iterator[Run]:
        for runs in self.records.values():
            yield from runs.values()

    def __len__(self) -> int:
        return sum(map(len, self.records.values()))


def _by_record(runs: Iterable[Run]) -> Mapping[str, RunsBySlot]:
    records: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        record, slot = run.key
        records[record][slot] = run
    return records
