"""Against rsl_rl itself, with an actor and a critic that are saved apart."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from encoders.references import VECTORS, assert_close, load, outputs
from rsl_rl.algorithms import PPO
from rsl_rl.models import MLPModel, RNNModel
from rsl_rl.runners import OnPolicyRunner
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict

GROUPS = {"actor": ["policy"], "critic": ["privileged"]}


def observed(rows):
    rows = torch.tensor(rows)
    return TensorDict({"policy": rows, "privileged": rows * 2 + 1}, [len(rows)])


def save(path, model, distribution, **options):
    """As its runner saves them."""
    seen = observed(VECTORS * 3 + 1)
    options |= {"hidden_dims": [8, 6], "obs_normalization": True}
    actor = model(seen, GROUPS, "actor", 2, distribution_cfg={"class_name": distribution}, **options)
    critic = model(seen, GROUPS, "critic", 1, **options)
    for one in (actor, critic):
        one.update_normalization(seen)
    runner = OnPolicyRunner.__new__(OnPolicyRunner)
    runner.alg = PPO(actor, critic, RolloutStorage("rl", len(seen), 2, seen, [2]))
    runner.current_learning_iteration, runner.logger = 0, Mock()
    runner.save(path)
    return actor.eval()


@pytest.mark.parametrize(
    "distribution",
    ["GaussianDistribution", "HeteroscedasticGaussianDistribution", "SquashedGaussianDistribution"],
)
def test_an_actor_with_its_statistics(tmp_path, distribution):
    actor = save(path := tmp_path / "model_0.pt", MLPModel, distribution)
    agent = load(path, VECTORS)
    actions = (
        np.tanh(outputs(agent, VECTORS)) if agent.conventions["squash"] != "none" else outputs(agent, VECTORS)
    )
    assert_close(actions, actor(observed(VECTORS)))
    assert (agent.format, agent.conventions.settled["mean"].source) == ("rsl_rl", "read")


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("form", ["checkpoint", "torchscript", "onnx"])
def test_a_recurrent_actor(tmp_path, kind, form):
    path = tmp_path / "policy"
    actor = save(path, RNNModel, "GaussianDistribution", rnn_type=kind, rnn_hidden_dim=8, rnn_num_layers=2)
    if form == "torchscript":
        torch.jit.script(actor.as_jit()).save(path)
    elif form == "onnx":
        exported = actor.as_onnx()
        torch.onnx.export(exported, exported.get_dummy_inputs(), path, dynamo=False)
    agent = load(path, VECTORS, trust=True)
    assert_close(outputs(agent, VECTORS), actor(observed(VECTORS)))
    assert agent.network.shapes[agent.network.default_layer] == (6,)
    actor.reset()
    episode = replace(agent, network=agent.network.remembering())
    played = np.concatenate([outputs(episode, row[None]) for row in VECTORS[:5]])
    assert_close(played, torch.cat([actor(observed(row[None])) for row in VECTORS[:5]]))
