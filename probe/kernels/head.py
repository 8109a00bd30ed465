"""The value head. A row of 64 units is one vector, and inputs that are 0 cost nothing."""

from typing import Any, NamedTuple

import numpy as np

from probe.kernels import inlined, kernel
from probe.kernels.vectors import (
    HAS_AVX512,
    add_to,
    load,
    mark_nonzero,
    multiply_add,
    nonzero_bits,
    pop_bit,
    relu,
    store,
    total,
    where_positive,
    zeros,
)

ROW = 64
# Where two rows of sums fit in the registers, they share each load, and a loop whose end is hard to foresee.
TOGETHER = 2 if HAS_AVX512 else 1


class HeadWeights(NamedTuple):
    """Hidden layers are (inputs, 64), and empty in a linear head. The output layer is (actions, inputs)."""

    hidden1: np.ndarray
    hidden2: np.ndarray
    bias1: np.ndarray
    bias2: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray


class Layers(NamedTuple):
    """One row per slot: the activations, or their gradients. `features` is padded to a multiple of 64."""

    features: np.ndarray
    hidden1: np.ndarray
    hidden2: np.ndarray
    q: np.ndarray
    users: np.ndarray  # scratch: for each input of a layer, a bit per slot


@inlined
def _partner(slot: int, last: int) -> int:
    return min(slot + 1, last) if TOGETHER > 1 else slot


@inlined
def _active_inputs(x: np.ndarray, slot: int, last: int, start: int) -> int:
    """Of the 64 from `start` on, those that are not 0 in `slot` or its partner."""
    own, other = load(x, (slot, start), ROW), load(x, (_partner(slot, last), start), ROW)
    return nonzero_bits(own) | nonzero_bits(other)


@kernel
def hidden_forward(
    x: np.ndarray, weights: np.ndarray, bias: np.ndarray, out: np.ndarray, slots: range
) -> None:
    last = max(slots.stop - 1, 0)
    for start in range(0, x.shape[1], ROW):  # 64 rows of weights stay in the first-level cache
        upcoming = _active_inputs(x, min(slots.start, last), last, start)
        for slot in range(slots.start, slots.stop, TOGETHER):
            partner = _partner(slot, last)
            row = other = load(bias, (0,), ROW)
            if start:
                row, other = load(out, (slot, 0), ROW), load(out, (partner, 0), ROW)
            # Found ahead, so that the processor has it when it learns that the loop below has ended.
            active, upcoming = upcoming, _active_inputs(x, min(slot + TOGETHER, last), last, start)
            while active:
                bit, active = pop_bit(active)
                k = np.uint64(start + bit)
                across = load(weights, (k, 0), ROW)
                row, other = multiply_add(x[slot, k], across, row), multiply_add(x[partner, k], across, other)
            if start + ROW == x.shape[1]:
                row, other = relu(row), relu(other)
            if TOGETHER > 1:
                store(out, (partner, 0), other)
            store(out, (slot, 0), row)


@kernel
def hidden_layers(head: HeadWeights, layers: Layers, slots: range) -> None:
    if len(head.hidden2):
        hidden_forward(layers.features, head.hidden1, head.bias1, layers.hidden1, slots)
        hidden_forward(layers.hidden1, head.hidden2, head.bias2, layers.hidden2, slots)


@inlined
def top_layer(head: HeadWeights, layers: Layers) -> np.ndarray:
    """What feeds the output layer."""
    return layers.hidden2 if len(head.hidden2) else layers.features


@inlined
def action_value(x: np.ndarray, head: HeadWeights, slot: int, action: int) -> float:
    row = load(x, (slot, 0), ROW) * load(head.output, (action, 0), ROW)
    for start in range(ROW, x.shape[1], ROW):
        row = multiply_add(load(x, (slot, start), ROW), load(head.output, (action, start), ROW), row)
    return total(row) + head.output_bias[action]


@kernel
def head_forward(head: HeadWeights, layers: Layers, first: int, stop: int) -> None:
    hidden_layers(head, layers, range(first, stop))
    top = top_layer(head, layers)
    for slot in range(first, stop):
        for action in range(len(head.output)):
            layers.q[slot, action] = action_value(top, head, slot, action)


