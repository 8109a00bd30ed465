"""A study's [[encoders]], which it does not train, and its [[transfer]] tables that name a learner."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from probe.encoders.encoder import Representation, on_maze, open_encoder
from probe.encoders.formats import LoadOptions, is_model_name
from probe.encoders.sources import Entrant, factory_source, file_sources, named_apart
from probe.errors import ProbeError, unknown
from probe.networks.conventions import parse_overrides
from probe.runs.learners.maze_transfer import cut_of
from probe.runs.plan import Lineage
from probe.runs.run import Cut
from probe.runs.study_file import EncoderTable, MazeFile, Transfer
from probe.tasks.maze import Maze
from probe.tasks.names import MAZE_ID, check_recorded_id, is_factory, split_options


def _beside(folder: Path, name: str) -> str:
    """A file is found from the study file's folder. The whole path still holds in a job on a cluster."""
    return str(folder.absolute() / Path(name).expanduser())


def _entrants(table: EncoderTable, folder: Path, runs_code: bool, trust: bool) -> list[Entrant]:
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
    return [Entrant(source, table.layer, table.spec) for source in sources]


def entrants_of(study: MazeFile, folder: Path, runs_code: bool, trust: bool) -> list[Entrant]:
    """`folder` is the study file's. One file may be listed several times, as with several layers."""
    entrants = [one for table in study.encoders for one in _entrants(table, folder, runs_code, trust)]
    names = {
        source.path: source.name for source in named_apart([one.source for one in entrants]) if source.path
    }
    named = []
    for one in entrants:
        source = replace(
            one.source, name=names.get(str(one.source.path), one.source.name), stem=one.source.name
        )
        named.append(replace(one, source=source))
    return named


def in_maze(entrants: Sequence[Entrant], maze: Maze) -> dict[Cut, Representation]:
    """For the [[transfer]] tables that name no learner."""
    found = {}
    for entrant in entrants:
        encoder = open_encoder(entrant.source)
        one = on_maze(encoder, maze, entrant.layer)
        if one.agent:
            one.agent.warn(entrant.source.name)
        one = replace(one, label=one.label.in_spec(entrant.spec))
        found[cut_of(encoder, one)] = one
    return found


def _covered(table: Transfer, entrants: Sequence[Entrant]) -> list[int]:
    def matching(patterns: Sequence[str]) -> set[int]:
        places = set()
        for pattern in patterns:
            names = [(one.source.name, one.spec or one.source.name) for one in entrants]
            found = {i for i, both in enumerate(names) if any(fnmatchcase(name, pattern) for name in both)}
            if not found:
                raise unknown("name in `only` or `skip`:", pattern, dict.fromkeys(spec for _, spec in names))
            places |= found
        return places

    return sorted(matching(table.only) - matching(table.skip))


def learner_lineages(
    study: MazeFile, entrants: Sequence[Entrant], folder: Path, runs_code: bool
) -> list[Lineage]:
    """One for each [[transfer]] table that names a learner."""
    tables = [table for table in study.transfer if table.learner]
    if not tables:
        return []
    from probe.runs.learners.heads.planning import (  # the maze needs no Gymnasium
        Fittings,
        HeadRequest,
        tasks_of,
    )

    fittings, lineages = Fittings(entrants), []
    for table in tables:
        tasks = []
        for env in table.env or [MAZE_ID]:
            check_recorded_id(env, trust=runs_code)
            if is_factory(env) or split_options(env)[0].lower().endswith(".npz"):
                env = _beside(folder, env)
            goals = table.goals if "goals" in table.model_fields_set or not table.env else []
            tasks += tasks_of(env, table.layouts, goals)
        seeds = table.seeds or study.seeds
        request = HeadRequest(str(table.learner), tasks, seeds, table.steps, table.settings, table.baselines)
        lineages.append(Lineage(others=request.runs(fittings, _covered(table, entrants)), whole_records=True))
    return lineages
