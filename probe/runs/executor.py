"""What a study offers, and carrying it out on this machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from probe.errors import ProbeError
from probe.runs.estimate import Workload
from probe.runs.study_file import Slurm
from probe.runs.transfer_jobs import Wanted
from probe.training.engines.choice import COMPILED, check_device

STAGES = ("train", "transfer")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Part:
    """One of `count` shares of the work. Which runs it has does not depend on what is done."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Part":
        """I/N. Part N is part 0, so job arrays may count from 0 or from 1."""
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not match or not int(match[1]) <= int(match[2]) > 0:
            raise ProbeError(
                f"Cannot read --shard {text!r}. Write I/N, with I from 0 to N − 1 or from 1 to N."
            )
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def of(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.index :: self.count]

    def runs(self, wanted: Wanted) -> Wanted:
        if self.count == 1:
            return wanted
        firsts = {shard: (int(shard.key, 16) + self.index) % self.count for shard in wanted}
        return {shard: set(sorted(ranks)[firsts[shard] :: self.count]) for shard, ranks in wanted.items()}


class Survey(Protocol):
    """A study's folder, as it stood when first asked."""

    def status(self) -> dict[str, Any]: ...

    @property
    def finished(self) -> bool: ...

    @property
    def raised(self) -> bool:
        """Whether any run met an error that may pass."""


class Study(Protocol):
    """A plan and its folder. It is picklable, and all its progress is in the folder."""

    @property
    def folder(self) -> Path: ...

    @property
    def slurm(self) -> Slurm: ...

    def survey(self) -> Survey: ...

    def workload(self) -> Workload:
        """What is left."""

    def prepare(self, stages: Sequence[str]) -> None:
        """Refuse what could not run, and warn of damage."""

    def parts(self, stages: Sequence[str]) -> dict[str, list[Part]]:
        """For each stage of a job array, the parts that may have work."""

    def run_here(self, executor: "LocalExecutor", stages: Sequence[str]) -> None: ...

    def conclude(self, even_if_unfinished: bool) -> tuple[Survey, Path | None]:
        """Write the tables and the report. Of several parts in one folder, the last to end does so."""


class Executor(Protocol):
    def run(self, study: Study, stages: Sequence[str]) -> None:
        """Do what is left of these `STAGES`, in order, and return when the work has ended."""


@dataclass(frozen=True)
class LocalExecutor:
    """With both stages, a part transfers the agents that it trains, and so needs nothing from the others.

    With transfer alone, it takes an even share of the runs of every agent that is in the folder.
    """

    jobs: int | None = None
    device: str = COMPILED
    part: Part = Part()

    def run(self, study: Study, stages: Sequence[str]) -> None:
        check_device(self.device)
        study.run_here(self, stages)
