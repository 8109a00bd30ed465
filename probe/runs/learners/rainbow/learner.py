"""Carrying out a Rainbow run, and what is kept of it."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from probe.encoders.encoding import encode
from probe.encoders.formats import LoadOptions
from probe.encoders.formats.own import own_rainbow
from probe.encoders.labels import Label
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint, check_record, read_rainbow, recipe_of
from probe.encoders.sampling import Sampling, sampled
from probe.encoders.sources import Source
from probe.metrics import Sample, array_metrics, compute_metrics
from probe.networks.network import OUTPUT, Agent
from probe.networks.rainbow import weights_of
from probe.runs.learners.rainbow.setup import SCRATCH, TRANSFER, Changes, Parent, Setup
from probe.runs.measurement import critic_notes
from probe.runs.run import Key, Outcome, Run, TrainedAgent, Trainer, Work
from probe.store.records import Document
from probe.tracking import duration
from probe.training.rainbow.design import layer_at
from probe.training.rainbow.game import Diverged, on_one_core, play

logger = logging.getLogger(__name__)
_RANDOM_GAMES = 4  # for each game of an evaluation
_EXPORT_EPSILON, _EXPORT_STRIDE = 0.05, 5
_QUIET_SECONDS = 60
_UNTIMED_STEPS, _TIMED_STEPS = 100, 24
_USUAL_ATARI_GAME, _USUAL_GAME = 1200, 300  # steps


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


def _random_scores(setup: Setup) -> list[float]:
    settings = setup.settings
    with setup.run.task.make_env() as env:
        scores = play(env, None, _RANDOM_GAMES * settings.episodes, settings.longest_game, [setup.run.seed])
    return scores


def _train(setup: Setup, snapshot: Path, device: str) -> Outcome:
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
            record["random_scores"] = _random_scores(setup)
    message = f"{run.name} ended with a score of {np.mean(loop.curve[-1]):,.1f}."
    if setup.kind == TRANSFER:  # a head is no agent without its encoder
        return Outcome(run, record, message=message)
    agent = RainbowCheckpoint(setup.architecture(parent), weights_of(model.chain), record)
    record |= {"fingerprint": agent.fingerprint, "hidden_layers": agent.architecture.hidden_layers}
    return Outcome(run, record, agent, message)


def _own_play(checkpoint: RainbowCheckpoint, run: Run) -> dict[str, np.ndarray]:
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


def _seconds_per_step(setup: Setup, learning: bool, device: str) -> float:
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


def parent_label(record: Document) -> Label:
    """Of the agent that a finished run ended with."""
    name = record["name"]
    facts = {"seed": record["seed"], "step": record["steps"], "stem": name, "recipe": recipe_of(record)}
    return Label(name, record["spec"], record["fingerprint"], **facts)


@dataclass(frozen=True)
class Rainbow(Trainer):
    """Rainbow with the defaults of `network`, and the user's `changes` to them.

    Attributes:
        head: Over a frozen encoder, `linear` or `nonlinear`.
        episodes: The games of each evaluation, where a run is too short for the usual number.
    """

    network: str
    changes: Changes = ()
    head: str | None = None
    episodes: int | None = None
    shelf = "games"
    steps_worth_timing = 5000

    def key(self, run: Run) -> Key:
        return Key(Setup(run).key)

    def name(self, run: Run) -> str:
        return f"{Setup(run).spec}-s{run.seed}"

    def describe(self, run: Run, device: str) -> Document:
        return Setup(run).description()

    check_record = staticmethod(check_record)

    def check(self, run: Run, at_once: int) -> None:
        Setup(run).check(at_once)

    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        for run in runs:
            snapshot = folder / "snapshots" / f"{run.key.record}.h5"
            try:
                outcome = _train(Setup(run), snapshot, device)
            except Diverged as error:
                outcome = Outcome(run, self.describe(run, device) | {"error": str(error)})
            yield [outcome]
            snapshot.unlink(missing_ok=True)

    def work(self, run: Run) -> list[Work]:
        """The length of a game is a guess, as it lasts as long as the agent does."""
        setup = Setup(run)
        settings = setup.settings
        game = min(_USUAL_ATARI_GAME if setup.frames else _USUAL_GAME, settings.longest_game)
        games = (run.steps // settings.evaluate_every + _RANDOM_GAMES) * settings.episodes
        kind = setup.digest, run.treatment if setup.frozen else None, setup.layer, self.head
        acting, learning = games * game + settings.learning_starts, run.steps - settings.learning_starts
        return [
            Work((kind, "acting"), acting, partial(_seconds_per_step, setup, False)),
            Work((kind, "learning"), learning, partial(_seconds_per_step, setup, True)),
        ]

    def disk_bytes(self, run: Run) -> int:
        agent = 60_000 * Setup(run).settings.hidden * (4 if self.network == "canonical" else 1)
        return 3000 + agent if run.keeps_agent else 3000

    def cut(self, run: Run, result: Document | None, path: Path | None) -> Parent:
        if result is None:
            setup = Setup(run)
            result = setup.description() | {"fingerprint": f"untrained {setup.key}"}
            result["hidden_layers"] = setup.architecture(None).hidden_layers
        source = Source(result["name"], path) if path else None
        facts = {name: result[name] for name in ("frames", "network", "hidden_layers", "shape")}
        return Parent(parent_label(result), source=source, trained_by=run, record=result, **facts)

    def read_agent(self, path: Path) -> RainbowCheckpoint | None:
        return read_rainbow(path)

    def save_agent(self, run: Run, agent: TrainedAgent, path: Path) -> None:
        assert isinstance(agent, RainbowCheckpoint)
        agent.save(path, None if path.suffix == ".pt" else _own_play(agent, run))

    def result_in(self, run: Run, agent: TrainedAgent) -> Document:
        assert isinstance(agent, RainbowCheckpoint)
        if agent.record["key"] != run.key.record:
            raise ValueError("is of a run with other steps or settings")
        return agent.record
