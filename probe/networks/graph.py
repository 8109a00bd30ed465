"""Finding the layers in a graph of operations, so that each can be taken after its activation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from probe.networks.network import JOINED, OUTPUT

Kind = Literal["weighted", "activation", "pointwise", "norm", "view", "other"]
LAST_HIDDEN = "last_hidden"


class Operation(NamedTuple):
    """`inputs` are only the values that depend on the observation. `layer` names a weighted operation."""

    kind: Kind
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    layer: str = ""
    squashes: bool = False  # tanh or softmax: what a policy may end in


@dataclass
class _Layer:
    """A weighted operation with the normalisation and activation that follow it."""

    name: str
    input: str
    value: str
    before_activation: set[str]
    activated: bool = False
    squashed: bool = False
    feeds_another: bool = False


@dataclass(frozen=True)
class Layers:
    """`values` maps each layer to the values that are joined to make it. `first_input` feeds the first."""

    values: dict[str, tuple[str, ...]] = field(default_factory=dict)
    profile: list[str] = field(default_factory=lambda: [OUTPUT])
    default: str = OUTPUT
    first_input: str | None = None
    squashed: bool = False  # whether the last operation is a tanh or a softmax


def _follow(operations: Sequence[Operation]) -> tuple[list[_Layer], dict[str, str]]:
    """The layers in order, and for each mere view the value that it shows."""
    layers: list[_Layer] = []
    shown: dict[str, str] = {}
    owner: dict[str, int] = {}
    nearest: dict[str, set[int]] = {}
    for operation in operations:
        inputs = [shown.get(value, value) for value in operation.inputs]
        result = operation.outputs[0]
        upstream = set().union(*(nearest.get(value, ()) for value in inputs))
        owners = {owner.get(value, -1) for value in inputs}
        if operation.kind == "view":
            shown[result] = inputs[0]
        elif operation.kind == "weighted":
            for index in upstream:
                layers[index].feeds_another = True
            owner[result], upstream = len(layers), {len(layers)}
            layers.append(_Layer(operation.layer, inputs[0], result, {result}))
        elif operation.kind != "other" and len(owners) == 1 and (index := owners.pop()) >= 0:
            layer = layers[index]
            if not (layer.activated and operation.kind == "norm"):
                owner[result], layer.value = index, result
                layer.activated |= operation.kind == "activation"
                layer.squashed = operation.squashes
                if not layer.activated:
                    layer.before_activation.add(result)
        nearest |= dict.fromkeys(operation.outputs, upstream)
    return layers, shown


def find_layers(operations: Sequence[Operation], modules: Mapping[str, str] | None = None) -> Layers:
    """`modules` names further values: the outputs of a PyTorch module's submodules.

    The default is what feeds the last linear maps, joined if they have a stream each. A network that ends in
    an activation such as ReLU, or in pooling, is an encoder, and its output is the default.
    """
    layers, shown = _follow(operations)
    if not layers:
        return Layers()
    activated = {value: layer.value for layer in layers for value in layer.before_activation}
    named = {layer.name: layer.value for layer in layers}
    for name, value in (modules or {}).items():
        named[name] = activated.get(shown.get(value, value), shown.get(value, value))
    if OUTPUT in named:
        named[f"{OUTPUT}_layer"] = named.pop(OUTPUT)
    values: dict[str, tuple[str, ...]] = {name: (value,) for name, value in named.items()}
    profile = list(
        dict.fromkeys(layer.name for layer in layers if layer.feeds_another and layer.name in named)
    )

    last = [layer for layer in layers if not layer.feeds_another]
    feeds = tuple(dict.fromkeys(layer.input for layer in last))
    if not profile or not all(layer.squashed or not layer.activated for layer in last):
        default = OUTPUT
    elif len(feeds) > 1:
        default = JOINED
    else:
        default = next((name for name in [*profile, *named] if named[name] == feeds[0]), LAST_HIDDEN)
    if default != OUTPUT:
        values[default] = feeds
    squashed = [operation for operation in operations if operation.kind != "view"][-1].squashes
    return Layers(values, list(dict.fromkeys([*profile, default])), default, layers[0].input, squashed)
