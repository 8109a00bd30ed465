"""Training and Scratch in the maze over whole runs, against the plain DQN."""

from functools import partial

from benchmarks.timing import cpu_seconds, microseconds_per_update
from benchmarks.transfer import HEADER, goal_runs, row, transfer_row
from probe.cli.output import print_table
from probe.constants import SCRATCH, TRANSFER_STEPS
from probe.encoders.sources import Source
from probe.tasks.maze import thesis_maze
from probe.training.curves import learning_curves
from probe.training.engines.choice import COMPILED
from probe.training.engines.plain import PlainDQN
from probe.training.run import DqnRun
from probe.training.spec import ACTIVATIONS, make_spec, new_run
from probe.training.trainer import Recipe, Trained, train

PLAIN_WARM_UP, PLAIN_UPDATES = 100, 2000


def _whole_runs(runs: list[DqnRun]) -> float:
    learning_curves(runs[:1], 10, COMPILED)  # loads the kernels
    seconds = sum(cpu_seconds(partial(learning_curves, [run], TRANSFER_STEPS, COMPILED)) for run in runs)
    return seconds / (len(runs) * TRANSFER_STEPS) * 1e6


def _rows(activation: str) -> list[list[object]]:
    maze, spec = thesis_maze(), make_spec(activation)
    list(train(Recipe(spec, maze, steps=1), [0]))  # loads the kernels
    outcomes: list[Trained] = []
    training = cpu_seconds(lambda: outcomes.extend(train(Recipe(spec, maze), [0])))
    checkpoint = outcomes[0].checkpoint
    plain = microseconds_per_update(PlainDQN(new_run(spec, 0, maze)), PLAIN_WARM_UP, PLAIN_UPDATES)
    source = Source(activation, checkpoint)
    scratch_runs = goal_runs(source, "rank:86", SCRATCH)
    per_update = training / checkpoint.training.saved_at * 1e6
    rows = [
        row(f"{activation}: training, with its logging", plain, per_update),
        row(f"{activation}: Scratch", plain, _whole_runs(scratch_runs)),
    ]
    if activation == "relu-l":  # the others have example agents, which the benchmark `transfer` times
        rows.append(transfer_row(activation, source))
    return rows


def run() -> None:
    print_table(HEADER, [one for activation in ACTIVATIONS for one in _rows(activation)])
