"""Runs that are chosen as the results of earlier ones come in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from probe.runs.jobs import Pipeline, jobs_for
from probe.runs.results import Results
from probe.runs.run import Run
from probe.runs.schedule import Schedule


@dataclass(frozen=True)
class Rounds(Schedule):
    """The plan is the first round. After each round, `next_round` gives the next one's runs, or none.

    All rounds share one set of workers, which take seconds to start.
    """

    next_round: Callable[[Results], Sequence[Run]] = field(kw_only=True)

    def _rounds(self) -> Pipeline:
        runs, workers = self.plan[0].others, self.workers
        while runs:
            yield jobs_for(self.results, runs, self.device, workers)
            runs = self.next_round(self.results.reread())

    def _pipelines(self) -> Iterator[Pipeline]:
        yield self._rounds()
