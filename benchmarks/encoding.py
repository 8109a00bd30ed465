"""Time and memory of `measure`: on features, and on a Rainbow beside its bare forward passes."""

import contextlib
import io
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from probe.cli import app
from probe.cli.output import print_table

EXAMPLE = Path(__file__).parents[1] / "checkpoints" / "example-fta.pt"
TRANSITIONS, GAME, ACTIONS, ATOMS, HIDDEN, BATCH = 10_000, "ALE/Riverraid-v5", 18, 51, 512, 64


def _rainbow() -> Any:
    """The canonical network under Kaixhin's names, with its noise off."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    convolutions = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)
    sizes = {
        "h_v": (3136, HIDDEN),
        "h_a": (3136, HIDDEN),
        "z_v": (HIDDEN, ATOMS),
        "z_a": (HIDDEN, ACTIONS * ATOMS),
    }
    layers = {f"fc_{name}": nn.Linear(*size) for name, size in sizes.items()}
    return nn.ModuleDict(
        {"convs": nn.Sequential(*(part for one in convolutions for part in (one, nn.ReLU())))} | layers
    )


def _prepare(folder: Path) -> None:
    import numpy as np
    import torch

    from probe.encoders.playing import Actor, collect

    collect(Actor(GAME), TRANSITIONS, 0, folder / "atari.h5")
    torch.save(_rainbow().state_dict(), folder / "rainbow.pth")
    random = np.random.default_rng(0)
    for rows, width in ((1000, 640), (TRANSITIONS, 3136)):
        features, following = np.maximum(random.standard_normal((2, rows, width), np.float32), 0)
        np.savez(
            folder / f"{rows}.npz",
            features=features,
            next_features=following,
            q_values=random.normal(size=(rows, 4)),
        )


def _command(*arguments: object) -> float:
    """CPU seconds of `probe measure`, past the imports."""
    import probe.api.measuring
    import probe.cli.measure_output  # noqa: F401

    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        app(["measure", *map(str, arguments)], standalone_mode=False)
    return time.process_time() - start


def _bare(folder: Path) -> float:
    """CPU seconds of plain forward passes, once over frames that are in memory, and of the measuring."""
    import h5py
    import numpy as np
    import torch

    from probe.encoders.encoder import Representation
    from probe.encoders.features import Features
    from probe.encoders.labels import Label
    from probe.runs.measurement import measure

    with h5py.File(folder / "atari.h5") as file:
        frames, ends = torch.from_numpy(file["observations"][:]), np.cumsum(file["episode_steps"][:] + 1) - 1
    network, support, found = _rainbow(), torch.linspace(-10, 10, ATOMS), []
    start = time.process_time()
    with torch.no_grad():
        for batch in frames.split(BATCH):
            x = network.convs(batch / 255).flatten(1)
            v, a = network.fc_h_v(x).relu(), network.fc_h_a(x).relu()
            advantage = network.fc_z_a(a).view(-1, ACTIONS, ATOMS)
            logits = network.fc_z_v(v)[:, None] + advantage - advantage.mean(1, keepdim=True)
            found.append((torch.cat([v, a], 1), logits.softmax(2) @ support))
    features, q_values = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
    rows = np.delete(np.arange(len(frames)), ends)
    measure(
        Representation(Label("", "", ""), "", Features(features[rows], features[rows + 1], q_values[rows]))
    )
    return time.process_time() - start


def _on_one_core(job: Callable[..., Any], *arguments: object) -> tuple[Any, int]:
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    with threadpool_limits(1):
        result = job(*arguments)
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (
        20 if sys.platform == "darwin" else 10
    )


def _apart(job: Callable[..., Any], *arguments: object) -> tuple[Any, int]:
    """Its result and peak megabytes, in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_on_one_core, job, *arguments).result()


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _apart(_prepare, folder)
        jobs = {
            "example-fta.pt, 1,000 transitions": [EXAMPLE],
            "1,000 × 640 features": [folder / "1000.npz"],
            "10,000 × 3,136 features": [folder / f"{TRANSITIONS}.npz"],
            "Rainbow, 10,000 Atari transitions": [
                folder / "rainbow.pth",
                "--data",
                folder / "atari.h5",
                "--transitions",
                TRANSITIONS,
            ],
        }
        rows = [
            (what, *_apart(_command, *arguments, "--out", folder / "out")) for what, arguments in jobs.items()
        ]
        rows.append(("its bare forward passes and measuring", *_apart(_bare, folder)))
    print_table(["measure", "CPU s", "peak MB"], rows)
    print(f"\nThe Rainbow takes {rows[-2][1] / rows[-1][1]:.2f}× the time of its bare work.")


if __name__ == "__main__":
    run()
