"""A user's own finite task, as arrays in an .npz file."""

import hashlib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from probe.errors import ProbeError
from probe.tasks.names import split_options, with_options
from probe.tasks.task import LONGEST_EPISODE, NamedTask, TaskTable
from probe.tasks.wrappers import own_arguments, with_array_observations

_NEEDED = ("next_states", "rewards", "terminated", "starts")
_OPTIONAL = ("observations", "probabilities", "time_limit")
_MOST_BYTES = 2 << 30


class TableEnv(gymnasium.Env[np.ndarray, Any]):
    """A table as a Gymnasium environment."""

    def __init__(self, table: TaskTable) -> None:
        self.table = table
        seen = table.observations
        if seen.ndim == 1 and seen.dtype.kind in "iu" and seen.min() >= 0:
            self.observation_space = spaces.Discrete(int(seen.max()) + 1)  # type: ignore[assignment]
        else:
            low, high = (np.full(seen.shape[1:], bound) for bound in (seen.min(), seen.max()))
            self.observation_space = spaces.Box(low, high, dtype=seen.dtype.type)
        self.action_space = spaces.Discrete(table.next_states.shape[1])
        self._state = self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = int(self.np_random.choice(len(self.table.starts), p=self.table.starts))
        self._steps = 0
        return self.table.observations[self._state].copy(), {"state": self._state}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        table = self.table
        chances = table.probabilities[self._state, action]
        outcome = self._state, action, self.np_random.choice(len(chances), p=chances)
        self._state, self._steps = int(table.next_states[outcome]), self._steps + 1
        reward = float(table.rewards[outcome]) * (1 - table.reward_decay * self._steps / table.time_limit)
        ended, cut = bool(table.terminated[outcome]), self._steps >= table.time_limit
        return table.observations[self._state].copy(), reward, ended, cut, {"state": self._state}


def _distributions(values: np.ndarray, name: str, source: str) -> np.ndarray:
    totals = values.sum(axis=-1, keepdims=True, dtype=float)
    if values.min() < 0 or not np.allclose(totals, 1, atol=1e-4):
        raise ProbeError(f"In {source}, `{name}` must be probabilities that sum to 1 over its last axis.")
    return values / totals


def checked_table(given: Mapping[str, Any], source: str) -> TaskTable:
    """From arrays named as the fields of `TaskTable`. Where nothing is left to chance, they may be (S, A)."""
    if set(_NEEDED) - set(given) or set(given) - {*_NEEDED, *_OPTIONAL}:
        raise ProbeError(
            f"A task's table has the arrays {', '.join(_NEEDED)}, and may have {', '.join(_OPTIONAL)}. "
            f"But {source} has {', '.join(given) or 'none'}."
        )
    arrays = {name: np.asarray(array) for name, array in given.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
            raise ProbeError(f"In {source}, `{name}` must hold finite numbers.")
    shape = arrays["next_states"].shape
    if len(shape) not in (2, 3) or (len(shape) == 3 and "probabilities" not in arrays):
        raise ProbeError(
            f"In {source}, `next_states` has shape {shape}. It must be (states, actions), "
            "or (states, actions, outcomes) with `probabilities` of that shape."
        )
    states = shape[0]
    defaults = {"observations": np.arange(states), "probabilities": np.ones(shape)}
    arrays = {"time_limit": np.array(LONGEST_EPISODE), **defaults, **arrays}
    wanted = dict.fromkeys(("rewards", "terminated", "probabilities"), shape)
    wanted |= {"starts": (states,), "observations": (states, *arrays["observations"].shape[1:])}
    for name, needed in wanted.items():
        if arrays[name].shape != needed:
            raise ProbeError(f"In {source}, `{name}` has shape {arrays[name].shape}, and not {needed}.")
    if not np.isin(arrays["next_states"], np.arange(states)).all():
        raise ProbeError(f"In {source}, `next_states` must be whole numbers from 0 to {states - 1}.")
    if not np.isin(arrays["terminated"], (0, 1)).all():
        raise ProbeError(f"In {source}, `terminated` must be true or false.")
    limit = arrays["time_limit"].ravel()
    if len(limit) != 1 or limit[0] % 1 or not 1 <= limit[0] <= LONGEST_EPISODE:
        raise ProbeError(f"In {source}, `time_limit` must be one whole number from 1 to {LONGEST_EPISODE:,}.")
    outcomes = (*shape[:2], -1)
    return TaskTable(
        arrays["observations"],
        arrays["next_states"].astype(int).reshape(outcomes),
        arrays["rewards"].astype(float).reshape(outcomes),
        arrays["terminated"].astype(bool).reshape(outcomes),
        _distributions(arrays["probabilities"].reshape(outcomes), "probabilities", source),
        _distributions(arrays["starts"], "starts", source),
        int(limit[0]),
    )


def _read_table(path: Path) -> TaskTable:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_BYTES:
                raise ProbeError(f"{path} is past the limit of {_MOST_BYTES >> 30} GB for a task's table.")
        with np.load(path) as arrays:
            return checked_table(dict(arrays), str(path))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise ProbeError(f"Cannot read the task's table {path}: {error}") from error


@dataclass(frozen=True)
class TableFile(NamedTask):
    """`digest` is that of the file's bytes."""

    digest: str
    family = "table"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        name, options = split_options(text)
        if not name.lower().endswith(".npz"):
            return None
        if own_arguments(options):
            raise ProbeError(f"A task's table takes no arguments, such as {min(own_arguments(options))}.")
        path = Path(name).expanduser().resolve()
        _read_table(path)
        with path.open("rb") as file:
            return cls(with_options(str(path), options), hashlib.file_digest(file, "sha256").hexdigest()[:16])

    @property
    def identity(self) -> str:
        return with_options(f"table:{self.digest}", split_options(self.env_id)[1])

    def make_env(self) -> gymnasium.Env:
        name, options = split_options(self.env_id)
        return with_array_observations(TableEnv(_read_table(Path(name))), name, options)

    def table_or_reason(self) -> TaskTable | str:
        name, options = split_options(self.env_id)
        return "its frames are stacked" if "frame_stack" in options else _read_table(Path(name))
