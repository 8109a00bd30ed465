"""What Stable-Baselines3 does to an observation before its first layer, by the space that the zip records."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.layers import affine
from probe.encoders.formats.pickles import Inert, read_inert
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.blocks import Part, Parts
from probe.networks.conventions import Conventions
from probe.networks.inputs import Example, ShapeMismatch, stored_layout

NATURE_STRIDES = [4, 2, 1]


def decoded(field: object) -> Any:
    """A field of the zip's `data` that JSON could not hold, as inert data. None if it is absent."""
    if not isinstance(field, Mapping) or ":serialized:" not in field:
        return None
    return read_inert(base64.b64decode(field[":serialized:"]))


def kind_of(space: Inert) -> str:
    return space.name.rpartition(".")[2]


def shape_of(space: Inert) -> tuple[int, ...]:
    return tuple(map(int, space["_shape"] or space["shape"] or ()))


def _is_image(space: Inert) -> bool:
    if kind_of(space) != "Box" or len(shape_of(space)) != 3 or space["dtype"].arguments[0] != "u1":
        return False
    return bool(np.all(space["low"] == 0) and np.all(space["high"] == 255))


def _part(space: Inert, options: Mapping[str, Any]) -> Part:
    kind, shape = kind_of(space), shape_of(space)
    if kind in ("Discrete", "MultiDiscrete"):
        return Part(shape, tuple(np.ravel(space["n" if kind == "Discrete" else "nvec"]).tolist()))
    if kind not in ("Box", "MultiBinary"):
        raise ProbeError(f"Its observations hold a {kind} space, which is not an array. {USE_A_FACTORY}")
    return Part(shape, divisor=255 if _is_image(space) and options.get("normalize_images", True) else 1)


def _nature_cnn(weights: Weights, prefix: str) -> nn.Module:
    names = [*(f"{prefix}.cnn.{index}" for index in (0, 2, 4)), f"{prefix}.linear.0"]
    *convolutions, linear = (
        affine(name, weights.take_layer(name), stride, 0)
        for name, stride in zip(names, [*NATURE_STRIDES, 0], strict=True)
    )
    stack = [module for convolution in convolutions for module in (convolution, nn.ReLU())]
    return nn.Sequential(*stack, nn.Flatten(), linear, nn.ReLU())


def _read_dict(
    space: Inert,
    options: Mapping[str, Any],
    weights: Weights,
    blueprint: Blueprint,
    conventions: Conventions,
    example: Example | None,
) -> None:
    """The parts come joined in one row, in the order of the space."""
    if "CombinedExtractor" not in options.get("features_extractor_class", "CombinedExtractor"):
        raise ProbeError(f"It has dict observations, and an extractor of its author's own. {USE_A_FACTORY}")
    spaces, path = space["spaces"], blueprint.paths[0]
    parts, encoders = [], []
    for key, one in spaces.items():
        part = _part(one, options)
        inside = [name for name in path if name.endswith(f"extractors.{key}.cnn.0")]
        encoders.append(_nature_cnn(weights, inside[0].removesuffix(".cnn.0")) if inside else nn.Identity())
        if _is_image(one) and conventions.assume("stored", "hwc") == "hwc":
            part = part._replace(channels_last=True)
            if conventions.is_guess("stored"):
                blueprint.doubts["stored"] = (
                    f"the environment is taken to give the image {key} with its channels last, which the zip "
                    "does not record. If they come first, use --assume stored=chw"
                )
        parts.append(part)
    blueprint.trunk, blueprint.streams = [name for name in path if ".extractors." not in name], {}
    blueprint.unused = [name for name in weights.layers() if name not in path]
    has_weights = any(list(encoder.parameters()) for encoder in encoders)
    blueprint.front, blueprint.always_relu = Parts(parts, encoders, has_weights), ()
    blueprint.input_shape = (sum(math.prod(part.shape) for part in parts),)
    keys = conventions.read("keys", ",".join(spaces))
    if example and example.shape != blueprint.input_shape:
        if len(parts) > 1 or math.prod(example.shape) != blueprint.input_shape[0]:
            raise ShapeMismatch(
                f"The observations have shape {example.shape}, but the network takes a dict of "
                f"{blueprint.input_shape[0]:,} values. Name its parts with --observation-key {keys}."
            )
        blueprint.input_shape = None


def _read_grid(
    space: Inert, convolves: bool, conventions: Conventions, example: Example | None
) -> tuple[int, ...]:
    """Settle the layout of observations with three axes, and return the shape that the first layer gets.

    The zip's space is the policy's, after any turning of images, so those of its shape go in as they are.
    """
    shape = shape_of(space)
    if not convolves and not (_is_image(space) and stored_layout(shape) == "chw"):
        conventions.read("layout", stored_layout(shape))
        return shape
    conventions.read("layout", "chw")
    if example and example.is_cube:
        conventions.read("stored", "chw")
    if np.argmin(shape) != 0 and stored_layout(shape) == "hwc":  # its own extractor turns them
        return (shape[2], *shape[:2])
    return shape


def read_observations(
    space: Inert,
    options: Mapping[str, Any],
    weights: Weights,
    blueprint: Blueprint,
    conventions: Conventions,
    example: Example | None,
) -> None:
    kind, shape = kind_of(space), shape_of(space)
    if kind == "Dict":
        _read_dict(space, options, weights, blueprint, conventions, example)
    elif kind == "Discrete":
        conventions.read("one-hot", int(space["n"]))
    elif kind == "MultiDiscrete":
        blueprint.front, blueprint.input_shape = Parts([_part(space, options)], [nn.Identity()]), shape
    elif len(shape) == 3:
        convolves = len(weights.shape(blueprint.layers[0])) == 4
        blueprint.input_shape = _read_grid(space, convolves, conventions, example)
    else:
        blueprint.input_shape = _part(space, options).shape or None
    if _is_image(space):
        blueprint.white, blueprint.scale_is_read = 255 // int(_part(space, options).divisor), True
    elif kind != "Discrete":
        conventions.read("scale", 1)
