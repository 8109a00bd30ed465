"""What every engine offers, and which one a device stands for."""

import gc
import re
import warnings
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from probe.constants import BATCH
from probe.errors import ProbeError, unknown
from probe.training.engines.stacked import StackedDQN
from probe.training.run import DqnRun

COMPILED = "cpu"
_CPU_STACK_BYTES = 2**28
_LARGEST_STACK = 8192  # beyond it a GPU gains nothing, and an interruption loses more


class Trainee(Protocol):
    def successes(self) -> list[bool]:
        """Whether each of the last 100 episodes reached the goal."""

    def target_values(self) -> np.ndarray:
        """(states, 4): the target network's."""

    def weights(self) -> dict[str, np.ndarray]: ...


class Engine(Protocol):
    """Some runs, advancing together."""

    @property
    def agents(self) -> Sequence[Trainee]: ...

    def advance(self, steps: int) -> None: ...

    def keep(self, places: list[int]) -> None:
        """Go on with these of `agents` only; there must be at least one."""


def _release_gpu_memory() -> None:
    """A finished stack is a reference cycle. Left alone, its graph could be freed during a capture."""
    gc.collect()
    torch.cuda.empty_cache()


def open_engine(runs: Sequence[DqnRun], device: str) -> Engine:
    if device.startswith("cuda"):
        _release_gpu_memory()
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    if device != COMPILED:
        return StackedDQN(runs, torch.device(device.removesuffix("-stacked")))
    from probe.training.engines.compiled import OneByOne  # here, so that planning need not load Numba
    from probe.training.engines.with_losses import CompiledWithLosses

    return CompiledWithLosses(runs) if runs[0].losses else OneByOne(runs)


def check_device(device: str) -> None:
    if device in (COMPILED, "cpu-stacked"):
        return
    if not (match := re.fullmatch(r"cuda(?::(\d{1,3}))?", device)):
        raise unknown("device", device, [COMPILED, "cuda", "cuda:0", "cpu-stacked"])
    if int(match[1] or 0) >= (found := torch.cuda.device_count()):
        cause = f"finds {found} GPU(s)" if torch.version.cuda else "was built without CUDA"
        raise ProbeError(f"Cannot use {device}: PyTorch {torch.__version__} {cause}. Use --device cpu.")


def stack_size(run: DqnRun, device: str) -> int:
    """How many runs like `run` fit in half of the device's free memory, rounded down to a power of two."""
    weights = sum(weight.numel() for module in (run.network, *run.losses) for weight in module.parameters())
    per_input = (
        2 * run.table.shape[1] + 512 if run.table is not None else 128 * run.maze.background[..., 0].size
    )
    activations = (BATCH + 1) * per_input * (1 + 3 * len(run.losses))
    needed = 4 * (8 * weights + 2 * activations) + 10 * run.capacity
    room = _CPU_STACK_BYTES
    if device.startswith("cuda"):
        _release_gpu_memory()
        index = torch.device(device).index  # PyTorch 2.4 needs one
        room = torch.cuda.mem_get_info(torch.cuda.current_device() if index is None else index)[0] // 2
    return min(1 << max(room // needed, 1).bit_length() - 1, _LARGEST_STACK)
