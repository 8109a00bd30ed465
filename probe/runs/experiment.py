"""An experiment: encoders × adapters × tasks × seeds, with a learner and its baselines.

Flags, keywords and study files each build one, and it alone makes their runs.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from probe.constants import BASELINES
from probe.encoders.adapter import Adapter
from probe.encoders.encoder import Representation, open_encoder
from probe.encoders.sources import Source
from probe.errors import ProbeError, flag_of, unknown
from probe.runs.learner import Learner, Options
from probe.runs.learners import LEARNERS
from probe.runs.learners.cloning import Cloning
from probe.runs.learners.maze_transfer import MazeTransfer, shared_maze
from probe.runs.run import Arm
from probe.runs.run_set import OnTasks, RunSet
from probe.store.text import listed
from probe.tasks.goals import select_goals
from probe.tasks.maze import Maze
from probe.tasks.names import MAZE_ID
from probe.tasks.task import Task
from probe.tracking import each_doubt_once, quietly
from probe.training.run import check_steps
from probe.training.spec import one_of

logger = logging.getLogger(__name__)
USUAL = "usual"  # among the baselines, stands for the learner's usual ones
MOST_RUNS = 5_000_000
_WITHOUT_FLAGS = {"moved": "A transplant", "change": "A change of the features"}


@dataclass(frozen=True)
class Experiment:
    """The runs that were asked for in one environment. It is picklable.

    Attributes:
        seeds: Of the runs. With None, the learner chooses one for each arm.
        tests: The tasks on which each head is played once it has learned, by the names that the user gave.
        env: What the user called its environment.
    """

    learner: type[Learner]
    tasks: Sequence[Task]
    encoders: Sequence[Source] = ()
    adapters: Sequence[Adapter] = (Adapter(),)
    seeds: Sequence[int] | None = None
    options: Options = field(default_factory=Options)
    baselines: Sequence[str] = ()
    tests: Mapping[str, Task] = field(default_factory=dict)
    env: str = MAZE_ID

    def __post_init__(self) -> None:
        if self.options.steps is not None:
            check_steps(self.options.steps, self.learner.most_steps)
        named = [name.strip().lower() for name in self.baselines]
        named = [one for name in named for one in (self.learner.usual_baselines if name == USUAL else [name])]
        object.__setattr__(self, "baselines", list(dict.fromkeys(named)))
        self._refuse_unsupported()

    def _refuse_unsupported(self) -> None:
        """A choice that the learner would ignore is a mistake."""
        given = [item for one in (self.options, *self.adapters) for item in vars(one).items()]
        asked = [name for name, value in given if value and name not in ("steps", "layer", "in_full")]
        asked += ["test"] if self.tests else []
        for name in self.baselines:
            if name not in BASELINES:
                raise unknown("baseline", name, BASELINES)
        for name in [*asked, *self.baselines]:
            able = [one.name for one in LEARNERS.values() if name in (*one.takes, *one.baselines)]
            if name not in (*self.learner.takes, *self.learner.baselines):
                option = _WITHOUT_FLAGS.get(name, flag_of(name))
                what = f"The baseline {name}" if name in BASELINES else option
                raise ProbeError(
                    f"{what} does not go with the learner {self.learner.name}. "
                    f"Leave it out, or use --learner {listed(able, last='or')}."
                )

    @cached_property
    def fitted(self) -> dict[Arm, Representation | None]:
        """The arm of each encoder and adapter, with anything that is measured beside its runs."""
        found: dict[object, tuple[Arm, Representation | None]] = {}
        with each_doubt_once():
            for source in self.encoders:
                encoder, before = open_encoder(source), len(found)
                arms = [self.learner.fit(encoder, self.adapters[0], self.tasks[0])]
                with quietly():  # what is doubtful about it has been said
                    arms += [
                        self.learner.fit(encoder, adapter, self.tasks[0]) for adapter in self.adapters[1:]
                    ]
                for arm, measured in (item for some in arms for item in some.items()):
                    found.setdefault((arm.label.fingerprint, arm.adapter), (arm, measured))
                if any(arms) and len(found) == before:
                    logger.info(f"{source.name} is the same as an earlier one, and is left out.")
        if self.encoders and not found:
            raise ProbeError("None of these encoders can see the maze. Name their environment with --env ID.")
        return dict(found.values())

    def arms_over(self, agent: Arm) -> list[Arm]:
        """An agent that a study trains, at its own layer behind each of the adapters."""
        return [replace(agent, adapter=replace(one, layer=agent.adapter.layer)) for one in self.adapters]

    def baselines_of(self, arms: Iterable[Arm]) -> list[Arm]:
        found: dict[Arm, None] = {}
        for kind in self.baselines:
            for arm in (arms := list(arms)):
                if baseline := self.learner.baseline(kind, arm):
                    found[baseline] = None
                else:
                    logger.warning(
                        f"{arm.label.name} has no weights to draw anew, so it has no {kind} baseline."
                    )
        return list(found)

    @cached_property
    def arms(self) -> list[Arm]:
        """The encoders', and then the baselines."""
        return [*self.fitted, *self.baselines_of(self.fitted)]

    @cached_property
    def _tasks_by_slot(self) -> dict[str, Task]:
        return {str(task.distance): task for task in self.tasks}

    def runs(self, arms: Sequence[Arm] | None = None) -> RunSet:
        """Of `arms`, or of all its own. They go task by task, so that a task's table is listed once."""
        arms, runs, shares = self.arms if arms is None else arms, RunSet(), self.learner.slots_are_tasks
        if len(self.tasks) * len(self.seeds or [0]) * len(arms) > MOST_RUNS:
            raise ProbeError(f"That is more than the limit of {MOST_RUNS:,} runs.")
        for task in self.tasks[:1] if shares else self.tasks:
            for arm in arms:
                seeds = self.seeds or [self.learner.usual_seed(arm)]
                planned = [run for seed in seeds for run in self.learner.plan(arm, task, seed, self.options)]
                if tests := tuple(self.tests.values()):
                    planned = [run._replace(tests=tests) for run in planned]
                for run in planned if shares else ():
                    runs.add_record(run.key.record, OnTasks(run, self._tasks_by_slot))
                runs.update(() if shares else planned)
        return runs

    def on(self, task: Task, seed: int) -> "Experiment":
        """One trial of it, for arms that are fitted already."""
        return replace(self, tasks=[task], seeds=[seed])


