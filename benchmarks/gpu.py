"""Transfer updates a second on a GPU, with as many runs stacked as `--device cuda` would take."""

import time
from itertools import cycle, islice
from pathlib import Path

import torch

from probe.cli.output import print_table
from probe.constants import TARGET_PERIOD
from probe.encoders.representation import load_representations
from probe.runs.transfer import Protocol, subject_of, transfer_run
from probe.tasks.goals import ranked_goals
from probe.training.engines.choice import open_engine, stack_size

EXAMPLES = sorted((Path(__file__).parents[1] / "checkpoints").glob("example-*.pt"))


def _row(example: Path, device: str, steps: int) -> list[object]:
    ((subject, material),) = map(subject_of, load_representations([example]))
    tasks = enumerate(cycle(ranked_goals(material.maze)))
    supply = (transfer_run(subject, material, Protocol(), 1e-4, seed, task) for seed, task in tasks)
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
