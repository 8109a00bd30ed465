"""An encoder's network, fitted to an environment's observations."""

import math
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np

from probe.encoders.adapter import Adapter
from probe.encoders.encoder import Encoder, open_encoder
from probe.encoders.playing import env_example, walk
from probe.errors import ProbeError
from probe.networks.adapted import Change, adapted, fit_change
from probe.networks.chain import Chain
from probe.networks.example import Example
from probe.networks.inputs import prepare
from probe.networks.network import OUTPUT, Agent, failing_as, fingerprint_of
from probe.networks.traced import Traced
from probe.runs.run import Arm
from probe.store.provenance import digest
from probe.tasks.registry import atari_game, with_frames
from probe.tasks.task import Task

_FITTING_STEPS = 2048


@lru_cache(maxsize=16)
def example_of(base: Task) -> Example:
    """What encoders are fitted to: the same for each layout and goal, and as in `probe measure --env`."""
    with closing(base.make_env()) as env, failing_as(f"{base.id} failed under random actions."):
        return env_example(env, base.id)


def _architecture(agent: Agent, layer: str, example: Example) -> str | None:
    """A digest of what the untrained twin computes up to `layer`. A plain function has no twin."""
    try:
        twin = agent.network.untrained(0)
    except ProbeError:
        return None
    module = twin.up_to(layer) if isinstance(twin, Chain) else twin.module()
    if module is None:
        return digest([agent.fingerprint, layer])
    operations = str(module)
    if isinstance(twin, Traced):
        operations = twin.computation(prepare(example.observations, agent.conventions)).digest
    return fingerprint_of([operations, layer], module.parameters(), agent.conventions)


def network_arms(encoder: Encoder, adapter: Adapter, task: Task, cloning: bool = False) -> list[Arm]:
    """One for each layer that `adapter` stands for, with the Atari frames that the encoder wants."""
    base, game = task.base, atari_game(task)
    frames = encoder.frames() if game else None
    agent = encoder.agent(example_of(with_frames(base, frames)))
    if game and agent.conventions["atari"] not in (None, frames or game.frames):
        frames = agent.conventions["atari"]
    example = example_of(with_frames(base, frames))
    agent = encoder.agent(example)
    agent.announce(encoder.source.name)
    default = (cloning and agent.network.cloning_layer) or agent.network.default_layer
    return [
        Arm(
            encoder.label(agent.fingerprint),
            replace(adapter, layer=layer),
            width=math.prod(agent.network.shapes[layer]),
            architecture=_architecture(agent, layer, example),
            default_layer=layer == default,
            frames=frames,
            facts={"weights": agent.fingerprint},
            shortcuts=agent.network.for_runs(layer, not adapter.fine_tune).shortcuts,
            source=encoder.source,
            doubts=tuple(agent.doubts.values()),
        )
        for layer in agent.select(adapter.layer or default)
    ]


def agent_of(arm: Arm, example: Example) -> Agent:
    """The network that `arm` was made from, in whichever process asks."""
    assert arm.source
    agent = open_encoder(arm.source).agent(example)
    if agent.fingerprint != arm.facts["weights"]:
        raise ProbeError(
            f"{arm.source.path or arm.source.name} no longer gives the weights that it first gave."
        )
    return replace(agent, network=agent.network.for_runs(str(arm.adapter.layer), not arm.adapter.fine_tune))


@lru_cache(maxsize=4)
def _fitting_observations(base: Task) -> tuple[np.ndarray, bool]:
    """Those that a change is fitted to, and whether they are only a sample: a random policy's."""
    if table := base.table():
        return np.unique(table.observations, axis=0), False
    with closing(base.make_env()) as env:
        return np.stack([step.observation for step in islice(walk(env, None, 1, 0), _FITTING_STEPS)]), True


@lru_cache(maxsize=8)
def change_of(arm: Arm, base: Task) -> Change:
    """The arm's change of its features, which is the same for each layout and goal of an environment."""
    if arm.adapter.change is None:
        return Change()
    agent = agent_of(arm, example_of(base))
    return fit_change(arm.adapter.change, agent, str(arm.adapter.layer), *_fitting_observations(base))


def adapted_agent(arm: Arm, task: Task) -> tuple[Agent, str]:
    """The network behind the arm's adapter, and the layer of it that a head gets."""
    agent, layer = agent_of(arm, example_of(task.base)), str(arm.adapter.layer)
    return (
        (adapted(agent, layer, change_of(arm, task.base)), OUTPUT) if arm.adapter.change else (agent, layer)
    )
