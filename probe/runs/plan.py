"""The runs that a command or a study asks for, and one of several shares of them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from probe.errors import ProbeError
from probe.runs.experiment import Experiment
from probe.runs.run import Arm, Run
from probe.runs.run_set import RunSet
from probe.training.selection import Request

STAGES = ("train", "transfer")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Lineage:
    """Some runs that train encoders alike, and the runs that wait for those. It is picklable.

    Attributes:
        parents: The training runs, as they were asked for.
        experiments: By a parent's seed, those to run over its agent. They have no encoders of their own.
        sweep: With this, the settings that it leaves open are chosen before the parents are trained.
        others: Runs that wait for nothing, such as baselines. They are done after the children.
        whole_records: Whether `others` that share a record share their work, and so stay in one part.
    """

    parents: Sequence[Run] = ()
    experiments: Mapping[int, Sequence[Experiment]] = field(default_factory=dict)
    sweep: Request | None = None
    others: Collection[Run] = ()
    whole_records: bool = False

    def children(self, seed: int, agent: Arm) -> RunSet:
        """The runs over the `agent` of the parent with that seed."""
        runs = RunSet()
        for experiment in self.experiments.get(seed, ()):
            runs.update(experiment.runs(experiment.arms_over(agent)))
        return runs

    def lots(self) -> Sequence[Sequence[Run]]:
        """`others`, as they are dealt out among the parts."""
        if not self.whole_records:
            return [(run,) for run in self.others]
        return [list(runs.values()) for runs in RunSet(self.others).records.values()]


# Lineages are finished in order, so that an interruption leaves whole ones.
Plan = Sequence[Lineage]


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

    def of(self, items: Sequence[Item], before: int = 0) -> Sequence[Item]:
        """Its share of `items`, if they are dealt out after `before` others."""
        return items[(self.index - before) % self.count :: self.count]


WHOLE = Part()
