"""From a study file to its plan: the agents that it trains, and its experiments on those and on others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from probe.constants import FINE_TUNED, FROZEN, SCRATCH
from probe.encoders.adapter import Adapter
from probe.encoders.formats import LoadOptions, is_model_name
from probe.encoders.labels import Label
from probe.encoders.maze_checkpoint import Spec, spec_identity
from probe.encoders.sources import Source, factory_source, file_sources, named_apart
from probe.errors import ProbeError, unknown
from probe.networks.conventions import parse_overrides
from probe.runs.experiment import MOST_RUNS, Experiment, experiment_of
from probe.runs.learner import Options, trainer_of
from probe.runs.learners.maze_training import training_runs
from probe.runs.learners.maze_transfer import parse_step_sizes
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.plan import Lineage, Plan
from probe.runs.run import Arm, Run
from probe.runs.run_set import RunSet
from probe.runs.study_file import GAMES_KEYS, Children, EncoderTable, Specs, StudyFile, Transfer
from probe.tasks.maze import Maze, load_maze
from probe.tasks.names import check_recorded_id, is_factory, split_options
from probe.tasks.task import Task
from probe.training.selection import Request
from probe.training.spec import one_of
from probe.training.trainer import Recipe
from probe.training.unread_losses import UnreadRequest

MAX_SPECS, MAX_AGENTS = 1000, 10_000
MAX_GAMES, MAX_GAME_RUNS = 200, 20_000
ByLayer = dict[str | None, list[Source]]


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


def _flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `da-o.beta = 1` as a table within the table."""
    nested = {key: value for key, value in settings.items() if isinstance(value, dict)}
    inner = {f"{loss}.{name}": value for loss, values in nested.items() for name, value in values.items()}
    return {key: value for key, value in settings.items() if key not in nested} | inner


def _losses_beside(folder: Path, aux: str) -> str:
    """A user's file is found from the study file's folder."""
    return "+".join(
        str(folder / Path(part.strip()).expanduser()) if ":" in part else part for part in aux.split("+")
    )


def _entries(
    table: Specs, study: StudyFile, maze: Maze, folder: Path, trained: Sequence[Spec] | None
) -> Iterator[Entry]:
    own = table.model_dump(include={"steps", "full", "select"}, exclude_none=True)
    training = study.training.model_copy(update=own)
    settings = _flattened(table.settings)
    axes: list[list[Any]] = [table.activation, table.aux, table.eta, table.head, table.step_size]
    axes += [value if isinstance(value, list) else [value] for value in settings.values()]
    for activation, aux, eta, head, step_size, *values in product(*(axis or [None] for axis in axes)):
        chosen = dict(zip(settings, values, strict=True))
        request = Request(activation, _losses_beside(folder, aux), eta, head, step_size, chosen)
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


def maze_of(study: StudyFile, folder: Path) -> Maze:
    return load_maze(folder / Path(study.maze).expanduser() if study.maze else None)


def entries_of(study: StudyFile, folder: Path, trained: Sequence[Spec] | None = None) -> list[Entry]:
    """With the specs that were `trained`, no user's loss is imported. `folder` is the study file's."""
    maze = maze_of(study, folder)
    return _each_agent_once(
        one for table in study.specs for one in _entries(table, study, maze, folder, trained)
    )


def _beside(folder: Path, name: str) -> str:
    """A file is found from the study file's folder. The whole path still holds in a job on a cluster."""
    return str(folder.absolute() / Path(name).expanduser())


def _sources(table: EncoderTable, folder: Path, runs_code: bool, trust: bool) -> list[Source]:
    if table.model and not runs_code:
        raise ProbeError(f"It names the code {table.model}. If you trust its author, repeat with --trust.")
    options = LoadOptions(parse_overrides(table.assume), trust, table.model and _beside(folder, table.model))
    sources = [] if table.paths else [factory_source(options)]
    for name in table.paths:
        paths = [Path(name if is_model_name(name) else _beside(folder, name))]
        if "*" in name and not paths[0].exists():
            paths = sorted(Path(paths[0].anchor).glob(str(paths[0].relative_to(paths[0].anchor))))
            if not paths:
                raise ProbeError(f"No file matches {name}.")
        sources += [source for path in paths for source in file_sources(path, options)]
    return sources


