"""Against the models of rl_games, with the settings that Isaac Lab copies beside a run."""

import pytest
import torch
import yaml
from encoders.references import VECTORS, assert_close, load, outputs
from rl_games.algos_torch.model_builder import ModelBuilder

DEFAULT = {"name": "default"}
CONTINUOUS = {"mu_activation": "None", "sigma_activation": "None", "mu_init": DEFAULT, "sigma_init": DEFAULT}
SPACES = {
    "continuous_a2c_logstd": ({"continuous": CONTINUOUS | {"fixed_sigma": True}}, 2),
    "continuous_a2c": ({"continuous": CONTINUOUS | {"fixed_sigma": False}}, 2),
    "discrete_a2c": ({"discrete": None}, 3),
    "multi_discrete_a2c": ({"multi_discrete": None}, [3, 2]),
}
LSTM = {"name": "lstm", "units": 6, "layers": 1, "before_mlp": False, "layer_norm": True}
GRU = {"name": "gru", "units": 8, "layers": 2, "before_mlp": True}


@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize(
    ("activation", "more"),
    [
        ("selu", {}),
        ("swish", {"normalization": "layer_norm"}),
        ("tanh", {"rnn": LSTM}),
        ("elu", {"rnn": GRU}),
    ],
)
def test_a_run(tmp_path, kind, separate, activation, more):
    (space, actions), x = SPACES[kind], torch.tensor(VECTORS)
    network = {"name": "actor_critic", "separate": separate, "space": space} | more
    network["mlp"] = {"units": [8, 6], "activation": activation, "initializer": DEFAULT}
    settings = {"model": {"name": kind}, "network": network, "config": {"normalize_input": True}}
    sizes = {"actions_num": actions, "input_shape": (4,), "num_seqs": len(x), "value_size": 1}
    model = ModelBuilder().load(settings).build(sizes | {"normalize_input": True, "normalize_value": True})
    for weights in model.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    for _ in range(50):
        model.running_mean_std(x / 4 + 0.5)
    for folder in ("nn", "params"):
        (tmp_path / folder).mkdir()
    torch.save({"model": model.eval().state_dict(), "epoch": 1}, path := tmp_path / "nn" / "agent.pth")
    (tmp_path / "params" / "agent.yaml").write_text(yaml.dump({"params": settings}))
    expected = model.a2c_network({"obs": model.norm_obs(x), "rnn_states": model.get_default_rnn_state()})[0]
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), torch.cat(expected, 1) if isinstance(expected, list) else expected)
    assert agent.doubts.keys() <= {"memory"}
