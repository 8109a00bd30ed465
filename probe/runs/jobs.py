"""Runs as jobs, and the pipelines that order them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from probe.errors import ProbeError
from probe.runs.results import Results
from probe.runs.run import Outcome, Run


class Done(NamedTuple):
    """What a job reports: how many runs it ended, and anything to tell the user."""

    runs: int
    messages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """One call of a learner. It is picklable, and stores its own results, which so outlast its caller."""

    results: Results
    runs: Sequence[Run]
    device: str

    def _outcomes(self) -> Iterator[list[Outcome]]:
        learner, left = self.runs[0].learner, {run.key: run for run in self.runs}
        try:
            for outcomes in learner.learn(self.runs, self.results.folder, self.device):
                for outcome in outcomes:
                    del left[outcome.run.key]
                yield outcomes
        except Exception as error:  # one failed job must not stop the others
            cause = str(error) if isinstance(error, ProbeError) else f"{type(error).__name__}: {error}"
            yield [Outcome(run, run.record(error=cause, retry=True)) for run in left.values()]

    def __call__(self) -> Done:
        messages = []
        for outcomes in self._outcomes():
            self.results.store(outcomes)
            for run, record, _, message in outcomes:
                if record.error and not run.key.slot:  # those that share a file are many
                    message = f"{run.name} failed: {record.error}".partition("\n")[0]
                if message:
                    messages.append(message)
        return Done(len(self.runs), tuple(messages))


# Yields one batch of jobs after another, and is resumed once every job of the last batch has ended.
Pipeline = Iterator[Iterable[Job]]


def jobs_for(results: Results, runs: Iterable[Run], device: str, workers: int = 1) -> Iterator[Job]:
    """Each run in one job, beside as many others as its learner wants. `workers` are to be kept busy."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.learner, run.learner.group(run, device)].append(run)
    for (learner, _), group in groups.items():
        size = learner.stack_size(group, device, workers)
        for start in range(0, len(group), size):
            yield Job(results, group[start : start + size], device)
