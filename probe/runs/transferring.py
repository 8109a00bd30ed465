"""`probe transfer`: given representations on new goals, with the results kept in a folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from probe.encoders.representation import Representation
from probe.errors import ProbeError
from probe.runs.baselines import BASELINES, baseline_for, baseline_material
from probe.runs.estimate import Workload
from probe.runs.local import worker_count
from probe.runs.measure import measure, measurement_from, measurement_records, save_measurement
from probe.runs.progress import carry_out
from probe.runs.shards import Stored, check_one_maze, fold_duplicates, read_shards, warn_of_damage
from probe.runs.tables import contents_of, run_table, write_tables
from probe.runs.transfer import Material, Subject, subject_of
from probe.runs.transfer_jobs import TransferRequest, Wanted, left_to_run, results_of, transfer_jobs
from probe.runs.work import Pipeline
from probe.stats.scores import relative_to_scratch, scratch_scores
from probe.store.atomic import prepare_folder
from probe.store.run_tables import maze_runs
from probe.tasks.goals import select_goals
from probe.training.engines.choice import COMPILED, check_device
from probe.training.spec import one_of


def transfer_representations(
    representations: Iterable[Representation],
    folder: Path,
    request: TransferRequest,
    baselines: Sequence[str] = (),
    jobs: int | None = None,
    device: str = COMPILED,
) -> pd.DataFrame:
    """Run what `folder` does not hold yet, and return every requested run as in `run_table`."""
    check_device(device)
    kinds = [one_of("baseline", kind, BASELINES) for kind in baselines]
    representations = list(representations)
    materials = dict(map(subject_of, representations))
    stored = read_shards(folder)
    check_one_maze(
        folder, [one.maze for one in materials.values()] + [s.maze for s in stored.shards.values()]
    )
    wanted = _wanted(materials, request, kinds)
    prepare_folder(folder)
    warn_of_damage(stored.damaged)
    asked_for = _measure_once(representations, folder) + [shard.key for shard in wanted]

    def refresh_tables() -> None:
        write_tables(folder, contents_of(folder, asked_for))

    def load(subject: Subject) -> Material:
        return materials.get(subject) or baseline_material(subject, next(iter(wanted)).maze)

    def pipeline() -> Pipeline[None]:
        yield transfer_jobs(folder, left, load, device)

    left, workload = left_to_run(wanted, stored), Workload()
    workload.add_transfers(left, load)
    carry_out([pipeline()], workload, worker_count(jobs, device), device, refresh_tables)
    fold_duplicates(folder)
    refresh_tables()
    return _requested_runs(wanted, read_shards(folder))


def _measure_once(representations: Sequence[Representation], folder: Path) -> list[str]:
    """See that each is measured in its maze, under its present name, and return the measurements' keys."""
    stored = map(measurement_from, measurement_records(folder).read().documents.values())
    known = {(m.label.fingerprint, m.layer, m.data, m.facts["transitions"]): m for m in stored}
    keys = []
    for one in representations:
        found = known.get((one.label.fingerprint, one.layer, one.data, len(one.sample.features)))
        measurement = replace(found, label=one.label) if found else measure(one)
        if not found or found.label != one.label:
            save_measurement(folder, measurement)
        keys.append(measurement.key)
    return keys


def _wanted(materials: dict[Subject, Material], request: TransferRequest, kinds: Sequence[str]) -> Wanted:
    maze = next(iter(materials.values())).maze
    ranks = {task.rank for task in select_goals(maze, request.goals)}
    for subject, material in materials.items():
        if request.fine_tune and material.checkpoint is None:
            raise ProbeError(f"{subject.label.name} cannot be fine-tuned: only probe's own checkpoints can.")
    baselines = [
        baseline_for(subject, kind, seed, maze)
        for kind in kinds
        for subject in materials
        for seed in request.seeds_for(subject)
    ]
    return {shard: ranks for subject in [*materials, *baselines] for shard in request.shards(subject, maze)}


def _requested_runs(wanted: Wanted, stored: Stored) -> pd.DataFrame:
    """Each is set against all of the folder's Scratch runs, whenever they were made."""
    table = run_table(results_of(wanted, stored))
    scratch = [
        (shard, stored.results[key])
        for key, shard in stored.shards.items()
        if shard.subject.kind == "scratch"
    ]
    beside = maze_runs(
        pd.concat([table.assign(kind="representation"), run_table(scratch)], ignore_index=True)
    )
    return table.assign(relative_to_scratch=relative_to_scratch(beside), scratch_auc=scratch_scores(beside))
