"""Against Sample Factory's default actor-critic."""

import json

import pytest
import torch
from encoders.references import FRAMES, VECTORS, assert_close, outputs
from gymnasium import spaces
from sample_factory.cfg.arguments import default_cfg
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.model.model_utils import get_rnn_size

from probe.encoders.formats import LoadOptions, load_agent
from probe.networks.example import Example

CHOICE, TORQUES = spaces.Discrete(3), spaces.Box(-1, 1, (2,))
IMAGES = {"obs_scale": 255.0, "use_rnn": False, "nonlinearity": "relu"}


@pytest.mark.parametrize("actions", [CHOICE, TORQUES])
@pytest.mark.parametrize(
    ("observations", "settings"),
    [
        (VECTORS, {}),
        (VECTORS, {"use_rnn": False, "nonlinearity": "tanh", "adaptive_stddev": False}),
        (
            VECTORS,
            {"rnn_type": "lstm", "decoder_mlp_layers": [6], "obs_scale": 2.0, "obs_subtract_mean": 0.5},
        ),
        (VECTORS, {"use_rnn": False, "actor_critic_share_weights": False, "normalize_input": False}),
        (FRAMES, IMAGES),
        (FRAMES, IMAGES | {"encoder_conv_architecture": "convnet_atari", "normalize_input": False}),
    ],
)
def test_a_run(tmp_path, observations, settings, actions):
    config = default_cfg()
    vars(config).update(
        {"encoder_mlp_layers": [8, 6], "encoder_conv_mlp_layers": [8], "rnn_size": 8} | settings
    )
    space = spaces.Dict(obs=spaces.Box(-255, 255, observations.shape[1:]))
    model, batch = create_actor_critic(config, space, actions), {"obs": torch.tensor(observations)}
    model.normalize_obs({"obs": batch["obs"] / 2})
    (tmp_path / "checkpoint_p0").mkdir()
    torch.save({"model": model.eval().state_dict()}, path := tmp_path / "checkpoint_p0" / "checkpoint.pth")
    (tmp_path / "config.json").write_text(json.dumps(vars(config)))
    found = model(model.normalize_obs(batch), torch.zeros(len(observations), get_rnn_size(config)))
    example = Example(observations, *((3, None) if actions is CHOICE else (None, 2)))
    agent = load_agent(path, LoadOptions(), example)
    assert_close(outputs(agent, observations), found["action_logits"][:, : 3 if actions is CHOICE else 2])
    assert agent.doubts.keys() <= {"memory"}
