"""The settings under which PyTorch gives the same numbers each time."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def one_thread() -> Iterator[None]:
    """Rounding depends on how sums are split among threads, and DQN amplifies it."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def exact_convolutions() -> None:
    """By default, those on a GPU keep only ten bits of each number, and may sum in any order."""
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
