"""Against the agents that skrl's runner builds from Isaac Lab's kind of settings."""

import copy
import logging

import gymnasium
import pytest
import torch
import yaml
from encoders.references import assert_close, load, outputs
from skrl.envs.wrappers.torch import wrap_env
from skrl.utils.runner.torch import Runner

from probe import ProbeError

logging.getLogger("skrl").disabled = True  # it logs at exit, when pytest has closed the stream


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("activation", ["elu", "tanh"])
def test_a_run(tmp_path, separate, activation):
    body = {
        "network": [{"name": "net", "input": "OBSERVATIONS", "layers": [8, 6], "activations": activation}]
    }
    settings = {
        "models": {
            "separate": separate,
            "policy": body | {"class": "GaussianMixin", "output": "ACTIONS"},
            "value": body | {"class": "DeterministicMixin", "output": "ONE"},
        },
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": {
            "class": "PPO",
            "rollouts": 4,
            "observation_preprocessor": "RunningStandardScaler",
            "value_preprocessor": "RunningStandardScaler",
            "experiment": {"write_interval": 0, "checkpoint_interval": 0},
        },
        "trainer": {"class": "SequentialTrainer", "timesteps": 1},
    }
    theirs = Runner(wrap_env(gymnasium.make("Pendulum-v1")), copy.deepcopy(settings)).agent
    x = torch.randn(40, 3)
    scaler = theirs.checkpoint_modules["observation_preprocessor"]
    scaler(x / 4 + 0.5, train=True)
    for folder in ("checkpoints", "params"):
        (tmp_path / folder).mkdir()
    theirs.save(path := tmp_path / "checkpoints" / "best_agent.pt")
    with pytest.raises(ProbeError, match="--assume activation=NAME"):
        load(path, x.numpy())
    (tmp_path / "params" / "agent.yaml").write_text(yaml.dump(settings))
    expected = theirs.policy.act({"observations": scaler(x)}, role="policy")[1]["mean_actions"]
    agent = load(path, x.numpy())
    assert_close(outputs(agent, x.numpy()), expected)
    assert not agent.doubts.keys() & {"activation", "mean"}
