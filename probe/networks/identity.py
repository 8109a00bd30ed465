"""What a module or a function computes, as a digest. Its weights alone do not say."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from probe.networks.recording import tensors_in

# Through these, values leave PyTorch for code whose operations cannot be read.
_EXITS = {"numpy", "__array__", "__dlpack__", "tolist", "data_ptr", "untyped_storage"}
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


def computation(function: Callable[[Tensor], Any], inputs: Tensor) -> Computation:
    """Watch one call of `function` on a batch that it takes."""
    with torch.no_grad(), _Exits() as exits, _Operations(inputs) as operations:
        returned = function(inputs)
    operations.add(returned)
    return Computation(operations.hashed.hexdigest()[:16], operations.readable and not exits.seen)
