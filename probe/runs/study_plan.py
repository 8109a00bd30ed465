"""From a study file to its plan: which agents it trains, and which runs each of them gets."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from probe.encoders.labels import Label
from probe.encoders.maze_checkpoint import Spec, spec_identity
from probe.errors import ProbeError, unknown
from probe.runs.learners.maze_training import sweep, training_runs
from probe.runs.learners.maze_transfer import GoalRuns, baseline_cut, parse_step_sizes
from probe.runs.learners.rainbow.setup import Parent
from probe.runs.plan import Lineage, Plan
from probe.runs.results import trainer_of
from probe.runs.run import BASELINES, FINE_TUNED, FROZEN, Cut, Run
from probe.runs.run_set import RunSet
from probe.runs.study_file import LEARNER_KEYS, Children, GamesFile, MazeFile, Specs, Transfer
from probe.tasks.goals import select_goals
from probe.tasks.maze import Maze, load_maze
from probe.training.selection import Request
from probe.training.spec import one_of
from probe.training.trainer import Recipe
from probe.training.unread_losses import UnreadRequest

logger = logging.getLogger(__name__)
MAX_SPECS, MAX_AGENTS, MAX_TRANSFER_RUNS = 1000, 10_000, 5_000_000
MAX_GAMES, MAX_GAME_RUNS = 200, 20_000


def _stand_in(parent: Run) -> Cut:
    return trainer_of(parent).cut(parent, None, None)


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


@dataclass(frozen=True)
class _Block:
    """One [[transfer]] table."""

    table: Transfer
    asked: GoalRuns

    def covers(self, label: Label) -> bool:
        return _matches(label, self.table.only) and not _matches(label, self.table.skip)


def _matches(label: Label, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in (label.name, label.spec))


def _runs_over(cut: Cut, label: Label, blocks: Sequence[_Block]) -> RunSet:
    runs = RunSet()
    for block in blocks:
        if block.covers(label):
            runs.update(block.asked.over(cut))
    return runs


def _transfers(blocks: Sequence[_Block], requested: Run, agent: Cut) -> RunSet:
    """Patterns match the name as requested, which selection may since have lengthened."""
    return _runs_over(agent, _stand_in(requested).label, blocks)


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


def _baselines(block: _Block, agents: Sequence[Cut], maze: Maze) -> list[tuple[Cut, str]]:
    kinds = [one_of("baseline", kind, BASELINES) for kind in block.table.baselines]
    unlike = {(one.label.activation, one.head, one.label.seed or 0): one for one in agents}
    cuts = {
        (baseline_cut(one, kind, seed, maze), kind): None
        for kind in kinds
        for (_, _, seed), one in unlike.items()
    }
    return list(cuts)


def _check_blocks(blocks: Sequence[_Block], agents: Sequence[Cut], maze: Maze) -> None:
    runs = 0
    for block in blocks:
        cuts = [*((agent, None) for agent in agents), *_baselines(block, agents, maze)]
        for pattern in [*block.table.only, *block.table.skip]:
            if not any(_matches(cut.label, [pattern]) for cut, _ in cuts):
                specs = dict.fromkeys(cut.label.spec for cut, _ in cuts)
                raise unknown("name in `only` or `skip`:", pattern, specs)
        for cut, baseline in cuts:
            if block.covers(cut.label):
                learners = block.asked.learners(cut, block.asked.treatment(baseline))
                runs += len(learners) * len(block.asked.goals)
            if runs > MAX_TRANSFER_RUNS:
                raise ProbeError(f"A study can have up to {MAX_TRANSFER_RUNS:,} transfer runs.")


def maze_of(study: MazeFile, folder: Path) -> Maze:
    return load_maze(folder / Path(study.maze).expanduser() if study.maze else None)


def entries_of(study: MazeFile, folder: Path, trained: Sequence[Spec] | None = None) -> list[Entry]:
    """With the specs that were `trained`, no user's loss is imported. `folder` is the study file's."""
    maze = maze_of(study, folder)
    return _each_agent_once(
        one for table in study.specs for one in _entries(table, study, maze, folder, trained)
    )


def maze_plan(
    study: MazeFile, maze: Maze, entries: Sequence[Entry], outside: Sequence[Cut] = ()
) -> tuple[Plan, dict[str, Any]]:
    """The plan of the tables that name no learner, and its resolved settings. `outside` need no training."""
    blocks = []
    for table in (one for one in study.transfer if not one.learner):
        goals, step_sizes = select_goals(maze, table.goals), parse_step_sizes(table.step_sizes)
        blocks.append(_Block(table, GoalRuns(goals, step_sizes, table.steps, table.head, table.fine_tune)))
    agents = [_stand_in(run) for entry in entries for run in entry.runs()] + list(outside)
    _check_blocks(blocks, agents, maze)

    baselines: dict[str | None, RunSet] = defaultdict(RunSet)
    for block in blocks:
        for cut, kind in _baselines(block, agents, maze):
            if block.covers(cut.label):
                baselines[cut.label.activation].update(block.asked.over(cut, kind))

    def with_baselines(runs: RunSet, activation: str) -> RunSet:
        """An activation's baselines follow its first encoder, so that half a study has them."""
        runs.update(baselines.pop(activation, ()))
        runs.update(baselines.pop(None, ()))
        return runs

    plan = []
    for entry in entries:
        choose = partial(sweep, entry.request) if entry.select else None
        others = with_baselines(RunSet(), entry.spec.activation)
        plan.append(Lineage(entry.runs(), partial(_transfers, blocks), choose, others))
    for cut in outside:
        runs = _runs_over(cut, cut.label, blocks)
        plan.append(Lineage(others=with_baselines(runs, cut.label.activation or "relu")))
    specs = [
        spec_identity(one.spec)
        | {"seeds": one.seeds, "steps": one.recipe.steps, "full": one.recipe.full, "select": one.select}
        for one in entries
    ]
    transfers = [block.table.model_dump(exclude=LEARNER_KEYS) for block in blocks]
    return plan, {"maze": maze.text.split("\n"), "specs": specs, "transfer": transfers}


