"""From what a user asks of Rainbow to its runs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from probe.encoders.encoder import Encoder, RainbowEncoder
from probe.errors import ProbeError
from probe.networks.conventions import LIBRARY_FRAMES
from probe.networks.network import Agent
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.learners.rainbow.setup import Changes, Parent, Setup, frames_of, spaces_of
from probe.runs.run import FINE_TUNED, FROZEN, TRAINING, Run, Treatment
from probe.store.provenance import digest
from probe.tasks.registry import find_task
from probe.tasks.task import Task
from probe.training.rainbow.design import like
from probe.training.rainbow.settings import (
    CANONICAL,
    DATA_EFFICIENT,
    MLP,
    NETWORKS,
    USUAL_STEPS,
    Settings,
    checked_changes,
    make_settings,
)
from probe.training.spec import HEADS, one_of

LAST = "last"
OUR_FRAMES = "kaixhin"
_STEPS_PER_GAME = 1000  # in a short Atari run, the steps that earn each evaluation one more game


def _changes(changes: Mapping[str, Any]) -> Changes:
    return tuple(sorted(changes.items()))


def _task(env: str, frames: str | None = None) -> Task:
    if frames in LIBRARY_FRAMES:  # the replay buffer cannot hold stacks that start again within a game
        frames = "deepmind"
    return find_task(env, frames or OUR_FRAMES)


def _checked(run: Run) -> Run:
    Setup(run)  # refuses settings that do not go together
    return run


def scratch_run(
    env: str, seed: int, steps: int | None = None, network: str | None = None, changes: Mapping[str, Any] = {}
) -> Run:
    task = _task(env)
    usual = spaces_of(task).usual_network
    learner = Rainbow(one_of("network", network or usual, NETWORKS), _changes(checked_changes(changes)))
    steps = USUAL_STEPS[learner.network] if steps is None else steps
    return _checked(Run(None, task, Treatment(TRAINING), learner, steps, seed))


def baseline_of(run: Run) -> Run:
    """The same learner with nothing transplanted."""
    setup = Setup(run)
    changes = tuple(change for change in setup.learner.changes if change[0] != "frozen_noise")
    task = _task(run.task.id, "deepmind") if setup.frames == "rgb" and not setup.shape else run.task
    learner = replace(setup.learner, changes=changes, head=None)
    return Run(setup.parent if setup.shape else None, task, Treatment(TRAINING), learner, run.steps, run.seed)


def briefly_evaluated(run: Run) -> Run:
    """A short Atari run would spend nearly all its time on evaluation, so it plays fewer games.

    A child that can have its parent as its baseline plays as many as the parent did.
    """
    setup = Setup(run)
    usual = setup.settings.episodes
    if not setup.frames or run.steps >= usual * _STEPS_PER_GAME:
        return run
    record = setup.parent.record if setup.parent else {}
    if record and record["env"] == run.task.id and record["steps"] >= run.steps:
        like_parent = run._replace(learner=replace(setup.learner, episodes=record["settings"]["episodes"]))
        if Setup(like_parent).digest == record["setup"]:
            return like_parent
    return run._replace(learner=replace(setup.learner, episodes=max(run.steps // _STEPS_PER_GAME, 1)))


def _fitted(encoder: Encoder, env: str) -> tuple[Parent, Agent, Task]:
    """With the Atari frames that it was trained on."""
    task = _task(env, str(encoder.source.options.assume.get("atari", "deepmind")))
    agent = encoder.agent(spaces_of(task).example)
    if frames_of(task) and agent.conventions["atari"]:
        task = _task(env, agent.conventions["atari"])
    agent.doubts.pop("output", None)  # a child's actions are its own
    agent.warn(encoder.source.name)
    record = encoder.checkpoint.record if isinstance(encoder, RainbowEncoder) else {}
    label = encoder.label(agent.fingerprint)
    return Parent(label, source=encoder.source, frames=frames_of(task), record=record), agent, task


def head_runs(scratch: list[Run], encoder: Encoder, layer: str | None, head: str) -> list[Run]:
    """A head on the frozen encoder for each of `scratch`, which give the task, the seeds and the settings."""
    parent, agent, task = _fitted(encoder, scratch[0].task.id)
    first, *others = agent.select(layer)
    if others:
        raise ProbeError(f"Transfer takes one layer at a time. Name one of: {', '.join([first, *others])}.")
    learner = replace(Setup(scratch[0]).learner, head=one_of("head", head, HEADS))
    parent = replace(parent, layer=first)
    return [Run(parent, task, Treatment(FROZEN), learner, run.steps, run.seed) for run in scratch]


def as_parent(encoder: Encoder, env: str) -> Parent:
    """An agent whose layers are to be transplanted."""
    parent, agent, task = _fitted(encoder, env)
    if parent.record:
        return replace(
            parent, **{name: parent.record[name] for name in ("network", "hidden_layers", "shape")}
        )
    child = like(agent, spaces_of(task).actions, Settings())
    convolutions = sum(layer.kernel is not None for layer in child.trunk)
    network = {0: MLP, 1: DATA_EFFICIENT, 2: DATA_EFFICIENT}.get(convolutions, CANONICAL)
    shape = digest(child.model_dump(mode="json", exclude={"actions"}))
    return replace(parent, network=network, hidden_layers=child.hidden_layers, shape=shape)


def _layer_count(given: int | str, parent: Parent, frozen: bool) -> int:
    hidden, text = parent.hidden_layers, str(given).strip().lower()
    layers = int(text) if text.isdecimal() and len(text) < 9 else 0
    if text == LAST:
        layers = hidden
    if not 1 <= layers <= hidden + 1:
        raise ProbeError(
            f"Cannot move {given} layer(s): {parent.label.name} has {hidden} hidden ones and an output "
            f"layer. Give a number from 1 to {hidden if frozen else hidden + 1}, "
            f"or `{LAST}` for all the hidden ones."
        )
    if layers > hidden and frozen:
        raise ProbeError(
            f"With all {layers} layers frozen, nothing is left to learn. "
            f"Freeze up to {hidden}, or score the parent as it is with `probe play`."
        )
    return layers


def _parents_schedule(parent: Parent, steps: int) -> dict[str, int]:
    """These follow a run's length, but a shorter child needs its parent's to have it as a baseline."""
    if not parent.record or steps >= parent.record["steps"]:
        return {}
    theirs = make_settings(parent.network, parent.record["steps"], parent.record["changes"])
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
) -> Run:
    own, inherited = checked_changes(changes), checked_changes(parent.record.get("changes", {}))
    inherited.pop("frozen_noise", None)
    if own.get("hidden", inherited.get("hidden")) != inherited.get("hidden"):
        raise ProbeError("A child's hidden layers are as wide as its parent's. Leave `hidden` out.")
    steps = USUAL_STEPS[parent.network] if steps is None else steps
    treatment = Treatment(FROZEN if frozen else FINE_TUNED, _layer_count(layers, parent, frozen))
    learner = Rainbow(parent.network, _changes(_parents_schedule(parent, steps) | inherited | own))
    return _checked(Run(parent, _task(env, parent.frames), treatment, learner, steps, seed))
