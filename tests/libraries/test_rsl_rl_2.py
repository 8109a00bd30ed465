"""Against release 2 of rsl_rl, whose actor and critic are one module."""

from unittest.mock import Mock

import pytest
import torch
from encoders.references import VECTORS, assert_close, load, outputs
from rsl_rl.algorithms import PPO
from rsl_rl.modules import ActorCritic, ActorCriticRecurrent, EmpiricalNormalization
from rsl_rl.runners import OnPolicyRunner

X = torch.tensor(VECTORS)


@pytest.mark.parametrize("model", [ActorCritic, ActorCriticRecurrent])
@pytest.mark.parametrize("normalises", [False, True])
def test_a_saved_runner(tmp_path, model, normalises):
    policy = model(4, 4, 2, actor_hidden_dims=[8, 6], critic_hidden_dims=[8, 6])
    own, privileged = EmpiricalNormalization([4]), EmpiricalNormalization([4])
    own(X * 3 + 1)
    runner = Mock(alg=PPO(policy), current_learning_iteration=0, empirical_normalization=normalises)
    runner.obs_normalizer, runner.privileged_obs_normalizer = own.eval(), privileged
    OnPolicyRunner.save(runner, path := tmp_path / "model_0.pt")
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), policy.act_inference(own(X) if normalises else X))
    assert agent.doubts.keys() - {"memory"} == {"activation"}
