"""Trains the agents that are to decide the thesis's claims, and keeps what is needed of them in one archive.

The archive alone says what is done, so a clone without the weights goes on with the agents that it lacks.
README.md describes the study.
"""

import io
import json
import logging
import shutil
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
import pandas as pd
import torch
import typer

from probe.encoders.maze_checkpoint import Checkpoint, read_checkpoint, spec_identity, tabulate
from probe.encoders.stored_agents import ARCHIVE, FOLDER, Record, read_records
from probe.errors import ProbeError
from probe.networks.threads import one_thread
from probe.runs.plan import Lineage
from probe.runs.results import AgentFolder, Results
from probe.runs.schedule import Schedule
from probe.runs.study_file import find_study, read_study
from probe.runs.study_plan import Entry, entries_of
from probe.store.atomic import replacing
from probe.store.provenance import FORMAT_VERSION, library_versions
from probe.store.spreadsheet import write_csv
from probe.tasks.maze import network_input
from probe.training.run import log_steps
from probe.training.selection import BETAS, WEIGHTS

TABLE = "agents.csv"
PILOT_SEEDS, PILOT_STEPS = (0, 1), 150_000
LARGEST_ROUNDING = 0.05  # as a share of the largest standard deviation of a feature

Settings = dict[str, float]


def strongest(passes: Callable[[Settings], bool]) -> Settings | None:
    """The highest weight under 1 that passes with the lowest β, and then its β before the first failure."""
    lowest, *higher = sorted(BETAS)
    for weight in WEIGHTS[1:]:
        chosen = {"weight": weight, "beta": lowest}
        if not passes(chosen):
            continue
        for beta in higher:
            if not passes(chosen | {"beta": beta}):
                break
            chosen["beta"] = beta
        return chosen
    return None


