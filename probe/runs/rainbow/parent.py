"""The agent that gives a run its layers or its features."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.rainbow_checkpoint import read_rainbow
from probe.encoders.representation import Source
from probe.errors import ProbeError
from probe.networks.network import Agent
from probe.runs.rainbow.world import World, world
from probe.store.provenance import digest
from probe.tasks.registry import is_atari
from probe.training.rainbow.design import like
from probe.training.rainbow.settings import CANONICAL, DATA_EFFICIENT, MLP, Settings


@dataclass(frozen=True)
class Parent:
    """A child takes over `network`, whose defaults it learns with, and the `changes` to them.

    `shape` stands for the hidden layers, and is empty for a standard network.
    """

    name: str
    spec: str
    fingerprint: str
    network: str
    frames: str | None
    hidden_layers: int = 0
    shape: str = ""
    env: str | None = None
    steps: int | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    path: Path | None = None
    options: LoadOptions = field(default_factory=LoadOptions)

    @classmethod
    def from_record(cls, record: Mapping[str, Any], path: Path | None) -> "Parent":
        return cls(**{name: record[name] for name in _RECORDED}, path=path)

    def load(self, target: World) -> Agent:
        agent = load_agent(self.path, self.options, target.example)
        if agent.fingerprint != self.fingerprint:
            raise ProbeError(f"{self.path or self.name} no longer gives the weights that it first gave.")
        agent.doubts.pop("output", None)  # a child's actions are its own
        return agent


_RECORDED = [one.name for one in fields(Parent) if one.name not in ("path", "options")]


def _fitted(source: Source, options: LoadOptions, env_id: str) -> tuple[Agent, World]:
    """With the Atari frames that it was trained on."""
    path = source.origin if isinstance(source.origin, Path) else None
    target = world(env_id, str(options.assume.get("atari", "deepmind")))
    agent = load_agent(path, options, target.example)
    if is_atari(env_id) and agent.conventions["atari"]:
        target = world(env_id, agent.conventions["atari"])
    agent.doubts.pop("output", None)
    agent.warn(source.name)
    return agent, target


def open_encoder(source: Source, options: LoadOptions, env_id: str) -> Parent:
    agent, target = _fitted(source, options, env_id)
    path = source.origin if isinstance(source.origin, Path) else None
    record = ours.record if path and not options.model and (ours := read_rainbow(path)) else {}
    names = source.name, record.get("spec", source.name), agent.fingerprint
    return Parent(*names, target.network, target.frames, env=record.get("env"), path=path, options=options)


def open_parent(source: Source, options: LoadOptions, env_id: str) -> Parent:
    agent, target = _fitted(source, options, env_id)
    path = source.origin if isinstance(source.origin, Path) else None
    if path and not options.model and (ours := read_rainbow(path)):
        return Parent.from_record(ours.record | {"name": source.name, "frames": target.frames}, path)
    child = like(agent, target.actions, Settings())
    convolutions = sum(layer.kernel is not None for layer in child.trunk)
    network = {0: MLP, 1: DATA_EFFICIENT, 2: DATA_EFFICIENT}.get(convolutions, CANONICAL)
    shape = digest(child.model_dump(mode="json", exclude={"actions"}))
    names = source.name, source.name, agent.fingerprint
    return Parent(*names, network, target.frames, child.hidden_layers, shape, path=path, options=options)
