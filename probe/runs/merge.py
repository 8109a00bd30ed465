"""Bringing together results folders that were computed apart."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from probe.errors import ProbeError
from probe.runs.learners.maze_transfer import check_one_maze
from probe.runs.results import SHELVES, Results
from probe.runs.tables import GROUPS, Tables, check_rebuildable, summary_of, write_tables
from probe.store.atomic import prepare_folder, write_bytes
from probe.store.containers import looks_whole, reading
from probe.store.summary import read_summary


def _lacking(source: Results, target: Results) -> Iterator[tuple[Path, bytes]]:
    """The place and content of each file that `target` lacks. Names stand for contents, so none clash."""
    for original in sorted(source.folder.glob("checkpoints/*/[!.]*")):
        copy = target.folder / original.relative_to(source.folder)
        if not looks_whole(copy):
            with reading(original):
                yield copy, original.read_bytes()
    for shelf in SHELVES:
        present = {path.name for path in target.listing(shelf).documents}
        for original, content in source.shelf(shelf).contents():
            if original in source.listing(shelf).documents and original.name not in present:
                yield target.folder / shelf / original.name, content


def merge_folders(folders: Sequence[Path], into: Path) -> int:
    """Copy what `into` lacks, rewrite its tables, and count those files."""
    sources, target = [Results(folder) for folder in folders], Results(into)
    for source in sources:
        if not any(map(source.records, SHELVES)):
            raise ProbeError(
                f"{source.folder} is not a results folder: it has no runs, measurements, trainings or games."
            )
        source.warn_of_damage()
    everyone = [target, *sources]
    check_one_maze(into, (maze for one in everyone for maze in one.mazes))
    check_rebuildable(target)
    prepare_folder(into)
    aside, shown, failed = set[str](), set[str](), dict[str, None]()
    for one in everyone:
        for group in GROUPS:
            summary = summary_of(one, group) if one is target else read_summary(one.folder, group.summary)
            keys = {key for shelf in group.shelves for key in one.records(shelf)}
            aside |= keys.intersection(summary.get("set_aside", ()))
            shown |= keys.difference(summary.get("set_aside", ()))
            failed |= dict.fromkeys(summary.get("failed", ()))
    copied = 0
    for source in sources:
        for path, content in _lacking(source, target.reread()):
            write_bytes(path, content)
            copied += 1
    target.fold_duplicates()
    merged = target.reread()
    said = {
        "unfinished": [],
        "failed": list(failed),
        "set_aside": sorted(aside - shown),
        "runs_set_aside": {},
    }
    write_tables(Tables(merged), in_use=[shelf for shelf in SHELVES if merged.records(shelf)], said=said)
    return copied
