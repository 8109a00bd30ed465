"""What one Rainbow run is: its name, its key, and the model that it starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probe.errors import ProbeError
from probe.networks.inputs import shape_mismatch
from probe.networks.network import Agent
from probe.networks.rainbow import Architecture, build
from probe.runs.rainbow.parent import Parent
from probe.runs.rainbow.world import World, world
from probe.store.provenance import digest
from probe.tasks.names import short_name
from probe.training.rainbow import design
from probe.training.rainbow.game import check_memory
from probe.training.rainbow.model import Model
from probe.training.rainbow.settings import (
    NETWORKS,
    REPORTING,
    USUAL_STEPS,
    Settings,
    checked_changes,
    make_settings,
)
from probe.training.spec import one_of

SCRATCH, TRANSPLANT, TRANSFER = "scratch", "transplant", "transfer"
LAST = "last"


@dataclass(frozen=True)
class GameRun:
    """A transplant takes its parent's first `layers`; a transfer puts a `head` on its parent's `layer`.

    Scratch has a parent only to take its shape from.
    """

    kind: str
    env: str
    frames: str | None
    network: str
    changes: Mapping[str, Any]
    steps: int
    seed: int
    parent: Parent | None = None
    layers: int = 0
    frozen: bool = False
    layer: str | None = None
    head: str | None = None

    @cached_property
    def settings(self) -> Settings:
        return make_settings(self.network, self.steps, self.changes)

    @property
    def world(self) -> World:
        return world(self.env, self.frames)

    @property
    def shape(self) -> str:
        return self.parent.shape if self.parent else ""

    @property
    def encoder(self) -> str:
        return "trained" if self.kind == SCRATCH else "frozen" if self.frozen else "fine-tuned"

    @cached_property
    def setup(self) -> str:
        """What a run shares with the Scratch runs that it is compared with."""
        settings = self.settings.model_dump(exclude={"frozen_noise", "transitions"})
        return digest([self.network, self.shape, self.frames == "kaixhin", settings])

    @cached_property
    def key(self) -> str:
        start = self.parent and self.kind != SCRATCH and self.parent.fingerprint
        taken = [self.kind, start, self.layers, self.frozen, self.layer, self.head]
        return digest(
            [self.env, self.frames, self.steps, self.seed, self.setup, self.settings.model_dump(), taken]
        )

    @cached_property
    def spec(self) -> str:
        """It spells out each setting that is neither the default nor the parent's."""
        game, parent = short_name(self.env), self.parent
        inherited = parent.changes if parent and self.kind == TRANSPLANT else {}
        usual = make_settings(self.network, self.steps, {}).model_dump() | dict(inherited)
        network = [self.network] * (self.kind != TRANSPLANT and self.network != self.world.network)
        if parent is None or self.kind == SCRATCH:
            parts = ["rainbow", game, *(["like", parent.name[:100]] if parent else network)]
        elif self.kind == TRANSPLANT:
            parts = [parent.name[:100], "to", game, f"k{self.layers}", self.encoder]
        else:
            parts = [f"{parent.name[:100]}:{self.layer}", "on", game, *network, f"{self.head}-head"]
        changed = {k: v for k, v in sorted(self.changes.items()) if k not in REPORTING and v != usual[k]}
        return "-".join([*parts, *(f"{name}{value:g}" for name, value in changed.items())])

    @property
    def name(self) -> str:
        return f"{self.spec}-s{self.seed}"

    def baseline(self) -> "GameRun":
        changes = {name: value for name, value in self.changes.items() if name != "frozen_noise"}
        frames, parent = "deepmind" if self.frames == "rgb" and not self.shape else self.frames, self.parent
        return GameRun(
            SCRATCH,
            self.env,
            frames,
            self.network,
            changes,
            self.steps,
            self.seed,
            parent if self.shape else None,
        )

    def load_parent(self) -> Agent | None:
        return self.parent.load(self.world) if self.parent else None

    def architecture(self, parent: Agent | None) -> Architecture:
        target = self.world
        if parent is None:
            made = design.standard(self.network, target.example, target.states, self.settings)
        elif self.layer:
            width = int(np.prod(parent.network.shapes[self.layer]))
            return design.head(width, self.head == "linear", target.actions, self.settings)
        else:
            made = design.like(parent, target.actions, self.settings)
        return made.model_copy(
            update={"inputs": made.inputs | ({"atari": self.frames} if self.frames else {})}
        )

    def model(self, parent: Agent | None) -> Model:
        architecture, layer = self.architecture(parent), self.layer
        # A child's new layers must not be its parent's first ones, as they would be from one seed.
        chain = build(architecture, self.seed + 2**30 * (self.kind != SCRATCH), self.settings.sigma)
        model = Model(chain, architecture.conventions())
        if parent and layer:
            return replace(model, encoder=lambda observations: parent.run(observations, [layer])[layer])
        if parent and self.layers:
            if self.layers > architecture.hidden_layers:
                design.check_output_layer(parent, architecture)
            design.transplant(parent, chain, self.layers)
        model = replace(model, frozen=self.layers * self.frozen, frozen_noise=self.settings.frozen_noise)
        return model.storing_features(self.world.example.observations[0])

    def check(self, parent: Agent | None, at_once: int = 1) -> None:
        """Refuse, before any training, what could not be trained."""
        target = self.world
        if parent and (states := parent.conventions["one-hot"]) and states != target.states:
            raise ProbeError(f"{self.name} starts from a network for {states} states, and not {self.env}'s.")
        try:
            model = self.model(parent)
            state = model.state_of(target.example.observations[0])
            if not model.stored:
                model.chain(model.inputs(state[None]))
        except RuntimeError as error:
            takes = f"of {self.name} takes {self.architecture(parent).input_shape}"
            raise shape_mismatch(target.example, takes) from error
        check_memory(
            state, target.task.stacked and model.keeps_observations, self.settings, self.steps, at_once
        )


