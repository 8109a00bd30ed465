"""The agent whose layers or features a Rainbow run takes."""

from dataclasses import replace
from typing import Any

from probe.encoders.adapter import Adapter
from probe.encoders.encoder import Encoder, RainbowEncoder
from probe.encoders.labels import Label
from probe.encoders.rainbow_checkpoint import recipe_of
from probe.errors import ProbeError, unknown
from probe.networks.conventions import LIBRARY_FRAMES
from probe.networks.network import ALL_LAYERS
from probe.runs.learners.rainbow.setup import frames_of, spaces_of
from probe.runs.run import Arm
from probe.store.provenance import digest
from probe.store.records import Document
from probe.tasks.task import Task
from probe.training.rainbow.design import layer_at, like
from probe.training.rainbow.settings import CANONICAL, DATA_EFFICIENT, MLP, Settings, make_settings

LAST = "last"
OUR_FRAMES = "kaixhin"
OWN_FACTS = ("network", "hidden_layers", "shape")


def framed(task: Task, frames: str | None = None) -> Task:
    """`task`, with the Atari frames that Rainbow learns from."""
    from probe.tasks.registry import with_frames  # here, as the maze needs no Gymnasium

    # The replay buffer cannot hold the libraries' stacks, which start again within a game.
    return with_frames(task, "deepmind" if frames in LIBRARY_FRAMES else frames or OUR_FRAMES)


def parent_label(record: Document) -> Label:
    """Of the agent that a finished run ended with."""
    name = record["name"]
    facts = {"seed": record["seed"], "step": record["steps"], "stem": name, "recipe": recipe_of(record)}
    return Label(name, record["spec"], record["fingerprint"], **facts)


def parent_arms(encoder: Encoder, adapter: Adapter, given: Task) -> list[Arm]:
    """A frozen encoder gets a new head. A fine-tuned one moves into the new network, up to its layer."""
    task = framed(given, str(encoder.source.options.assume.get("atari", "deepmind")))
    agent = encoder.agent(spaces_of(task).example)
    if frames_of(task) and agent.conventions["atari"]:
        task = framed(given, agent.conventions["atari"])
    agent.warn(encoder.source.name)
    record = encoder.checkpoint.record if isinstance(encoder, RainbowEncoder) else {}
    facts: dict[str, Any] = {"record": record, "weights": agent.fingerprint}
    label, doubts = encoder.label(agent.fingerprint), tuple(agent.doubts.values())
    arm = Arm(label, adapter, frames=frames_of(task), facts=facts, source=encoder.source, doubts=doubts)
    if not (adapter.moved or adapter.fine_tune):
        return [replace(arm, adapter=Adapter(layer)) for layer in agent.select(adapter.layer)]
    if record:
        facts |= {name: record[name] for name in OWN_FACTS}
    else:
        child = like(agent, spaces_of(task).actions, Settings())
        convolutions = sum(layer.kernel is not None for layer in child.trunk)
        facts["network"] = {0: MLP, 1: DATA_EFFICIENT, 2: DATA_EFFICIENT}.get(convolutions, CANONICAL)
        facts["shape"] = digest(child.model_dump(mode="json", exclude={"actions"}))
        facts["hidden_layers"] = child.hidden_layers
    if adapter.layer is None:
        return [replace(arm, adapter=replace(adapter, moved=adapter.moved or LAST))]
    depths = {layer_at(agent, depth): depth for depth in range(1, facts["hidden_layers"] + 1)}
    if adapter.layer not in (ALL_LAYERS, *depths):
        raise unknown("layer to fine-tune up to:", adapter.layer, [ALL_LAYERS, *depths])
    chosen = [depth for layer, depth in depths.items() if adapter.layer in (ALL_LAYERS, layer)]
    return [replace(arm, adapter=Adapter(fine_tune=True, moved=depth)) for depth in chosen]


def layer_count(given: int | str, parent: Arm, frozen: bool) -> int:
    hidden, text = parent.facts["hidden_layers"], str(given).strip().lower()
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


def parents_schedule(parent: Arm, steps: int) -> dict[str, int]:
    """These follow a run's length, but a shorter child needs its parent's to have it as a baseline."""
    record = parent.facts["record"]
    if not record or steps >= record["steps"]:
        return {}
    theirs = make_settings(parent.facts["network"], record["steps"], record["changes"])
    fits = 2 * max(theirs.evaluate_every, theirs.learning_starts) <= steps
    return theirs.model_dump(include={"evaluate_every", "learning_starts"}) if fits else {}
