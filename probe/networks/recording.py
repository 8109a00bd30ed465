"""Watching the operations of any PyTorch program: eager, TorchScript or exported.

Hooks see only submodules, so they miss `F.relu(self.fc(x))`, and TorchScript takes none.
The dispatcher sees all. A value is named by its operation and its count: `relu#2`.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from probe.networks.graph import BOUND, CHOICE, SOFTMAX, TANH, Kind, Operation

INPUT = "input"
UNNAMED = "unnamed"  # the layers of a module that a plain function calls
_FUNCTIONS = {"tanh": TANH, "softmax": SOFTMAX, "log_softmax": SOFTMAX, "argmax": CHOICE}
_FUNCTIONS |= dict.fromkeys(["sigmoid", "clamp"], BOUND)
_ACTIVATIONS = {
    *("tanh", "softmax", "log_softmax"),
    *("relu", "leaky_relu", "prelu_kernel", "elu", "celu", "gelu", "silu", "mish", "sigmoid", "softplus"),
    *("hardtanh", "hardswish", "hardsigmoid", "threshold", "clamp", "clamp_min"),
}
_VIEWS = {"view", "unsafe_view", "squeeze", "unsqueeze", "clone", "detach", "alias", "to_copy"}
_POINTWISE = {"add", "sub", "rsub", "mul", "div", "neg", "pow", "abs"}


def tensors_in(structure: object) -> list[Tensor]:
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    if isinstance(structure, list | tuple):
        return [tensor for part in structure for tensor in tensors_in(part)]
    return [structure] if isinstance(structure, Tensor) else []


class _Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._seen: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__.strip("_")
        outputs = {}
        for tensor in tensors_in(result):
            self._seen[name] += 1
            outputs[f"{name}#{self._seen[name]}"] = tensor
        self.saw(name, func, tensors_in([args, kwargs]), outputs)
        return result

    def saw(self, name: str, func: Any, inputs: list[Tensor], outputs: dict[str, Tensor]) -> None:
        raise NotImplementedError


class Capture(_Counting):
    """Keeps copies of the `wanted` values, since a later operation may overwrite them in place.

    A copy made here would have no gradient, so if `inputs` asks for one, the values themselves are kept.
    """

    def __init__(self, wanted: Collection[str], inputs: Tensor) -> None:
        super().__init__()
        self.wanted, self._copies = wanted, not inputs.requires_grad
        self.values = {INPUT: inputs.clone()} if INPUT in wanted else {}

    def saw(self, name: str, func: Any, inputs: list[Tensor], outputs: dict[str, Tensor]) -> None:
        for key in outputs.keys() & self.wanted:
            self.values[key] = outputs[key].clone() if self._copies else outputs[key]


class Recording(_Counting):
    """The operations that depend on `inputs`. `weights` names the layer of each weight matrix."""

    def __init__(self, inputs: Tensor, weights: Mapping[Any, str]) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.shapes = {INPUT: tuple(inputs.shape)}
        self.value_of = {inputs: INPUT}  # tensors hash by identity
        self._weights = dict(weights)

    def saw(self, name: str, func: Any, inputs: list[Tensor], outputs: dict[str, Tensor]) -> None:
        sources = tuple(self.value_of[tensor] for tensor in inputs if tensor in self.value_of)
        layer = next((self._weights[tensor] for tensor in inputs if tensor in self._weights), "")
        if not layer and any(isinstance(tensor, nn.Parameter) and tensor.ndim > 1 for tensor in inputs):
            layer = UNNAMED
        if not sources:  # a weight that is transposed, or has noise added, is still that layer's
            self._weights |= dict.fromkeys(outputs.values(), layer) if layer else {}
        elif outputs:
            kind = _kind(name, func, bool(layer))
            self.operations.append(Operation(kind, sources, tuple(outputs), layer, _FUNCTIONS.get(name, "")))
            self.value_of |= {tensor: key for key, tensor in outputs.items()}
            self.shapes |= {key: tuple(tensor.shape) for key, tensor in outputs.items()}


def _kind(name: str, func: Any, has_weights: bool) -> Kind:
    if name in _VIEWS:
        return "view"
    if name in _ACTIVATIONS:
        return "activation"
    if name in _POINTWISE or torch.Tag.pointwise in func.tags:
        return "pointwise"
    if any(norm in name for norm in ("batch_norm", "layer_norm", "group_norm", "rms_norm")):
        return "norm"
    return "weighted" if has_weights and name != "cat" else "other"
