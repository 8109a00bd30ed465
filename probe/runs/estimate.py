"""How much work some runs are, and how long it will take, from a short timing on this machine."""

from collections import Counter
from collections.abc import Hashable

from probe.runs.learner import Work
from probe.runs.run import Run
from probe.runs.run_set import RunSet
from probe.store.text import counted


class Workload:
    """Steps are counted by kind, and each kind is timed once.

    Attributes:
        examples: One run of each record. The runs that share a record cost alike.
        jobs: The most that could go at once.
        job_memory: The bytes of the largest one.
    """

    def __init__(self, runs: RunSet) -> None:
        self.examples = runs.examples
        self.training_runs = self.transfer_runs = self.disk_bytes = self.jobs = self.job_memory = 0
        self._steps: Counter[Hashable] = Counter()
        self._timed: dict[Hashable, Work] = {}
        self._share_worth_timing = 0.0
        for run, own in zip(self.examples, runs.records.values(), strict=True):
            self._add(run, len(own))

    def _add(self, run: Run, count: int) -> None:
        if run.is_training:
            self.training_runs += count
        else:
            self.transfer_runs += count
        demand = run.learner.demand(run, count)
        self.disk_bytes += demand.disk_bytes
        self.jobs += demand.jobs
        self.job_memory = max(self.job_memory, demand.memory)
        for work in demand.work:
            self._steps[work.kind] += work.steps
            self._timed.setdefault(work.kind, work)
            self._share_worth_timing += work.steps / run.learner.steps_worth_timing

    @property
    def runs(self) -> int:
        return self.training_runs + self.transfer_runs

    @property
    def is_worth_timing(self) -> bool:
        return self._share_worth_timing >= 1

    def counted(self) -> str:
        parts = [(self.training_runs, "training"), (self.transfer_runs, "transfer")]
        return " and ".join(counted(n, f"{kind} runs") for n, kind in parts if n)

    def seconds(self, device: str) -> float:
        """On one core, or on the GPU."""
        return sum(steps * self._timed[kind].seconds_per_step(device) for kind, steps in self._steps.items())
