"""`probe train`: agents saved under their names in one folder, where nothing is ever overwritten."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from probe.encoders.export import SUFFIXES, save_agent
from probe.encoders.maze_checkpoint import Checkpoint, read_checkpoint
from probe.errors import ProbeError
from probe.runs.estimate import Workload
from probe.runs.ledger import Ledger, enter
from probe.runs.local import worker_count
from probe.runs.progress import carry_out
from probe.runs.training import Entry, selecting, training_jobs
from probe.runs.work import Pipeline
from probe.store.atomic import prepare_folder
from probe.store.spreadsheet import write_csv
from probe.training.engines.choice import check_device
from probe.training.spec import identity
from probe.training.trainer import Outcome, Recipe


def _paths(folder: Path, recipe: Recipe, seed: int) -> list[Path]:
    return [folder / f"{recipe.spec.name}-s{seed}{suffix}" for suffix in SUFFIXES]


def _settings(recipe: Recipe, seed: int) -> dict[str, object]:
    return identity(recipe.spec) | {
        "seed": seed,
        "maze": recipe.maze,
        "steps": recipe.steps,
        "full": recipe.full,
    }


def _finished(folder: Path, recipe: Recipe, seed: int) -> Checkpoint | None:
    """The identical run, if one of its files is there. Anything else under its name is an error."""
    found, wanted = None, _settings(recipe, seed)
    for path in filter(Path.exists, _paths(folder, recipe, seed)):
        cause = "is not a probe checkpoint"
        if found := read_checkpoint(path):
            had = _settings(
                Recipe(found.spec, found.maze, found.training.steps, found.training.full), found.seed
            )
            if had == wanted:
                continue
            cause = f"differs from this run in: {', '.join(key for key in wanted if wanted[key] != had[key])}"
        raise ProbeError(f"{path} exists and {cause}. Nothing is overwritten: move it, or use --out.")
    return found


def _keep(folder: Path, recipe: Recipe, outcome: Outcome) -> None:
    if outcome.checkpoint is None:
        enter(folder, "representation", recipe, outcome)
        return
    for path in _paths(folder, recipe, outcome.seed):
        if not path.exists():
            save_agent(outcome.checkpoint, path)


def _outcome(folder: Path, ledger: Ledger, recipe: Recipe, seed: int) -> Outcome | None:
    if checkpoint := _finished(folder, recipe, seed):
        return Outcome(seed, checkpoint)
    failures = (Outcome(seed, None, e["error"], e["retry"]) for e in ledger.entries(recipe, seed).values())
    return next((failure for failure in failures if failure.error), None)


def _select(entry: Entry, folder: Path, workers: int, device: str) -> Recipe:
    workload = Workload()
    for recipe, seeds in entry.waiting_trials(Ledger(folder)):
        workload.add_training(recipe, len(seeds))
    carry_out([selecting(entry, folder, device)], workload, workers, device)
    ledger, record = Ledger(folder), folder / f"{entry.recipe.spec.name}.selection.csv"
    for recipe, seeds in entry.waiting_trials(ledger):
        for failure in ledger.entries(recipe, seeds[0], "trial").values():
            raise ProbeError(f"{recipe.spec.name} failed: {failure['error']}")
    selection = entry.selection(ledger)
    write_csv(record, pd.DataFrame(selection.rows))
    if selection.chosen is None:
        raise ProbeError(f"No setting solved the task on every seed; see {record}. Allow more --steps.")
    return replace(entry.recipe, spec=selection.chosen)


def train_into(folder: Path, entry: Entry, jobs: int | None, device: str) -> tuple[Recipe, Sequence[Outcome]]:
    """Train whichever of the entry's seeds are not there yet, and return every seed's outcome."""
    check_device(device)
    prepare_folder(folder)
    workers = worker_count(jobs, device)
    recipe = _select(entry, folder, workers, device) if entry.select else entry.recipe
    ledger, left = Ledger(folder), []
    for seed, outcome in [(seed, _outcome(folder, ledger, recipe, seed)) for seed in entry.seeds]:
        if outcome is None or outcome.retry:
            left.append(seed)
        elif outcome.checkpoint:
            _keep(folder, recipe, outcome)  # a kill may have come between its two files

    def pipeline() -> Pipeline[None]:
        yield training_jobs(recipe, left, device, workers, partial(_keep, folder))

    workload = Workload()
    workload.add_training(recipe, len(left))
    carry_out([pipeline()], workload, workers, device)
    ledger = Ledger(folder)
    return recipe, [outcome for seed in entry.seeds if (outcome := _outcome(folder, ledger, recipe, seed))]
