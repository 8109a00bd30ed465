"""What one Rainbow run is: its settings, its name, its key, and the model that it starts from."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from probe.constants import SCRATCH
from probe.encoders.adapter import Adapter
from probe.encoders.formats.own import own_rainbow
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint, as_run
from probe.errors import ProbeError
from probe.networks.example import Example
from probe.networks.inputs import shape_mismatch
from probe.networks.network import Agent
from probe.networks.rainbow import Architecture, build, weights_of
from probe.runs.learner import Trainer
from probe.runs.record import RunRecord, from_flat
from probe.runs.run import Run
from probe.store.provenance import digest
from probe.store.records import Document
from probe.tasks.names import short_name
from probe.tasks.task import Task
from probe.training.rainbow import design
from probe.training.rainbow.game import Game, check_replay_fits
from probe.training.rainbow.model import Model
from probe.training.rainbow.settings import REPORTING, Settings, make_settings

TRANSPLANT, TRANSFER = "transplant", "transfer"
LONGEST_PARENT_NAME = 100
_MOST_STATES, _MOST_ACTIONS = 100_000, 1000


@dataclass(frozen=True)
class Variant(Trainer):
    """Rainbow with the defaults of `network`. Its `settings` are the user's changes to them.

    Attributes:
        head: Over a frozen encoder, `linear` or `nonlinear`.
        episodes: The games of each evaluation, where a run is too short for the usual number.
    """

    network: str
    head: str | None = None
    episodes: int | None = None


def record_of(details: Document) -> RunRecord:
    """From Rainbow's own record of a run, which its agent's file holds too."""
    return from_flat(as_run(details))


@dataclass(frozen=True)
class Spaces:
    """What Rainbow needs to know of a task. `states` counts the observations, if they are discrete."""

    example: Example
    actions: int
    states: int | None
    usual_network: str


def frames_of(task: Task) -> str | None:
    return getattr(task, "frames", None)


@cache
def spaces_of(task: Task) -> Spaces:
    from gymnasium import spaces  # here, as the maze needs no Gymnasium

    from probe.encoders.playing import env_example

    with task.make_env() as env:
        actions, observations = env.action_space, env.observation_space
        if not isinstance(actions, spaces.Discrete):
            kind = "continuous" if isinstance(actions, spaces.Box) else type(actions).__name__
            raise ProbeError(f"{task.id} has {kind} actions, and Rainbow needs discrete ones.")
        states = int(observations.n) if isinstance(observations, spaces.Discrete) else None
        if actions.n > _MOST_ACTIONS or (states or 0) > _MOST_STATES:
            raise ProbeError(
                f"{task.id} is past the limit of {_MOST_ACTIONS:,} actions and {_MOST_STATES:,} states."
            )
        example, count = env_example(env), int(actions.n)
    return Spaces(example, count, states, design.usual_network(example))


@lru_cache(maxsize=256)
def _settings(
    network: str, steps: int, changes: tuple[tuple[str, Any], ...], episodes: int | None
) -> Settings:
    return make_settings(network, steps, ({"episodes": episodes} if episodes else {}) | dict(changes))


class Setup:
    """A run, as Rainbow reads it.

    A transplant takes its parent's first layers, and a transfer puts a head on its parent's features. Scratch
    has a parent only to take its shape from.

    A parent's `facts` are the `record` of the run that trained it, if it is one of ours,
    the `network` whose defaults a child learns with, its `hidden_layers`, and their `shape`, which is
    empty for a standard network.
    """

    def __init__(self, run: Run) -> None:
        assert isinstance(run.learner, Variant)
        self.run, self.parent, self.learner = run, run.arm, run.learner
        self.settings = _settings(run.learner.network, run.steps, run.learner.settings, run.learner.episodes)
        adapter = run.arm.adapter if run.arm and not run.is_training else Adapter()
        self.frames, self.layers, self.layer = frames_of(run.task), int(adapter.moved), adapter.layer
        self.frozen = not (run.is_training or adapter.fine_tune)
        self.shape = self.parent.facts.get("shape", "") if self.parent else ""
        self.kind = SCRATCH if run.is_training else TRANSPLANT if self.layers else TRANSFER
        self.game = Game(run.task.make_env, bool(self.frames), self.frames not in (None, "rgb"))
        self.encoder = "trained" if run.is_training else adapter.name

    @property
    def spaces(self) -> Spaces:
        return spaces_of(self.run.task)

    @property
    def digest(self) -> str:
        """Stands for what a run shares with the Scratch runs that it is compared with."""
        settings = self.settings.model_dump(exclude={"frozen_noise", "transitions"})
        shared = [self.learner.network, self.shape, self.frames == "kaixhin", settings]
        if self.run.task.identity != self.run.task.id:  # its file may be edited, while its ID stays
            shared.append(self.run.task.identity)
        return digest(shared)

    @property
    def key(self) -> str:
        run = self.run
        start = self.parent and self.kind != SCRATCH and self.parent.label.fingerprint
        taken = [self.kind, start, self.layers, self.frozen, self.layer, self.learner.head]
        settings = self.settings.model_dump()
        return digest([run.task.identity, self.frames, run.steps, run.seed, self.digest, settings, taken])

    @property
    def spec(self) -> str:
        """It spells out each setting that is neither the default nor the parent's."""
        game, network = short_name(self.run.task.id), self.learner.network
        usual = _settings(network, self.run.steps, (), None).model_dump()
        unusual_network = [] if network == self.spaces.usual_network else [network]
        parent = self.parent.label.name[:LONGEST_PARENT_NAME] if self.parent else ""
        if self.parent is None:
            parts = ["rainbow", game, *unusual_network]
        elif self.kind == SCRATCH:
            parts = ["rainbow", game, "like", parent]
        elif self.kind == TRANSPLANT:
            parts = [parent, "to", game, f"k{self.layers}", self.encoder]
            usual |= self.parent.facts["record"].get("changes", {})
        else:
            parts = [f"{parent}:{self.layer}", "on", game, *unusual_network, f"{self.learner.head}-head"]
        changed = [(k, v) for k, v in self.learner.settings if k not in REPORTING and v != usual[k]]
        return "-".join([*parts, *(f"{name}{value:g}" for name, value in changed)])

    def description(self) -> Document:
        """The part of the run's record that is known before it starts."""
        run, parent = self.run, None
        if self.parent and self.kind != SCRATCH:
            label = self.parent.label
            parent = {"name": label.name, "spec": label.spec, "fingerprint": label.fingerprint}
            parent |= {"env": self.parent.facts["record"].get("env")}
        return {
            "key": self.key,
            "name": run.name,
            "spec": self.spec,
            "kind": self.kind,
            "env": run.task.id,
            "frames": self.frames,
            "network": self.learner.network,
            "shape": self.shape,
            "setup": self.digest,
            "steps": run.steps,
            "seed": run.seed,
            "encoder": self.encoder,
            "layers": self.layers,
            "layer": self.layer,
            "head": self.learner.head,
            "changes": dict(self.learner.settings),
            "settings": self.settings.model_dump(),
            "parent": parent,
            "named_after": self.parent.label.name if self.parent else None,
            "error": None,
            "retry": False,
        }

    def load_parent(self) -> Agent | None:
        """A stand-in for one that is yet to be trained gives an untrained agent of the right shape."""
        from probe.runs.network_arms import agent_of  # here, as the maze needs no Gymnasium

        if self.parent is None:
            return None
        if self.parent.source:
            return agent_of(self.parent, self.spaces.example)
        assert self.parent.trained_by
        setup = Setup(self.parent.trained_by)
        weights = weights_of(setup.model(None).chain)
        return own_rainbow(RainbowCheckpoint(setup.architecture(None), weights, setup.description()), None)

    def architecture(self, parent: Agent | None) -> Architecture:
        spaces = self.spaces
        if parent is None:
            made = design.standard(self.learner.network, spaces.example, spaces.states, self.settings)
        elif self.layer:
            width = int(np.prod(parent.network.shapes[self.layer]))
            return design.head(width, self.learner.head == "linear", spaces.actions, self.settings)
        else:
            made = design.like(parent, spaces.actions, self.settings)
        return (
            made.model_copy(update={"inputs": made.inputs | {"atari": self.frames}}) if self.frames else made
        )

    def model(self, parent: Agent | None) -> Model:
        architecture, layer = self.architecture(parent), self.layer
        # A child's new layers must not be its parent's first ones, as they would be from one seed.
        seed = self.run.seed if self.kind == SCRATCH else self.run.seed + 2**30
        chain = build(architecture, seed, self.settings.sigma)
        model = Model(chain, architecture.conventions())
        if parent and layer:
            return replace(model, encoder=lambda observations: parent.run(observations, [layer])[layer])
        if parent and self.layers:
            if self.layers > architecture.hidden_layers:
                design.check_output_layer(parent, architecture)
            design.transplant(parent, chain, self.layers)
        frozen_layers = self.layers if self.frozen else 0
        model = replace(model, frozen=frozen_layers, frozen_noise=self.settings.frozen_noise)
        return model.storing_features(self.spaces.example.observations[0])

    def check(self, at_once: int) -> None:
        run, spaces, parent = self.run, self.spaces, self.load_parent()
        states = parent and parent.conventions["one-hot"]
        if states and states != spaces.states:
            raise ProbeError(
                f"{run.name} starts from a network for {states} states, and not {run.task.id}'s."
            )
        try:
            model = self.model(parent)
            state = model.state_of(spaces.example.observations[0])
            if not model.stored:
                model.chain(model.inputs(state[None]))
        except RuntimeError as error:
            takes = f"of {run.name} takes {self.architecture(parent).input_shape}"
            raise shape_mismatch(spaces.example, takes) from error
        stacked = self.game.stacked and model.keeps_observations
        check_replay_fits(state, stacked, self.settings, run.steps, at_once)
