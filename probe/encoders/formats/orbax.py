"""Orbax's checkpoints: a folder of Zarr arrays, which its file `_METADATA` lists."""

import json
import math
from pathlib import Path

import numpy as np

from probe.encoders.formats.kernels import is_optimiser_state
from probe.encoders.formats.weights import MAX_TENSORS, MAX_WEIGHTS
from probe.errors import ProbeError

_ARRAY_TYPES = ("jax.Array", "np.ndarray")
_STORES_ZEROS = "store_array_data_equal_to_fill_value"


def read_orbax(path: Path) -> dict[str, np.ndarray]:
    """The arrays by their dotted names. `path` is the folder's `_METADATA`."""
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
    if (count := sum(math.prod(array.shape) for array in arrays.values())) > MAX_WEIGHTS:
        raise ProbeError(f"It claims {count:,} weights, and the limit is {MAX_WEIGHTS:,}.")
    return {name: np.asarray(array.read().result(), np.float32) for name, array in arrays.items()}
