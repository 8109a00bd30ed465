"""Where the transitions to measure on come from: a file, an environment, or the maze's fixed set."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from probe.data.dataset import ReadOptions, Transitions, maze_transitions
from probe.data.formats import open_dataset
from probe.encoders.formats import LoadOptions, load_agent
from probe.errors import ProbeError
from probe.tasks.maze import Maze, thesis_maze
from probe.tasks.names import MAZE_ID

TRANSITIONS = 1000
STEPS_PER_TRANSITION = 10  # neighbouring steps are nearly alike, so more are collected than measured
_MOST_SPARE_STEPS = 10_000


@dataclass(frozen=True)
class Sampling:
    """`policy` is loaded with `policy_options`. Their `atari` convention holds for a random policy too."""

    data: Path | None = None
    env: str | None = None
    maze: Maze | None = None
    count: int = TRANSITIONS
    seed: int = 0
    reading: ReadOptions = field(default_factory=ReadOptions)
    policy: Path | None = None
    epsilon: float = 0.0
    policy_options: LoadOptions = field(default_factory=LoadOptions)

    def __post_init__(self) -> None:
        if self.data and (self.env or self.maze):
            raise ProbeError("Give --data, or --env or --maze, but not both.")
        if self.policy and not self.env:
            raise ProbeError("--policy needs an environment to act in. Add --env ID.")
        if self.env == f"probe.gym:{MAZE_ID}":  # its name for gymnasium.make
            object.__setattr__(self, "env", MAZE_ID)

    def suited_to(self, encoders: Sequence[Path], options: LoadOptions) -> "Sampling":
        """The encoders' `options` hold for a policy that is one of them. Atari frames suit the first."""
        if self.policy in encoders:
            return replace(self, policy_options=options)
        frames = options.assume.get("atari")
        if self.env not in (None, MAZE_ID) and encoders and not (frames or self.policy or options.model):
            from probe.tasks.registry import is_atari

            with suppress(ProbeError):  # it is refused when its turn comes
                frames = is_atari(str(self.env)) and load_agent(encoders[0], options).conventions["atari"]
        return replace(self, policy_options=LoadOptions({"atari": frames} if frames else {}, options.trust))


@contextmanager
def sampled(sampling: Sampling) -> Iterator[Transitions | None]:
    """None if nothing was asked for."""
    if sampling.data:
        with open_dataset(sampling.data, sampling.reading) as dataset:
            yield dataset.draw(str(sampling.data), sampling.count, sampling.seed)
    elif sampling.env is None or (sampling.env == MAZE_ID and not sampling.policy):
        yield maze_transitions(sampling.maze or thesis_maze()) if sampling.env or sampling.maze else None
    else:
        from probe.encoders.playing import Actor, collect

        actor = Actor(sampling.env, sampling.policy, sampling.policy_options, sampling.epsilon, sampling.maze)
        steps = max(sampling.count, min(STEPS_PER_TRANSITION * sampling.count, _MOST_SPARE_STEPS))
        with tempfile.TemporaryDirectory() as folder:
            collect(actor, steps, sampling.seed, path := Path(folder) / "transitions.h5")
            frames = f", {frames} frames" if (frames := actor.options.assume.get("atari")) else ""
            source = f"{sampling.env}{frames}, {actor.policy_name} policy, seed {sampling.seed}"
            with sampled(Sampling(path, count=sampling.count, seed=sampling.seed)) as transitions:
                assert transitions is not None
                yield replace(transitions, source=source)
