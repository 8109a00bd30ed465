"""Against d3rlpy itself."""

import d3rlpy
import numpy as np
import pytest
from d3rlpy import algos, models, preprocessing
from encoders.references import FRAMES, VECTORS, load, outputs

from probe import ProbeError
from probe.data.formats import open_dataset

STANDARD = preprocessing.StandardObservationScaler(mean=np.arange(4.0), std=np.arange(1.0, 5))
MIN_MAX = preprocessing.MinMaxObservationScaler(minimum=-np.arange(1.0, 5), maximum=np.arange(2.0, 6))
NORMED = models.VectorEncoderFactory([8, 6], activation="tanh", use_batch_norm=True, dropout_rate=0.2)
LAYER_NORMED = models.VectorEncoderFactory([8, 8], activation="swish", use_layer_norm=True)


def built(config, observations):
    agent = config.create(device="cpu:0")
    agent.create_impl(observations.shape[1:], 3)
    agent.impl.modules.set_eval()
    return agent


@pytest.mark.parametrize(
    ("config", "observations"),
    [
        (algos.DQNConfig(observation_scaler=STANDARD, encoder_factory=NORMED, gamma=0.9), VECTORS),
        (algos.DoubleDQNConfig(q_func_factory=models.QRQFunctionFactory(n_quantiles=5)), VECTORS),
        (algos.DiscreteCQLConfig(observation_scaler=preprocessing.PixelObservationScaler()), FRAMES),
        (algos.DQNConfig(), FRAMES),
    ],
)
def test_action_values(tmp_path, config, observations):
    theirs = built(config, observations)
    theirs.save(path := tmp_path / "agent.d3")
    agent = load(path, observations)
    expected = [theirs.predict_value(observations, np.full(len(observations), action)) for action in range(3)]
    np.testing.assert_allclose(outputs(agent, observations), np.transpose(expected), rtol=1e-4, atol=1e-5)
    assert (agent.doubts, agent.conventions["gamma"]) == ({}, config.gamma)


@pytest.mark.parametrize(
    "config",
    [
        algos.SACConfig(observation_scaler=MIN_MAX),
        algos.CQLConfig(actor_encoder_factory=LAYER_NORMED),
        algos.TD3PlusBCConfig(observation_scaler=STANDARD),
        algos.DDPGConfig(),
        algos.IQLConfig(),
        algos.AWACConfig(),
        algos.BCConfig(),
        algos.DiscreteBCConfig(),
        algos.DiscreteSACConfig(),
    ],
    ids=lambda config: config.get_type(),
)
def test_policies(tmp_path, config):
    theirs = built(config, VECTORS)
    theirs.save(path := tmp_path / "agent.d3")
    agent = load(path, VECTORS)
    if config.get_type().startswith("discrete"):
        assert agent.conventions["output"] == "logits"
        assert np.array_equal(outputs(agent, VECTORS).argmax(1), theirs.predict(VECTORS))
    else:
        assert (agent.conventions["output"], agent.conventions["squash"]) == ("actions", "tanh")
        np.testing.assert_allclose(np.tanh(outputs(agent, VECTORS)), theirs.predict(VECTORS), atol=1e-5)
    assert not agent.doubts


def test_the_weights_alone_lack_the_scaler(tmp_path):
    theirs = built(algos.SACConfig(), VECTORS)
    theirs.save_model(path := tmp_path / "agent.pt")
    agent = load(path, VECTORS)
    np.testing.assert_allclose(np.tanh(outputs(agent, VECTORS)), theirs.predict(VECTORS), atol=1e-5)
    assert agent.doubts.keys() == {"mean", "activation"}


@pytest.mark.parametrize(
    "config",
    [
        algos.BCQConfig(),
        algos.PLASConfig(),
        algos.DQNConfig(q_func_factory=models.IQNQFunctionFactory()),
        algos.SACConfig(actor_encoder_factory=models.SimBaEncoderFactory()),
    ],
    ids=lambda config: config.get_type(),
)
def test_agents_that_are_no_chain_are_refused(tmp_path, config):
    built(config, VECTORS).save(path := tmp_path / "agent.d3")
    with pytest.raises(ProbeError, match="--model"):
        load(path, VECTORS)


def test_a_dataset_has_the_transitions_that_d3rlpy_counts(tmp_path):
    ends = np.arange(len(VECTORS)) % 10 == 9
    terminals = ends & (np.arange(len(VECTORS)) < 25)
    theirs = d3rlpy.dataset.MDPDataset(
        VECTORS, np.arange(40) % 3, terminals * 1.0, terminals, ends & ~terminals
    )
    with (path := tmp_path / "data.h5").open("w+b") as file:
        theirs.dump(file)
    steps = [
        theirs.transition_picker(one, at) for one in theirs.episodes for at in range(one.transition_count)
    ]
    with open_dataset(path) as dataset:
        drawn = dataset.draw("d3rlpy", 100)
        assert np.array_equal(drawn.read(drawn.rows), [step.observation for step in steps])
        for ours, name in (("actions", "action"), ("rewards", "reward"), ("terminated", "terminal")):
            assert np.array_equal(
                drawn.columns[ours]().ravel(), np.ravel([getattr(step, name) for step in steps])
            )
        goes_on = ~drawn.columns["terminated"]()
        following = np.array([step.next_observation for step in steps])
        assert np.array_equal(drawn.read(drawn.next_rows)[goes_on], following[goes_on])
