"""A study's [[encoders]], which it does not train, and the experiments of its [[transfer]] tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from probe.encoders.adapter import Adapter
from probe.encoders.formats import LoadOptions, is_model_name
from probe.encoders.labels import Label
from probe.encoders.sources import Source, factory_source, file_sources, named_apart
from probe.errors import ProbeError, unknown
from probe.networks.conventions import parse_overrides
from probe.runs.experiment import Experiment, experiment_of
from probe.runs.learner import Options
from probe.runs.learners.maze_transfer import parse_step_sizes
from probe.runs.study_file import EncoderTable, MazeFile, Transfer
from probe.tasks.names import check_recorded_id, is_factory, split_options

ByLayer = dict[str | None, list[Source]]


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


def encoders_of(study: MazeFile, folder: Path, runs_code: bool, trust: bool) -> ByLayer:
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


def covers(table: Transfer, label: Label) -> bool:
    return _matches(label, table.only) and not _matches(label, table.skip)


def _matches(label: Label, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in (label.name, label.spec))


def check_patterns(table: Transfer, labels: Sequence[Label]) -> None:
    for pattern in [*table.only, *table.skip]:
        if not any(_matches(label, [pattern]) for label in labels):
            raise unknown("name in `only` or `skip`:", pattern, dict.fromkeys(label.spec for label in labels))


def table_experiment(
    table: Transfer, sources: Sequence[Source], layer: str | None, **where: Any
) -> Experiment:
    options = Options(
        table.steps, table.settings, table.head, parse_step_sizes(table.step_sizes), table.network
    )
    asked: dict[str, Any] = (
        table.model_dump(include={"learner", "goals", "layouts", "baselines", "seeds"})
        | {"tests": table.test}
        | where
    )
    return experiment_of(
        sources, adapters=[Adapter(layer, fine_tune=table.fine_tune)], options=options, **asked
    )


def learner_experiments(
    study: MazeFile, encoders: ByLayer, folder: Path, runs_code: bool
) -> list[Experiment]:
    """Of the [[transfer]] tables that name a learner or an environment."""

    def found(env: str) -> str:
        check_recorded_id(env, trust=runs_code)
        return (
            _beside(folder, env) if is_factory(env) or split_options(env)[0].lower().endswith(".npz") else env
        )

    experiments = []
    for table in (one for one in study.transfer if not one.follows_thesis):
        check_patterns(table, [source.label("") for sources in encoders.values() for source in sources])
        envs: Sequence[str | None] = [found(env) for env in table.env] or (None,)
        for env in envs:
            for layer, sources in encoders.items():
                if covered := [source for source in sources if covers(table, source.label(""))]:
                    experiments.append(
                        table_experiment(
                            table,
                            covered,
                            layer,
                            env=env,
                            tests=list(map(found, table.test)),
                            seeds=table.seeds or study.seeds,
                        )
                    )
    return experiments
