"""From a layer's tensors to a module: its linear map, with the norms and PReLUs that belong to it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.blocks import ChannelNorm, Memory, NoisyLinear, SamePadding
from probe.networks.chain import Layer
from probe.networks.conventions import ACTIVATIONS, FEATURES, SAME, Conventions
from probe.networks.network import ALL_LAYERS, JOINED, OUTPUT, Shape
from probe.networks.roles import container, position, shared_depth, words
from probe.store.text import listed

FRONT, BEFORE, AFTER = "front", "before", "after"  # of the linear map; of the activation; of the activation
LAYER_NORM, BATCH_NORM, PRELU = "LayerNorm", "BatchNorm", "PReLU"
_LEAVES = {
    LAYER_NORM: {"weight", "bias"},
    BATCH_NORM: {"weight", "bias", "running_mean", "running_var", "num_batches_tracked"},
    PRELU: {"weight"},
}
_MOST_PER_LAYER = 3
_STEEPEST_SLOPE = 0.6  # a PReLU's weight starts at 0.25, and a norm's at 1
_RESERVED = (OUTPUT, JOINED, ALL_LAYERS, "")


@dataclass
class Accessory:
    """It goes at `place` in `layer`. The two flags say which of those the file's names settle."""

    name: str
    kind: str
    tensors: dict[str, Tensor]
    layer: str | None = None
    place: str = BEFORE
    layer_is_sure: bool = False
    place_is_sure: bool = False
    spans_channels: bool = False  # as a LayerNorm does where images have their channels last

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensors["running_mean" if self.kind == BATCH_NORM else "weight"].shape)

    def fits(self, weight_shape: Sequence[int], side: int) -> bool:
        """Whether it can take a layer's output (`side` 0) or its input (1)."""
        if self.kind == PRELU:
            return side == 0 and self.shape[0] in (1, weight_shape[0])
        # After a convolution, a weight and a bias per channel are a GroupNorm's, of unknown groups.
        rank = len(weight_shape) - 1 if self.kind == LAYER_NORM and not self.spans_channels else 1
        return len(self.shape) == rank and self.shape[0] == weight_shape[side]

    def build(self, weights: Weights, convolves: bool, epsilon: float) -> nn.Module:
        module: nn.Module
        if self.kind == PRELU:
            module = nn.PReLU(self.shape[0])
        elif self.kind == LAYER_NORM:
            is_per_pixel = convolves and len(self.shape) == 1
            module = (ChannelNorm if is_per_pixel else nn.LayerNorm)(list(self.shape), epsilon)
        else:
            batch_norm = nn.BatchNorm2d if convolves else nn.BatchNorm1d
            module = batch_norm(self.shape[0], epsilon, affine="weight" in self.tensors)
        state = {leaf: weights.take(f"{self.name}.{leaf}") for leaf in self.tensors}
        state.pop("num_batches_tracked", None)
        module.load_state_dict(module.state_dict() | state)
        return module.eval()


def _kind(name: str, tensors: dict[str, Tensor]) -> str | None:
    if {"running_mean", "running_var"} <= tensors.keys() <= _LEAVES[BATCH_NORM]:
        return BATCH_NORM
    weight = tensors.get("weight")
    if weight is None or weight.ndim not in (1, 3):
        return None
    if tensors.keys() == _LEAVES[LAYER_NORM] and tensors["bias"].shape == weight.shape:
        return LAYER_NORM
    if tensors.keys() != _LEAVES[PRELU] or weight.ndim != 1 or "norm" in name.lower():
        return None
    is_slope = len(weight) == 1 or "relu" in name.lower() or weight.float().mean() < _STEEPEST_SLOPE
    return PRELU if is_slope else None


def _place_in_sequence(
    accessory: Accessory, shapes: Mapping[str, Shape], others: Sequence[Accessory]
) -> None:
    """In an `nn.Sequential`, a position with no tensors holds an activation, or else dropout or pooling."""
    index, home = position(accessory.name), container(accessory.name)
    if index is None:
        return
    layers = {position(name) or 0: name for name in shapes if container(name) == home}
    layers = {at: name for at, name in layers.items() if position(name) is not None}
    kinds = {position(other.name): other.kind for other in others if container(other.name) == home}
    previous = max((at for at in layers if at < index), default=None)
    following = min((at for at in layers if at > index), default=None)
    if previous is not None and accessory.fits(shapes[layers[previous]], 0):
        between = [kinds.get(at) for at in range(previous + 1, index)]
        accessory.layer = layers[previous]
        accessory.place = AFTER if None in between or PRELU in between else BEFORE
        no_room_after = following is not None and all(at in kinds for at in range(index, following))
        accessory.layer_is_sure = True
        accessory.place_is_sure = accessory.kind == PRELU or None not in between or no_room_after
    elif following is not None and accessory.fits(shapes[layers[following]], 1):
        accessory.layer, accessory.place = layers[following], FRONT
        accessory.layer_is_sure = accessory.place_is_sure = following == index + 1


def _likeness(name: str, layer: str) -> tuple[int, int, bool]:
    numbers = [re.findall(r"\d+", one) for one in (name, layer)]
    return shared_depth([name, layer]), len(set(words(name)) & set(words(layer))), numbers[0] == numbers[1]


def _place_by_name(accessory: Accessory, shapes: Mapping[str, Shape], others: Sequence[Accessory]) -> None:
    """The layer that is named most like it, or else the first that has none of its kind."""
    is_prelu, layers = accessory.kind == PRELU, list(shapes)
    taken = {one.layer for one in others if (one.kind == PRELU) == is_prelu and one.place != FRONT}
    after = [name for name in layers if name not in taken and accessory.fits(shapes[name], 0)]
    ahead = [name for name in layers if accessory.fits(shapes[name], 1)]
    if ahead and (not after or set(words(accessory.name)) & {"input", "obs", "in"}):
        after, accessory.place = ahead, FRONT
    if after:
        accessory.layer = max(after, key=lambda layer: _likeness(accessory.name, layer))
        best = _likeness(accessory.name, accessory.layer)
        rivals = [name for name in layers if accessory.fits(shapes[name], int(accessory.place == FRONT))]
        accessory.layer_is_sure = sum(_likeness(accessory.name, name) >= best for name in rivals) == 1
        # No name says on which side of the activation a norm is.
        accessory.place_is_sure = is_prelu or accessory.place == FRONT


def find_accessories(weights: Weights) -> list[Accessory]:
    """Those that fit a layer, in the order in which they apply."""
    modules: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in weights.tensors.items():
        modules[container(name)][name.rpartition(".")[2]] = tensor
    kinds = {name: _kind(name, tensors) for name, tensors in modules.items() if name}
    found = [
        Accessory(name, kind, modules[name], spans_channels=weights.channels_last)
        for name, kind in kinds.items()
        if kind
    ]
    shapes = {name: weights.shape(name) for name in weights.layers()}
    if len(found) > _MOST_PER_LAYER * len(shapes):
        return []
    for accessory in found:
        _place_in_sequence(accessory, shapes, found)
    for accessory in found:
        if accessory.layer is None:
            _place_by_name(accessory, shapes, found)
    placed = [accessory for accessory in found if accessory.layer is not None]
    return sorted(placed, key=lambda accessory: position(accessory.name) or 0)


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
        places = listed(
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
