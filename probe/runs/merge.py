"""Bringing together results folders that were computed apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from probe.errors import ProbeError
from probe.runs.learners.maze_transfer import check_one_maze
from probe.runs.results import SHELVES, Results
from probe.runs.tables import Tables, check_rebuildable, summary_of, write_tables
from probe.store.atomic import prepare_folder, write_bytes
from probe.store.containers import looks_whole, reading
from probe.store.summary import ANSWERS


def _lacking(source: Results, target: Results) -> Iterator[tuple[Path, bytes]]:
    """The place and content of each file that `target` lacks. Names stand for contents, so none clash."""
    for original in sorted(source.folder.glob("checkpoints/*/[!.]*")):
        copy = target.folder / original.relative_to(source.folder)
        if not looks_whole(copy):
            with reading(original):
                yield copy, original.read_bytes()
    for shelf in SHELVES:
        present = {path.name for path, stored in target.files(shelf).items() if stored}
        for original, content in source.shelf(shelf).contents():
            if source.files(shelf).get(original) and original.name not in present:
                yield target.folder / shelf / original.name, content


def merge_folders(folders: Sequence[Path], into: Path) -> int:
    """Copy what `into` lacks, rewrite its tables, and count those files."""
    sources, target = [Results(folder) for folder in folders], Results(into)
    for source in sources:
        if not (source.records or source.measured):
            raise ProbeError(f"{source.folder} is not a results folder: it has no runs or measurements.")
        source.warn_of_damage()
    everyone = [target, *sources]
    check_one_maze(into, (maze for one in everyone for maze in one.mazes))
    check_rebuildable(target)
    prepare_folder(into)
    aside, shown = set[str](), set[str]()
    hidden, shown_runs = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    said: dict[str, object] = {"unfinished": []}
    summaries = [summary_of(one, repair=one is target) for one in everyone]
    for one, summary in zip(everyone, summaries, strict=True):
        keys, left_out = {*one.records, *one.measured}, set(summary["set_aside"])
        aside, shown = aside | keys & left_out, shown | keys - left_out
        if not summary["settings"]:
            summary["asked_for"] = sorted(keys)
        for key in one.records.keys() - left_out:
            slots = summary["runs_set_aside"].get(key, ())
            hidden[key].update(slots)
            shown_runs[key].update(one.records[key].keys() - slots)
    said["runs_set_aside"] = {key: left for key in hidden if (left := sorted(hidden[key] - shown_runs[key]))}
    for name in ("failed", "asked_for", *ANSWERS):
        items = [item for summary in summaries for item in summary.get(name, ())]
        said[name] = list({repr(item): item for item in items}.values())
    copied = 0
    for source in sources:
        for path, content in _lacking(source, target.reread()):
            write_bytes(path, content)
            copied += 1
    target.fold_duplicates()
    write_tables(Tables(target.reread()), said=said | {"set_aside": sorted(aside - shown)})
    return copied
