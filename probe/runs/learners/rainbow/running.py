"""Carrying out a Rainbow run."""

import logging
import time
from itertools import islice
from pathlib import Path

import numpy as np

from probe.constants import SCRATCH
from probe.encoders.encoding import encode
from probe.encoders.formats import LoadOptions
from probe.encoders.formats.own import own_rainbow
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint
from probe.encoders.sampling import Sampling, sampled
from probe.metrics import Sample, array_metrics, compute_metrics
from probe.networks.network import OUTPUT, Agent
from probe.networks.rainbow import weights_of
from probe.runs.learners.rainbow.setup import TRANSFER, Setup, record_of
from probe.runs.measurement import critic_notes
from probe.runs.run import Outcome, Run
from probe.store.records import Document
from probe.tracking import duration
from probe.training.rainbow.design import layer_at
from probe.training.rainbow.game import on_one_core, play

logger = logging.getLogger(__name__)
RANDOM_GAMES = 4  # for each game of an evaluation
_EXPORT_EPSILON, _EXPORT_STRIDE = 0.05, 5
_QUIET_SECONDS = 60
_UNTIMED_STEPS, _TIMED_STEPS = 100, 24


def _properties_at_cut(setup: Setup, parent: Agent) -> Document:
    """As `probe measure PARENT --env ID --layer LAYER` gives them."""
    layer = setup.layer or layer_at(parent, setup.layers)
    frames = LoadOptions({"atari": setup.frames} if setup.frames else {})
    sampling = Sampling(env=setup.run.task.id, count=setup.settings.transitions, policy_options=frames)
    with sampled(sampling) as transitions:
        assert transitions is not None
        features = next(encode(parent, transitions, [layer])).features
    values, notes = compute_metrics(Sample(**features.arrays()), array_metrics())
    notes = critic_notes(parent, values) | notes
    return {"layer": layer, "properties": values, "notes": notes}


def train(setup: Setup, snapshot: Path, device: str) -> Outcome:
    from probe.training.rainbow.trainer import RainbowLoop  # here, so that planning need not load Numba

    run, parent, record = setup.run, setup.load_parent(), setup.description()
    with on_one_core():
        model = setup.model(parent)
        loop = RainbowLoop(model, setup.game, setup.settings, run.steps, run.seed, device)
        last = None
        for step in loop.run(snapshot):
            last = last or (time.monotonic(), step)
            elapsed = time.monotonic() - last[0]
            if elapsed > _QUIET_SECONDS:
                left = duration((run.steps - step) * elapsed / max(step - last[1], 1))
                score = f", score {np.mean(loop.curve[-1]):,.1f}" if loop.curve else ""
                logger.info(f"{run.name}: step {step:,} of {run.steps:,}{score}, {left} left.")
                last = None
        record["scores"] = loop.curve
        if parent and setup.kind != SCRATCH:
            record |= _properties_at_cut(setup, parent)
        else:
            with run.task.make_env() as env:
                games, longest = RANDOM_GAMES * setup.settings.episodes, setup.settings.longest_game
                record["random_scores"] = play(env, None, games, longest, [run.seed])
    message = f"{run.name} ended with a score of {np.mean(loop.curve[-1]):,.1f}."
    if setup.kind == TRANSFER:  # a head is no agent without its encoder
        return Outcome(run, record_of(record), message=message)
    agent = RainbowCheckpoint(setup.architecture(parent), weights_of(model.chain), record)
    record |= {"fingerprint": agent.fingerprint, "hidden_layers": agent.architecture.hidden_layers}
    return Outcome(run, record_of(record), agent, message)


def own_play(checkpoint: RainbowCheckpoint, run: Run) -> dict[str, np.ndarray]:
    """Transitions of the agent's own play, with the features of its last hidden layer."""
    from probe.encoders.playing import walk  # here, as the maze needs no Gymnasium
    from probe.encoders.policies import Greedy

    agent, count = own_rainbow(checkpoint, None), Setup(run).settings.transitions
    with run.task.make_env() as env, on_one_core():
        walked = walk(env, Greedy(agent, env), _EXPORT_EPSILON, run.seed)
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


def seconds_per_step(setup: Setup, learning: bool, device: str) -> float:
    """From a few steps before learning starts, or a few after."""
    from probe.training.rainbow.trainer import RainbowLoop

    early = {"learning_starts": _UNTIMED_STEPS, "evaluate_every": 10**9, "capacity": 1000, "n_step": 3}
    timed = _TIMED_STEPS * min(setup.settings.update_period, 8) if learning else _UNTIMED_STEPS // 2
    steps = _UNTIMED_STEPS + 2 * timed if learning else _UNTIMED_STEPS
    clock = time.perf_counter if device.startswith("cuda") else time.thread_time
    with on_one_core():
        model, settings = setup.model(setup.load_parent()), setup.settings.model_copy(update=early)
        marks = [clock() for _ in RainbowLoop(model, setup.game, settings, steps, 0, device).run()]
    return (marks[-1] - marks[-1 - timed]) / timed
