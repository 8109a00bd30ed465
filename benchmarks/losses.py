"""Five seeds with a loss, as `probe train` runs them, against the plain DQN with the same loss."""

from dataclasses import replace

from benchmarks.timing import microseconds_per_update
from probe.cli.output import print_table
from probe.tasks.maze import thesis_maze
from probe.training.auxiliary import LOSSES
from probe.training.engines.choice import COMPILED, open_engine
from probe.training.engines.plain import PlainDQN
from probe.training.spec import ACTIVATIONS, make_spec, new_run, stacks

SEEDS = 5


def _cell(activation: str, aux: str) -> str:
    spec = make_spec(activation, aux)
    # Exploring at random soon gives batches as varied, and so as costly, as those of a whole run.
    runs = [replace(new_run(spec, seed, thesis_maze()), annealed=True) for seed in range(SEEDS)]
    runs = runs if stacks(spec) else runs[:1]
    plain = microseconds_per_update(PlainDQN(runs[0]), 8, 64)
    fast = microseconds_per_update(open_engine(runs, COMPILED), 192, 64) / len(runs)
    return f"{plain:,.0f} / {fast:,.0f} = {plain / fast:.1f}×"


def run() -> None:
    rows = [[aux, *(_cell(activation, aux) for activation in ACTIVATIONS)] for aux in LOSSES]
    print_table(["plain / stacked, µs per update and agent", *ACTIVATIONS], rows)
