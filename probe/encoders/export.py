"""Saving a trained agent as `NAME.pt` and `NAME.h5`."""

from pathlib import Path

import numpy as np

from probe.data.maze import held_out_transitions
from probe.encoders.maze_checkpoint import Checkpoint, save_checkpoint, save_export, tabulate

SUFFIXES = (".h5", ".pt")  # in the order of writing


def save_agent(checkpoint: Checkpoint, path: Path) -> None:
    """Write the one file that `path`'s suffix stands for."""
    if path.suffix == ".pt":
        save_checkpoint(checkpoint, path)
        return
    features, q_values = tabulate(checkpoint.network(), checkpoint.maze)
    states, actions, next_states, terminated = held_out_transitions(checkpoint.maze)
    arrays = {
        "observations": checkpoint.maze.images[states],
        "actions": actions,
        "rewards": terminated.astype(np.float32),
        "next_observations": checkpoint.maze.images[next_states],
        "terminated": terminated,
        "features": features[states],
        "next_features": features[next_states],
        "q_values": q_values[states],
    }
    save_export(checkpoint, arrays, path)
