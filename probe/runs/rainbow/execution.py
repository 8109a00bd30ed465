"""Carrying out a run, and what is kept of it."""

import logging
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from probe.encoders.encoding import encode
from probe.encoders.formats import LoadOptions
from probe.encoders.formats.own import own_rainbow
from probe.encoders.playing import greedy, walk
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint
from probe.encoders.sampling import Sampling, sampled
from probe.metrics import ALL_PROPERTIES, compute_properties
from probe.networks.network import OUTPUT, Agent
from probe.networks.rainbow import weights_of
from probe.runs.rainbow.run import SCRATCH, TRANSFER, GameRun
from probe.store.records import Document
from probe.training.rainbow.design import layer_at
from probe.training.rainbow.game import on_one_core, play

logger = logging.getLogger(__name__)
_RANDOM_GAMES = 4  # for each game of an evaluation
_EXPORT_EPSILON, _EXPORT_STRIDE = 0.05, 5
_QUIET_SECONDS = 60


def description(run: GameRun) -> Document:
    """The part of a run's record that is known before it starts."""
    names = ("key", "name", "spec", "kind", "env", "frames", "network", "shape", "setup", "steps", "seed")
    record = {name: getattr(run, name) for name in (*names, "encoder", "layers", "layer", "head")}
    parent = run.parent if run.kind != SCRATCH else None
    return record | {
        "changes": dict(run.changes),
        "settings": run.settings.model_dump(),
        "parent": parent and {name: getattr(parent, name) for name in ("name", "spec", "fingerprint", "env")},
    }


def _properties_at_cut(run: GameRun, parent: Agent) -> dict[str, Any]:
    """As `probe measure PARENT --env ID --layer LAYER` gives them."""
    layer, frames = run.layer or layer_at(parent, run.layers), {"atari": run.frames} if run.frames else {}
    sampling = Sampling(env=run.env, count=run.settings.transitions, policy_options=LoadOptions(frames))
    with sampled(sampling) as transitions:
        assert transitions is not None
        values, notes = compute_properties(next(encode(parent, transitions, [layer])).sample, ALL_PROPERTIES)
    return {"layer": layer, "properties": values, "notes": notes}


def _random_scores(run: GameRun) -> list[float]:
    with run.world.task.open() as env:
        scores = play(env, None, _RANDOM_GAMES * run.settings.episodes, run.settings.longest_game, [run.seed])
    return scores


def execute(run: GameRun, snapshot: Path, device: str) -> tuple[Document, RainbowCheckpoint | None]:
    """Its record and, unless it is a head for someone's encoder, its agent."""
    from probe.training.rainbow.trainer import Trainer  # here, so that planning need not load Numba

    parent = run.load_parent()
    with on_one_core():
        model, record = run.model(parent), description(run)
        trainer = Trainer(model, run.world.task, run.settings, run.steps, run.seed, device)
        last = None
        for step in trainer.run(snapshot):
            last = last or (time.monotonic(), step)
            if (elapsed := time.monotonic() - last[0]) > _QUIET_SECONDS:
                minutes = (run.steps - step) * elapsed / max(step - last[1], 1) / 60
                score = f", score {np.mean(trainer.curve[-1]):,.1f}" if trainer.curve else ""
                logger.info(f"{run.name}: step {step:,} of {run.steps:,}{score}, {minutes:,.0f} min left.")
                last = None
        record |= {"scores": trainer.curve, "error": None, "retry": False}
        if parent and run.kind != SCRATCH:
            record |= _properties_at_cut(run, parent)
        else:
            record["random_scores"] = _random_scores(run)
    if run.kind == TRANSFER:
        return record, None
    checkpoint = RainbowCheckpoint(run.architecture(parent), weights_of(model.chain), record)
    record |= {"fingerprint": checkpoint.fingerprint, "hidden_layers": checkpoint.architecture.hidden_layers}
    return record, checkpoint


def _played(checkpoint: RainbowCheckpoint, run: GameRun) -> dict[str, np.ndarray]:
    """Transitions of the agent's own play, with the features of its last hidden layer."""
    agent, count = own_rainbow(checkpoint, None), run.settings.transitions
    with run.world.task.open() as env, on_one_core():
        walked = walk(env, greedy(agent, env.action_space), _EXPORT_EPSILON, run.seed)
        steps = list(islice(walked, 0, count * _EXPORT_STRIDE, _EXPORT_STRIDE))
        names = {"observations": "observation", "next_observations": "next_observation", "actions": "action"}
        names |= {"rewards": "reward", "terminated": "terminated", "truncated": "truncated"}
        arrays = {name: np.array([getattr(step, field) for step in steps]) for name, field in names.items()}
        layer = agent.network.default_layer
        for prefix in ("next_", ""):
            parts = np.array_split(arrays[f"{prefix}observations"], -(-count // 100))
            found = [agent.run(part, [layer, OUTPUT]) for part in parts]
            arrays[f"{prefix}features"] = np.concatenate([part[layer] for part in found])
    return arrays | {"q_values": np.concatenate([part[OUTPUT] for part in found])}


def save_agent(checkpoint: RainbowCheckpoint, run: GameRun, path: Path) -> None:
    """`path` is the `.pt`. It comes first, as the `.h5` can be made from it."""
    if not path.exists():
        checkpoint.save(path)
    if not path.with_suffix(".h5").exists():
        checkpoint.save(path.with_suffix(".h5"), _played(checkpoint, run))
