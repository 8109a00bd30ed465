"""The settings under which PyTorch gives the same numbers each time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """Convolutions in full float32 and a fixed order. By default, a GPU keeps ten bits of each number."""
    cudnn: Any = torch.backends.cudnn
    deterministic, allow_tf32 = cudnn.deterministic, True
    with suppress(RuntimeError):  # it has no one value once the finer settings of PyTorch 2.9 are used
        allow_tf32 = cudnn.allow_tf32
    finer = [(one, one.fp32_precision) for one in (cudnn.conv, cudnn.rnn)] if hasattr(cudnn, "conv") else []
    cudnn.deterministic, cudnn.allow_tf32 = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.allow_tf32 = deterministic, allow_tf32
        for one, precision in finer:
            one.fp32_precision = precision


@contextmanager
def one_thread() -> Iterator[None]:
    """One thread, and `exact_convolutions`. Rounding depends on how sums are split, and DQN amplifies it."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with exact_convolutions():
            yield
    finally:
        torch.set_num_threads(before)
