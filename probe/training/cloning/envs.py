"""The environments of cloning: where a demonstrator plays, where its clone does, and a stand-in for both."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import cycle
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from probe.data.collecting import Step, save_transitions
from probe.data.dataset import ReadOptions
from probe.data.stacks import stacked
from probe.encoders.playing import Actor, acting, action_count, policy_of, walk
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.networks.example import Example
from probe.store.provenance import digest
from probe.tasks.task import DerivedTask, Task
from probe.tracking import meter
from probe.training.cloning.demonstrations import USUAL_EPISODES, Recording, are_enough
from probe.training.heads.inputs import survey

_SAMPLED = 2048  # frames, that encoders and changes of their features are fitted to
_scratch = cache(tempfile.TemporaryDirectory)  # it is removed when the process ends


def _parts(env: gymnasium.Env, keys: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Those parts of the latest dict observation."""
    parts = env.get_wrapper_attr("parts") if env.has_wrapper_attr("parts") else {}
    for key in set(keys) - set(parts):
        raise ProbeError(f"The environment's observations have no part {key!r} to send to the head.")
    return {key: np.array(parts[key]) for key in keys}


def _retraced(steps: Iterator[Step], task: Task, keys: tuple[str, ...]) -> Iterator[Step]:
    """The same steps as they look in `task`, each with those parts of its observation as its `info`."""
    parts: dict[str, np.ndarray] = {}

    def same_action(_observation: np.ndarray) -> Any:
        parts.update(_parts(env, keys))
        return step.action

    with closing(task.make_env()) as env:
        again = walk(env, same_action, 0, 0)
        for step in steps:
            seen = next(again)._replace(info=dict(parts))
            if (seen.reward, seen.terminated) != (step.reward, step.terminated):
                raise ProbeError(
                    f"The clone sees other observations than the policy, whose episodes do not repeat in "
                    f"{task.id}. Record them as the clone sees them, and give those as --data."
                )
            yield seen


def played(policy: Source, task: Task, wanted: int | None, keys: tuple[str, ...]) -> Recording:
    """Whole episodes of the agent in `policy`, in a temporary file."""
    assert isinstance(policy.origin, Path)
    actor, path = Actor(task.id, policy.origin, policy.options), Path(_scratch().name, f"{uuid4().hex}.h5")

    def whole_episodes(steps: Iterator[Step]) -> Iterator[Step]:
        episodes = 0
        with meter(wanted or USUAL_EPISODES, "Playing the demonstrations") as advance:
            for count, step in enumerate(steps, 1):
                yield step
                if step.terminated or step.truncated:
                    advance()
                    if are_enough(episodes := episodes + 1, count, wanted):
                        return

    with acting(actor) as (env, agent):
        assert agent
        agent.warn(policy.name)
        steps = walk(env, policy_of(actor, agent, env, 0), 0, 0)
        if keys or env.observation_space != survey(task).observation_space:
            steps = _retraced(steps, task, keys)
        save_transitions(path, whole_episodes(steps), {"action_count": action_count(env)})
    return Recording(f"the episodes of {policy.name}", path, ReadOptions())


@dataclass(frozen=True)
class Joined(DerivedTask):
    """`task`, with its last observations as rows. Each is flat, and is followed by the parts in `keys`."""

    keys: tuple[str, ...]
    count: int

    @property
    def id(self) -> str:
        return self.task.id

    def make_env(self) -> gymnasium.Env:
        env = self.task.make_env()

        def joined(observation: Any) -> np.ndarray:
            parts = observation, *_parts(env, self.keys).values()
            return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

        space = spaces.Box(-np.inf, np.inf, joined(env.reset(seed=0)[0]).shape)
        return FrameStackObservation(TransformObservation(env, joined, space), self.count)

    def direct_width(self) -> int:
        with closing(self.task.make_env()) as env:
            env.reset(seed=0)
            return sum(part.size for part in _parts(env, self.keys).values())


class _Replay(gymnasium.Env):
    """Shows some frames in turn, whatever the actions."""

    def __init__(self, example: Example) -> None:
        frames, count, width = example.observations, example.action_count, example.action_width
        self._frames = cycle(frames)
        self.observation_space = spaces.Box(frames.min(axis=0), frames.max(axis=0), dtype=frames.dtype.type)
        self.action_space = (
            spaces.Box(-1, 1, (width,))
            if width
            else spaces.Discrete(count)
            if count
            else spaces.MultiBinary(1)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        return next(self._frames), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return next(self._frames), 0.0, False, False, {}


@lru_cache(maxsize=1)
def _sample(recording: Recording) -> Example:
    with recording.dataset() as dataset:
        drawn = stacked(dataset.draw(recording.name, _SAMPLED), recording.reading.frame_stack or 1)
        return replace(drawn.example, observations=drawn.read(drawn.rows))


@dataclass(frozen=True)
class Recorded(Task):
    """Demonstrations in the place of an environment. Encoders are fitted to it, and nothing plays it."""

    name: str
    contents: str
    recording: Recording = field(compare=False)
    family = "recorded"

    @classmethod
    def of(cls, recording: Recording) -> Self:
        return cls(recording.name, digest("frames", {"": _sample(recording).observations}), recording)

    @property
    def id(self) -> str:
        return self.name

    @property
    def identity(self) -> str:
        return self.contents

    def make_env(self) -> gymnasium.Env:
        return _Replay(_sample(self.recording))
