"""Opening a saved object without running any of it, unless the user trusts the file.

Plain arrays, as `np.savez`, Flax's msgpack and Orbax save them, need no trust.
"""

import json
import os
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgpack
import numpy as np
import torch

from probe.encoders.formats.kernels import is_optimiser_state
from probe.encoders.formats.pickles import HARMLESS, read_inert
from probe.encoders.formats.weights import MAX_TENSORS, check_weight_count
from probe.errors import ProbeError
from probe.networks.network import last_line
from probe.store.containers import Container
from probe.store.text import listed
from probe.store.weights import MAX_CHECKPOINT_BYTES

SAFE_TORCH = "2.10"
_TRUST = "If you trust its author as you would a script of theirs, repeat with --trust."
_ARRAY, _SCALAR = 1, 3  # Flax's extension types
_ARRAY_TYPES = ("jax.Array", "np.ndarray")
_STORES_ZEROS = "store_array_data_equal_to_fill_value"


class SavedFile(NamedTuple):
    """`content` is all that the file held, and `settings` the agent's, if its container keeps them apart."""

    path: Path
    container: Container
    content: Any
    settings: dict[str, Any] | None


def check_file(file: IO[bytes]) -> None:
    """Refuse it by its size, unpacked, and check the sums that torch.load does not."""
    archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
    size = sum(entry.file_size for entry in archive.infolist()) if archive else file.seek(0, os.SEEK_END)
    if size > MAX_CHECKPOINT_BYTES:
        raise ProbeError(
            f"It claims {size:,} bytes, and the limit for a checkpoint is {MAX_CHECKPOINT_BYTES >> 30} GB."
        )
    if archive:
        with archive:
            # torch.save can be told to leave the sums at 0.
            if (damaged := archive.testzip()) and archive.getinfo(damaged).CRC:
                raise zipfile.BadZipFile(f"wrong checksum of {damaged}")


def require_trust(trust: bool, what: str) -> None:
    if not trust:
        raise ProbeError(f"It is {what}, and loading it can run any code. {_TRUST}")


def _refusal(file: IO[bytes], error: pickle.UnpicklingError) -> Exception:
    """Name the code that the file asks for. If it asks for none, it is merely damaged."""
    at_end = not file.read(1)
    try:
        file.seek(0)
        blockers = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    except (ValueError, pickle.UnpicklingError):  # only zip checkpoints of protocol 2 can be listed
        if at_end:  # the name that it stopped at is cut short
            return EOFError("it ends early")
        blockers = re.findall(r"GLOBAL (\S+)", str(error))[:1]
    if not blockers and "Unsupported operand" not in str(error):
        return ValueError(str(error).rpartition("WeightsUnpickler error:")[2].partition("Check the doc")[0])
    named = listed(blockers) or "a newer pickle protocol (unless it is damaged)"
    return ProbeError(
        f"It cannot be read without unpickling {named}, which can run any code. "
        f"{_TRUST} Or save the weights alone, with torch.save(model.state_dict(), path)."
    )


def _require_trust_for_old_torch(trust: bool) -> None:
    if not trust:
        raise ProbeError(
            f"It is pickled, and PyTorch {torch.__version__} cannot read a pickle safely: "
            f"before {SAFE_TORCH}, its `weights_only` has published holes that let a file run code. "
            f"{_TRUST} Or upgrade PyTorch, or save the weights as safetensors."
        )


def load_pickled(file: IO[bytes], trust: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):
        if torch.__version__ < SAFE_TORCH:  # PyTorch compares these as versions
            _require_trust_for_old_torch(trust)
        else:
            with torch.serialization.safe_globals([*HARMLESS]):
                try:
                    file.seek(0)
                    return torch.load(file, map_location="cpu", weights_only=True)
                except pickle.UnpicklingError as error:
                    if not trust:
                        raise _refusal(file, error) from error
        try:
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=False)
        except (ImportError, AttributeError) as error:
            raise ProbeError(
                f"Unpickling it needs code that is not installed here ({last_line(error)}). Install that, "
                "or save the weights alone, with torch.save(model.state_dict(), path)."
            ) from error


def load_saved(path: Path, container: Container, trust: bool) -> Any:
    """A `torch.save` file of either generation, or safetensors."""
    if container == "safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    with path.open("rb") as file:  # given a path, torch.load goes by the extension
        return load_pickled(file, trust)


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