def _arrays(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """`units` are the features, or for FTA the 32 numbers from which its 640 features follow exactly."""
    network = checkpoint.network()
    units, q_values = tabulate(network, checkpoint.maze)
    if checkpoint.spec.activation == "fta":
        with torch.no_grad(), one_thread():
            images = torch.from_numpy(network_input(checkpoint.maze.images))
            units = network.encoder.linear(network.encoder.convolve(images)).numpy()
    if checkpoint.spec.activation == "relu-l":
        rounded = units.astype(np.float16)
        if np.abs(rounded - units).max() <= LARGEST_ROUNDING * units.std(axis=0).max():
            units = rounded
    return {"units": np.asfortranarray(units), "q_values": q_values}  # unit by unit, which packs better


def _name(entry: Entry, seed: int) -> str:
    return f"{entry.recipe.spec.name}-s{seed}"


def _recipe(entry: Entry) -> Record:
    recipe = entry.recipe
    return {
        "spec": spec_identity(recipe.spec),
        "maze": recipe.maze.text,
        "steps": recipe.steps,
        "full": recipe.full,
    }


def family_of(entry: Entry) -> str:
    """The name that the spec would have with its usual step sizes. The candidates of a sweep share it."""
    settings = {key: value for key, value in entry.request.settings.items() if not key.endswith("step_size")}
    return replace(entry.request, step_size=None, settings=settings).spec().name


def follows_second_rule(entry: Entry) -> bool:
    return entry.request.aux == "cr-o" and bool(entry.request.settings)


def _pilots(entry: Entry) -> Entry:
    recipe = replace(entry.recipe, steps=min(entry.recipe.steps, PILOT_STEPS), full=False)
    return replace(entry, recipe=recipe, seeds=PILOT_SEEDS)


def pilot_score(record: Record) -> float:
    """The sum of the logged returns. Those that it was spared by solving the task count as 1."""
    if record["error"]:
        return 0.0
    returns = {point["step"]: point["return"] for point in record["history"]}
    return sum(returns.get(step, 1.0) for step in log_steps(record["steps"], fewest=1))


class Population:
    """The archive in `folder`, and the checkpoints in `weights` that it is filled from."""

    def __init__(self, folder: Path, weights: Path) -> None:
        self.folder, self.weights = folder, weights
        self.records = read_records(folder)

    def missing(self, entry: Entry) -> tuple[int, ...]:
        for seed in entry.seeds:
            record = self.records.get(_name(entry, seed))
            if record and any(record[key] != value for key, value in _recipe(entry).items()):
                raise ProbeError(f"{self.folder / ARCHIVE} holds {record['name']} with other settings.")
        return tuple(seed for seed in entry.seeds if _name(entry, seed) not in self.records)

    def best(self, candidates: Sequence[Entry]) -> Entry | None:
        """The candidate whose pilots did best, or None until all the pilots have ended."""
        if len(candidates) == 1:
            return candidates[0]
        if any(self.missing(_pilots(entry)) for entry in candidates):
            return None
        return max(
            candidates,
            key=lambda entry: fmean(pilot_score(self.records[_name(entry, seed)]) for seed in PILOT_SEEDS),
        )

    def _ended(self, entry: Entry, seed: int) -> tuple[Record, Checkpoint | None] | None:
        """How a run ended, if it has."""
        path = self.weights / f"{_name(entry, seed)}.pt"
        checkpoint = read_checkpoint(path) if path.exists() else None
        if checkpoint is None:
            failure = Results(self.weights).ended(replace(entry, seeds=(seed,)).runs()[0])
            return failure and ({"error": failure.error}, None)
        training = checkpoint.training
        if entry.recipe != replace(
            entry.recipe, spec=checkpoint.spec, maze=checkpoint.maze, steps=training.steps, full=training.full
        ):
            raise ProbeError(f"{path} was trained with other settings than the study's.")
        return {"error": None, "fingerprint": checkpoint.fingerprint, **training.model_dump()}, checkpoint

    def collect(self, entry: Entry, pilot: bool) -> None:
        """Add those of the entry's agents that have ended since."""
        members: dict[str, bytes] = {}
        for seed in self.missing(entry):
            ended = self._ended(entry, seed)
            if ended is None:
                continue
            outcome, checkpoint = ended
            name = _name(entry, seed)
            record = {
                "name": name,
                "family": family_of(entry),
                "seed": seed,
                "pilot": pilot,
                **_recipe(entry),
            }
            record |= outcome | {"format_version": FORMAT_VERSION, "versions": library_versions()}
            members[f"{name}/record.json"] = json.dumps(record, allow_nan=False).encode()
            if checkpoint and not pilot:
                for key, array in _arrays(checkpoint).items():
                    np.save(buffer := io.BytesIO(), array)
                    members[f"{name}/{key}.npy"] = buffer.getvalue()
        if members:
            self._append(members)

    def _append(self, members: dict[str, bytes]) -> None:
        """Earlier members keep their bytes and places, so git stores only what is new."""
        path = self.folder / ARCHIVE
        with replacing(path) as temporary:
            if path.exists():
                shutil.copyfile(path, temporary)
            with zipfile.ZipFile(temporary, "a") as archive:
                for name, content in members.items():
                    archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_LZMA)
        self.records = read_records(self.folder)
        self.write_table()

    def write_table(self) -> None:
        rows = [
            {key: record.get(key) for key in ("name", "family", "seed", "pilot", "converged", "saved_at")}
            | {"step_size": record["spec"]["step_size"]}
            | {"pilot_score": round(pilot_score(record), 4) if record["pilot"] else None}
            | {"fingerprint": record.get("fingerprint"), "error": record["error"]}
            for record in self.records.values()
        ]
        if rows:
            write_csv(self.folder / TABLE, pd.DataFrame(rows).astype({"saved_at": "Int64"}))

    def advance(self, entry: Entry, pilot: bool, train: bool, jobs: int | None) -> None:
        self.collect(entry, pilot)
        if train and self.missing(entry):
            lineage = Lineage(replace(entry, seeds=self.missing(entry)).runs())
            schedule = Schedule([lineage], AgentFolder(self.weights), jobs)
            try:
                schedule.prepare()
                schedule.run()
            finally:
                self.collect(entry, pilot)

    def confirm_strongest(self, entry: Entry, jobs: int | None) -> None:
        """Run the pilots of the second rule, which must choose the settings that the entry has."""

        def passes(settings: Settings) -> bool:
            request = replace(entry.request, settings=settings)
            tried = _pilots(
                replace(entry, request=request, recipe=replace(entry.recipe, spec=request.spec()))
            )
            for seed in PILOT_SEEDS:  # in turn, as one failure is enough
                self.advance(replace(tried, seeds=(seed,)), True, True, jobs)
                if not self.records[_name(tried, seed)].get("converged"):
                    return False
            return True

        chosen = strongest(passes)
        if chosen != entry.request.settings:
            raise ProbeError(f"The study has {entry.spec.name}, but its pilots choose {chosen or 'nothing'}.")


def families(study: str) -> Iterable[list[Entry]]:
    """In the study's order, each spec with its candidates for the step sizes."""
    path, found = find_study(study), {}
    for entry in entries_of(read_study(path), path.parent):
        found.setdefault(family_of(entry), []).append(entry)
    return found.values()


def main(
    study: Annotated[str, typer.Option(help="A preset or a study file.")] = "thesis-claims",
    out: Annotated[Path, typer.Option(help="The folder of the archive.")] = FOLDER,
    weights: Annotated[Path | None, typer.Option(help="By default, checkpoints/ in that folder.")] = None,
    train: Annotated[bool, typer.Option(help="Without it, only the finished agents are added.")] = True,
    jobs: Annotated[
        int | None, typer.Option(help="Processes to run at once; by default, every core.")
    ] = None,
) -> None:
    """Train the study's agents that the archive lacks, and add them to it."""
    population, done, planned = Population(out, weights or out / "checkpoints"), 0, 0
    for candidates in families(study):
        if len(candidates) > 1:
            for entry in candidates:
                population.advance(_pilots(entry), True, train, jobs)
        elif train and follows_second_rule(candidates[0]):
            population.confirm_strongest(candidates[0], jobs)
        planned += len(candidates[0].seeds)
        chosen = population.best(candidates)
        if chosen:
            population.advance(chosen, False, train, jobs)
            done += len(chosen.seeds) - len(population.missing(chosen))
    population.write_table()
    print(f"{out / ARCHIVE} holds {done} of the {planned} agents.")
    if train and done < planned:
        raise typer.Exit(1)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    typer.run(main)
