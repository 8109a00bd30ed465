"""From what a user asks of a light learner to its runs."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from probe.constants import TRANSFER_STEPS
from probe.encoders.encoder import Encoder, open_encoder
from probe.encoders.labels import Label
from probe.encoders.sources import Entrant
from probe.errors import ProbeError
from probe.networks.chain import Chain
from probe.networks.inputs import prepare
from probe.networks.network import Agent, fingerprint_of
from probe.networks.traced import Traced
from probe.runs.learners.heads.learner import (
    ALGORITHMS,
    HEAD_BASELINES,
    RANDOM_POLICY,
    RAW,
    UNTRAINED,
    HeadCut,
    HeadLearner,
)
from probe.runs.learners.heads.opening import example_of
from probe.runs.run import FROZEN, SCRATCH, Run, Treatment
from probe.runs.seeds import parse_seeds
from probe.store.provenance import digest
from probe.tasks.atari import AtariGame
from probe.tasks.goals import Goal, select_goals
from probe.tasks.minigrid import MiniGridTask
from probe.tasks.registry import find_task
from probe.tasks.task import Task
from probe.tracking import each_doubt_once
from probe.training.heads.algorithms import settings_of
from probe.training.heads.networks import untrained, weights_module
from probe.training.run import check_steps
from probe.training.spec import one_of

logger = logging.getLogger(__name__)
MOST_RUNS = 1_000_000
_COSTLY_INPUT = 10_000  # values in an observation, from which an encoder's idle lanes cost much


def tasks_of(env: str, layouts: Any = None, goals: Sequence[str] = ()) -> list[Task]:
    """`layouts` are written as seeds are. A task whose family has tables says why, if it has none."""
    task = find_task(env)
    if isinstance(task, Goal) and layouts is None:
        if goals and task.rank:
            raise ProbeError(f"{task.id} names its goal already. Leave that out, or leave out --goals.")
        return [*select_goals(task.maze, goals)] if goals else [task]
    if not isinstance(task, MiniGridTask):
        if layouts is not None or goals:
            raise ProbeError(f"{task.id} has no layouts or goals. MiniGrid has both, and the maze has goals.")
        homes: Sequence[Task] = [task]
        tasks = list(homes)
    else:
        if (layouts is not None and task.layout is not None) or (goals and task.goal):
            raise ProbeError(f"{task.id} names its layout or its goal already. Give each in one place.")
        numbers = [task.layout] if layouts is None else parse_seeds(layouts)
        rooms = [replace(task, layout=0 if number is None and goals else number) for number in numbers]
        homes = rooms
        tasks = [one for room in rooms for one in room.with_goals(goals)] if goals else list(rooms)
    for home in homes:
        reason = home.why_no_table()
        if reason:
            logger.warning(f"{home.id} runs live, and not from a table, because {reason}.")
    return tasks


def _architecture(agent: Agent, layer: str, base: Task) -> str | None:
    """A digest of what the untrained twin computes up to `layer`. A plain function has no twin."""
    try:
        twin = untrained(agent, 0).network
    except ProbeError:
        return None
    module = twin.up_to(layer) if isinstance(twin, Chain) else weights_module(twin)
    if module is None:
        return digest([agent.fingerprint, layer])
    operations = str(module)
    if isinstance(twin, Traced):
        operations = twin.computation(prepare(example_of(base).observations, agent.conventions)).digest
    return fingerprint_of([operations, layer], module.parameters(), agent.conventions)


def _with_frames(task: Task, frames: str | None) -> Task:
    return replace(task, frames=frames) if frames and isinstance(task, AtariGame) else task


def _fitted(encoder: Encoder, layer: str | None, base: Task) -> tuple[HeadCut, str | None]:
    """The encoder on the observations of `base`, and how it wants Atari's screens prepared."""
    frames = encoder.frames() if isinstance(base, AtariGame) else None
    agent = encoder.agent(example_of(_with_frames(base, frames)))
    if isinstance(base, AtariGame) and agent.conventions["atari"] not in (None, frames or base.frames):
        frames = agent.conventions["atari"]
        agent = encoder.agent(example_of(_with_frames(base, frames)))
    base, name = _with_frames(base, frames), encoder.source.name
    agent.announce(name)
    chosen, *others = agent.select(layer)
    if others:
        raise ProbeError(f"Transfer takes one layer at a time. Name one of: {', '.join([chosen, *others])}.")
    cut = HeadCut(
        encoder.label(agent.fingerprint),
        chosen,
        math.prod(agent.network.shapes[chosen]),
        source=encoder.source,
        default_layer=chosen == agent.network.default_layer,
        weights=agent.fingerprint,
        architecture=_architecture(agent, chosen, base),
    )
    return cut, frames


