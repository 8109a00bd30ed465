"""What kind of file is this? Told from its first bytes, never from its name."""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Literal

import h5py

from probe.errors import ProbeError

Container = Literal[
    "hdf5",
    "npz",
    "npy",
    "torch",
    "legacy",
    "pickle",
    "safetensors",
    "sb3",
    "d3",
    "tar",
    "torchscript",
    "pt2",
    "onnx",
    "msgpack",
    "orbax",
    "keras",
    "weights-npz",
    "other",
]
_LEGACY_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_TAR_BLOCK = 512
# ONNX has no magic number, but starts with its IR version, and then the tag of one of its other fields.
_ONNX_SECOND_FIELDS = b"\x12\x1a\x22\x28\x32\x3a\x42"
_MSGPACK_MAP = re.compile(rb"(?s)([\x81-\x8f]|\xde..)([\xa1-\xbf]|\xd9.)[ -~]")  # and its first key
_WEIGHT_NAME = re.compile(r"(.+[.,/](weight|kernel|w)|[wW]_?\d+|params)\.npy")
_DATA_NAME = re.compile(r"(?i)(features|obs|observations?|states?)(/.*|\.npy)")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in whatever goes wrong. Readers of damaged files raise every kind of exception."""
    try:
        yield
    except ProbeError as error:
        if str(path) in str(error):
            raise
        raise type(error)(f"{path}: {error}") from error
    except FileNotFoundError as error:
        raise ProbeError(f"{path} does not exist.") from error
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise ProbeError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise ProbeError(f"{path} is truncated or damaged ({detail}). Copy or write it again.") from error


def _lists_layers(archive: zipfile.ZipFile) -> bool:
    """Whether its unnamed arrays are a matrix and a vector in turn, as `np.savez(path, *weights)` leaves."""
    names = archive.namelist()
    if len(names) < 4 or names != [f"arr_{number}.npy" for number in range(len(names))]:
        return False
    headers = [archive.open(name).read(128) for name in names[:4]]
    return [bool(re.search(rb"\(\d+,\)", header)) for header in headers] == [False, True, False, True]


def _npz_container(archive: zipfile.ZipFile) -> Container:
    names = archive.namelist()
    holds_weights = any(map(_WEIGHT_NAME.fullmatch, names)) and not any(map(_DATA_NAME.fullmatch, names))
    return "weights-npz" if holds_weights or _lists_layers(archive) else "npz"


def _is_keras(path: Path) -> bool:
    with suppress(OSError), h5py.File(path, "r", locking=False) as file:  # its reader names any damage
        has_groups = any(isinstance(file.get(key), h5py.Group) for key in ("model_weights", "vars", "layers"))
        return ("layer_names" in file.attrs or has_groups) and "features" not in file
    return False


def _zip_container(archive: zipfile.ZipFile) -> Container:
    members = archive.namelist()
    if {"config.json", "model.weights.h5"} <= set(members):
        return "keras"
    inner = {member.partition("/")[2] for member in members}
    if {"data", "policy.pth"} <= set(members):
        return "sb3"
    if inner & {"archive_format", "models/model.json"} or "serialized_exported_program.json" in members:
        return "pt2"
    if "data.pkl" in inner:
        return "torchscript" if "constants.pkl" in inner else "torch"
    return _npz_container(archive) if all(member.endswith(".npy") for member in members) else "other"


def _is_torch_tar(path: Path) -> bool:
    with reading(path), tarfile.open(path, "r:") as archive:
        return {"pickle", "tensors", "storages"} <= {member.name for member in islice(archive, 8)}


def container_of(path: Path) -> Container:
    with reading(path):
        with path.open("rb") as file:
            header = file.read(_TAR_BLOCK)
        start = header[:32]
        if not start:
            raise ProbeError(f"{path} is empty.")
        if start.startswith(b"version https://git-lfs"):
            raise ProbeError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with zipfile.ZipFile(path) as archive:
                return _zip_container(archive)
    signatures: dict[Container, bool] = {
        "keras": start.startswith(b"\x89HDF") and _is_keras(path),
        "hdf5": start.startswith(b"\x89HDF"),
        "npy": start.startswith(b"\x93NUMPY"),
        "safetensors": start[4:9] == b"\0\0\0\0{",
        "legacy": _LEGACY_TORCH_MAGIC in start,
        "d3": start[:1] == b"\x80" and b"torch" in start and b"PK\x03\x04" in header[:64],
        "tar": header[257:262] == b"ustar" and _is_torch_tar(path),
        "pickle": start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        "orbax": start.startswith(b"{") and b'"tree_metadata"' in header,
        "msgpack": bool(_MSGPACK_MAP.match(start)),
        "onnx": len(start) > 2 and start[0] == 8 and start[1] < 64 and start[2] in _ONNX_SECOND_FIELDS,
    }
    return next((container for container, matches in signatures.items() if matches), "other")


def looks_whole(path: Path) -> bool:
    """Whether a `.pt` or `.h5` is there, and is not cut short. It reads only the ends."""
    if path.suffix != ".h5":
        return zipfile.is_zipfile(path)
    try:
        h5py.File(path, "r", locking=False).close()
    except OSError:
        return False
    return True
