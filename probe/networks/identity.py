"""What a module or a function computes, as a digest. Its weights alone do not say."""

import dis
import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from probe.networks.recording import tensors_in

# Through these, values leave PyTorch for code whose operations cannot be read.
_EXITS = {"numpy", "__array__", "__dlpack__", "tolist", "data_ptr", "untyped_storage"}
_DEEPEST_CODE = 5
_LITERALS = (bool, int, float, complex, str, type(None), torch.dtype, torch.layout, torch.memory_format)


class Computation(NamedTuple):
    """With `readable`, the digest holds for every input. Otherwise it misses some of what is done."""

    digest: str
    readable: bool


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
