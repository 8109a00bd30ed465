"""Between PyTorch's weights and the kernels': one flat vector, with each layer in the order it is read."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from probe.kernels.head import ROW, HeadWeights, Layers
from probe.kernels.scene import EncoderWeights
from probe.networks.agent import ACTIONS

Shape = tuple[int, ...]
Weights = Mapping[str, np.ndarray]


def padded(size: int) -> int:
    return max(1, math.ceil(size / ROW)) * ROW


def aligned(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line: a vector that straddles two costs double."""
    size = math.prod(shape)
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)


def flat_views(shapes: Sequence[Shape]) -> tuple[np.ndarray, list[np.ndarray]]:
    """One flat vector of zeros, and an aligned view of it for each shape."""
    starts = np.cumsum([0, *(math.ceil(math.prod(shape) / ROW) * ROW for shape in shapes)])
    flat = aligned(starts[-1])
    return flat, [
        flat[at : at + math.prod(shape)].reshape(shape) for at, shape in zip(starts, shapes, strict=False)
    ]


def layers(slots: int, width: int, actions: int = ACTIONS) -> Layers:
    rows = (aligned(slots, size) for size in (padded(width), ROW, ROW, actions))
    return Layers(*rows, aligned(padded(width)).view(np.uint32))  # type: ignore[call-arg]


def head_shapes(width: int, linear: bool, actions: int = ACTIONS) -> list[Shape]:
    if linear:
        return [(0, ROW), (0, ROW), (0,), (0,), (actions, padded(width)), (actions,)]
    return [(width, ROW), (ROW, ROW), (ROW,), (ROW,), (actions, ROW), (actions,)]


def head_views(head: HeadWeights, width: int) -> dict[str, np.ndarray]:
    """Writable views of `head`, under PyTorch's names and in its shapes."""
    if not len(head.hidden2):
        return {"head.0.weight": head.output[:, :width], "head.0.bias": head.output_bias}
    names = [f"head.{layer}.{part}" for layer in (0, 2, 4) for part in ("weight", "bias")]
    views = [head.hidden1.T, head.bias1, head.hidden2.T, head.bias2, head.output, head.output_bias]
    return dict(zip(names, views, strict=True))


def encoder_shapes(units: int, inputs: int) -> list[Shape]:
    return [(48, 32), (32,), (4, 32, 64), (16,), (inputs, units), (units,)]


def encoder_views(encoder: EncoderWeights) -> dict[str, np.ndarray]:
    """Writable views of `encoder`, under PyTorch's names and with its elements in its order."""
    # The kernel's tap 2h + p is the one through which a cell of parity p feeds corner 1 − h.
    conv2 = encoder.conv2.reshape(2, 2, 32, 2, 2, 16)[:, :, :, ::-1, ::-1].transpose(5, 2, 3, 0, 4, 1)
    return {
        "encoder.conv1.weight": encoder.conv1.reshape(4, 4, 3, 32).transpose(3, 2, 0, 1),
        "encoder.conv1.bias": encoder.bias1,
        "encoder.conv2.weight": conv2,
        "encoder.conv2.bias": encoder.bias2,
        "encoder.linear.weight": encoder.linear.reshape(-1, 16, len(encoder.bias3)).transpose(2, 1, 0),
        "encoder.linear.bias": encoder.bias3,
    }


def fill(views: Weights, weights: Weights) -> None:
    for name, view in views.items():
        view[...] = weights[name].reshape(view.shape)
