"""Transfer as jobs: which runs a request stands for, and how they are cut up."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from probe.constants import TRANSFER_STEPS
from probe.runs.shards import Result, Shard, Stored, add_results
from probe.runs.transfer import (
    Material,
    Protocol,
    Subject,
    learning_curves,
    step_sizes_for,
    transfer_run,
)
from probe.runs.work import Done, describe
from probe.tasks.goals import Goal, ranked_goals
from probe.tasks.maze import Maze
from probe.training.engines.choice import COMPILED, stack_size
from probe.training.run import DqnRun
from probe.training.spec import HEADS, one_of

Wanted = dict[Shard, set[int]]  # the ranks of each shard's goals
Load = Callable[[Subject], Material]
_LEAST_STEPS = 50_000  # in a job over frozen features, so that storing it costs little beside running it


@dataclass(frozen=True)
class TransferRequest:
    """`head` and `seeds` default to those that each representation was trained with."""

    goals: Sequence[str] = ("all",)
    step_sizes: str | tuple[float, ...] = "default"
    steps: int = TRANSFER_STEPS
    head: str | None = None
    fine_tune: bool = False
    seeds: Sequence[int] | None = None

    def seeds_for(self, subject: Subject) -> Sequence[int]:
        return self.seeds if self.seeds and subject.kind == "representation" else [subject.label.seed or 0]

    def shards(self, subject: Subject, maze: Maze) -> list[Shard]:
        fine_tuned = self.fine_tune and subject.kind == "representation"
        encoder = "trained" if subject.kind == "scratch" else "fine-tuned" if fine_tuned else "frozen"
        protocol = Protocol(one_of("head", self.head or subject.head, HEADS), encoder, self.steps)
        if subject.kind != "representation":  # baselines for agents with either head are the same runs
            subject = replace(subject, head=protocol.head)
        step_sizes = step_sizes_for(subject, protocol, self.step_sizes)
        return [
            Shard(subject, maze, protocol, size, seed)
            for seed in self.seeds_for(subject)
            for size in step_sizes
        ]


def left_to_run(wanted: Wanted, stored: Stored) -> Wanted:
    return {shard: left for shard, ranks in wanted.items() if (left := ranks - stored.finished(shard))}


def results_of(wanted: Wanted, stored: Stored) -> list[tuple[Shard, Mapping[int, Result]]]:
    found = ((shard, stored.results.get(shard.key, {}), ranks) for shard, ranks in wanted.items())
    return [
        (shard, {rank: results[rank] for rank in ranks & results.keys()})
        for shard, results, ranks in found
        if results
    ]


@dataclass(frozen=True)
class _Order:
    shard: Shard
    material: Material
    task: Goal

    def run(self) -> DqnRun:
        shard = self.shard
        return transfer_run(
            shard.subject, self.material, shard.protocol, shard.step_size, shard.seed, self.task
        )


@dataclass(frozen=True)
class TransferJob:
    folder: Path
    device: str
    orders: Sequence[_Order]

    def _outcomes(self) -> list[Result]:
        try:
            runs = [order.run() for order in self.orders]
            curves = learning_curves(runs, self.orders[0].shard.protocol.steps, self.device)
        except Exception as error:
            return [{"error": describe(error), "retry": True}] * len(self.orders)
        return [{"error": curve.error} if curve.error else {"curve": curve.returns} for curve in curves]

    def __call__(self) -> Done:
        results: defaultdict[Shard, dict[int, Result]] = defaultdict(dict)
        for order, outcome in zip(self.orders, self._outcomes(), strict=True):
            task = order.task
            results[order.shard][task.rank] = {
                "row": task.row,
                "col": task.col,
                "engine": self.device,
            } | outcome
        for shard, by_rank in results.items():
            add_results(self.folder, shard, by_rank)
        return Done(len(self.orders))


def _stackable(shard: Shard) -> tuple[object, ...]:
    network = () if shard.protocol.encoder == "frozen" else shard.subject.label.spec
    return shard.subject.width, shard.protocol, shard.step_size, network


def _job_size(order: _Order, device: str) -> int:
    if device != COMPILED:
        return stack_size(order.run(), device)
    protocol = order.shard.protocol
    return min(max(_LEAST_STEPS // protocol.steps, 1), 32) if protocol.encoder == "frozen" else 1


def transfer_jobs(folder: Path, left: Wanted, load: Load, device: str) -> Iterator[TransferJob]:
    """Lazily, so that few subjects are in memory at once."""
    groups: defaultdict[object, list[Shard]] = defaultdict(list)
    for shard in left:
        groups[shard if device == COMPILED else _stackable(shard)].append(shard)
    load = lru_cache(maxsize=1)(load)
    for shards in groups.values():
        orders = (
            _Order(s, load(s.subject), ranked_goals(s.maze)[rank]) for s in shards for rank in sorted(left[s])
        )
        for stack in _cut(orders, device):
            yield TransferJob(folder, device, stack)


def _cut(orders: Iterable[_Order], device: str) -> Iterator[list[_Order]]:
    stack: list[_Order] = []
    size = 0
    for order in orders:
        size = size or _job_size(order, device)
        stack.append(order)
        if len(stack) == size:
            yield stack
            stack = []
    if stack:
        yield stack
