"""Watching the operations of any PyTorch program, to find its layers and a digest of what it computes.

Hooks see only submodules, so they miss `F.relu(self.fc(x))`, and TorchScript takes none.
The dispatcher sees all. A value is named by its operation and its count: `relu#2`.
"""

import dis
import hashlib
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from probe.networks.graph import BOUND, CHOICE, SOFTMAX, TANH, Computation, Kind, Operation

INPUT = "input"
UNNAMED = "unnamed"  # the layers of a module that a plain function calls
_FUNCTIONS = {"tanh": TANH, "softmax": SOFTMAX, "log_softmax": SOFTMAX, "argmax": CHOICE}
_FUNCTIONS |= dict.fromkeys(["sigmoid", "clamp"], BOUND)
_ACTIVATIONS = {
    *("tanh", "softmax", "log_softmax"),
    *("relu", "leaky_relu", "prelu_kernel", "elu", "celu", "gelu", "silu", "mish", "sigmoid", "softplus"),
    *("hardtanh", "hardswish", "hardsigmoid", "threshold", "clamp", "clamp_min"),
}
# These keep the values in their order.
VIEWS = {"view", "unsafe_view", "squeeze", "unsqueeze", "clone", "detach", "alias", "to_copy"}
_POINTWISE = {"add", "sub", "rsub", "mul", "div", "neg", "pow", "abs"}
# Through these, values leave PyTorch for code whose operations cannot be read.
_EXITS = {"numpy", "__array__", "__dlpack__", "tolist", "data_ptr", "untyped_storage"}
_DEEPEST_CODE = 5
_LITERALS = (bool, int, float, complex, str, type(None), torch.dtype, torch.layout, torch.memory_format)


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

    A copy made here would have no gradient, so in a network that `learns`, the values themselves are kept.
    """

    def __init__(self, wanted: Collection[str], inputs: Tensor, learns: bool) -> None:
        super().__init__()
        self.wanted, self._copies = wanted, not learns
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
    if name in VIEWS:
        return "view"
    if name in _ACTIVATIONS:
        return "activation"
    if name in _POINTWISE or torch.Tag.pointwise in func.tags:
        return "pointwise"
    if any(norm in name for norm in ("batch_norm", "layer_norm", "group_norm", "rms_norm")):
        return "norm"
    return "weighted" if has_weights and name != "cat" else "other"


def _content(tensor: Tensor) -> np.ndarray:
    plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return plain.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()


class _Operations(TorchDispatchMode):
    """Hashes each operation with its arguments. A tensor counts by where it came from, or else by content."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.hashed = hashlib.sha256()
        self.readable = True
        self._numbers = {inputs: 0}  # tensors hash by identity

    def add(self, value: object) -> None:
        if isinstance(value, Tensor):
            if value not in self._numbers:
                self._numbers[value] = len(self._numbers)
                self.hashed.update(f"{value.dtype}{tuple(value.shape)}".encode())
                self.hashed.update(_content(value).data)
            self.hashed.update(f"#{self._numbers[value]},".encode())
        elif isinstance(value, Mapping):
            self.add(list(value.items()))
        elif isinstance(value, list | tuple):
            self.hashed.update(f"[{len(value)}]".encode())
            for part in value:
                self.add(part)
        elif isinstance(value, _LITERALS):
            self.hashed.update(f"{value!r},".encode())
        elif not isinstance(value, torch.device):
            self.readable = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.add([str(func), args, kwargs])
        result = func(*args, **(kwargs or {}))
        if isinstance(result, bool | int | float):  # Python may branch on it
            self.readable = False
        for tensor in tensors_in(result):
            self._numbers.setdefault(tensor, len(self._numbers))
        return result


class _Exits(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= getattr(func, "__name__", "") in _EXITS
        return func(*args, **(kwargs or {}))


def _code_parts(value: object, depth: int = 0) -> Iterator[bytes]:
    """A function's code, and the numbers and arrays that it names. Lists may change as it runs."""
    inner: list[object] = []
    if isinstance(value, _LITERALS):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield value.tobytes()
    elif isinstance(value, Tensor):
        yield _content(value).tobytes()
    elif isinstance(value, tuple):
        inner = list(value)
    elif isinstance(value, partial):
        inner = [value.func, value.args, tuple(value.keywords.items())]
    elif isinstance(value, MethodType):
        inner = [value.__func__]
    elif isinstance(value, CodeType):
        yield value.co_code + " ".join(value.co_names).encode()
        inner = list(value.co_consts)
    elif isinstance(value, FunctionType):
        named = inspect.getclosurevars(value)
        counters = {one.argval for one in dis.get_instructions(value) if one.opname.startswith("STORE_")}
        inner = [value.__code__, value.__defaults__, tuple((value.__kwdefaults__ or {}).values())]
        inner += [
            one for name, one in sorted({**named.globals, **named.nonlocals}.items()) if name not in counters
        ]
    for part in inner if depth < _DEEPEST_CODE else ():
        yield from _code_parts(part, depth + 1)


def code_identity(function: object) -> str:
    """For a function whose operations cannot be read. Of a module, its `forward` counts."""
    return hashlib.sha256(b",".join(_code_parts(getattr(function, "forward", function)))).hexdigest()[:16]


def computation(function: Callable[[Tensor], Any], inputs: Tensor) -> Computation:
    """Watch one call of `function` on a batch that it takes."""
    with torch.no_grad(), _Exits() as exits, _Operations(inputs) as operations:
        returned = function(inputs)
    operations.add(returned)
    return Computation(operations.hashed.hexdigest()[:16], operations.readable and not exits.seen)
