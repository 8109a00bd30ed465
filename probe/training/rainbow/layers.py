"""The compiled learner's layers: their products, their gradients and their shares of Adam."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from probe.kernels.dense import COLUMNS, DEPTH, ROWS, affine_product
from probe.kernels.fields import number_fields, pack_frames
from probe.kernels.products import add_rows
from probe.kernels.rainbow import add_noise, add_squares, scaled_adam
from probe.networks.blocks import NoisyLinear
from probe.networks.chain import Layer
from probe.training.engines.layout import aligned
from probe.training.rainbow.model import draw_noise

ONLINE, TARGET = 0, 1
_ONE = np.ones(1, np.float32)


def _up_to(size: int, multiple: int) -> int:
    return size + -size % multiple


def _widened(array: np.ndarray) -> np.ndarray:
    """Contiguous, with zeros after each row up to the width that `affine_product` takes."""
    width = array.shape[-1]
    if width % COLUMNS == 0:
        return np.ascontiguousarray(array)
    wide = np.zeros((*array.shape[:-1], _up_to(width, COLUMNS)), np.float32)
    wide[..., :width] = array
    return wide


def _product(
    a: np.ndarray, b: np.ndarray, start: np.ndarray | None = None, rectify: bool = False
) -> np.ndarray:
    out = np.empty((_up_to(len(a), ROWS), b.shape[1]), np.float32)
    affine_product(
        a, b, np.zeros_like(b[:1]) if start is None else start, rectify, out, np.empty(DEPTH, np.int32)
    )
    return out[: len(a)]


def _by_input(tensor: Tensor) -> np.ndarray:
    """A view with outputs last, and a convolution's channels before them."""
    array = tensor.detach().numpy()
    return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T


class _Weights:
    """A matrix or a bias. `copies` is (online or target, μ or σ, inputs, outputs and some zeros)."""

    def __init__(self, tensors: list[Tensor], learns: bool) -> None:
        self.views = [_by_input(tensor) for tensor in tensors]
        first = _widened(np.stack([view.reshape(-1, view.shape[-1]) for view in self.views]))
        rows, columns = first.shape[1:]
        self.copies = aligned(2, *first.shape)
        self.copies[:] = first
        self.moments = aligned(len(tensors) * learns, 2, rows, columns)
        self.noisy, self.gradient = aligned(2, _up_to(rows, ROWS), columns)
        self.ones = np.ones(rows, np.float32), np.ones(columns, np.float32)
        self.noise = np.zeros(rows, np.float32), np.zeros(columns, np.float32)
        self.used = list(self.copies[:, 0])

    def set_noise(self, network: int, noise: tuple[np.ndarray, np.ndarray] | None) -> None:
        mu, sigma = self.copies[network]
        # The target's are not needed once the gradient is, and less memory is more cache.
        self.used[network] = mu if noise is None else (self.noisy, self.gradient)[network][: len(mu)]
        if noise is not None:
            add_noise(mu, sigma, *noise, self.used[network])
            self.noise = noise if network == ONLINE else self.noise

    def squared_norm(self) -> float:
        sums = np.zeros(self.gradient.shape[1], np.float32)
        add_squares(self.gradient, *self.noise, sums)
        return float(sums.sum())

    def step(self, constants: np.ndarray) -> None:
        each = zip(self.copies[ONLINE], self.moments, (self.ones, self.noise), strict=False)
        for weights, moments, factors in each:
            scaled_adam(weights, moments, self.gradient, *factors, constants)

    def write_back(self) -> None:
        for view, weights in zip(self.views, self.copies[ONLINE], strict=True):
            view[:] = weights[:, : view.shape[-1]].reshape(view.shape)


