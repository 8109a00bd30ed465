"""`probe.transfer`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from probe.api.arguments import Encoder, File, Result, check_whole, listed, source_of
from probe.constants import TRANSFER_STEPS
from probe.encoders.formats import LoadOptions
from probe.encoders.representation import on_maze
from probe.runs.run_documents import run_documents
from probe.runs.transfer import parse_step_sizes
from probe.runs.transfer_jobs import TransferRequest
from probe.runs.transferring import transfer_representations
from probe.tasks.maze import load_maze


def transfer(
    encoder: Encoder,
    goals: str | Sequence[str] = "all",
    *,
    step_sizes: str | float | Sequence[float] = "default",
    steps: int = TRANSFER_STEPS,
    head: str | None = None,
    baselines: str | Sequence[str] = (),
    layer: str | None = None,
    assume: Mapping[str, object] | None = None,
    maze: File | None = None,
    seed: int | None = None,
    jobs: int = 1,
    out: File | None = None,
    trust: bool = False,
) -> list[Result]:
    """Learn new goals of the maze over frozen features: one result per run, as in `probe transfer --json`.

    `encoder` is a module or a function of maze images, a checkpoint's path, or a table with a row of features
    per free cell. It is left as it was. With `out`, the runs are kept in that folder and never repeated.
    """
    check_whole(steps=(steps, 1), seed=(seed or 0, 0), jobs=(jobs, 1))
    sizes = parse_step_sizes([step_sizes] if isinstance(step_sizes, int | float) else step_sizes)
    request = TransferRequest(listed(goals), sizes, steps, head, seeds=None if seed is None else [seed])
    options = LoadOptions(assume or {}, trust)
    representation = on_maze(source_of(encoder), options, load_maze(Path(maze)) if maze else None, layer)
    with tempfile.TemporaryDirectory() as scratch:
        runs = transfer_representations(
            [representation], Path(out or scratch), request, listed(baselines), jobs
        )
    return run_documents(runs)
