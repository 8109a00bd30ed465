"""Where the transitions to measure on come from: a file, an environment, or the maze's fixed set."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from probe.data.dataset import Dataset, ReadOptions
from probe.data.formats import dataset_in, open_dataset
from probe.data.stacks import stacked
from probe.data.transitions import Transitions, maze_transitions
from probe.encoders.encoder import Encoder, FeatureTable
from probe.encoders.formats import LoadOptions, recorded_keys
from probe.errors import ProbeError
from probe.store.columns import Column
from probe.tasks.maze import Maze, thesis_maze
from probe.tasks.names import MAZE_ID, with_keys

if TYPE_CHECKING:
    from probe.encoders.playing import Actor

logger = logging.getLogger(__name__)
TRANSITIONS = 1000
STEPS_PER_TRANSITION = 10  # neighbouring steps are nearly alike, so more are collected than measured
_MOST_SPARE_STEPS = 10_000


@dataclass(frozen=True)
class Sampling:
    """Which transitions a user asked for. `policy` is loaded with `policy_options`.

    Their `atari` convention holds for a random policy too. `tests` name other looks of the environment.
    """

    data: Path | Mapping[str, Column] | Transitions | None = None
    env: str | None = None
    maze: Maze | None = None
    count: int = TRANSITIONS
    seed: int = 0
    reading: ReadOptions = field(default_factory=ReadOptions)
    policy: Path | None = None
    epsilon: float = 0.0
    policy_options: LoadOptions = field(default_factory=LoadOptions)
    sample: bool | None = None
    tests: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.data and (self.env or self.maze):
            raise ProbeError("Give --data, or --env or --maze, but not both.")
        if self.policy and not self.env:
            raise ProbeError("--policy needs an environment to act in. Add --env ID.")
        if self.sample is not None and not self.policy:
            raise ProbeError("--sample and --greedy say how a policy acts. Add --policy CKPT.")
        if self.reading.frame_stack and not (self.data or self.env):
            raise ProbeError("--frame-stack goes with --env ID or --data FILE.")
        if self.env == f"probe.gym:{MAZE_ID}":  # its name for gymnasium.make
            object.__setattr__(self, "env", MAZE_ID)

    def actor(self) -> "Actor":
        from probe.encoders.playing import Actor  # here, as the maze needs no Gymnasium

        return Actor(str(self.env), self.policy, self.policy_options, self.epsilon, self.maze, self.sample)


def _drawn(dataset: Dataset, source: str, sampling: Sampling) -> Transitions:
    return stacked(dataset.draw(source, sampling.count, sampling.seed), sampling.reading.frame_stack or 1)


@contextmanager
def sampled(sampling: Sampling) -> Iterator[Transitions | None]:
    """None if nothing was asked for."""
    if isinstance(sampling.data, Transitions):
        yield sampling.data
    elif isinstance(sampling.data, Mapping):
        yield _drawn(dataset_in(sampling.data, sampling.reading), "the given transitions", sampling)
    elif sampling.data:
        with open_dataset(sampling.data, sampling.reading) as dataset:
            yield _drawn(dataset, str(sampling.data), sampling)
    elif sampling.env is None or (sampling.env == MAZE_ID and not sampling.policy):
        yield maze_transitions(sampling.maze or thesis_maze()) if sampling.env or sampling.maze else None
    else:
        from probe.encoders.playing import best_players, collect

        actor = sampling.actor()
        steps = max(sampling.count, min(STEPS_PER_TRANSITION * sampling.count, _MOST_SPARE_STEPS))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "transitions.h5"
            collect(actor, steps, sampling.seed, path)
            frames = f", {frames} frames" if (frames := actor.options.assume.get("atari")) else ""
            source = f"{sampling.env}{frames}, {actor.policy_name} policy, seed {sampling.seed}"
            contest = None if sampling.maze else partial(best_players, sampling.env)
            with open_dataset(path) as dataset:
                yield replace(dataset.draw(source, sampling.count, sampling.seed), contest=contest)


class Sampler(ExitStack):
    """Gives each encoder the transitions that suit it, whatever came before it. Each set is made once."""

    def __init__(self, sampling: Sampling) -> None:
        super().__init__()
        self._sampling = sampling
        self._made: dict[object, Transitions | None] = {}
        self._replayed: dict[object, tuple[Transitions, dict[str, Transitions]]] = {}

    @property
    def is_chosen(self) -> bool:
        """Whether the user named the transitions. If not, an encoder sees its own maze or environment."""
        return bool(self._sampling.data or self._sampling.env or self._sampling.maze)

    @staticmethod
    def _suited(sampling: Sampling, encoder: Encoder) -> tuple[Sampling, object]:
        """With the observations that the encoder takes, and a key that is shared by all that take those."""
        frames, keys = None, recorded_keys(encoder.source.origin, encoder.source.options)
        if keys and sampling.data and not sampling.reading.observation_key:
            sampling = replace(sampling, reading=replace(sampling.reading, observation_key=keys))
        elif sampling.env:
            sampling = replace(sampling, env=with_keys(sampling.env, keys))
            tests = (one if one == "shifts" else with_keys(one, keys) for one in sampling.tests)
            sampling = replace(sampling, tests=tuple(tests))
        if sampling.env not in (None, MAZE_ID) and not sampling.policy:
            from probe.tasks.registry import is_atari  # here, as the maze needs no Gymnasium

            frames = encoder.frames() if is_atari(str(sampling.env)) else None
            sampling = replace(sampling, policy_options=LoadOptions({"atari": frames} if frames else {}))
        return sampling, (sampling.env, frames, sampling.reading)

    def transitions_for(self, encoder: Encoder) -> Transitions | None:
        """None for features whose states are unknown."""
        sampling = self._sampling
        if not self.is_chosen:
            sampling = replace(sampling, env=encoder.home_env())
            if not sampling.env and isinstance(encoder, FeatureTable):
                return maze_transitions(encoder.maze) if encoder.maze else None
            if not sampling.env:
                return maze_transitions(encoder.maze or thesis_maze())
        sampling, kind = self._suited(sampling, encoder)
        if kind not in self._made:
            transitions = self._made[kind] = self.enter_context(sampled(sampling))
            if transitions:
                for doubt in transitions.doubts.values():
                    logger.warning(f"{transitions.source}: {doubt}.")
        return self._made[kind]

    def shifted_for(self, encoder: Encoder) -> tuple[Transitions, dict[str, Transitions]]:
        """Some states of its environment, and the same states in each of the `tests`."""
        from probe.encoders.replaying import replayed  # here, as the maze needs no Gymnasium

        sampling = self._sampling
        if not self.is_chosen:
            sampling = replace(sampling, env=encoder.home_env() or MAZE_ID, maze=encoder.maze)
        if not sampling.env or sampling.maze not in (None, thesis_maze()):
            raise ProbeError(
                "--test needs an environment to change, and no --data or own maze. Give --env ID."
            )
        sampling, kind = self._suited(sampling, encoder)
        if kind not in self._replayed:
            folder = Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            self._replayed[kind] = replayed(
                sampling.actor(), sampling.tests, sampling.count, sampling.seed, folder
            )
        return self._replayed[kind]
