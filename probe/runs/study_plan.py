"""From a study file to its plan: which agents it trains, and which runs each of them gets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from probe.constants import FINE_TUNED, FROZEN, SCRATCH
from probe.encoders.adapter import Adapter
from probe.encoders.maze_checkpoint import Spec, spec_identity
from probe.errors import ProbeError, unknown
from probe.runs.experiment import MOST_RUNS, Experiment
from probe.runs.learner import Options, trainer_of
from probe.runs.learners.maze_training import sweep, training_runs
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.plan import Lineage, Plan
from probe.runs.run import Arm, Run
from probe.runs.run_set import RunSet
from probe.runs.study_encoders import ByLayer, check_patterns, covers, table_experiment
from probe.runs.study_file import Children, GamesFile, MazeFile, Specs, Transfer
from probe.tasks.maze import Maze, load_maze
from probe.training.selection import Request
from probe.training.spec import one_of
from probe.training.trainer import Recipe
from probe.training.unread_losses import UnreadRequest

MAX_SPECS, MAX_AGENTS = 1000, 10_000
MAX_GAMES, MAX_GAME_RUNS = 200, 20_000


def _stand_in(parent: Run) -> Arm:
    return trainer_of(parent).trained_arm(parent, None, None)


@dataclass(frozen=True)
class Entry:
    """Some seeds of one requested spec. `recipe` has the published settings, which selection may replace."""

    request: Request
    recipe: Recipe
    seeds: tuple[int, ...]
    select: bool = False

    @property
    def spec(self) -> Spec:
        return self.recipe.spec

    def runs(self) -> Sequence[Run]:
        return training_runs(self.recipe, self.seeds)


class _Block(NamedTuple):
    """One [[transfer]] table, and its experiment for agents that are yet to be named."""

    table: Transfer
    experiment: Experiment


def _runs_over(agent: Arm, experiment: Experiment) -> RunSet:
    adapter = replace(experiment.adapters[0], layer=agent.adapter.layer)
    return experiment.runs([replace(agent, adapter=adapter)])


def _transfers(blocks: Sequence[_Block], requested: Run, agent: Arm) -> RunSet:
    """Patterns match the name as requested, which selection may since have lengthened."""
    runs, label = RunSet(), _stand_in(requested).label
    for table, experiment in blocks:
        runs.update(_runs_over(agent, experiment) if covers(table, label) else ())
    return runs


def _flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `da-o.beta = 1` as a table within the table."""
    nested = {key: value for key, value in settings.items() if isinstance(value, dict)}
    inner = {f"{loss}.{name}": value for loss, values in nested.items() for name, value in values.items()}
    return {key: value for key, value in settings.items() if key not in nested} | inner


def _beside(folder: Path, aux: str) -> str:
    """A user's file is found from the study file's folder."""
    return "+".join(
        str(folder / Path(part.strip()).expanduser()) if ":" in part else part for part in aux.split("+")
    )


def _entries(
    table: Specs, study: MazeFile, maze: Maze, folder: Path, trained: Sequence[Spec] | None
) -> Iterator[Entry]:
    own = table.model_dump(include={"steps", "full", "select"}, exclude_none=True)
    training = study.training.model_copy(update=own)
    settings = _flattened(table.settings)
    axes: list[list[Any]] = [table.activation, table.aux, table.eta, table.head, table.step_size]
    axes += [value if isinstance(value, list) else [value] for value in settings.values()]
    for activation, aux, eta, head, step_size, *values in product(*(axis or [None] for axis in axes)):
        chosen = dict(zip(settings, values, strict=True))
        request = Request(activation, _beside(folder, aux), eta, head, step_size, chosen)
        if trained is not None and ":" in aux:
            request = UnreadRequest(**vars(request), trained=trained)
        recipe = Recipe(request.spec(), maze, training.steps, training.full)
        yield Entry(request, recipe, table.seeds or study.seeds, training.select)


def _each_agent_once(entries: Iterable[Entry]) -> list[Entry]:
    """A later entry takes over the seeds that it shares with an earlier one of the same spec."""
    kept: list[Entry] = []
    for entry in entries:
        for place, earlier in enumerate(kept):
            if earlier.spec.name == entry.spec.name:
                if spec_identity(earlier.spec) != spec_identity(entry.spec):
                    raise ProbeError(f"Two different specs are named {entry.spec.name}. Rename a loss.")
                kept[place] = replace(earlier, seeds=tuple(s for s in earlier.seeds if s not in entry.seeds))
        kept.append(entry)
        if len(kept) > MAX_SPECS or sum(len(one.seeds) for one in kept) > MAX_AGENTS:
            raise ProbeError(f"A study can have up to {MAX_SPECS:,} specs and {MAX_AGENTS:,} agents.")
    return [entry for entry in kept if entry.seeds]


def maze_of(study: MazeFile, folder: Path) -> Maze:
    return load_maze(folder / Path(study.maze).expanduser() if study.maze else None)


def entries_of(study: MazeFile, folder: Path, trained: Sequence[Spec] | None = None) -> list[Entry]:
    """With the specs that were `trained`, no user's loss is imported. `folder` is the study file's."""
    maze = maze_of(study, folder)
    return _each_agent_once(
        one for table in study.specs for one in _entries(table, study, maze, folder, trained)
    )


