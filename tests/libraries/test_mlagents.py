"""Against the actor of Unity ML-Agents, in its checkpoint and in its ONNX export."""

# ruff: noqa: E402

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from encoders.references import assert_close, load, outputs

vars(np)["float"] = float  # it names this in an annotation, and NumPy has dropped it

from mlagents.trainers.settings import NetworkSettings
from mlagents.trainers.torch_entities.model_serialization import ModelSerializer
from mlagents.trainers.torch_entities.networks import SimpleActor
from mlagents_envs.base_env import (
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)

MEMORY = NetworkSettings.MemorySettings(sequence_length=1, memory_size=12)


@pytest.mark.parametrize("form", ["pt", "onnx"])
@pytest.mark.parametrize("actions", [(2, ()), (0, (3,)), (0, (3, 2)), (2, (3,))])
@pytest.mark.parametrize(
    ("sensors", "settings"), [([4], {}), ([3, 5], {"normalize": True}), ([4, 2], {"memory": MEMORY})]
)
def test_an_actor(tmp_path, monkeypatch, form, actions, sensors, settings):
    plain = (DimensionProperty.NONE,), ObservationType.DEFAULT, "sensor"
    spec = BehaviorSpec([ObservationSpec((size,), *plain) for size in sensors], ActionSpec(*actions))
    network_settings = NetworkSettings(hidden_units=8, **settings)
    actor = SimpleActor(spec.observation_specs, network_settings, spec.action_spec)
    parts = [torch.randn(30, size) for size in sensors]
    for processor, part in zip(actor.network_body.processors, parts, strict=True):
        processor.update_normalization(part / 4 + 0.5)
    if form == "pt":
        torch.save({"Policy": actor.state_dict()}, tmp_path / "agent.pt")
    else:
        monkeypatch.setattr(torch.onnx, "export", partial(torch.onnx.export, dynamo=False))
        policy = SimpleNamespace(actor=actor, behavior_spec=spec, export_memory_size=actor.memory_size)
        ModelSerializer(policy).export_policy_model(str(tmp_path / "agent"))
    hidden, _ = actor.network_body(parts, memories=torch.zeros(1, 30, actor.memory_size))
    rows = torch.cat(parts, 1).numpy()
    agent = load(tmp_path / f"agent.{form}", rows)
    assert_close(outputs(agent, rows, agent.network.default_layer), hidden)
    _, _, _, means, choices = actor.action_model.get_action_out(hidden, torch.ones(30, sum(actions[1])))
    if not actions[1]:
        assert_close(outputs(agent, rows), means)
    elif not actions[0]:
        ours = [one.argmax(1) for one in np.split(outputs(agent, rows), np.cumsum(actions[1])[:-1], axis=1)]
        assert np.array_equal(np.transpose(ours), choices)
        assert agent.conventions["output"] == "logits"
