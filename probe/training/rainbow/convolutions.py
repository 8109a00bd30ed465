"""Convolutions over the distinct receptive fields of a batch of frame stacks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

from probe.kernels.fields import number_fields, pack_frames
from probe.kernels.products import add_rows
from probe.training.rainbow.affine import Affine


class Fields(NamedTuple):
    """`pixels` has a row per distinct field of the first layer. Each later layer's `fields` name rows of the
    layer before, and `numbers` (n, height, width) names a row of the last layer at each position."""

    pixels: np.ndarray
    fields: list[np.ndarray]
    numbers: np.ndarray


class Convolutions:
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
