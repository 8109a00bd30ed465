"""A small network of convolutions, linear layers and ReLU, on the compiled matrix product.

On eight MinAtar screens, PyTorch spends most of its time in getting to the arithmetic. Here each layer
gathers its inputs into rows, one for each position of its output, and multiplies them by its weights.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from probe.kernels.dense import COLUMNS, DEPTH, ROWS, affine_product, gather
from probe.networks.chain import Layer
from probe.networks.network import Shape
from probe.training.engines.layout import aligned

_OUTSIDE = -1  # the place of a convolution's padding


def is_plain(layer: Layer) -> bool:
    """Whether it is one ordinary linear map, perhaps followed by ReLU."""
    affine = layer.affine
    if isinstance(affine, nn.Conv2d) and (
        affine.groups > 1 or affine.padding_mode != "zeros" or isinstance(affine.padding, str)
    ):
        return False
    return all(
        part is affine or (part is layer.activation and type(part) is nn.ReLU) for part in layer.children()
    )


class _Product:
    """One layer. `places` has the shape of its input, and says where each value lies in the array before."""

    def __init__(self, layer: Layer, places: np.ndarray) -> None:
        affine, self.rectify = layer.affine, layer.activation is not None
        units, shape = len(affine.weight), tuple[int, ...]()
        if isinstance(affine, nn.Conv2d):
            assert not isinstance(affine.padding, str)
            numbers = torch.from_numpy(places - _OUTSIDE).double()[None]  # padding adds zeros
            patches = functional.unfold(
                numbers, affine.kernel_size, affine.dilation, affine.padding, affine.stride
            )
            places, shape = patches[0].T.numpy() + _OUTSIDE, affine(numbers.float()).shape[2:]
        self.sources = np.ascontiguousarray(places.reshape(math.prod(shape), -1), np.int32)
        columns = math.ceil(units / COLUMNS) * COLUMNS
        self.weights, self.bias = aligned(self.sources.shape[1], columns), aligned(1, columns)
        self.weights[:, :units] = affine.weight.detach().flatten(1).T
        if affine.bias is not None:
            self.bias[0, :units] = affine.bias.detach()
        self.places = (
            np.arange(len(self.sources) * columns).reshape(-1, columns).T[:units].reshape(units, *shape)
        )
        self._live, self._rows, self._out = np.zeros(DEPTH, np.int64), aligned(0, 0), aligned(0, 0)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Both arrays have one row per observation. The result is overwritten by the next call."""
        count = len(inputs) * len(self.sources)
        if count != len(self._rows):
            self._rows = aligned(count, len(self.weights))
            self._out = aligned(count + ROWS, self.weights.shape[1])
        gather(inputs, self.sources, self._rows)
        affine_product(self._rows, self.weights, self.bias, self.rectify, self._out, self._live)
        return self._out[:count].reshape(len(inputs), -1)


class SmallChain:
    """Inputs (N, *input_shape) to the last of `layers`, flat. Each layer must be `is_plain`."""

    def __init__(self, layers: Sequence[Layer], input_shape: Shape) -> None:
        places, self._products = np.arange(math.prod(input_shape)).reshape(input_shape), []
        for layer in layers:
            self._products.append(_Product(layer, places))
            places = self._products[-1].places
        self._last_places = places.ravel()

    def __call__(self, inputs: Tensor) -> np.ndarray:
        values = given = inputs.numpy().reshape(len(inputs), -1)
        for product in self._products:
            values = product(values)
        features = values.take(self._last_places, axis=1)
        if not math.isfinite(given.sum()):  # the kernel's ReLU would hide a NaN
            features[~np.isfinite(given).all(axis=1)] = np.nan
        return features
