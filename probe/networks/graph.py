"""Networks that are a graph of operations, and finding their layers, each with its activation."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor

from probe.networks.network import JOINED, OUTPUT, Network
from probe.networks.roles import POLICY, SPREAD, VALUE, distinguishing, role

Kind = Literal["weighted", "activation", "pointwise", "norm", "view", "other"]
LAST_HIDDEN = "last_hidden"
TANH, SOFTMAX, BOUND, CHOICE = "tanh", "softmax", "bound", "argmax"
JOIN = "concat"
SQUASHES = (TANH, SOFTMAX, BOUND)  # what a policy may end in


class Operation(NamedTuple):
    """`inputs` are only the values that depend on the observation. `layer` names a weighted operation."""

    kind: Kind
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    layer: str = ""
    function: str = ""  # one of `SQUASHES`, `CHOICE` or `JOIN`, if it is


class Returned(NamedTuple):
    """One of the arrays that a program returns, with `width` values a row. `key` is its name, if any."""

    value: str | None
    width: int
    key: str = ""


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
    """
    Attributes:
        values: For each layer, the values that are joined to make it. The output is among them only where
            the program returns a chosen action, and is then what the action was chosen by.
        first_input: The value that feeds the first layer.
        returned: Which of the returned arrays is the output.
        squash: The function that the output ends in, if it is one of `SQUASHES`.
        rescaled: Whether the output is scaled or shifted after that.
    """

    values: dict[str, tuple[str, ...]] = field(default_factory=dict)
    profile: list[str] = field(default_factory=lambda: [OUTPUT])
    default: str = OUTPUT
    first_input: str | None = None
    returned: int = 0
    squash: str = ""
    rescaled: bool = False


class Computation(NamedTuple):
    """With `readable`, the digest holds for every input. Otherwise it misses some of what is done."""

    digest: str
    readable: bool


class GraphNetwork(Network):
    """A network whose `layers` were found by watching or reading its operations.

    Attributes:
        returns_several: Whether it returns anything beside its output.
        output_name: The name of its output, if it has one.
        named_output: What its output is, if it returns a dict that says so.
        samples: Whether it draws its action, as it was saved.
        has_masks: Whether it takes a mask of its actions.
    """

    layers: Layers
    returns_several: bool
    output_name = ""
    named_output: str | None = None
    samples = has_masks = False

    @abstractmethod
    def values(self, inputs: Tensor, layers: Mapping[str, tuple[str, ...]]) -> dict[str, Tensor]:
        """For each of `layers`, the graph's values that it names, joined."""

    @abstractmethod
    def computation(self, inputs: Tensor) -> Computation:
        """A digest of its operations."""

    def first_input(self, inputs: Tensor) -> Tensor | None:
        value = self.layers.first_input
        return None if value is None else self.values(inputs, {value: (value,)})[value]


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
                if operation.kind == "activation":
                    layer.activated, layer.squashed = True, operation.function in SQUASHES
                if not layer.activated:
                    layer.before_activation.add(result)
        nearest |= dict.fromkeys(operation.outputs, upstream)
    return layers, shown


def _leading_to(value: str | None, operations: Sequence[Operation]) -> list[Operation]:
    """The operations that `value` depends on; all of them, if it came out of code that cannot be watched."""
    if value is None:
        return list(operations)
    needed, found = {value}, []
    for operation in reversed(operations):
        if needed.intersection(operation.outputs):
            needed.update(operation.inputs)
            found.append(operation)
    return found[::-1]


def _heads(operations: Sequence[Operation]) -> list[_Layer]:
    return [layer for layer in _follow(operations)[0] if not layer.feeds_another]


def _last_step(operations: Sequence[Operation], skipping: Sequence[Kind]) -> Operation | None:
    return next((operation for operation in reversed(operations) if operation.kind not in skipping), None)


def _chosen_by(leading: Sequence[Operation]) -> tuple[str, ...]:
    """If these operations end in choosing an action, or one for each of its parts, what they choose by."""
    last = _last_step(leading, ["view"])
    if last and last.function == JOIN:
        parts = [_chosen_by(_leading_to(value, leading)) for value in last.inputs]
        return sum(parts, ()) if all(parts) else ()
    return last.inputs[:1] if last and last.function == CHOICE else ()


def _policy_output(operations: Sequence[Operation], returned: Sequence[Returned]) -> int:
    """The first, unless that is a state's value and a later one comes from another head."""
    heads = [[head.name for head in _heads(_leading_to(one.value, operations))] for one in returned]
    ends = [head.name for head in _heads(operations)]
    jobs = dict(zip(ends, map(role, distinguishing(ends)), strict=True))
    roles = [
        {role(one.key)} if role(one.key) else {jobs.get(name) for name in names}
        for one, names in zip(returned, heads, strict=True)
    ]
    if returned[0].width > 1 or POLICY in roles[0] or _chosen_by(_leading_to(returned[0].value, operations)):
        return 0
    for index, one in enumerate(returned):
        is_other_head = heads[index] != heads[0] and set(heads[index]) <= set(ends)
        is_policy = one.width > 1 or POLICY in roles[index] or roles[0] == {VALUE}
        if one.value and is_other_head and is_policy and not roles[index] <= {VALUE, SPREAD}:
            return index
    return 0


def _acting_heads(heads: list[_Layer]) -> list[_Layer]:
    """Where an output joins a policy's head to its critic's or its spread's, the policy's alone."""
    roles = [role(name) for name in distinguishing([head.name for head in heads])]
    if SPREAD in roles or (POLICY in roles and any("critic" in head.name for head in heads)):
        return [head for head, job in zip(heads, roles, strict=True) if job not in (VALUE, SPREAD)] or heads
    return heads


def find_layers(
    operations: Sequence[Operation], returned: Sequence[Returned], modules: Mapping[str, str] | None = None
) -> Layers:
    """`modules` names further values: the outputs of a PyTorch module's submodules.

    The default is what feeds the output's last linear maps, joined if they have a stream each. A network
    that ends in an activation such as ReLU, or in pooling, is an encoder, and its output is the default.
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

    chosen = _policy_output(operations, returned)
    leading = _leading_to(returned[chosen].value, operations)
    if chosen_by := _chosen_by(leading):
        values[OUTPUT] = chosen_by
        needed = {one for value in chosen_by for one in _leading_to(value, operations)}
        leading = [one for one in operations if one in needed]
    heads = _acting_heads(_heads(leading))
    feeds = tuple(dict.fromkeys(layer.input for layer in heads))
    is_deep = any(layer.feeds_another for layer in _follow(leading)[0])
    if not is_deep or not all(layer.squashed or not layer.activated for layer in heads):
        default = OUTPUT
    elif len(feeds) > 1:
        default = JOINED
    else:
        default = next((name for name in [*profile, *named] if named[name] == feeds[0]), LAST_HIDDEN)
    if default != OUTPUT:
        values[default] = feeds
    ending = _last_step(leading, ["view", "pointwise"])
    squash = ending.function if ending and ending.function in SQUASHES else ""
    rescaled = ending is not _last_step(leading, ["view"])
    profile = list(dict.fromkeys([*profile, default]))
    return Layers(values, profile, default, layers[0].input, chosen, squash, rescaled)
