"""Rainbow on Krull, acting and updating once, against the plain PyTorch Rainbow of the same shape."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.timing import cpu_seconds
from probe.cli.output import print_table
from probe.runs.learner import Options
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.learners.rainbow.setup import Setup
from probe.tasks.registry import find_task
from probe.training.rainbow.compiled import CompiledUpdater
from probe.training.rainbow.game import on_one_core
from probe.training.rainbow.model import Model
from probe.training.rainbow.plain import PlainUpdater
from probe.training.rainbow.replay import Replay
from probe.training.rainbow.settings import CANONICAL, DATA_EFFICIENT

TRANSITIONS, ROUNDS, UPDATES = 1000, 7, 10


def _updates(setup: Setup, model: Model, learner: PlainUpdater | CompiledUpdater) -> Callable[[], None]:
    """With sampling, and with the encoding of each new state. The emulator is left out."""
    random = np.random.default_rng(0)
    with setup.game.open() as env:
        observation, _ = env.reset(seed=0)
        replay = Replay(
            2 * TRANSITIONS, state := model.state_of(observation), not model.stored, setup.settings
        )
        replay.start(state)
        for action in random.integers(setup.spaces.actions, size=TRANSITIONS):
            observation, reward, *_ = env.step(action)
            replay.add(action, min(float(reward), 1), model.state_of(observation), False, False)

    def update() -> None:
        for _ in range(UPDATES):
            learner.set_noise(random)
            learner.act(model.state_of(observation))
            batch = replay.sample(random.random(setup.settings.batch), setup.settings.beta)
            replay.prioritise(batch.slots, learner.update(batch, random))

    return update


def _rows(network: str) -> list[list[object]]:
    setup = Setup(Rainbow.plan(None, find_task("ALE/Krull-v5"), 0, Options(network=network))[0])
    whole = setup.model(None)
    frozen = replace(setup.model(None), frozen=setup.architecture(None).hidden_layers)
    stored = frozen.storing_features(setup.spaces.example.observations[0])
    learners = [
        (PlainUpdater, whole),
        (CompiledUpdater, whole),
        (PlainUpdater, frozen),
        (CompiledUpdater, stored),
    ]
    work = [_updates(setup, model, kind(model, setup.settings)) for kind, model in learners]
    # They take turns, so that a drift in the machine's speed falls on all alike. The first round warms up.
    rounds = [[cpu_seconds(one) / UPDATES * 1000 for one in work] for _ in range(ROUNDS + 1)]
    plain, fast, plain_frozen, fast_frozen = np.median(rounds[1:], axis=0).tolist()
    pairs = {
        "all layers learn": (plain, fast),
        "frozen child, against the whole plain agent": (plain, fast_frozen),
        "frozen child, against a plain frozen child": (plain_frozen, fast_frozen),
    }
    return [
        [f"{network}: {name}", round(a, 1), round(b, 2), f"{a / b:.1f}×"] for name, (a, b) in pairs.items()
    ]


def run() -> None:
    with on_one_core():
        rows = [row for network in (DATA_EFFICIENT, CANONICAL) for row in _rows(network)]
    print_table(["ms to act and update", "plain", "compiled", "faster by"], rows)
