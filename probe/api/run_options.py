"""The keywords that `compare`, `explain` and `transfer` share, and the experiment that they describe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from probe.api import arguments
from probe.api.arguments import Array, Encoders, File, Names, Seeds, refuse_unused, whole
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.runs.experiment import Experiment, experiment_of
from probe.runs.learner import Options
from probe.seeds import parse_seeds
from probe.store.text import escaped
from probe.training.engines.choice import COMPILED

_MOST_COUNTS = 20


def _counts(demos: Seeds) -> tuple[int, ...]:
    try:
        counts = parse_seeds(demos)
    except ProbeError:
        counts = (0,)
    if counts[0] < 2 or len(counts) > _MOST_COUNTS:
        raise ProbeError(
            f"Cannot use --demos {demos}. Give up to {_MOST_COUNTS} numbers from 2, as in 5,25,100."
        )
    return counts


@dataclass(kw_only=True)
class RunOptions:
    """What to run, on which tasks, and where. Each field is the option of that name."""

    steps: int | None = None
    goals: Names = ()
    layouts: Seeds | None = None
    test: object = None
    learner: str | None = None
    settings: Mapping[str, object] | None = None
    maze: File | None = None
    data: File | Mapping[str, Array] | None = None
    policy: File | None = None
    demos: Seeds | None = None
    episode_cap: int | None = None
    observation_key: str | None = None
    frame_stack: int | None = None
    assume: Mapping[str, object] | None = None
    model: Names | None = None
    pattern: str | None = None
    trust: bool = False
    jobs: int | None = 1
    device: str = COMPILED
    out: File | None = None

    def __post_init__(self) -> None:
        self.steps, self.jobs = whole("steps", self.steps, 1), whole("jobs", self.jobs, 1)
        self._reading = arguments.read_options(self.episode_cap, self.observation_key, self.frame_stack)

    def sources(self, encoders: Encoders) -> list[Source]:
        return arguments.sources_of(encoders, self.assume, self.trust, self.model, self.pattern)

    def experiment(
        self, sources: Sequence[Source], env: object, own: Mapping[str, Any] = {}, **fields: Any
    ) -> Experiment:
        """With a command's `own` fields of `Options`, and its further `fields` of `Experiment`."""
        name, reading = arguments.env_id(env), self._reading
        if self.data is None:
            refuse_unused("goes with --data", episode_cap=reading.episode_cap)
            refuse_unused("goes with --env or --data", **({} if name else vars(reading)))
        return experiment_of(
            sources,
            name and arguments.observed(name, reading),
            learner=self.learner,
            goals=arguments.listed(self.goals),
            layouts=self.layouts,
            tests=[arguments.observed(one, reading) for one in arguments.env_ids(self.test)],
            maze=arguments.maze_in(self.maze),
            options=Options(self.steps, self.settings or {}, **own, **self._demonstrations),
            **fields,
        )

    @cached_property
    def _demonstrations(self) -> dict[str, Any]:
        """The fields of `Options` for `--learner clone`."""
        found: dict[str, Any] = {"demos": () if self.demos is None else _counts(self.demos)}
        if self.policy:
            path = Path(self.policy)
            found["policy"] = Source(escaped(path.name), path, arguments.load_options(None, self.trust))
        if self.data is None:
            return found
        from probe.training.cloning.demonstrations import Recording  # here, as the maze needs no Gymnasium

        if isinstance(self.data, Mapping):
            data = Recording("the given data", arguments.as_columns(self.data), self._reading)
        else:
            data = Recording(escaped(str(self.data)), Path(self.data), self._reading)
        return found | {"data": data}
