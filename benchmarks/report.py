"""Time and memory of `correlate` and `report`, on made-up studies of one and ten times the thesis's size."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from probe.cli.output import print_table

THESIS_SPECS, SEEDS, GOALS, STEP_SIZES = 33, 5, 173, 5


def _simulate(folder: Path, n_specs: int) -> None:
    from probe.metrics import METRICS
    from tests.report.simulated import PROPERTIES, write_study

    write_study(
        folder,
        n_specs,
        SEEDS,
        GOALS,
        properties=[*PROPERTIES, *(one.name for one in METRICS if one.spread == "rank"), "dormant_ratio"],
    )


def _cost(command: str, folder: Path) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds and peak megabytes, start-up included."""
    start = time.perf_counter()
    one_core = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    arguments = [sys.executable, "-m", "probe", command, str(folder)]
    process = subprocess.Popen(arguments, env=one_core, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"probe {command} failed")
    megabytes = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


def run() -> None:
    rows = []
    for n_specs in (THESIS_SPECS, 10 * THESIS_SPECS):
        with tempfile.TemporaryDirectory() as name:
            # In a process of its own: a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(_simulate, Path(name), n_specs).result()
            size = n_specs * SEEDS, n_specs * SEEDS * GOALS * STEP_SIZES
            rows += [(command, *size, *_cost(command, Path(name))) for command in ("correlate", "report")]
    print_table(["command", "representations", "runs, plus baselines", "wall s", "CPU s", "peak MB"], rows)


if __name__ == "__main__":
    run()
