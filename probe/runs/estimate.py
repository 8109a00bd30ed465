"""How much work is left, and how long it will take, from a short timing on this machine."""

import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial

from probe.encoders.maze_checkpoint import Spec
from probe.networks.agent import feature_width
from probe.networks.threads import one_thread
from probe.runs.shards import Shard
from probe.runs.transfer import transfer_run
from probe.runs.transfer_jobs import Load, Wanted
from probe.tasks.goals import ranked_goals
from probe.training.engines.choice import COMPILED, open_engine, stack_size
from probe.training.run import DqnRun
from probe.training.spec import make_spec, new_run
from probe.training.trainer import Recipe

USUAL_TRAINING_STEPS = 60_000  # until the early save
_BYTES_PER_TRANSFER_RUN = 270  # its record, and its row in transfer.csv
_TIMED_STACK = 256


def _seconds_per_step(run: DqnRun, device: str) -> float:
    """Exploring at random, so that a batch soon holds as many distinct states as in a real run."""
    count = 1 if device == COMPILED or run.losses else min(stack_size(run, device), _TIMED_STACK)
    steps = 128 if device != COMPILED else 256 if run.table is not None else 1 if run.losses else 32
    clock = time.perf_counter if device.startswith("cuda") else time.thread_time
    with one_thread():
        engine = open_engine([replace(run, annealed=True)] * count, device)
        engine.advance(steps)
        engine.agents[0].successes()  # waits for a GPU
        start, steps = clock(), steps if device != COMPILED else max(steps // 4, 1)
        engine.advance(steps)
        engine.agents[0].successes()
    return (clock() - start) / (steps * count)


def _first_run(shard: Shard, load: Load) -> DqnRun:
    task = ranked_goals(shard.maze)[0]
    return transfer_run(shard.subject, load(shard.subject), shard.protocol, shard.step_size, 0, task)


@dataclass
class Workload:
    """Steps are counted by kind of run, and one run of each kind is timed."""

    training_runs: int = 0
    transfer_runs: int = 0
    disk_bytes: int = 0
    steps: Counter[Hashable] = field(default_factory=Counter)
    _examples: dict[Hashable, Callable[[], DqnRun]] = field(default_factory=dict)

    def _add(self, kind: Hashable, steps: int, example: Callable[[], DqnRun]) -> None:
        self.steps[kind] += steps
        self._examples.setdefault(kind, example)

    def add_training(self, recipe: Recipe, seeds: int) -> None:
        """A loss is timed once, on its first activation, and counted on top of the network's own time."""
        spec, maze = recipe.spec, recipe.maze
        steps = seeds * (recipe.steps if recipe.full else min(recipe.steps, USUAL_TRAINING_STEPS))
        self.training_runs += seeds
        self.disk_bytes += seeds * _checkpoint_bytes(spec, maze.background[..., 0].size)
        self._add(("whole", spec.activation), steps, lambda: new_run(make_spec(spec.activation), 0, maze))
        if spec.losses:
            self._add(("loss", spec.aux), steps, partial(new_run, spec, 0, maze))

    def add_transfers(self, left: Wanted, load: Load) -> None:
        for shard, ranks in left.items():
            subject, protocol = shard.subject, shard.protocol
            frozen = ("frozen", subject.label.activation, subject.width, protocol.head)
            kind = frozen if protocol.encoder == "frozen" else ("whole", subject.label.activation)
            self.transfer_runs += len(ranks)
            self.disk_bytes += len(ranks) * _BYTES_PER_TRANSFER_RUN
            self._add(kind, len(ranks) * protocol.steps, partial(_first_run, shard, load))

    def seconds(self, device: str) -> float:
        """On one core, or on the GPU."""
        timed = ((steps, self._examples[kind]) for kind, steps in self.steps.items() if steps)
        return sum(steps * _seconds_per_step(example(), device) for steps, example in timed)


def _checkpoint_bytes(spec: Spec, pixels: int) -> int:
    """Two copies of the weights, and the compressed transitions."""
    width = feature_width(spec.activation)
    weights = 14_000 + 64 * width + 5 * pixels * (640 if spec.activation == "relu-l" else 32)
    return 2 * 4 * weights + 100_000 + 1000 * width
