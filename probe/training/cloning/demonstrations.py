"""The episodes to imitate, read from a user's data and checked against the environment."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from gymnasium import spaces

from probe.data.dataset import Dataset, ReadOptions
from probe.data.formats import dataset_in, open_dataset
from probe.data.stacks import stacked
from probe.data.transitions import ACTIONS, REWARDS, Transitions
from probe.errors import ProbeError
from probe.networks.example import Example
from probe.store.columns import Column, starts_of, take
from probe.store.provenance import digest
from probe.tasks.names import split_options
from probe.tasks.task import Task
from probe.training.cloning.actions import without_one_hot
from probe.training.heads.inputs import survey

logger = logging.getLogger(__name__)
USUAL_EPISODES, _USUAL_STEPS, _FEWEST_USUAL = 100, 50_000, 5
_ROWS_AT_ONCE = 16


def are_enough(episodes: int, steps: int, wanted: int | None) -> bool:
    """Whether so many demonstrations are those `wanted`, or else the usual amount."""
    if wanted:
        return episodes >= wanted
    return episodes >= USUAL_EPISODES or (steps >= _USUAL_STEPS and episodes >= _FEWEST_USUAL)


@dataclass(frozen=True, eq=False)
class Recording:
    """Where some episodes lie, in a file or in arrays. Any process can open it."""

    name: str
    data: Path | Mapping[str, Column]
    reading: ReadOptions

    @contextmanager
    def dataset(self) -> Iterator[Dataset]:
        data, reading = self.data, self.reading
        with (
            open_dataset(data, reading)
            if isinstance(data, Path)
            else nullcontext(dataset_in(data, reading)) as found
        ):
            yield found

    @contextmanager
    def first_steps(self, count: int) -> Iterator[Transitions]:
        with self.dataset() as dataset:
            steps = dataset.at(self.name, np.arange(min(count, dataset.size)))
            yield stacked(steps, self.reading.frame_stack or 1)

    def read_with(self, **changes: object) -> Self:
        return replace(self, reading=replace(self.reading, **changes))  # type: ignore[arg-type]

    def as_seen_in(self, task: Task) -> Self:
        """With the part of a dict observation that `task` has, and with its stack of frames."""
        options = split_options(task.id)[1]
        found = self.read_with(observation_key=self.reading.observation_key or options.get("observation_key"))
        with found.dataset() as dataset:
            fits = dataset.observations.shape[1:] == survey(task).observations.shape[1:]
            if dataset.env and split_options(dataset.env)[0] != split_options(task.id)[0]:
                logger.warning(f"{self.name} was recorded in {dataset.env}, and not in {task.id}.")
        return found.read_with(frame_stack=None if fits else options.get("frame_stack"))


@dataclass(frozen=True)
class Demonstrations:
    """The first episodes of a recording, with N steps in all. Their F distinct frames stay on disk.

    Attributes:
        rows: (F,), where each distinct frame is among the recording's observations.
        frames: (N,), each step's frame, as a place in `rows`.
        lengths: The steps of each episode.
        direct: (N, k), the values that pass the encoder by.
        example: A few of the frames.
        mean_return: The demonstrator's, if rewards were recorded.
    """

    identity: str
    frames_identity: str
    recording: Recording
    rows: np.ndarray
    frames: np.ndarray
    lengths: np.ndarray
    actions: np.ndarray
    direct: np.ndarray
    example: Example
    mean_return: float | None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Demonstrations) and other.identity == self.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def starts(self) -> np.ndarray:
        return starts_of(self.lengths)

    def batches(self) -> Iterator[np.ndarray]:
        """The distinct frames, in order."""
        with self.recording.first_steps(len(self.frames)) as steps:
            for rows in in_batches(self.rows):
                yield steps.read(rows)


def in_batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))


def _first_episodes(dataset: Dataset, name: str, wanted: int | None) -> np.ndarray:
    if ACTIONS not in dataset.labels:
        raise ProbeError(f"{name} holds no actions, so there is nothing to imitate. Add an array `actions`.")
    episodes = np.flatnonzero(dataset.steps)
    if len(episodes) < 2:
        seen, (_, steps, *_) = dataset.observations.shape, (*dataset.labels[ACTIONS].shape, 0)
        has_axis = len(seen) > 2 and steps > 1 and seen[1] - steps in (0, 1)
        flatten = (
            f" But if its arrays are (episodes, steps, ...), as their shapes suggest, save each x as "
            f"x[:, :{steps}].reshape(-1, *x.shape[2:]), and add --episode-cap {steps}."
        )
        raise ProbeError(
            f"{name} does not hold two episodes, and cloning holds out whole ones. "
            "Add an array `episodes` with each row's episode, or give their length with --episode-cap N."
            + (flatten if has_axis else "")
        )
    if len(episodes) < (wanted or 0):
        raise ProbeError(f"{name} holds {len(episodes):,} episodes, and --demos asks for {wanted:,}.")
    totals = enumerate(dataset.steps[episodes].cumsum(), 1)
    return episodes[: next((count for count, steps in totals if are_enough(count, steps, wanted)), None)]


def _mean_return(dataset: Dataset, episodes: np.ndarray, steps: Transitions) -> float | None:
    if REWARDS not in steps.columns:
        return None
    total = steps.columns[REWARDS]().sum(dtype=float)
    if REWARDS in dataset.per_observation and dataset.successor == dataset.stride:
        # An episode's last row is no transition, as it lacks a successor, but it has a reward.
        cut = episodes if dataset.unfinished is None else episodes[~dataset.unfinished[episodes]]
        if len(last := (dataset.starts + dataset.stride * dataset.steps)[cut]):
            total += take(dataset.labels[REWARDS], last).sum(dtype=float)
    return float(total) / len(episodes) if np.isfinite(total) else None


def _direct(recording: Recording, steps: Transitions, key: str) -> np.ndarray:
    """An array that was recorded with each step, or another part of the dict observation."""
    for name in {key, f"infos/{key}"} & steps.columns.keys() - {ACTIONS, REWARDS}:
        return steps.columns[name]()
    with recording.read_with(observation_key=key, frame_stack=None).first_steps(len(steps.rows)) as other:
        found = other.read(other.rows[:_ROWS_AT_ONCE])
        with recording.read_with(frame_stack=None).first_steps(len(found)) as own:
            if np.array_equal(found, own.read(own.rows)):
                raise ProbeError(f"{recording.name} holds no {key!r} beside what the encoder sees.")
        return other.read(other.rows)


def read_demonstrations(recording: Recording, wanted: int | None, keys: tuple[str, ...]) -> Demonstrations:
    """`keys` name what goes straight to the head."""
    with recording.dataset() as dataset:
        episodes = _first_episodes(dataset, recording.name, wanted)
        lengths = dataset.steps[episodes]
        mean_return = _mean_return(dataset, episodes, dataset.at(recording.name, np.arange(lengths.sum())))
    with recording.first_steps(int(lengths.sum())) as steps:
        for doubt in steps.doubts.values():
            logger.warning(f"{recording.name}: {doubt}.")
        actions, parts = steps.columns[ACTIONS](), [_direct(recording, steps, key) for key in keys]
        if any(one.dtype.kind not in "biuf" or not np.isfinite(one).all() for one in (actions, *parts)):
            raise ProbeError(
                f"The {' or '.join([ACTIONS, *keys])} of {recording.name} are not all finite numbers."
            )
        direct = np.hstack([np.empty((len(actions), 0)), *(one.reshape(len(one), -1) for one in parts)])
        digests = [one for rows in in_batches(steps.rows) for one in steps.digests(rows, steps.read(rows))]
        places = {one: place for place, one in enumerate(dict.fromkeys(digests))}
        frames, example = np.array([places[one] for one in digests]), Example(steps.example.observations)
        rows = steps.rows[np.unique(frames, return_index=True)[1]]
    seen = digest([example.shape, example.observations.dtype.str, b"".join(places).hex()])
    identity = digest(seen, {"frames": frames, "lengths": lengths, ACTIONS: actions, "direct": direct})
    return Demonstrations(
        identity, seen, recording, rows, frames, lengths, actions, direct, example, mean_return
    )


def _are_actions_of(actions: np.ndarray, space: spaces.Space) -> bool:
    if actions[0].size != np.prod(space.shape or ()):
        return False
    actions = actions.reshape(-1, *space.shape or ())
    if isinstance(space, spaces.Box):  # some record an action before it is clipped
        return bool(np.isclose(actions, actions.clip(space.low, space.high), atol=1e-6).mean() > 0.5)
    counts = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
    return bool(((actions % 1 == 0) & (actions >= 0) & (actions < counts)).all())


def check_fit(demonstrations: Demonstrations, task: Task) -> None:
    """Refuse demonstrations whose observations or actions cannot be the task's."""
    name, own, actions = demonstrations.recording.name, demonstrations.example, demonstrations.actions
    theirs, space = Example(survey(task).observations), survey(task).action_space
    if own.shape != theirs.shape:
        raise ProbeError(
            f"The observations of {name} have shape {own.shape}, but those of {task.id} have {theirs.shape}. "
            "Use the environment that they were recorded in."
        )
    if own.white and theirs.white and own.white != theirs.white:
        raise ProbeError(
            f"The pixels of {name} run to {own.white}, but those of {task.id} run to {theirs.white}. "
            "Record them as the environment gives them."
        )
    if not _are_actions_of(without_one_hot(actions, space), space):
        raise ProbeError(
            f"The actions of {name} have shape {actions.shape[1:]} and run from {actions.min():g} to "
            f"{actions.max():g}, but {task.id} takes {space}. Use the environment that they were recorded in."
        )
