"""A Stable-Baselines3 replay buffer that is still in memory, as flat columns. It is not copied."""

from typing import Any

import numpy as np

from probe.errors import ProbeError
from probe.store.columns import Column, LazyColumn


def is_sb3_buffer(candidate: object) -> bool:
    return any(base.__module__ == "stable_baselines3.common.buffers" for base in type(candidate).__mro__)


def buffer_columns(buffer: Any) -> dict[str, Column]:
    """Its filled rows, oldest first, with the environments one after another."""
    if not hasattr(buffer, "dones"):
        raise ProbeError(
            f"A {type(buffer).__name__} holds no raw transitions. Pass a replay buffer, or the environment."
        )
    slots = np.roll(np.arange(buffer.buffer_size), -buffer.pos) if buffer.full else np.arange(buffer.pos)
    if buffer.full and buffer.optimize_memory_usage:
        slots = slots[1:]  # the newest successor has overwritten the oldest state
    if not len(slots):
        raise ProbeError("The replay buffer is empty. Train first, or pass the environment.")

    def flat(array: np.ndarray) -> LazyColumn:
        def read(start: int, stop: int) -> np.ndarray:
            envs, places = np.divmod(np.arange(start, stop), len(slots))
            return array[slots[places], envs]

        return LazyColumn((len(slots) * buffer.n_envs, *array.shape[2:]), array.dtype, read)

    terminated = (flat(buffer.dones)[:] != 0) & (flat(buffer.timeouts)[:] == 0)
    ended = flat(buffer.dones)[:] != 0
    ended[len(slots) - 1 :: len(slots)] = True
    is_discrete = hasattr(buffer.action_space, "n") and buffer.actions.shape[2] == 1
    columns: dict[str, Column] = {
        "actions": flat(buffer.actions[..., 0] if is_discrete else buffer.actions),
        "rewards": flat(buffer.rewards),
        "terminated": terminated,
        "truncated": ended & ~terminated,
    }
    for name in ["observations"] if buffer.optimize_memory_usage else ["observations", "next_observations"]:
        stored = getattr(buffer, name)
        if isinstance(stored, dict):
            columns |= {f"{name}/{key}": flat(part) for key, part in stored.items()}
        else:
            columns[name] = flat(stored)
    return columns