def scratch_run(
    env: str, seed: int, steps: int | None = None, network: str | None = None, changes: Mapping[str, Any] = {}
) -> GameRun:
    target = world(env)
    network = one_of("network", network or target.network, NETWORKS)
    steps = USUAL_STEPS[network] if steps is None else steps
    return GameRun(SCRATCH, env, target.frames, network, checked_changes(changes), steps, seed)


def head_run(scratch: GameRun, encoder: Parent, layer: str | None, head: str) -> GameRun:
    """`scratch` gives the environment, the seed and the settings."""
    first, *others = encoder.load(world(scratch.env, encoder.frames)).select(layer)
    if others:
        raise ProbeError(f"Transfer takes one layer at a time. Name one of: {', '.join([first, *others])}.")
    head = one_of("head", head, ("nonlinear", "linear"))
    return replace(
        scratch, kind=TRANSFER, frames=encoder.frames, parent=encoder, frozen=True, layer=first, head=head
    )


def _layer_count(given: int | str, parent: Parent, frozen: bool) -> int:
    hidden, text = parent.hidden_layers, str(given).strip().lower()
    layers = hidden if text == LAST else int(text) if text.isdecimal() and len(text) < 9 else 0
    if not 1 <= layers <= hidden + 1:
        raise ProbeError(
            f"Cannot move {given} layer(s): {parent.name} has {hidden} hidden ones and an output layer. "
            f"Give a number from 1 to {hidden + (not frozen)}, or `{LAST}` for all the hidden ones."
        )
    if layers > hidden and frozen:
        raise ProbeError(
            f"With all {layers} layers frozen, nothing is left to learn. "
            f"Freeze up to {hidden}, or score the parent as it is with `probe play`."
        )
    return layers


def _parents_schedule(parent: Parent, steps: int) -> dict[str, int]:
    """These follow a run's length, but a shorter child needs its parent's to have it as a baseline."""
    if not parent.steps or steps >= parent.steps:
        return {}
    theirs = make_settings(parent.network, parent.steps, parent.changes)
    fits = 2 * max(theirs.evaluate_every, theirs.learning_starts) <= steps
    return theirs.model_dump(include={"evaluate_every", "learning_starts"}) if fits else {}


def child_run(
    parent: Parent,
    env: str,
    layers: int | str,
    frozen: bool,
    seed: int,
    steps: int | None = None,
    changes: Mapping[str, Any] = {},
) -> GameRun:
    own = checked_changes(changes)
    inherited = {name: value for name, value in parent.changes.items() if name != "frozen_noise"}
    if own.get("hidden", inherited.get("hidden")) != inherited.get("hidden"):
        raise ProbeError("A child's hidden layers are as wide as its parent's. Leave `hidden` out.")
    steps = USUAL_STEPS[parent.network] if steps is None else steps
    count, frames = _layer_count(layers, parent, frozen), world(env, parent.frames).frames
    changes = _parents_schedule(parent, steps) | inherited | own
    return GameRun(TRANSPLANT, env, frames, parent.network, changes, steps, seed, parent, count, frozen)
