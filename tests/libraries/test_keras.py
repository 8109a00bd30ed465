"""Against Keras 3, which runs on PyTorch here."""

import os

import numpy as np
import pytest
import torch
from encoders.references import VECTORS, assert_close, load

from probe import ProbeError

os.environ["KERAS_BACKEND"] = "torch"
import keras
from keras import layers

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 21, 18, 3), np.uint8)


def trained(model):
    random = np.random.default_rng(0)
    model.set_weights([one + 0.1 * random.normal(size=one.shape) for one in model.get_weights()])
    return model


def assert_same(path, model, observations, hidden, head):
    agent = load(path, observations)
    found = agent.run(observations, [agent.network.default_layer, "output"])
    features, output = keras.Model(model.inputs, [hidden, head])([observations.astype("f4")])
    assert_close(found[agent.network.default_layer], features)
    ours = torch.tensor(found["output"])
    assert_close((ours.softmax(1) if agent.conventions["output"] == "logits" else ours).numpy(), output)
    return agent


def random_stack(random, convolves):
    def ending():
        activation = random.choice(["relu", "tanh", "elu", "swish", "gelu", "selu", "leaky_relu", "linear"])
        choices = [layers.BatchNormalization(), layers.LayerNormalization(), layers.Dropout(0.5)]
        choices += [layers.LeakyReLU(0.1), layers.ReLU(), layers.Activation("softplus")]
        return str(activation), [choices[index] for index in random.permutation(6)[: random.integers(3)]]

    stack = [layers.Rescaling(1 / 127.5, -1)] if convolves else []
    for _ in range(random.integers(1, 3) * convolves):
        (activation, after), padding = ending(), str(random.choice(["same", "valid"]))
        kernel, stride = random.integers(2, 5, 2).tolist(), int(random.integers(1, 3))
        stack += [layers.Conv2D(4, kernel, stride, padding, activation=activation), *after]
    if convolves:
        stack += [[layers.MaxPooling2D(), layers.AveragePooling2D(2), layers.Identity()][random.integers(3)]]
        stack += [layers.Flatten()]
    for _ in range(random.integers(1, 4)):
        activation, after = ending()
        stack += [layers.Dense(8, activation, use_bias=bool(random.integers(4))), *after]
    return [*stack, layers.Dense(3, str(random.choice(["linear", "softmax"])))]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_random_models(tmp_path, name, seed):
    observations = IMAGES if seed % 2 else VECTORS
    stack = random_stack(np.random.default_rng(seed), observations is IMAGES)
    model = trained(keras.Sequential([keras.Input(observations.shape[1:]), *stack]))
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / name)
    agent = assert_same(tmp_path / name, model, observations, stack[-1].input, stack[-1].output)
    assert not agent.doubts.keys() & {"activation", "strides", "norm", "order"}


@pytest.mark.parametrize("padding", [None, "same", "valid"])
def test_weights_alone(tmp_path, padding):
    observations = IMAGES if padding else VECTORS
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3, 1, padding, activation="relu")] if padding else []
    stack += [layers.Flatten(), *(layers.Dense(8, "relu") for _ in range(11)), layers.Dense(3)]
    model = trained(keras.Sequential([keras.Input(observations.shape[1:]), *stack]))
    model.save_weights(path := tmp_path / "model.weights.h5")
    assert "activation" in assert_same(path, model, observations, stack[-1].input, stack[-1].output).doubts


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_an_actor_critic(tmp_path, name):
    x = keras.Input((4,))
    shared = layers.Dense(8, "tanh")(x)
    value = layers.Dense(1)(layers.Dense(8, "tanh")(shared))
    hidden = layers.Dense(8, "elu")(shared)
    shares = layers.Dense(3, "softmax")(hidden)
    model = trained(keras.Model(x, [value, shares]))
    model.save(tmp_path / name)
    assert assert_same(tmp_path / name, model, VECTORS, hidden, shares).network.has_critic


def test_a_dueling_network(tmp_path):
    x = keras.Input((4,))
    hidden = layers.Dense(8, "relu")(x)
    advantage = layers.Dense(3)(hidden)
    q_values = layers.Dense(1)(hidden) + advantage - keras.ops.mean(advantage, axis=1, keepdims=True)
    model = trained(keras.Model(x, q_values))
    model.save(tmp_path / "model.keras")
    assert_same(tmp_path / "model.keras", model, VECTORS, hidden, q_values)


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda x: x + layers.Dense(8)(x), "joins several branches"),
        (layers.UnitNormalization(), "is not one"),
    ],
)
def test_what_is_no_chain_is_refused(tmp_path, middle, cause):
    x = keras.Input((4,))
    keras.Model(x, layers.Dense(3)(middle(layers.Dense(8)(x)))).save(tmp_path / "model.keras")
    with pytest.raises(ProbeError, match=f"{cause}.*--model"):
        load(tmp_path / "model.keras", VECTORS)
