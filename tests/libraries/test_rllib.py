"""Against RLlib's default modules, as they save themselves."""

import pickle

import pytest
import torch
from encoders.references import VECTORS, assert_close, outputs
from gymnasium import spaces
from ray.rllib.algorithms import dqn, ppo, sac
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models import MODEL_DEFAULTS
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork

from probe.encoders.formats import LoadOptions, load_agent
from probe.networks.example import Example

CHOICE, TORQUES = spaces.Discrete(3), spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fcnet_hiddens": [8, 6, 8], "fcnet_activation": "swish", "vf_share_layers": False},
        {"fcnet_hiddens": [8], "fcnet_activation": "elu", "head_fcnet_hiddens": [6], "vf_share_layers": True},
    ],
)
@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [(ppo.PPOConfig, CHOICE), (ppo.PPOConfig, TORQUES), (sac.SACConfig, TORQUES), (dqn.DQNConfig, CHOICE)],
)
def test_a_saved_module(tmp_path, algorithm, actions, settings):
    config = algorithm().rl_module(model_config=DefaultModelConfig(**settings) if settings else {})
    spec = config.get_rl_module_spec(spaces={"default_policy": (spaces.Box(-9, 9, (4,)), actions)})
    spec.model_config, spec.inference_only = config.model_config, False
    module = spec.build()
    if algorithm is not ppo.PPOConfig:
        module.make_target_networks()
    module.save_to_path(tmp_path)
    batch = {"obs": torch.tensor(VECTORS)}
    if algorithm is dqn.DQNConfig:
        expected = module.compute_q_values(batch)["qf_preds"]
    else:
        expected = module.forward_inference(batch)["action_dist_inputs"][:, : 3 if actions is CHOICE else 2]
    agent = load_agent(
        tmp_path, LoadOptions(), Example(VECTORS, *((3, None) if actions is CHOICE else (None, 2)))
    )
    assert_close(outputs(agent, VECTORS), expected)
    assert not agent.doubts


@pytest.mark.parametrize("settings", [{}, {"fcnet_activation": "relu", "vf_share_layers": False}])
def test_the_older_stack(tmp_path, settings):
    model = MODEL_DEFAULTS | {"fcnet_hiddens": [8, 6]} | settings
    network = FullyConnectedNetwork(spaces.Box(-9, 9, (4,)), CHOICE, 3, model, "policy")
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    (folder := tmp_path / "policies" / "default_policy").mkdir(parents=True)
    state = {"weights": weights, "policy_spec": {"config": {"model": model}}}
    (folder / "policy_state.pkl").write_bytes(pickle.dumps(state))
    agent = load_agent(tmp_path, LoadOptions(), Example(VECTORS, 3))
    assert_close(outputs(agent, VECTORS), network({"obs": torch.tensor(VECTORS)})[0])
    assert not agent.doubts