def _transplants(children: Sequence[Run], requested: Run, agent: Cut) -> list[Run]:
    return [child._replace(encoder=agent) for child in children]


def _planned_children(parent: Run, table: Children, games: list[str]) -> Iterator[Run]:
    from probe.runs.learners.rainbow.planning import child_run
    from probe.tasks.registry import find_task

    sources, targets = (
        [find_task(name).id for name in names] or games for names in (table.sources, table.targets)
    )
    for source in set(sources) - set(games):
        raise unknown("source", source, games)
    if parent.task.id in sources:
        stand_in, steps = _stand_in(parent), parent.steps if table.steps is None else table.steps
        assert isinstance(stand_in, Parent)
        seeds = (parent.seed,) if table.seeds == "parent" else table.seeds
        for env, layers, encoder, seed in product(targets, table.layers, table.encoder, seeds):
            frozen = one_of("encoder", encoder, (FROZEN, FINE_TUNED)) == FROZEN
            yield child_run(stand_in, env, layers, frozen, seed, steps)


def _distinct(runs: Iterable[Run], room: int) -> list[Run]:
    some = list(islice(runs, room + 1))
    if len(some) > room:
        raise ProbeError(f"A study can have up to {MAX_GAME_RUNS:,} Rainbow runs.")
    return list({run.key: run for run in some}.values())


def games_plan(study: GamesFile) -> tuple[Plan, dict[str, Any]]:
    """The plan, and its resolved settings. Only the parents' weights are kept."""
    from probe.runs.learners.rainbow.planning import baseline_of, scratch_run  # the maze needs no Gymnasium
    from probe.tasks.registry import find_task

    games = list(dict.fromkeys(find_task(name).id for name in study.games))
    if len({*games, *(target for table in study.children for target in table.targets)}) > MAX_GAMES:
        raise ProbeError(f"A study can have up to {MAX_GAMES} games.")
    asked = (
        scratch_run(env, seed, study.parents.steps, study.network, study.settings)._replace(keeps_agent=True)
        for env, seed in product(games, study.parents.seeds)
    )
    parents = _distinct(asked, MAX_GAME_RUNS)
    plan, baselines, room = [], list[Run](), MAX_GAME_RUNS - len(parents)
    for parent in parents:
        children = []
        for table in study.children:
            runs = _distinct(_planned_children(parent, table, games), room)
            children += runs
            baselines += map(baseline_of, runs if table.scratch else ())
            room -= len(runs)
        plan.append(Lineage([parent], partial(_transplants, _distinct(children, MAX_GAME_RUNS))))
    keys = {parent.key for parent in parents}
    plan.append(Lineage(others=_distinct((run for run in baselines if run.key not in keys), MAX_GAME_RUNS)))
    return plan, study.model_dump(mode="json", exclude={"slurm"})
