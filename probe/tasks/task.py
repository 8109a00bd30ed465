"""What every family of tasks offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

if TYPE_CHECKING:
    import gymnasium

LONGEST_EPISODE = 30_000  # for environments with no time limit of their own


@dataclass(frozen=True)
class TaskTable:
    """A finite task in full, with S states, A actions, and up to K outcomes of an action.

    Attributes:
        observations: (S, ...), what the agent sees in each state. States may look alike.
        next_states: (S, A, K), where each outcome leads.
        rewards: (S, A, K), what it pays.
        terminated: (S, A, K), whether it ends the episode.
        probabilities: (S, A, K), its chance. They sum to 1 over K.
        starts: (S,), the probability that an episode starts in each state.
        time_limit: The number of steps after which an episode is cut.
        reward_decay: The reward of an episode's t-th step is multiplied by 1 − reward_decay · t / time_limit.
    """

    observations: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    probabilities: np.ndarray
    starts: np.ndarray
    time_limit: int
    reward_decay: float = 0.0

    def arrays(self) -> dict[str, np.ndarray]:
        """Those with a row for each state, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def highest_return(self) -> float:
        """A bound: the best reward that goes on, at every step, and then the best that ends the episode."""
        rewards = np.where(self.probabilities > 0, self.rewards, 0).clip(min=0)
        going_on, last = (rewards.max(where=self.terminated == ends, initial=0) for ends in (False, True))
        return float((self.time_limit - 1) * going_on + max(going_on, last))


class Task(ABC):
    """One thing to learn. A task is a hashable and picklable value, and holds no running environment.

    Attributes:
        family: The name that the tasks of one class share, such as `maze` or `atari`.
    """

    family: ClassVar[str]

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The task that `text` names, or None if it is of another family. It reads what `id` gives."""
        return None

    @property
    @abstractmethod
    def id(self) -> str:
        """The name that users give to `--env`, with every option of the environment."""

    @property
    def identity(self) -> str:
        """What makes two tasks the same. It is the ID, unless that names a file, which can change."""
        return self.id

    @property
    def base(self) -> "Task":
        """The environment that it is a variant of: itself without a layout, a goal or a mode."""
        return self

    @property
    def distance(self) -> int | None:
        """How unlike the source task it is, as a rank from 0; None if that is unknown."""
        return None

    @abstractmethod
    def make_env(self) -> "gymnasium.Env":
        """A new environment whose observations and actions are each one array. The caller closes it."""

    def table_or_reason(self) -> TaskTable | str | None:
        """The whole task, or the reason that it cannot be listed, or None if its family never can."""
        return None

    def table(self) -> TaskTable | None:
        """The whole task, if it is finite and known."""
        found = self.table_or_reason()
        return found if isinstance(found, TaskTable) else None


@dataclass(frozen=True)
class NamedTask(Task):
    """A task that keeps its ID as it is."""

    env_id: str

    @property
    def id(self) -> str:
        return self.env_id


@dataclass(frozen=True)
class DerivedTask(Task):
    """`task`, with the same spaces and of the same family, but changed in one way."""

    task: Task

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.task.family

    @property
    def frames(self) -> str | None:
        """How an Atari game's screens are prepared."""
        return getattr(self.task, "frames", None)
