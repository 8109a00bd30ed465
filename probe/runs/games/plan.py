"""A study of games, resolved: its parents, and the children and Scratch runs of each."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

from probe.errors import ProbeError, unknown
from probe.runs.rainbow.execution import description
from probe.runs.rainbow.parent import Parent
from probe.runs.rainbow.run import GameRun, child_run, scratch_run
from probe.runs.study_file import Children, GamesFile
from probe.tasks.registry import find_task
from probe.training.spec import one_of

MAX_GAMES, MAX_RUNS = 200, 20_000
_ENCODERS = ("frozen", "fine-tuned")


@dataclass(frozen=True)
class Family:
    """The children's `parent` is a stand-in for the trained one, with a fingerprint that matches nothing."""

    parent: GameRun
    children: tuple[GameRun, ...]

    def born_of(self, parent: Parent) -> list[GameRun]:
        return [replace(child, parent=parent) for child in self.children]


@dataclass(frozen=True)
class GamePlan:
    families: tuple[Family, ...]
    baselines: tuple[GameRun, ...]
    file: GamesFile

    def settings(self) -> Mapping[str, Any]:
        return self.file.model_dump(mode="json", exclude={"slurm"})


def _children(parent: GameRun, table: Children, games: list[str]) -> Iterator[GameRun]:
    facts = {
        "fingerprint": f"untrained {parent.key}",
        "hidden_layers": parent.architecture(None).hidden_layers,
    }
    stand_in = Parent.from_record(description(parent) | facts, None)
    sources, targets = (
        [find_task(name).id for name in names] or games for names in (table.sources, table.targets)
    )
    for source in set(sources) - set(games):
        raise unknown("source", source, games)
    steps = parent.steps if table.steps is None else table.steps
    for env, layers, encoder, seed in product(targets, table.layers, table.encoder, table.seeds):
        if parent.env in sources:
            yield child_run(
                stand_in, env, layers, one_of("encoder", encoder, _ENCODERS) == "frozen", seed, steps
            )


def _distinct(runs: Iterable[GameRun], room: int) -> tuple[GameRun, ...]:
    some = list(islice(runs, room + 1))
    if len(some) > room:
        raise ProbeError(f"A study can have up to {MAX_RUNS:,} Rainbow runs.")
    return tuple({run.key: run for run in some}.values())


def games_plan(file: GamesFile) -> GamePlan:
    games = list(dict.fromkeys(find_task(name).id for name in file.games))
    if len({*games, *(target for table in file.children for target in table.targets)}) > MAX_GAMES:
        raise ProbeError(f"A study can have up to {MAX_GAMES} games.")
    each = product(games, file.parents.seeds)
    parents = _distinct(
        (scratch_run(env, seed, file.parents.steps, file.network, file.settings) for env, seed in each),
        MAX_RUNS,
    )
    families, baselines, room = [], list[GameRun](), MAX_RUNS - len(parents)
    for parent in parents:
        children: list[GameRun] = []
        for table in file.children:
            children += (runs := _distinct(_children(parent, table, games), room))
            baselines += [run.baseline() for run in runs if table.scratch]
            room -= len(runs)
        families.append(Family(parent, _distinct(children, MAX_RUNS)))
    keys = {parent.key for parent in parents}
    return GamePlan(
        tuple(families), _distinct((run for run in baselines if run.key not in keys), MAX_RUNS), file
    )
