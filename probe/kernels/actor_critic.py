"""A batch through one of SAC's networks and back: features and actions → 64 → 64 → outputs.

Centred features are dense, and the hidden layers are mostly zeros, so each has its own kind of product.
"""

from typing import NamedTuple

import numpy as np

from probe.kernels import kernel
from probe.kernels.dense import affine_product
from probe.kernels.head import (
    ROW,
    HeadWeights,
    action_value,
    hidden_forward,
    inputs_backward,
    weights_backward,
)
from probe.kernels.vectors import add_to, load, multiply_add, relu, store, total, where_positive, zeros


class Activations(NamedTuple):
    """One row for each member of a batch."""

    from_features: np.ndarray  # the first layer's sums without the actions, which two passes can share
    hidden1: np.ndarray
    hidden2: np.ndarray
    outputs: np.ndarray


class Gradients(NamedTuple):
    """Those of `Activations`, and scratch space for the products."""

    hidden1: np.ndarray
    hidden2: np.ndarray
    outputs: np.ndarray
    users: np.ndarray
    live: np.ndarray
    blank: np.ndarray  # one row of zeros


@kernel
def take_features(
    network: HeadWeights, inputs: np.ndarray, width: int, layers: Activations, live: np.ndarray
) -> None:
    """Start a pass from the first `width` columns of `inputs`."""
    bias = network.bias1.reshape(1, ROW)
    affine_product(inputs, network.hidden1[:width], bias, False, layers.from_features, live)


@kernel
def forward(network: HeadWeights, actions: np.ndarray, width: int, layers: Activations) -> None:
    """Finish a pass. An actor's `actions` have no columns."""
    for i in range(len(actions)):
        row = load(layers.from_features, (i, 0), ROW)
        for j in range(actions.shape[1]):
            row = multiply_add(actions[i, j], load(network.hidden1, (width + j, 0), ROW), row)
        store(layers.hidden1, (i, 0), relu(row))
    hidden_forward(layers.hidden1, network.hidden2, network.bias2, layers.hidden2, range(len(actions)))
    for j in range(len(network.output)):
        for i in range(len(actions)):
            layers.outputs[i, j] = action_value(layers.hidden2, network, i, j)


@kernel
def backward(network: HeadWeights, layers: Activations, d: Gradients) -> None:
    """From `d.outputs` to `d.hidden1`. A row whose outputs have no gradient costs little."""
    for i in range(len(d.outputs)):
        row = zeros(ROW)
        for j in range(len(network.output)):
            row = multiply_add(d.outputs[i, j], load(network.output, (j, 0), ROW), row)
        store(d.hidden2, (i, 0), where_positive(load(layers.hidden2, (i, 0), ROW), row))
    inputs_backward(layers.hidden1, d.hidden2, network.hidden2, d.hidden1, len(d.outputs))


@kernel
def weight_gradients(d_network: HeadWeights, inputs: np.ndarray, layers: Activations, d: Gradients) -> None:
    """After `backward`, for a network whose gradient is still 0."""
    for j in range(len(d_network.output)):
        row, bias = zeros(ROW), np.float32(0)
        for i in range(len(inputs)):
            row = multiply_add(d.outputs[i, j], load(layers.hidden2, (i, 0), ROW), row)
            bias += d.outputs[i, j]
        store(d_network.output, (j, 0), row)
        d_network.output_bias[j] = bias
    weights_backward(layers.hidden1, d.hidden2, d_network.hidden2, d_network.bias2, d.users, len(inputs))
    affine_product(inputs.T, d.hidden1, d.blank, False, d_network.hidden1, d.live)
    row = zeros(ROW)
    for i in range(len(inputs)):
        row = row + load(d.hidden1, (i, 0), ROW)
    add_to(d_network.bias1, (0,), row)


@kernel
def add_action_gradients(network: HeadWeights, width: int, d: Gradients, d_actions: np.ndarray) -> None:
    """After `backward` through a critic."""
    for i in range(len(d_actions)):
        row = load(d.hidden1, (i, 0), ROW)
        for j in range(d_actions.shape[1]):
            d_actions[i, j] += total(row * load(network.hidden1, (width + j, 0), ROW))
