"""Transfer updates a second on a GPU, with as many runs stacked as `--device cuda` would take."""

import time
from itertools import cycle, islice
from pathlib import Path

import torch

from probe.cli.output import print_table
from probe.constants import TARGET_PERIOD
from probe.encoders.sources import Source
from probe.runs.experiment import experiment_of
from probe.runs.run import Run
from probe.training.engines.choice import open_engine, stack_size

EXAMPLES = sorted((Path(__file__).parents[1] / "checkpoints").glob("example-*.pt"))


def example_runs(example: Path) -> list[Run]:
    """One for each goal."""
    return list(experiment_of([Source(example.stem, example)]).runs())


def _row(example: Path, device: str, steps: int) -> list[object]:
    each = enumerate(cycle(example_runs(example)))
    supply = (run.learner.dqn_run(run._replace(seed=seed)) for seed, run in each)
    runs = list(islice(supply, stack_size(next(supply), device)))
    engine = open_engine(runs, device)
    engine.advance(2 * TARGET_PERIOD)
    engine.agents[0].successes()  # waits for the device
    start = time.perf_counter()
    engine.advance(steps)
    engine.agents[0].successes()
    return [example.stem, len(runs), f"{len(runs) * steps / (time.perf_counter() - start):,.0f}"]


def run() -> None:
    device, steps = (
        ("cuda", 32 * TARGET_PERIOD) if torch.cuda.is_available() else ("cpu-stacked", TARGET_PERIOD)
    )
    name = torch.cuda.get_device_name() if device == "cuda" else "no GPU: the same code on the CPU"
    print_table([name, "runs stacked", "updates a second"], [_row(one, device, steps) for one in EXAMPLES])
