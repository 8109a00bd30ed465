"""Flax's msgpack files, as `flax.serialization.to_bytes` and older releases of Orbax write them."""

from pathlib import Path
from typing import Any

import msgpack
import numpy as np

_ARRAY, _SCALAR = 1, 3  # Flax's extension types


def _extension(code: int, content: bytes) -> Any:
    if code not in (_ARRAY, _SCALAR):
        return None
    shape, kind, numbers = msgpack.unpackb(content)
    if kind == "bfloat16":  # the upper half of a float32
        return (np.frombuffer(numbers, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return np.frombuffer(numbers, kind).reshape(shape)


def read_msgpack(path: Path) -> Any:
    return msgpack.unpackb(path.read_bytes(), ext_hook=_extension, strict_map_key=False)
