"""From stored observations to what a network takes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from probe.errors import ProbeError
from probe.networks.conventions import Conventions
from probe.networks.example import (
    Example,
    stored_layout,
)

MOST_RAW_PIXELS = 4096
TRIAL_ROWS = 3
_MOST_STACKED = 16
_MINIGRID_VIEW = (7, 7, 3)


class ShapeMismatch(ProbeError):
    """The network cannot take these observations."""


def settle_inputs(conventions: Conventions, scale: float, layout: str | None) -> None:
    """Whatever a format has not settled: observations go in as they are, apart from `scale` and `layout`."""
    for name, value in {"scale": scale, "mean": [0], "std": [1]}.items():
        conventions.assume(name, value)
    if layout:
        conventions.assume("layout", layout)
        conventions.assume("channels", None)
        conventions.assume("resize", None)
    for name in conventions.given.keys() & {"channels", "clip", "one-hot", "stack", "stored"}:
        conventions.assume(name, None)


def _per_channel(name: str, values: list[float], x: Tensor) -> Tensor:
    if x.ndim > 2 and len(values) == x[0].numel():
        return torch.tensor(values).view(x.shape[1:])
    if len(values) not in (1, x.shape[1]):
        raise ProbeError(
            f"`{name}` has {len(values)} values for {x.shape[1]} channels. Give one, or one each."
        )
    return torch.tensor(values).view(-1, *[1] * (x.ndim - 2))


def one_hot(values: Tensor, classes: Sequence[int]) -> Tensor:
    """(N, sum of `classes`), from (N, parts) whole numbers that each name one of their part's classes."""
    fits = values.shape[1] == len(classes) and not (values % 1).any() and values.min() >= 0
    if not fits or (values >= values.new_tensor(classes)).any():
        ranges = ", ".join(f"from 0 to {count - 1}" for count in classes)
        raise ShapeMismatch(f"The network takes observations that are whole numbers {ranges}.")
    columns = zip(values.long().T, classes, strict=True)
    return torch.cat([functional.one_hot(column, count) for column, count in columns], dim=1).float()


def _padding(x: Tensor, count: int) -> Tensor:
    """Where a stack of `count` frames has the zeros that stand for those before an episode's first."""
    if x.shape[1] % count:
        raise ShapeMismatch(f"Observations of {x.shape[1]} values or channels are no stack of {count}.")
    frames = x.reshape(len(x), count, -1)
    blank = frames.ne(0).any(dim=2).cumsum(dim=1) == 0
    blank[:, -1] = False
    return blank.unsqueeze(2).expand_as(frames).reshape(x.shape)


def flat_observations(batch: Tensor) -> Tensor:
    """(N, values). Large images are averaged in squares."""
    shape = tuple(batch.shape[1:])
    if len(shape) in (2, 3) and math.prod(shape) > MOST_RAW_PIXELS:
        images = batch.permute(0, 3, 1, 2) if stored_layout(shape) == "hwc" else batch
        side = math.ceil(math.sqrt(math.prod(shape) / MOST_RAW_PIXELS))
        batch = functional.avg_pool2d(images, side, ceil_mode=True)
    return batch.reshape(len(batch), -1)


def prepare(observations: np.ndarray, conventions: Conventions) -> Tensor:
    """Pick the channels, resize, take (x / scale − mean) / std, and lay images out as the network does."""
    x = torch.from_numpy(np.array(observations, np.float32))
    layout = conventions["layout"]
    if size := conventions["one-hot"]:
        x = one_hot(x.reshape(len(x), -1), [size])
    elif x.ndim == 1 or (layout and x.ndim == 3):
        x = x.unsqueeze(1)
    elif x.ndim == 4 and (conventions["stored"] or stored_layout(x.shape[1:])) == "hwc":
        x = x.permute(0, 3, 1, 2)
    if channels := conventions["channels"]:
        if max(channels) >= x.shape[1]:
            raise ProbeError(
                f"There is no channel {max(channels)}: the observations have 0 to {x.shape[1] - 1}."
            )
        x = x[:, channels]
    if conventions["resize"] and x.ndim == 4:
        x = functional.interpolate(x, conventions["resize"], mode="bilinear", antialias=True)
    padding = _padding(x, conventions["stack"]) if conventions["stack"] else None
    if (scale := conventions["scale"]) not in (None, 1):
        x /= scale
    if (mean := conventions["mean"]) not in (None, [0]):
        x -= _per_channel("mean", mean, x)
    if (std := conventions["std"]) not in (None, [1]):
        x /= _per_channel("std", std, x)
    if clip := conventions["clip"]:
        bound = torch.tensor(clip)
        x.clamp_(-bound, bound)
    if padding is not None:
        x = x.masked_fill(padding, 0)
    return (x.permute(0, 2, 3, 1) if layout == "hwc" and x.ndim == 4 else x).contiguous()


def takes(input_shape: tuple[int, ...], example: Example, conventions: Conventions) -> bool:
    """A network that starts with a linear layer flattens what it is given."""
    shape = tuple(prepare(example.observations[:1], conventions).shape[1:])
    return input_shape in (shape, (math.prod(shape),))


def _stack_hint(example: Example, inputs: int | None) -> str | None:
    sizes = [math.prod(example.shape)]
    if example.is_image:
        sizes.append(min(example.shape[::2]) if len(example.shape) == 3 else 1)
    for size in sizes:
        if inputs and example.shape and inputs % size == 0 and 1 < inputs // size <= _MOST_STACKED:
            count = inputs // size
            return (
                f" As {inputs} is {count} × {size}, it may take {count} of them stacked: "
                f"add --frame-stack {count}."
            )
    return None


def shape_mismatch(example: Example, wanted: str, inputs: int | None = None) -> ShapeMismatch:
    """`inputs` counts the values, or the channels, that the network takes."""
    hint = _stack_hint(example, inputs) or ""
    if example.shape == _MINIGRID_VIEW and not example.holds_bytes:  # codes, which no resizing makes pixels
        hint += (
            " If it was trained in MiniGrid with a wrapper, name that: --env-arg wrapper=FlatObsWrapper for "
            "2,835 inputs, or --env-arg wrapper=RGBImgPartialObsWrapper for 56 × 56 pixels."
        )
    elif example.is_image:
        hint += " Images can be fitted with --assume resize=H,W, channels=0,1,2 or stored=hwc."
    return ShapeMismatch(
        f"The observations have shape {example.shape}, but the network {wanted}. "
        f"Use the environment or the data that it was trained on.{hint}"
    )