def _usual_learner(task: Task) -> str:
    from gymnasium.spaces import Box  # here, as the maze needs no Gymnasium

    with closing(task.make_env()) as env:
        return "sac" if isinstance(env.action_space, Box) else "dqn"


def experiment_of(
    encoders: Sequence[Source],
    env: str | None = None,
    *,
    learner: str | None = None,
    goals: Sequence[str] = (),
    layouts: Any = None,
    maze: Maze | None = None,
    baselines: Sequence[str] = (),
    tests: Sequence[str] = (),
    **fields: Any,
) -> Experiment:
    """From a user's words. Without an `env` or a `learner`, it is the thesis's protocol in the maze."""
    learner = learner and one_of("learner", learner, tuple(LEARNERS))
    if learner == MazeTransfer.name or not (env or learner):
        if env or tests or layouts is not None:
            flag = "--env" if env else "--test" if tests else "--layouts"
            raise ProbeError(f"{flag} does not go with the thesis's protocol in the maze. Use --learner dqn.")
        tasks: Sequence[Task] = select_goals(maze or shared_maze(encoders), goals or ["all"])
        return Experiment(MazeTransfer, tasks, encoders, baselines=baselines, **fields)
    if learner == Cloning.name and not env:
        if tests or goals or maze or layouts is not None:
            raise ProbeError("Without --env, a clone plays nowhere, so it has no tests, goals or layouts.")
        recorded = Cloning.task_without_env(fields.get("options", Options()))
        return Experiment(Cloning, [recorded], encoders, baselines=baselines, env=recorded.id, **fields)
    from probe.tasks.held_out import log_trained_layouts, tests_of
    from probe.tasks.variants import tasks_of  # here, as the maze needs no Gymnasium

    if maze:
        raise ProbeError("--maze goes with the thesis's protocol. Leave out --env and --learner.")
    tasks = tasks_of(env or MAZE_ID, layouts, goals or ([] if env else ["all"]))
    chosen = LEARNERS[learner or _usual_learner(tasks[0])]
    fields |= {"baselines": [*baselines, *chosen.needed_baselines], "tests": tests_of(tests, tasks[0])}
    log_trained_layouts(fields["tests"], tasks)
    return Experiment(chosen, tasks, encoders, env=env or MAZE_ID, **fields)