def maze_plan(
    study: MazeFile, maze: Maze, entries: Sequence[Entry], encoders: ByLayer
) -> tuple[Plan, list[Experiment], dict[str, Any]]:
    """For the tables that follow the thesis: the plan, the experiments on `encoders`, and the settings."""
    tables = [table for table in study.transfer if table.follows_thesis]
    blocks = [_Block(table, table_experiment(table, [], None, maze=maze)) for table in tables]
    agents = [_stand_in(run) for entry in entries for run in entry.runs()]
    baselines: dict[str | None, RunSet] = defaultdict(RunSet)
    outside, experiments, count = RunSet(), list[Experiment](), 0
    for table, experiment in blocks:
        own = [table_experiment(table, sources, layer, maze=maze) for layer, sources in encoders.items()]
        given = [arm for one in own for arm in one.fitted]
        beside = experiment.baselines_of([*agents, *given])
        check_patterns(table, [arm.label for arm in (*agents, *given, *beside)])
        covered = [arm for arm in agents if covers(table, arm.label)]
        count += len(covered) * len(_runs_over(covered[0], experiment)) if covered else 0
        if count > MOST_RUNS:
            raise ProbeError(f"A study can have up to {MOST_RUNS:,} transfer runs.")
        outside.update(experiment.runs([arm for arm in given if covers(table, arm.label)]))
        for arm in (arm for arm in beside if covers(table, arm.label)):
            baselines[arm.label.activation].update(experiment.runs([arm]))
        experiments += own

    def baselines_after(*activations: str | None) -> RunSet:
        """An activation's baselines follow its first encoder, so that half a study has them."""
        runs = RunSet()
        for activation in (*activations, None):
            runs.update(baselines.pop(activation, ()))
        return runs

    plan = []
    for entry in entries:
        choose = partial(sweep, entry.request) if entry.select else None
        plan.append(
            Lineage(entry.runs(), partial(_transfers, blocks), choose, baselines_after(entry.spec.activation))
        )
    outside.update(baselines_after(*list(baselines)))
    specs = [
        spec_identity(one.spec)
        | {"seeds": one.seeds, "steps": one.recipe.steps, "full": one.recipe.full, "select": one.select}
        for one in entries
    ]
    transfers = [table.model_dump(mode="json", exclude_unset=True) for table in study.transfer]
    settings = {"maze": maze.text.split("\n"), "specs": specs, "transfer": transfers}
    return [*plan, *([Lineage(others=outside)] if outside else [])], experiments, settings


def _transplants(experiments: Sequence[Experiment], requested: Run, agent: Arm) -> RunSet:
    runs = RunSet()
    for experiment in experiments:
        runs.update(experiment.runs([replace(agent, adapter=adapter) for adapter in experiment.adapters]))
    return runs


def _children(parent: Run, table: Children, games: list[str]) -> Iterator[Experiment]:
    from probe.tasks.registry import find_task

    sources = [find_task(name).id for name in table.sources] or games
    for source in set(sources) - set(games):
        raise unknown("source", source, games)
    kinds = [one_of("encoder", encoder, (FROZEN, FINE_TUNED)) for encoder in table.encoder]
    adapters = [
        Adapter(fine_tune=kind == FINE_TUNED, moved=str(layers)) for layers in table.layers for kind in kinds
    ]
    seeds = (parent.seed,) if table.seeds == "parent" else table.seeds
    options = Options(parent.steps if table.steps is None else table.steps, in_full=True)
    for target in table.targets or games if parent.task.id in sources else ():
        yield Experiment(
            Rainbow, [find_task(target)], (), adapters, seeds, options, [SCRATCH] * table.scratch
        )


def games_plan(study: GamesFile) -> tuple[Plan, dict[str, Any]]:
    """The plan, and its resolved settings. Only the parents' weights are kept."""
    from probe.tasks.registry import find_task  # here, as the maze needs no Gymnasium

    games = list(dict.fromkeys(find_task(name).id for name in study.games))
    if len({*games, *(target for table in study.children for target in table.targets)}) > MAX_GAMES:
        raise ProbeError(f"A study can have up to {MAX_GAMES} games.")
    options = Options(study.parents.steps, study.settings, network=study.network, in_full=True)
    plan, scratch, count = [], RunSet(), 0
    for env, seed in product(games, study.parents.seeds):
        parent = Rainbow.plan(None, find_task(env), seed, options)[0]._replace(keeps_agent=True)
        experiments = [one for table in study.children for one in _children(parent, table, games)]
        count += 1 + sum(len(one.adapters) * len(one.seeds or ()) for one in experiments)
        if max(count, len(games) * len(study.parents.seeds)) > MAX_GAME_RUNS:
            raise ProbeError(f"A study can have up to {MAX_GAME_RUNS:,} Rainbow runs.")
        _transplants(experiments, parent, stand_in := _stand_in(parent))  # refuses what could not run
        for one in experiments:
            scratch.update(one.runs(one.baselines_of([replace(stand_in, adapter=one.adapters[0])])))
        plan.append(Lineage([parent], partial(_transplants, experiments)))
    for lineage in plan:
        scratch.records.pop(lineage.parents[0].key.record, None)
    return [*plan, Lineage(others=scratch)], study.model_dump(mode="json", exclude={"slurm"})
