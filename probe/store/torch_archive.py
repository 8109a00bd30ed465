"""Our own `.pt` files, read without `torch.load`, whose guard against code has holes before PyTorch 2.10."""

import io
import math
import pickle
import zipfile
from typing import Any

import numpy as np

_NUMBER_TYPES = {"HalfStorage": "<f2", "FloatStorage": "<f4", "DoubleStorage": "<f8", "LongStorage": "<i8"}
_NUMBER_TYPES |= {"ByteStorage": "u1"}


class _PlainUnpickler(pickle.Unpickler):
    """Builds only Python's plain values. A tensor becomes the tuple of its arguments."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: arguments
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: {}
        if module == "torch" and name in _NUMBER_TYPES:
            return _NUMBER_TYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")

    def persistent_load(self, storage: Any) -> Any:
        return storage


def _folder(archive: zipfile.ZipFile) -> str:
    return next(name.removesuffix("/data.pkl") for name in archive.namelist() if name.endswith("/data.pkl"))


def read_tensor(archive: zipfile.ZipFile, tensor: tuple[Any, ...]) -> np.ndarray:
    (_, number_type, key, *_), offset, shape, strides = tensor[:4]
    if number_type not in _NUMBER_TYPES.values():
        raise ValueError("a tensor has no number type")
    if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
        raise ValueError("a tensor has a negative size")  # NumPy's own check lets a shape of -1 through
    content, size = archive.read(f"{_folder(archive)}/data/{key}"), np.dtype(number_type).itemsize
    if math.prod(shape) * size > len(content):
        raise ValueError("a tensor is larger than its data")
    # NumPy refuses an offset or strides that reach outside the data.
    return np.ndarray(shape, number_type, content, offset * size, [one * size for one in strides]).copy("K")


def read_description(archive: zipfile.ZipFile, kind: str) -> dict[str, Any] | None:
    """The saved dict, if it is plain data of the format `kind`. `read_tensor` opens its tensors."""
    description = archive.read(f"{_folder(archive)}/data.pkl")
    if kind.encode() not in description:
        return None
    try:
        content = _PlainUnpickler(io.BytesIO(description)).load()
    except pickle.UnpicklingError:
        return None
    if not isinstance(content, dict) or content.get("format") != kind:
        return None
    return content