@kernel
def output_backward(
    x: np.ndarray, head: HeadWeights, gradient: HeadWeights, d_q: np.ndarray, d_x: np.ndarray, count: int
) -> None:
    """Only the actions that were taken have a gradient."""
    for slot in range(count):
        d_values = load(d_q, (slot, 0), 4)
        add_to(gradient.output_bias, (0,), d_values)
        for start in range(0, x.shape[1], ROW):
            inputs, d_inputs, taken = load(x, (slot, start), ROW), zeros(ROW), nonzero_bits(d_values)
            while taken:
                action, taken = pop_bit(taken)
                add_to(gradient.output, (action, start), inputs * d_q[slot, action])
                d_inputs = multiply_add(d_q[slot, action], load(head.output, (action, start), ROW), d_inputs)
            store(d_x, (slot, start), where_positive(inputs, d_inputs))
        store(d_q, (slot, 0), zeros(4))


@kernel
def mark_users(x: np.ndarray, d_out: np.ndarray, d_bias: np.ndarray, users: np.ndarray, slots: range) -> None:
    """Note which of up to 32 slots give each input a gradient, and add the bias's own."""
    moving, bias = 0, load(d_bias, (0,), ROW)
    for slot in slots:
        delta = load(d_out, (slot, 0), ROW)
        moving |= (nonzero_bits(delta) != 0) << (slot - slots.start)
        bias = bias + delta
    store(d_bias, (0,), bias)
    for start in range(0, x.shape[1], ROW):
        marks = zeros(ROW)
        for slot in slots:
            marks = mark_nonzero(marks, load(x, (slot, start), ROW), moving & 1 << (slot - slots.start))
        store(users, (start,), marks)


@inlined
def row_gradients(
    x: np.ndarray, d_out: np.ndarray, users: np.ndarray, first: int, k: int, j: int
) -> tuple[Any, Any]:
    """Of the weights from inputs `k` and `j`: summed in registers, over the slots that use either."""
    row = other = zeros(ROW)
    active = np.int64(users[k] | users[j])
    while active:
        user, active = pop_bit(active)
        slot = np.uint64(first + user)  # unsigned, which spares the check for a negative index
        delta = load(d_out, (slot, 0), ROW)
        row, other = multiply_add(x[slot, k], delta, row), multiply_add(x[slot, j], delta, other)
    return row, other


@kernel
def weights_backward(
    x: np.ndarray, d_out: np.ndarray, d_weights: np.ndarray, d_bias: np.ndarray, users: np.ndarray, count: int
) -> None:
    for first in range(0, count, 32):
        mark_users(x, d_out, d_bias, users, range(first, min(first + 32, count)))
        for k in range(len(d_weights)):
            if users[k]:
                add_to(d_weights, (k, 0), row_gradients(x, d_out, users, first, k, k)[0])


@kernel
def inputs_backward(
    x: np.ndarray, d_out: np.ndarray, weights: np.ndarray, d_x: np.ndarray, count: int
) -> None:
    """An input that is 0 passes no gradient on, whether it came from ReLU or FTA."""
    for slot in range(count):
        delta = load(d_out, (slot, 0), ROW)
        for start in range(0, x.shape[1], ROW):
            store(d_x, (slot, start), zeros(ROW))
            active = nonzero_bits(load(x, (slot, start), ROW)) if nonzero_bits(delta) else 0
            while active:
                k, active = pop_bit(active)
                d_x[slot, start + k] = total(delta * load(weights, (start + k, 0), ROW))


@kernel
def head_backward(head: HeadWeights, gradient: HeadWeights, layers: Layers, d: Layers, count: int) -> None:
    """Add to `gradient` what `d.q` asks for, go on down to `d.features`, and clear `d.q`."""
    output_backward(top_layer(head, layers), head, gradient, d.q, top_layer(head, d), count)
    if not len(head.hidden2):
        return
    weights_backward(layers.hidden1, d.hidden2, gradient.hidden2, gradient.bias2, d.users, count)
    inputs_backward(layers.hidden1, d.hidden2, head.hidden2, d.hidden1, count)
    weights_backward(layers.features, d.hidden1, gradient.hidden1, gradient.bias1, d.users, count)
    inputs_backward(layers.features, d.hidden1, head.hidden1, d.features, count)
