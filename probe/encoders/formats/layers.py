"""From a layer's tensors to a module: its linear map, with all that goes before and after it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from probe.encoders.formats.accessories import AFTER, BEFORE, FRONT, PRELU, Accessory, find_accessories
from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.keys import position, some
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.blocks import Memory, NoisyLinear, SamePadding
from probe.networks.chain import Layer
from probe.networks.conventions import ACTIVATIONS, FEATURES, SAME, Conventions
from probe.networks.network import ALL_LAYERS, JOINED, OUTPUT

_RESERVED = (OUTPUT, JOINED, ALL_LAYERS, "")


def affine(name: str, tensors: dict[str, Tensor], stride: int, padding: int) -> nn.Conv2d | nn.Linear:
    """The layer that holds `tensors`, made without drawing random numbers."""
    outputs, inputs, *kernel = tensors["weight"].shape
    with torch.device("meta"):
        layer: nn.Conv2d | nn.Linear
        if kernel:
            layer = nn.Conv2d(
                inputs, outputs, (kernel[0], kernel[1]), stride, padding, bias="bias" in tensors
            )
        elif "weight_sigma" in tensors:
            layer = NoisyLinear(inputs, outputs)
            tensors = {
                role: torch.zeros_like(one, device="cpu") for role, one in layer.state_dict().items()
            } | tensors
        else:
            layer = nn.Linear(inputs, outputs, bias="bias" in tensors)
    expected = {role: tuple(tensor.shape) for role, tensor in layer.state_dict().items()}
    for role, tensor in tensors.items():
        if tensor.shape != expected.get(role):
            raise ProbeError(
                f"{name} has a {role} of shape {tuple(tensor.shape)}, which does not fit its weight."
            )
    layer.load_state_dict(tensors, assign=True)
    return layer


def accessories_of(weights: Weights, blueprint: Blueprint, conventions: Conventions) -> list[Accessory]:
    """The norms and PReLUs of the blueprint's layers. Those of unused layers are set aside with them."""
    found = find_accessories(weights)
    for one in found:
        if one.name in blueprint.norms_after:
            one.layer, one.place = blueprint.norms_after[one.name], BEFORE
            one.layer_is_sure = one.place_is_sure = True
    weights.discard_modules(
        [*blueprint.unused, *(one.name for one in found if one.layer in blueprint.unused)]
    )
    found = [one for one in found if one.layer in blueprint.layers]
    norms = [one for one in found if one.kind != PRELU and one.place != FRONT]
    if norms:
        certain = blueprint.norm or all(one.place_is_sure for one in norms)
        (conventions.read if certain else conventions.assume)("norm", blueprint.norm or norms[0].place)
    if blueprint.norm or "norm" in conventions.given:
        for one in norms:
            one.place, one.place_is_sure = conventions["norm"], True
    slopes = [one for one in found if one.kind == PRELU]
    hidden = list(dict.fromkeys(name for path in blueprint.paths for name in path[:-1]))
    if (
        len(slopes) == 1 and position(slopes[0].name) is None and len(hidden) > 1
    ):  # one module, used throughout
        shared = slopes[0]
        found.remove(shared)
        fitting = [name for name in hidden if shared.fits(weights.shape(name), 0)]
        found += [Accessory(shared.name, PRELU, shared.tensors, name) for name in fitting]
    guesses = [one for one in found if not (one.layer_is_sure and one.place_is_sure)]
    if guesses:
        places = some(
            [f"{one.name} {'before' if one.place == FRONT else 'after'} {one.layer}" for one in guesses], 4
        )
        doubt = f"it is a guess that it applies {places}"
        if conventions.is_guess("norm"):
            other = AFTER if conventions["norm"] == BEFORE else BEFORE
            doubt += f", with norms {conventions['norm']} the activation. If not, use --assume norm={other}"
        blueprint.doubts["norm"] = doubt
    return found


def _in_turn(modules: Sequence[nn.Module]) -> nn.Module | None:
    if len(modules) > 1:
        return nn.Sequential(*modules)
    return modules[0] if modules else None


def _layer(
    name: str,
    path: list[str],
    weights: Weights,
    blueprint: Blueprint,
    conventions: Conventions,
    accessories: Sequence[Accessory],
) -> Layer:
    tensors, depth = weights.take_layer(name), path.index(name)
    convolves = tensors["weight"].ndim == 4
    stride, padding = (conventions[key][depth] if convolves else 0 for key in ("strides", "padding"))
    recurrence = {role: tensors.pop(f"{role}_hh") for role in ("weight", "bias") if f"{role}_hh" in tensors}
    if (
        blueprint.channels_last
        and not convolves
        and depth
        and len(before := weights.shape(path[depth - 1])) == 4
    ):
        tensors["weight"] = tensors["weight"].unflatten(1, (-1, before[0])).mT.flatten(1)
    kernel = tensors["weight"].shape[2:]
    if padding == SAME and stride == 1 and kernel[0] == kernel[1] and kernel[0] % 2:
        padding = kernel[0] // 2
    linear_map = affine(name, tensors, stride, 0 if padding == SAME else padding)
    if isinstance(linear_map, NoisyLinear):
        linear_map.noisy = conventions.assume("noise", "off") == "saved"
        if linear_map.noisy and "weight_epsilon" not in tensors:
            raise ProbeError(f"It has no saved noise for {name}. Leave `noise` off.")
    parts: dict[str, list[nn.Module]] = {FRONT: [], BEFORE: [], PRELU: [], AFTER: []}
    if blueprint.front is not None and depth == 0:
        parts[FRONT].append(blueprint.front)
    for one in accessories:
        if one.layer == name:
            if one.place == FRONT and not convolves:
                parts[FRONT].append(nn.Flatten())
            module = one.build(weights, convolves, blueprint.norm_epsilon)
            parts[PRELU if one.kind == PRELU else one.place].append(module)
    if padding == SAME:
        parts[FRONT].append(SamePadding(kernel, stride))
    activation: list[nn.Module] = []
    if recurrence:
        hidden_map = affine(name, recurrence, 0, 0)
        assert isinstance(hidden_map, nn.Linear)
        parts[BEFORE].insert(0, Memory(hidden_map))
    elif parts[PRELU]:
        activation = parts[PRELU]
    elif name in blueprint.endings:
        activation = [blueprint.endings[name]]
    elif name in blueprint.always_relu:
        activation = [nn.ReLU()]
    elif name != path[-1] or conventions["output"] == FEATURES:
        activation = [ACTIVATIONS[conventions.assume("activation", blueprint.activation)]()]
    if convolves and conventions["pooling"] and conventions["pooling"][depth] > 1:
        parts[AFTER].append(nn.MaxPool2d(conventions["pooling"][depth]))
    shown = f"{name}_layer".lstrip("_") if name in _RESERVED else name
    ending = _in_turn([*parts[BEFORE], *activation, *parts[AFTER]])
    return Layer(shown, linear_map, ending, _in_turn(parts[FRONT]))


def build_layers(
    weights: Weights, blueprint: Blueprint, conventions: Conventions, accessories: Sequence[Accessory]
) -> dict[str, Layer]:
    paths = {name: path for path in blueprint.paths for name in path}
    return {name: _layer(name, paths[name], weights, blueprint, conventions, accessories) for name in paths}
