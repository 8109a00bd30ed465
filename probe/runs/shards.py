"""Stored transfer results. A shard is one subject under one setting, with a run for each goal."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from probe.encoders.representation import Label
from probe.errors import ProbeError
from probe.runs.transfer import Protocol, Subject
from probe.store.provenance import digest
from probe.store.records import Document, Listing, Records, key_of
from probe.tasks.maze import Maze

# `row`, `col`, `engine`, and either `curve` or `error`. With `retry`, the error was not the run's own.
Result = dict[str, Any]
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shard:
    subject: Subject
    maze: Maze
    protocol: Protocol
    step_size: float
    seed: int

    @cached_property
    def key(self) -> str:
        """Stands for the weights and every setting, and for no name."""
        subject, protocol = self.subject, self.protocol
        settings = [protocol.head, protocol.encoder, protocol.steps, self.step_size, self.seed]
        return digest([subject.label.fingerprint, subject.layer, self.maze.text, *settings])


@dataclass
class Stored:
    """The shards in a folder, and their results by rank."""

    shards: dict[str, Shard] = field(default_factory=dict)
    results: dict[str, dict[int, Result]] = field(default_factory=dict)
    damaged: list[Path] = field(default_factory=list)

    def finished(self, shard: Shard) -> set[int]:
        return {rank for rank, result in self.results.get(shard.key, {}).items() if not result.get("retry")}


def shard_records(folder: Path) -> Records:
    return Records(folder / "runs")


def shard_document(shard: Shard, results: Mapping[int, Result]) -> Document:
    return asdict(shard) | {"maze": shard.maze.text, "runs": dict(sorted(results.items()))}


def _shard_from(document: Document) -> Shard:
    subject = Subject(**document["subject"] | {"label": Label(**document["subject"]["label"])})
    protocol = Protocol(**document["protocol"])
    return Shard(subject, Maze(document["maze"]), protocol, document["step_size"], document["seed"])


def _merge(results: dict[int, Result], more: Iterable[tuple[int, Result]]) -> None:
    """Of two machines' results of one run, the digest picks one: in any order, and by no merit."""
    for rank, result in more:
        if results.setdefault(rank, result) != result:
            results[rank] = min(results[rank], result, key=lambda one: ("retry" in one, digest(one)))


def _gather(listing: Listing) -> Stored:
    stored = Stored(damaged=listing.damaged)
    for path, document in listing.documents.items():
        stored.shards.setdefault(key_of(path), _shard_from(document))
        ranked = ((int(rank), result) for rank, result in document["runs"].items())
        _merge(stored.results.setdefault(key_of(path), {}), ranked)
    return stored


def read_shards(folder: Path, key: str = "") -> Stored:
    return _gather(shard_records(folder).read(key))


def add_results(folder: Path, shard: Shard, new: Mapping[int, Result]) -> None:
    """Write the shard's file anew, with all that its earlier files held, and then remove those."""
    records = shard_records(folder)
    listing = records.read(shard.key)
    results = _gather(listing).results.get(shard.key, {})
    _merge(results, new.items())
    records.write(shard.key, shard_document(shard, results), superseding=listing.paths)


def fold_duplicates(folder: Path) -> None:
    """Workers that finished at the same moment leave a shard in two files."""
    for key in shard_records(folder).repeated_keys():
        if shard := read_shards(folder, key).shards.get(key):
            add_results(folder, shard, {})


def check_one_maze(folder: Path, mazes: Iterable[Maze]) -> None:
    if len(set(mazes)) > 1:
        raise ProbeError(
            f"That would put runs from different mazes in {folder}, where their ranks could not be compared. "
            "Give each maze its own folder with --out."
        )


def warn_of_damage(paths: Iterable[Path]) -> None:
    for path in paths:
        logger.warning(
            "%s is damaged. What it held counts as not done, and is run again when asked for.", path
        )
