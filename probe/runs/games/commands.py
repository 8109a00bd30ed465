"""The Rainbow runs of `probe train`, `probe transplant` and `probe transfer --env`."""

from collections.abc import Sequence
from pathlib import Path

from probe.encoders.rainbow_checkpoint import RainbowCheckpoint, read_rainbow
from probe.errors import ProbeError
from probe.runs.games.jobs import GameJob, GameWorkload
from probe.runs.local import worker_count
from probe.runs.progress import carry_out
from probe.runs.rainbow.execution import save_agent
from probe.runs.rainbow.results import by_key, checkpoint_path, game_records, keep_record, write_all_games
from probe.runs.rainbow.run import TRANSPLANT, GameRun
from probe.runs.shards import warn_of_damage
from probe.store.atomic import prepare_folder
from probe.store.records import Document
from probe.training.engines.choice import check_device


def _carry_out(jobs: Sequence[GameJob], folder: Path, workers: int | None, device: str) -> None:
    check_device(device)
    at_once = min(worker_count(workers, device), len(jobs))
    for run in {job.run.spec: job.run for job in jobs}.values():
        run.check(run.load_parent(), at_once)
    prepare_folder(folder)
    workload = GameWorkload()
    workload.add(jobs, GameRun.load_parent)
    carry_out([(batch for batch in [jobs])], workload, at_once, device)


def _finished(path: Path, run: GameRun) -> RainbowCheckpoint | None:
    """The identical run, if one of its files is there. Anything else under its name is an error."""
    found = None
    for file in filter(Path.exists, [path.with_suffix(".h5"), path]):
        if not (found := read_rainbow(file)) or found.record["key"] != run.key:
            cause = (
                "is of a run with other steps or settings" if found else "is not a Rainbow agent of probe's"
            )
            raise ProbeError(f"{file} exists and {cause}. Nothing is overwritten: move it, or use --out.")
    return found


def train_into(folder: Path, runs: Sequence[GameRun], workers: int | None, device: str) -> list[Document]:
    """Each run's record, with its `checkpoint`: `folder/NAME.pt`."""
    paths, jobs = [folder / f"{run.name}.pt" for run in runs], []
    for run, path, found in [
        (run, path, _finished(path, run)) for run, path in zip(runs, paths, strict=True)
    ]:
        if found:
            save_agent(found, run, path)  # a kill may have come between its two files
        else:
            jobs.append(GameJob(run, folder, device, keeps_agent=True, named=path))
    _carry_out(jobs, folder, workers, device)
    failures = by_key(game_records(folder).read())
    return [
        found.record | {"checkpoint": str(path)} if (found := _finished(path, run)) else failures[run.key]
        for run, path in zip(runs, paths, strict=True)
    ]


def _is_left(folder: Path, run: GameRun, record: Document | None) -> bool:
    if not record or record["error"]:
        return not record or record["retry"]
    files = [checkpoint_path(folder, record).with_suffix(s) for s in (".pt", ".h5") if run.kind == TRANSPLANT]
    return not all(map(Path.exists, files))


def run_into(folder: Path, runs: Sequence[GameRun], workers: int | None, device: str) -> list[Document]:
    """Each run's record. A parent of ours brings its own, which is its game's baseline. Children are kept."""
    warn_of_damage((listing := game_records(folder).read()).damaged)
    stored, runs = by_key(listing), list({run.key: run for run in runs}.values())
    paths = {run.parent.path for run in runs if run.parent and run.parent.env and run.parent.path}
    inherited = {found.record["key"]: found.record for found in map(read_rainbow, paths) if found}
    left = [run for run in runs if _is_left(folder, run, (inherited | stored).get(run.key))]
    _carry_out(
        [GameJob(run, folder, device, run.kind == TRANSPLANT) for run in left], folder, workers, device
    )
    for key in inherited.keys() - stored.keys():
        keep_record(folder, inherited[key])
    write_all_games(folder)
    stored = by_key(game_records(folder).read())
    records = [stored[run.key] for run in runs]
    return [
        record | {"checkpoint": str(checkpoint_path(folder, record))}
        if record["kind"] == TRANSPLANT and not record["error"]
        else record
        for record in records
    ]
