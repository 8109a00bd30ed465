"""Weights that were saved as plain arrays: by `np.savez`, as Flax's msgpack, or by Orbax."""

import json
import zipfile
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from probe.encoders.formats.kernels import is_optimiser_state
from probe.encoders.formats.pickles import read_inert
from probe.encoders.formats.weights import MAX_TENSORS, check_weight_count
from probe.errors import ProbeError

_ARRAY, _SCALAR = 1, 3  # Flax's extension types
_ARRAY_TYPES = ("jax.Array", "np.ndarray")
_STORES_ZEROS = "store_array_data_equal_to_fill_value"


def read_npz(path: Path) -> dict[str, Any]:
    """A dict that was saved whole is a pickle inside the file, and is read as inert data."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                np.lib.format.read_magic(member)
                is_pickle = np.lib.format.read_array_header_1_0(member)[2].hasobject
                content = read_inert(member.read()) if is_pickle else None
                member.seek(0)
                arrays[name.removesuffix(".npy")] = content if is_pickle else np.lib.format.read_array(member)
    return arrays


def _extension(code: int, content: bytes) -> Any:
    if code not in (_ARRAY, _SCALAR):
        return None
    shape, kind, numbers = msgpack.unpackb(content)
    if kind == "bfloat16":  # the upper half of a float32
        return (np.frombuffer(numbers, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return np.frombuffer(numbers, kind).reshape(shape)


def read_msgpack(path: Path) -> Any:
    """As `flax.serialization.to_bytes` and older releases of Orbax write it."""
    return msgpack.unpackb(path.read_bytes(), ext_hook=_extension, strict_map_key=False)


def read_orbax(path: Path) -> dict[str, np.ndarray]:
    """A folder's Zarr arrays, by their dotted names. `path` is its `_METADATA`, which lists them."""
    try:
        import tensorstore
    except ImportError as error:
        raise ProbeError(
            'Reading Orbax needs an extra. In the probe folder, run: pip install ".[orbax]"'
        ) from error
    metadata, folder = json.loads(path.read_bytes()), path.absolute().parent
    names = [
        ".".join(str(part["key"]) for part in entry["key_metadata"])
        for entry in metadata["tree_metadata"].values()
        if entry["value_metadata"]["value_type"] in _ARRAY_TYPES
    ]
    if len(names) > MAX_TENSORS:
        raise ProbeError(f"It holds over {MAX_TENSORS:,} tensors, which is the limit.")
    store: dict[str, object] = {"driver": "file", "path": f"{folder}/"}
    if (folder / "manifest.ocdbt").exists():
        store = {"driver": "ocdbt", "base": store}
    spec = {"driver": "zarr3" if metadata.get("use_zarr3") else "zarr", "kvstore": store}
    arrays = {
        # A chunk that is lost would otherwise read as zeros.
        name: tensorstore.open(
            spec | {"path": name, "fill_missing_data_reads": not metadata.get(_STORES_ZEROS)}, read=True
        ).result()
        for name in names
        if not is_optimiser_state(name)
    }
    check_weight_count(array.shape for array in arrays.values())
    return {name: np.asarray(array.read().result(), np.float32) for name, array in arrays.items()}
