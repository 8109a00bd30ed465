"""What a blueprint's network takes: the scale, shape and strides under which the observations fit it."""

import math

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.geometry import Convolutions, Geometry, published
from probe.encoders.formats.weights import some
from probe.errors import ProbeError
from probe.networks.conventions import Conventions
from probe.networks.inputs import Example, prepare, settle_inputs, shape_mismatch
from probe.networks.network import Shape

_ATARI = (4, 84, 84)


def _scale(blueprint: Blueprint, example: Example | None, is_image: bool) -> float:
    """What takes the stored pixels to the range that the first layer expects."""
    if not is_image:
        return 1
    if example is None:
        stored = 255
    elif blueprint.white is None:
        return example.white or 1
    else:
        stored = 255 if example.observations.dtype.kind != "f" else example.white or blueprint.white
    if example and example.white == stored == 1:
        blueprint.doubts["scale"] = (
            "the observations run from 0 to 1 and not to 255, so the input scale was changed to suit them"
        )
    return stored / (blueprint.white or 1)


def _guess_doubt(fits: list[Geometry]) -> str:
    others = f", as do {some([f'[{one}]' for one in fits[1:]], 3)}" * (len(fits) > 1)
    return (
        f"[{fits[0]}] is a guess that fits the sizes{others}. Pooling leaves no trace in weights either. "
        "Set both with --assume, or use --model"
    )


def _settle_geometry(
    blueprint: Blueprint,
    shapes: list[Shape],
    conventions: Conventions,
    example: Example | None,
    found: Shape | None,
) -> Shape:
    """Settle strides and padding for images of shape `found`, if that is known, and return their shape."""
    stack, channels = Convolutions.of(shapes), shapes[0][1]
    strides, padding, depth = conventions["strides"], conventions["padding"], len(stack.kernels)
    for name, values in (("strides", strides), ("padding", padding)):
        if values and len(values) != depth:
            raise ProbeError(f"`{name}` has {len(values)} values, but there are {depth} convolutions.")
    known = blueprint.geometry or published(stack.kernels)
    usual = known or Geometry([1] * depth, [0] * depth)
    usual = Geometry(strides or usual.strides, padding or usual.padding)
    side = stack.likely_side(usual)
    if found is None and side is None:
        raise ProbeError("The size of its images cannot be told from the weights. Give --data or --env.")
    found = found or (channels, side or 0, side or 0)
    fits = []
    if len(found) == 3 and found[0] == channels:
        fits = [usual] if known and stack.fit(found[1:], usual) else []
        # The Nature network on images of another size is far likelier a mistake than a new set of strides.
        if not (fits or blueprint.geometry or (known and depth == 3)):
            fits = stack.search(found[1:], strides, padding)
            if fits and not (strides and padding):
                blueprint.doubts["strides"] = _guess_doubt(fits)
    if not fits:
        wanted = f"takes images with {channels} channel(s)" + f", {side} × {side} with {usual}" * bool(side)
        raise (
            shape_mismatch(example, wanted) if example else ProbeError(f"The network {wanted}, not {found}.")
        )
    conventions.assume("strides", fits[0].strides)
    conventions.assume("padding", fits[0].padding)
    return found


def fit_input(
    blueprint: Blueprint, shapes: list[Shape], conventions: Conventions, example: Example | None
) -> Shape:
    """`shapes` are those of the weights along one path. Returns the shape of one input."""
    convolves = len(shapes[0]) == 4
    is_image = convolves or (example.is_image if example else len(blueprint.input_shape or ()) == 3)
    if example and not convolves and example.shape == () and shapes[0][1] > 1:
        conventions.assume("one-hot", shapes[0][1])
    if convolves and conventions["layout"] == "hwc":
        raise ProbeError(
            "PyTorch's convolutions take layout=chw. Images stored either way are turned to suit."
        )
    layout = "chw" if convolves else example.layout if example else None
    scale = conventions["scale"] or _scale(blueprint, example, is_image)
    if blueprint.scale_is_read and "scale" not in blueprint.doubts:
        conventions.read("scale", scale)
    settle_inputs(conventions, scale, layout)
    found = tuple(prepare(example.observations[:1], conventions).shape[1:]) if example else None
    if example and blueprint.input_shape not in (None, found):
        raise shape_mismatch(example, f"was trained on {blueprint.input_shape}")
    if convolves:
        found = _settle_geometry(blueprint, shapes, conventions, example, found or blueprint.input_shape)
        if found == _ATARI:
            conventions.assume("atari", "deepmind")
        return found
    if example and math.prod(found or ()) != shapes[0][1]:
        raise shape_mismatch(example, f"takes {shapes[0][1]} numbers")
    return found or blueprint.input_shape or (shapes[0][1],)
