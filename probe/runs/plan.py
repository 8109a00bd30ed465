"""A study file, resolved: which agents it trains, and which runs each of them gets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from probe.encoders.formats.own import REPRESENTATION
from probe.encoders.maze_checkpoint import Spec
from probe.encoders.representation import Label
from probe.errors import ProbeError, unknown
from probe.networks.agent import feature_width
from probe.runs.baselines import BASELINES, baseline_for
from probe.runs.study_file import Slurm, Specs, StudyFile, Transfer
from probe.runs.training import Entry
from probe.runs.transfer import Subject, parse_step_sizes
from probe.runs.transfer_jobs import TransferRequest, Wanted
from probe.tasks.goals import select_goals
from probe.tasks.maze import Maze, load_maze
from probe.training.selection import Request
from probe.training.spec import identity, one_of
from probe.training.trainer import Recipe

MAX_SPECS, MAX_AGENTS, MAX_TRANSFER_RUNS = 1000, 10_000, 5_000_000


def subject_for(spec: Spec, seed: int, fingerprint: str | None = None) -> Subject:
    """Before training there are no weights, and a stand-in for their fingerprint matches no result."""
    name = f"{spec.name}-s{seed}"
    label = Label(name, spec.name, fingerprint or f"untrained {name}", spec.activation, spec.aux, seed)
    return Subject(label, REPRESENTATION, feature_width(spec.activation), head=spec.head)


@dataclass(frozen=True)
class Block:
    """One [[transfer]] table."""

    table: Transfer
    request: TransferRequest
    ranks: frozenset[int]
    baselines: tuple[str, ...]

    def covers(self, subject: Subject) -> bool:
        return _matches(subject, self.table.only) and not _matches(subject, self.table.skip)


def _matches(subject: Subject, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, p) for p in patterns for name in (subject.label.name, subject.label.spec))


@dataclass(frozen=True)
class Plan:
    maze: Maze
    entries: tuple[Entry, ...]
    blocks: tuple[Block, ...]
    slurm: Slurm

    def _shards(self, pairs: Iterable[tuple[Block, Subject]]) -> Wanted:
        wanted: Wanted = defaultdict(set)
        for block, subject in pairs:
            for shard in block.request.shards(subject, self.maze):
                wanted[shard] |= block.ranks
        return dict(wanted)

    def wanted_of(self, entry: Entry, subject: Subject) -> Wanted:
        """Patterns match the name as requested, which selection may since have lengthened."""
        requested = subject_for(entry.recipe.spec, subject.label.seed or 0)
        return self._shards((block, subject) for block in self.blocks if block.covers(requested))

    def requested(self) -> list[Subject]:
        return [subject_for(entry.recipe.spec, seed) for entry in self.entries for seed in entry.seeds]

    def baselines_of(self, block: Block) -> list[Subject]:
        each = product(block.baselines, self.requested())
        return list(
            dict.fromkeys(baseline_for(one, kind, one.label.seed or 0, self.maze) for kind, one in each)
        )

    def wanted_baselines(self) -> Wanted:
        return self._shards((b, one) for b in self.blocks for one in self.baselines_of(b) if b.covers(one))

    def settings(self) -> dict[str, Any]:
        specs = [
            identity(e.recipe.spec)
            | {"seeds": e.seeds, "steps": e.recipe.steps, "full": e.recipe.full, "select": e.select}
            for e in self.entries
        ]
        transfer = [block.table.model_dump() for block in self.blocks]
        return {"maze": self.maze.text.split("\n"), "specs": specs, "transfer": transfer}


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


def _entries(table: Specs, study: StudyFile, maze: Maze, folder: Path) -> Iterator[Entry]:
    own = table.model_dump(include={"steps", "full", "select"}, exclude_none=True)
    training = study.training.model_copy(update=own)
    settings = _flattened(table.settings)
    axes: list[list[Any]] = [table.activation, table.aux, table.eta, table.head, table.step_size]
    axes += [value if isinstance(value, list) else [value] for value in settings.values()]
    for activation, aux, eta, head, step_size, *values in product(*(axis or [None] for axis in axes)):
        chosen = dict(zip(settings, values, strict=True))
        request = Request(activation, _beside(folder, aux), eta, head, step_size, chosen)
        recipe = Recipe(request.spec(), maze, training.steps, training.full)
        yield Entry(request, recipe, table.seeds or study.seeds, training.select)


def _each_agent_once(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """A later entry takes over the seeds that it shares with an earlier one of the same spec."""
    kept: list[Entry] = []
    for entry in entries:
        for place, earlier in enumerate(kept):
            if earlier.recipe.spec.name == entry.recipe.spec.name:
                if identity(earlier.recipe.spec) != identity(entry.recipe.spec):
                    raise ProbeError(
                        f"Two different specs are named {entry.recipe.spec.name}. Rename a loss."
                    )
                kept[place] = replace(earlier, seeds=tuple(s for s in earlier.seeds if s not in entry.seeds))
        kept.append(entry)
        if len(kept) > MAX_SPECS or sum(len(one.seeds) for one in kept) > MAX_AGENTS:
            raise ProbeError(f"A study can have up to {MAX_SPECS:,} specs and {MAX_AGENTS:,} agents.")
    return tuple(entry for entry in kept if entry.seeds)


def _block(table: Transfer, maze: Maze) -> Block:
    step_sizes = table.step_sizes if isinstance(table.step_sizes, str | list) else [table.step_sizes]
    request = TransferRequest(
        table.goals, parse_step_sizes(step_sizes), table.steps, table.head, table.fine_tune
    )
    ranks = frozenset(task.rank for task in select_goals(maze, table.goals))
    return Block(
        table, request, ranks, tuple(one_of("baseline", kind, BASELINES) for kind in table.baselines)
    )


def _check_blocks(plan: Plan) -> None:
    runs = 0
    for block in plan.blocks:
        subjects = plan.requested() + plan.baselines_of(block)
        for pattern in [*block.table.only, *block.table.skip]:
            if not any(_matches(subject, [pattern]) for subject in subjects):
                raise unknown(
                    "name in `only` or `skip`:", pattern, dict.fromkeys(s.label.spec for s in subjects)
                )
        for subject in filter(block.covers, subjects):
            runs += len(block.request.shards(subject, plan.maze)) * len(block.ranks)
            if runs > MAX_TRANSFER_RUNS:
                raise ProbeError(f"A study can have up to {MAX_TRANSFER_RUNS:,} transfer runs.")


def maze_plan(study: StudyFile, folder: Path) -> Plan:
    maze = load_maze(folder / Path(study.maze).expanduser() if study.maze else None)
    entries = _each_agent_once(e for table in study.specs for e in _entries(table, study, maze, folder))
    plan = Plan(maze, entries, tuple(_block(table, maze) for table in study.transfer), study.slurm)
    _check_blocks(plan)
    return plan