class Affine:
    """Rows of inputs to rows of outputs, through ReLU unless it is an output layer."""

    def __init__(self, layer: Layer, noisy: bool, learns: bool) -> None:
        affine = layer.affine
        assert affine.bias is not None
        weights, biases = [affine.weight], [affine.bias]
        if noisy:
            assert isinstance(affine, NoisyLinear)
            weights.append(affine.weight_sigma)
            biases.append(affine.bias_sigma)
        self.weight, self.bias = self.parts = _Weights(weights, learns), _Weights(biases, learns)
        self.noisy, self.learns, self.rectifies = noisy, learns, layer.activation is not None
        self.outputs, self.inputs = affine.weight.flatten(1).shape
        self._no_bias = np.zeros_like(self.bias.used[ONLINE])

    def set_noise(self, network: int, random: np.random.Generator | None) -> None:
        if random is None:
            for part in self.parts:
                part.set_noise(network, None)
            return
        outputs, inputs = draw_noise(random, self.outputs, self.inputs)
        outputs = _widened(outputs)
        self.weight.set_noise(network, (inputs, outputs))
        self.bias.set_noise(network, (_ONE, outputs))

    def forward(self, network: int, x: np.ndarray) -> np.ndarray:
        x, weight, bias = np.ascontiguousarray(x), self.weight.used[network], self.bias.used[network]
        if len(x) > 1:
            y = _product(x, weight, bias, self.rectifies)
        else:
            y = np.maximum(x @ weight + bias, 0 if self.rectifies else -np.inf)
        self._last = x, y[:, : self.outputs]
        return self._last[1]

    def backward(self, d_out: np.ndarray, further: bool) -> np.ndarray:
        """Of the last `forward`. With `further`, it returns the gradient of its inputs."""
        x, y = self._last
        d_out, weight = _widened(d_out * (y > 0) if self.rectifies else d_out), self.weight.used[ONLINE]
        inputs = np.ascontiguousarray(x.T) if len(x) < d_out.shape[1] else x.T  # where copying is cheap
        affine_product(inputs, d_out, self._no_bias, False, self.weight.gradient, np.empty(DEPTH, np.int32))
        self.bias.gradient[0] = np.ones(len(x), np.float32) @ d_out
        if not further:
            return d_out
        if len(x) > weight.shape[1]:  # transpose whichever is smaller
            return _product(d_out, _widened(weight.T))[:, : self.inputs]
        return _product(weight, _widened(d_out.T))[:, : len(x)].T


class Fields(NamedTuple):
    """`pixels` has a row per distinct field of the first layer. Each later layer's `fields` name rows of the
    layer before, and `numbers` (n, height, width) names a row of the last layer at each position."""

    pixels: np.ndarray
    fields: list[np.ndarray]
    numbers: np.ndarray


class Convolutions:
    """Convolutions over the distinct receptive fields of a batch of frame stacks."""

    def __init__(
        self, modules: Sequence[nn.Conv2d], layers: Sequence[Affine], side: tuple[int, ...], scale: float
    ) -> None:
        self.layers, self.scale = layers, np.float32(scale)
        self.windows = [(module.kernel_size[0], module.stride[0]) for module in modules]
        used = np.array(side)
        for size, stride in self.windows:
            used = (used - size) // stride + 1
        # Of each layer's outputs, less those that the next never reads.
        self.shapes: list[tuple[int, ...]] = []
        for size, stride in reversed(self.windows):
            self.shapes.insert(0, tuple(used.tolist()))
            used = (used - 1) * stride + size

    def find(self, states: np.ndarray) -> Fields:
        n, found = len(states), []
        grid = np.empty((n, *states.shape[2:]), np.uint32)
        pack_frames(states.reshape(n, 4, -1), grid.reshape(n, -1))
        for (size, stride), shape in zip(self.windows, self.shapes, strict=True):
            numbers = np.empty((n, *shape), np.uint32)
            fields = np.empty((numbers.size, size * size), np.uint32)
            table = np.full(2 << numbers.size.bit_length(), -1, np.int32)
            count = number_fields(grid, size, stride, numbers, fields, table, np.empty_like(grid[0, 0]))
            found.append(fields[:count])
            grid = numbers
        return Fields(np.divide(found[0].view(np.uint8), self.scale), found[1:], grid)

    def forward(
        self,
        network: int,
        found: Fields,
        start: int = 0,
        stop: int | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """Layers `start` to `stop`, from the `rows` of the layer before them to their own."""
        rows = found.pixels if rows is None else rows
        for depth, layer in list(enumerate(self.layers))[start:stop]:
            inputs = rows.take(found.fields[depth - 1], axis=0).reshape(-1, layer.inputs) if depth else rows
            rows = layer.forward(network, inputs)
        return rows

    def flatten(self, found: Fields, rows: np.ndarray) -> np.ndarray:
        """Channels first, as PyTorch flattens."""
        n = len(found.numbers)
        return rows.take(found.numbers.reshape(n, -1), axis=0).swapaxes(1, 2).reshape(n, -1)

    def backward(self, found: Fields, d_out: np.ndarray) -> None:
        n = len(found.numbers)
        d_out = d_out.reshape(n, self.layers[-1].outputs, -1).swapaxes(1, 2)
        counts, readers = [len(found.pixels), *map(len, found.fields)], [*found.fields, found.numbers]
        for depth in reversed([depth for depth, layer in enumerate(self.layers) if layer.learns]):
            layer = self.layers[depth]
            d_rows = np.zeros((counts[depth], layer.outputs), np.float32)
            add_rows(np.ascontiguousarray(d_out).reshape(-1, layer.outputs), readers[depth].ravel(), d_rows)
            d_out = layer.backward(d_rows, further=depth > 0 and self.layers[depth - 1].learns)