@dataclass
class Fittings:
    """Each entrant is opened once, and fitted once to each environment."""

    entrants: Sequence[Entrant]
    _found: dict[tuple[int, Task], tuple[HeadCut, str | None]] = field(default_factory=dict)

    @each_doubt_once()
    def on(self, base: Task, places: Sequence[int]) -> list[tuple[HeadCut, str | None]]:
        """Those at `places`, each with its Atari frames. One that repeats another is left out."""
        distinct: dict[tuple[str, str | None], tuple[HeadCut, str | None]] = {}
        for place in places:
            entrant, is_new = self.entrants[place], (place, base) not in self._found
            if is_new:
                cut, frames = _fitted(open_encoder(entrant.source), entrant.layer, base)
                label = cut.label.in_spec(entrant.spec)
                self._found[place, base] = replace(cut, label=label), frames
            cut, frames = self._found[place, base]
            if (cut.label.fingerprint, cut.layer) in distinct and is_new:
                logger.info(f"{entrant.source.name} is the same as an earlier one, and is left out.")
            distinct.setdefault((cut.label.fingerprint, cut.layer), (cut, frames))
        return list(distinct.values())


def _twin(cut: HeadCut, kind: str) -> HeadCut:
    """The baseline with `cut`'s architecture."""
    name = f"{kind}-{str(cut.architecture)[:6]}"
    return replace(cut, label=Label(name, name, digest([kind, cut.architecture])), default_layer=True)


@dataclass(frozen=True)
class HeadRequest:
    """What was asked of one learner. `changes` are the user's settings."""

    algorithm: str
    tasks: Sequence[Task]
    seeds: Sequence[int] = (0,)
    steps: int = TRANSFER_STEPS
    changes: Mapping[str, Any] = field(default_factory=dict)
    baselines: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_steps(self.steps)
        object.__setattr__(self, "algorithm", one_of("learner", self.algorithm, ALGORITHMS))
        object.__setattr__(
            self, "baselines", [one_of("baseline", one, HEAD_BASELINES) for one in self.baselines]
        )

    def _learner(self, task: Task) -> HeadLearner:
        settings = settings_of(self.algorithm, task, self.steps, self.changes)
        return HeadLearner(self.algorithm, tuple(sorted(settings.model_dump().items())))

    def _treatments(self, fitted: Sequence[tuple[HeadCut, str | None]]) -> Iterator[tuple[HeadCut, Any, str]]:
        """Each encoder and then each baseline, with its Atari frames and its kind."""
        for cut, frames in fitted:
            yield cut, frames, FROZEN
        for kind in dict.fromkeys(self.baselines):
            if kind in (RAW, RANDOM_POLICY):
                yield HeadCut(Label(kind, kind, digest([kind]))), None, kind
                continue
            assert kind in (UNTRAINED, SCRATCH)
            twins: dict[tuple[str, str | None], HeadCut] = {}
            for cut, frames in fitted:
                if cut.architecture:
                    twins.setdefault((cut.architecture, frames), _twin(cut, kind))
                else:
                    logger.warning(
                        f"{cut.label.name} has no weights to draw anew, so it has no {kind} baseline."
                    )
            for (_, frames), twin in twins.items():
                yield twin, frames, kind

    def runs(self, fittings: Fittings, places: Sequence[int] | None = None) -> list[Run]:
        """Of the entrants at `places`, or of all. They go task by task, so that a table is listed once."""
        places = range(len(fittings.entrants)) if places is None else places
        if len(self.tasks) * len(self.seeds) * (len(places) + len(self.baselines)) > MOST_RUNS:
            raise ProbeError(f"That is more than the limit of {MOST_RUNS:,} runs.")
        learners = {task.base: self._learner(task) for task in self.tasks}
        treatments = {base: list(self._treatments(fittings.on(base, places))) for base in learners}
        for base, learner in learners.items():
            self._advise_on_lanes(base, learner)
        return [
            Run(cut, _with_frames(task, frames), Treatment(kind), learners[task.base], self.steps, seed)
            for task in self.tasks
            for cut, frames, kind in treatments[task.base]
            for seed in self.seeds
        ]

    def _advise_on_lanes(self, base: Task, learner: HeadLearner) -> None:
        lanes = dict(learner.settings).get("lanes", 1)
        if 3 * len(self.seeds) < lanes and math.prod(example_of(base).shape) >= _COSTLY_INPUT:
            logger.info(
                f"The encoder always runs on {lanes} observations at once, one for each of up to {lanes} "
                "seeds. For so few seeds, --set lanes=1 is quicker."
            )
