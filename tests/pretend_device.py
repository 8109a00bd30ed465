"""A GPU for machines that have none. It computes on the CPU, and keeps CUDA's rules about mixing devices."""

from contextlib import contextmanager
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode

from probe.networks.recording import tensors_in

CUDA = torch.device("cuda", 0)
_TRANSFERS = {"to", "type_as", "cuda", "cpu"}
_CROSSINGS = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device"}


class _Ledger(TorchFunctionMode):
    """`memory` holds each storage that counts as the GPU's. `used` lists the functions that ran there."""

    def __init__(self):
        super().__init__()
        self.memory, self.used = WeakSet(), set()

    def holds(self, tensor):
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage() in self.memory

    def _transfer(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cuda", "cpu"):
            args, kwargs = [name], {}
        device, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
        to_gpu = device.type == "cuda" if device else self.holds(tensor)
        if like := tensors_in(args):
            to_gpu = self.holds(like[0])
        return tensor.to(dtype or tensor.dtype, copy=copy or to_gpu != self.holds(tensor)), to_gpu

    def _compute(self, name, func, args, kwargs):
        tensors = tensors_in([args, kwargs])
        on_gpu = any(map(self.holds, tensors))
        if on_gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("NumPy cannot read the GPU's memory.")
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):  # indices may be anywhere
            tensors = tensors_in(args[2:])
        if on_gpu and not all(self.holds(one) or one.ndim == 0 for one in tensors):
            raise RuntimeError(f"{name} mixes devices.")
        if kwargs.get("device") is not None:
            asks_for_gpu = torch.device(kwargs["device"]).type == "cuda"
            if name == "_assert_tensor_metadata" and asks_for_gpu != on_gpu:
                raise RuntimeError("The graph expects another device.")
            on_gpu, kwargs = asks_for_gpu, kwargs | {"device": torch.device("cpu")}
        return func(*args, **kwargs), on_gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__.split(".")[0], kwargs or {}
        if name == "__get__" and self.holds(args[0]):
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if func.__self__.__name__ in answers:
                return answers[func.__self__.__name__]
        if name in _CROSSINGS:
            return func(*args, **kwargs)
        if name in _TRANSFERS:
            result, on_gpu = self._transfer(name, *args, **kwargs)
        else:
            result, on_gpu = self._compute(name, func, args, kwargs)
        if on_gpu:
            self.used.add(name)
            self.memory.update(one.untyped_storage() for one in tensors_in(result))
        return result


@contextmanager
def pretend_device():
    """Gives the set of the names of the functions that have run on it."""
    with patch("torch.cuda.device_count", return_value=1), _Ledger() as ledger:
        yield ledger.used
