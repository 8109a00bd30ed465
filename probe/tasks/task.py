"""What every family of tasks offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

if TYPE_CHECKING:
    import gymnasium


@dataclass(frozen=True)
class TaskTable:
    """A finite task in full, with S states and A actions.

    Attributes:
        observations: (S, ...), what the agent sees in each state.
        next_states: (S, A), where each action leads.
        rewards: (S, A), what each action pays.
        terminated: (S, A), whether the action ends the episode.
        starts: (S,), the probability that an episode starts in each state.
        time_limit: The number of steps after which an episode is cut.
    """

    observations: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    starts: np.ndarray
    time_limit: int


class Task(ABC):
    """One thing to learn. A task is a hashable and picklable value, and holds no running environment.

    Attributes:
        family: The name that the tasks of one class share, such as `maze` or `atari`.
    """

    family: ClassVar[str]

    @classmethod
    @abstractmethod
    def parse(cls, text: str) -> Self | None:
        """The task that `text` names, or None if it is of another family. It reads what `id` gives."""

    @property
    @abstractmethod
    def id(self) -> str:
        """The name that users give to `--env`."""

    @property
    def distance(self) -> int | None:
        """How unlike the source task it is, as a rank from 0; None if that is unknown."""
        return None

    @abstractmethod
    def make_env(self) -> "gymnasium.Env":
        """A new environment whose observations and actions are each one array. The caller closes it."""

    def table(self) -> TaskTable | None:
        """The whole task, if it is finite and known."""
        return None
