"""A maze network as tables: its features and action values in every state."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from probe.envs.maze import Maze, network_input
from probe.networks.agent import QNetwork


@contextmanager
def one_thread() -> Iterator[None]:
    """Rounding depends on how sums are split among threads, and DQN amplifies it."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def tabulate(network: QNetwork, maze: Maze) -> tuple[np.ndarray, np.ndarray]:
    """Features (states, d) and action values (states, 4)."""
    with torch.no_grad(), one_thread():
        features = network.encoder(torch.from_numpy(network_input(maze.images)))
        return features.numpy(), network.head(features).numpy()
