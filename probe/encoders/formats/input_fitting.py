"""What a blueprint's network takes: the scale, shape and strides under which the observations fit it."""

import math

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.geometry import Convolutions, Geometry, Pool, published
from probe.errors import ProbeError
from probe.networks.conventions import SAME, Conventions
from probe.networks.example import Example
from probe.networks.inputs import ShapeMismatch, prepare, settle_inputs, shape_mismatch
from probe.networks.network import Shape
from probe.store.text import listed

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


def scale_guess(scale: float, example: Example | None) -> str | None:
    """Where nothing says what a network was trained on. Values up to 1 leave no choice."""
    peak = float(example.observations.max()) if example else 255
    if peak <= 1:
        return None
    if scale == 1:
        return (
            f"values up to {peak:g} go in undivided, which is a guess. If it was trained on them divided "
            "by 255, use --assume scale=255"
        )
    return (
        f"pixels are divided by {scale:g}, which is a guess. If it was trained on undivided pixels, use "
        "--assume scale=1"
    )


def layout_guess(layout: str) -> str:
    other, end = ("chw", "last") if layout == "hwc" else ("hwc", "first")
    return (
        f"the observations' shape does not show their layout, and their channels are taken to come {end}. "
        f"If they do not, use --assume stored={other}"
    )


def _guess_doubt(fits: list[Geometry]) -> str:
    others = f", as do {listed([f'[{one}]' for one in fits[1:]], 3)}" if len(fits) > 1 else ""
    return (
        f"[{fits[0]}] is a guess that fits the sizes{others}. Pooling leaves no trace in weights either. "
        "Set strides, padding and pooling with --assume, or use --model"
    )


def _settle_geometry(
    blueprint: Blueprint,
    shapes: list[Shape],
    conventions: Conventions,
    example: Example | None,
    found: Shape | None,
) -> Shape:
    """Settle strides and padding for images of shape `found`, if that is known, and return their shape."""
    pooling = conventions.assume("pooling", None) if conventions["pooling"] else None
    pools = [Pool(size, size) for size in pooling] if pooling else blueprint.pools
    stack, channels = Convolutions.of(shapes, pools), shapes[0][1]
    strides, padding, depth = conventions["strides"], conventions["padding"], len(stack.kernels)
    for name, values in (("strides", strides), ("padding", padding), ("pooling", pooling)):
        if values and len(values) != depth:
            raise ProbeError(f"`{name}` has {len(values)} values, but there are {depth} convolutions.")
    known = blueprint.geometry or published(stack.kernels)
    usual = known or Geometry([1] * depth, [0] * depth)
    usual = Geometry(strides or usual.strides, padding or usual.padding)
    padded, size = Geometry(usual.strides, [SAME] * depth), (found or _ATARI)[-2:]
    if blueprint.channels_last and not padding and len(size) == 2 and not stack.fit(size, usual):
        usual = padded if stack.fit(size, padded) else usual
    side = stack.likely_side(usual)
    if found is None and side is None:
        raise ProbeError("The size of its images cannot be told from the weights. Give --data or --env.")
    if found is None and not (known or strides):
        blueprint.doubts["input"] = (
            f"the size of its images, {side} × {side}, is a guess from strides of 1. Give --data or --env"
        )
    found = found or (channels, side or 0, side or 0)
    fits = []
    if len(found) == 3 and found[0] == channels:
        fits = [usual] if (known or (strides and padding)) and stack.fit(found[1:], usual) else []
        if fits and blueprint.white is None and not (strides and padding):
            blueprint.doubts["strides"] = (
                f"[{usual}] is a guess, from the published network with these kernels. "
                "Set strides and padding with --assume"
            )
        # The Nature network on images of another size is far likelier a mistake than a new set of strides.
        if not (fits or blueprint.geometry or (known and depth == 3)):
            fits = stack.search(found[1:], strides, padding, blueprint.channels_last)
            if fits and not (strides and padding):
                blueprint.doubts["strides"] = _guess_doubt(fits)
    if not fits:
        wanted = f"takes images with {channels} channel(s)"
        if side and (known or strides):
            wanted += f", {side} × {side} with {usual}"
        else:
            wanted += ", of a size that its weights do not settle"
        if example is None:
            raise ProbeError(f"The network {wanted}, not {found}.")
        raise shape_mismatch(example, wanted, channels)
    conventions.assume("strides", fits[0].strides)
    conventions.assume("padding", fits[0].padding)
    return found


def fit_input(
    blueprint: Blueprint, shapes: list[Shape], conventions: Conventions, example: Example | None
) -> Shape:
    """`shapes` are those of the weights along one path. Returns the shape of one input."""
    convolves = len(shapes[0]) == 4
    is_image = convolves or (example.is_image if example else len(blueprint.input_shape or ()) == 3)
    if example and not convolves and example.shape == () and shapes[0][1] > 1 and blueprint.front is None:
        conventions.assume("one-hot", shapes[0][1])
    if convolves and conventions["layout"] == "hwc":
        raise ProbeError(
            "PyTorch's convolutions take layout=chw. Images stored either way are turned to suit."
        )
    layout = "chw" if convolves else example.layout if example else None
    scale = conventions["scale"] or _scale(blueprint, example, is_image)
    if blueprint.scale_is_read and "scale" not in blueprint.doubts:
        conventions.read("scale", scale)
    if example and convolves and len(example.shape) == 3 and not conventions["channels"]:
        stored = example.likely_layout(shapes[0][1])
        if stored != example.layout or example.is_cube:
            conventions.assume("stored", stored)
        if example.is_cube and conventions.is_guess("stored"):
            blueprint.doubts["stored"] = layout_guess(conventions["stored"])
    settle_inputs(conventions, scale, layout)
    may_be_divided = is_image or (example is not None and example.holds_bytes)
    if may_be_divided and conventions.is_guess("scale") and blueprint.white != 1:
        doubt = scale_guess(scale, example)
        if doubt:
            blueprint.doubts.setdefault("scale", doubt)
    found = tuple(prepare(example.observations[:1], conventions).shape[1:]) if example else None
    trained = blueprint.input_shape
    if example and trained and trained != found:
        inputs = min(trained[::2]) if len(trained) == 3 else math.prod(trained)
        raise shape_mismatch(example, f"was trained on {trained}", inputs)
    if convolves:
        found = _settle_geometry(blueprint, shapes, conventions, example, found or blueprint.input_shape)
        if found == _ATARI:
            conventions.assume("atari", blueprint.frames)
        return found
    if example and blueprint.front is None and math.prod(found or ()) != shapes[0][1]:
        wanted = f"takes {shapes[0][1]} numbers"
        if math.prod(found or ()) + (example.action_width or 0) == shapes[0][1]:
            raise ShapeMismatch(
                f"The network {wanted}: an observation and an action, as a critic does. Name the actor."
            )
        raise shape_mismatch(example, wanted, shapes[0][1])
    return found or blueprint.input_shape or (shapes[0][1],)
