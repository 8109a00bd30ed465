"""Bringing together results folders that were computed apart."""

from collections.abc import Sequence
from pathlib import Path

from probe.errors import ProbeError
from probe.runs.ledger import ledger_records
from probe.runs.measure import measurement_records
from probe.runs.rainbow.results import game_records, write_all_games
from probe.runs.shards import check_one_maze, fold_duplicates, read_shards, shard_records
from probe.runs.tables import contents_of, write_tables
from probe.store.atomic import prepare_folder, write_bytes
from probe.store.containers import reading
from probe.store.summary import write_summary

_MAZE_RECORDS = (shard_records, measurement_records, ledger_records)
_RECORDS = (*_MAZE_RECORDS, game_records)


def merge_folders(sources: Sequence[Path], target: Path) -> int:
    """Copy what `target` lacks, and count those files. Names stand for contents, so none clash."""
    wanted = []
    for source in sources:
        listings = [records(source).read() for records in _RECORDS]
        if not source.is_dir() or not any(records(source).folder.is_dir() for records in _RECORDS):
            raise ProbeError(
                f"{source} is not a results folder: it has no runs, measurements, trainings or games."
            )
        files = sorted(source.glob("checkpoints/*/[!.]*")) + [
            p for listing in listings for p in listing.documents
        ]
        wanted += [(path, target / path.relative_to(source)) for path in files]
    check_one_maze(
        target, (s.maze for folder in [*sources, target] for s in read_shards(folder).shards.values())
    )
    prepare_folder(target)
    each = [contents_of(folder) for folder in [target, *sources]]
    copied = 0
    for original, copy in wanted:
        with reading(original):
            content = original.read_bytes()
        is_whole = copy.exists() and (copy.suffix != ".json" or copy.read_bytes() == content)
        if not is_whole:
            write_bytes(copy, content)
            copied += 1
    if game_records(target).folder.is_dir():
        write_all_games(target)
        if not any(records(target).folder.is_dir() for records in _MAZE_RECORDS):
            return copied
    fold_duplicates(target)
    in_use = {m.key for one in each for m in one.measurements} | {s.key for one in each for s, _ in one.runs}
    aside = {key for one in each for key in one.set_aside} - in_use
    failed = dict.fromkeys(sentence for one in each for sentence in one.failed)
    write_summary(target, {"settings": each[0].settings, "failed": list(failed), "set_aside": sorted(aside)})
    write_tables(target, contents_of(target))
    return copied
