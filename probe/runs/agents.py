"""A study's trained agents. Each is kept under its weights' fingerprint, so none can replace another."""

import logging
from collections.abc import Sequence
from pathlib import Path

from probe.encoders.export import SUFFIXES, save_agent
from probe.encoders.maze_checkpoint import Checkpoint, read_checkpoint, tabulate
from probe.encoders.representation import from_checkpoint
from probe.errors import ProbeError
from probe.runs.baselines import baseline_material
from probe.runs.ledger import enter
from probe.runs.measure import measure, save_measurement
from probe.runs.transfer import Material, Subject
from probe.tasks.maze import Maze
from probe.training.trainer import Outcome, Recipe

logger = logging.getLogger(__name__)


def _path(folder: Path, fingerprint: str, name: str, suffix: str = ".pt") -> Path:
    return folder / "checkpoints" / fingerprint / f"{name}{suffix}"


def measure_agent(folder: Path, checkpoint: Checkpoint) -> None:
    save_measurement(folder, measure(from_checkpoint(checkpoint, checkpoint.name)))


def keep_agent(folder: Path, replacing: Sequence[Path], recipe: Recipe, outcome: Outcome) -> None:
    """The ledger's entry comes last: with it, the agent counts as trained."""
    if checkpoint := outcome.checkpoint:
        for suffix in SUFFIXES:
            save_agent(checkpoint, _path(folder, checkpoint.fingerprint, checkpoint.name, suffix))
        measure_agent(folder, checkpoint)
    enter(folder, "representation", recipe, outcome, replacing)


def load_agent(folder: Path, subject: Subject) -> Checkpoint:
    path = _path(folder, subject.label.fingerprint, subject.label.name)
    checkpoint = read_checkpoint(path)
    if checkpoint is None or checkpoint.fingerprint != subject.label.fingerprint:
        raise ProbeError(f"{path} no longer holds the weights that the study trained.")
    return checkpoint


def usable_agent(folder: Path, subject: Subject) -> Checkpoint | None:
    try:
        return load_agent(folder, subject)
    except ProbeError as error:
        logger.warning("%s %s has to be trained again.", error, subject.label.name)
        return None


def load_material(folder: Path, maze: Maze, subject: Subject) -> Material:
    if subject.kind != "representation":
        return baseline_material(subject, maze)
    checkpoint = load_agent(folder, subject)
    return Material(maze, tabulate(checkpoint.network(), maze)[0], checkpoint)