def encoders_of(study: StudyFile, folder: Path, runs_code: bool, trust: bool) -> ByLayer:
    """Its [[encoders]], by the layer that is asked of them. `folder` is the study file's."""
    listed = [
        (table, source) for table in study.encoders for source in _sources(table, folder, runs_code, trust)
    ]
    named = {source.path: source for source in named_apart([source for _, source in listed]) if source.path}
    found: ByLayer = defaultdict(list)
    for table, source in listed:
        found[table.layer].append(
            replace(named.get(str(source.path), source), options=source.options, spec=table.spec)
        )
    return found


def _matches(label: Label, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in (label.name, label.spec))


def _covers(table: Transfer, label: Label) -> bool:
    return _matches(label, table.only) and not _matches(label, table.skip)


def _check_patterns(table: Transfer, labels: Sequence[Label]) -> None:
    for pattern in [*table.only, *table.skip]:
        if not any(_matches(label, [pattern]) for label in labels):
            raise unknown("name in `only` or `skip`:", pattern, dict.fromkeys(label.spec for label in labels))


def _experiment(table: Transfer, sources: Sequence[Source], layer: str | None, **changes: Any) -> Experiment:
    """A [[transfer]] table's, with `changes` to the keywords of `experiment_of`."""
    step_sizes = parse_step_sizes(table.step_sizes)
    asked = table.model_dump(include={"learner", "goals", "layouts", "baselines", "seeds"})
    asked["options"] = Options(table.steps, table.settings, table.head, step_sizes, table.network)
    asked |= {"adapters": [Adapter(layer, fine_tune=table.fine_tune)], "tests": table.test}
    return experiment_of(sources, **asked | changes)


def learner_experiments(
    study: StudyFile, encoders: ByLayer, folder: Path, runs_code: bool
) -> Iterator[Experiment]:
    """Of the [[transfer]] tables that name a learner or an environment."""

    def found(env: str) -> str:
        check_recorded_id(env, trust=runs_code)
        is_file = is_factory(env) or split_options(env)[0].lower().endswith(".npz")
        return _beside(folder, env) if is_file else env

    for table in (one for one in study.transfer if not one.follows_thesis):
        _check_patterns(table, [source.label("") for sources in encoders.values() for source in sources])
        changes = {"tests": list(map(found, table.test)), "seeds": table.seeds or study.seeds}
        for env, layer in product([found(env) for env in table.env] or [""], encoders):
            if covered := [source for source in encoders[layer] if _covers(table, source.label(""))]:
                yield _experiment(table, covered, layer, env=env, **changes)


def _stand_in(parent: Run) -> Arm:
    """For the agent that a run is yet to train."""
    return trainer_of(parent).trained_arm(parent, None, None)


def maze_plan(
    study: StudyFile, maze: Maze, entries: Sequence[Entry], encoders: ByLayer
) -> tuple[Plan, list[Experiment], dict[str, Any]]:
    """For the tables that follow the thesis: the plan, the experiments on `encoders`, and the settings."""
    tables = [(one, _experiment(one, [], None, maze=maze)) for one in study.transfer if one.follows_thesis]
    agents = [_stand_in(run) for entry in entries for run in entry.runs()]
    baselines: dict[str | None, RunSet] = defaultdict(RunSet)
    over: dict[str, list[Experiment]] = defaultdict(list)  # by the name of an agent
    outside, experiments, count = RunSet(), list[Experiment](), 0
    for table, experiment in tables:
        own = [_experiment(table, sources, layer, maze=maze) for layer, sources in encoders.items()]
        given = [arm for one in own for arm in one.fitted]
        arms = [*agents, *given]
        beside = experiment.baselines_of(arms)
        _check_patterns(table, [arm.label for arm in (*arms, *beside)])
        # Patterns match the name as requested, which selection may later lengthen.
        covered = [arm for arm in agents if _covers(table, arm.label)]
        count += len(covered) * len(experiment.runs(experiment.arms_over(covered[0]))) if covered else 0
        if count > MOST_RUNS:
            raise ProbeError(f"A study can have up to {MOST_RUNS:,} transfer runs.")
        for arm in covered:
            over[arm.label.name].append(experiment)
        outside.update(experiment.runs([arm for arm in given if _covers(table, arm.label)]))
        for arm in (arm for arm in beside if _covers(table, arm.label)):
            baselines[arm.label.activation].update(experiment.runs([arm]))
        experiments += own

    def baselines_after(*activations: str | None) -> RunSet:
        """An activation's baselines follow its first encoder, so that half a study has them."""
        runs = RunSet()
        for activation in (*activations, None):
            runs.update(baselines.pop(activation, ()))
        return runs

    plan = [
        Lineage(
            entry.runs(),
            {run.seed: over[run.name] for run in entry.runs()},
            entry.request if entry.select else None,
            baselines_after(entry.spec.activation),
        )
        for entry in entries
    ]
    outside.update(baselines_after(*list(baselines)))
    specs = [
        spec_identity(one.spec)
        | {"seeds": one.seeds, "steps": one.recipe.steps, "full": one.recipe.full, "select": one.select}
        for one in entries
    ]
    transfers = [table.model_dump(mode="json", exclude_unset=True) for table in study.transfer]
    settings = {"maze": maze.text.split("\n"), "specs": specs, "transfer": transfers}
    return [*plan, *([Lineage(others=outside)] if outside else [])], experiments, settings


def _transplants(table: Children, parent: Run, targets: Sequence[Task]) -> list[Experiment]:
    kinds = [one_of("encoder", encoder, (FROZEN, FINE_TUNED)) for encoder in table.encoder]
    adapters = [Adapter(fine_tune=kind == FINE_TUNED, moved=str(k)) for k in table.layers for kind in kinds]
    seeds = (parent.seed,) if table.seeds == "parent" else table.seeds
    options = Options(parent.steps if table.steps is None else table.steps, in_full=True)
    return [
        Experiment(Rainbow, [one], (), adapters, seeds, options, [SCRATCH] * table.scratch) for one in targets
    ]


def games_plan(study: StudyFile, runs_code: bool) -> tuple[Plan, dict[str, Any]]:
    """The plan, and its resolved settings. Only the parents' weights are kept."""
    from probe.tasks.registry import find_task  # here, as the maze needs no Gymnasium

    def found(names: Sequence[str]) -> dict[str, Task]:
        return {task.id: task for task in (find_task(check_recorded_id(one, runs_code)) for one in names)}

    games = found(study.games)
    if len({*games, *(target for table in study.children for target in table.targets)}) > MAX_GAMES:
        raise ProbeError(f"A study can have up to {MAX_GAMES} games.")
    tables = [(one, found(one.sources) or games, found(one.targets) or games) for one in study.children]
    for source in {source for _, sources, _ in tables for source in sources} - set(games):
        raise unknown("source", source, games)
    options = Options(study.parents.steps, study.settings, network=study.network, in_full=True)
    plan, scratch, count = [], RunSet(), 0
    for game, seed in product(games, study.parents.seeds):
        parent = Rainbow.plan(None, games[game], seed, options)[0]._replace(keeps_agent=True)
        own = [(table, list(targets.values())) for table, sources, targets in tables if game in sources]
        experiments = [one for table, targets in own for one in _transplants(table, parent, targets)]
        count += 1 + sum(len(one.adapters) * len(one.seeds or ()) for one in experiments)
        if max(count, len(games) * len(study.parents.seeds)) > MAX_GAME_RUNS:
            raise ProbeError(f"A study can have up to {MAX_GAME_RUNS:,} Rainbow runs.")
        plan.append(Lineage([parent], {seed: experiments}))
        plan[-1].children(seed, stand_in := _stand_in(parent))  # refuses what could not run
        for one in experiments:
            scratch.update(one.runs(one.baselines_of(one.arms_over(stand_in)[:1])))
    for lineage in plan:
        scratch.records.pop(lineage.parents[0].key.record, None)
    return [*plan, Lineage(others=scratch)], study.model_dump(mode="json", include=GAMES_KEYS)
