"""Weights with a description: as `NAME.pt`, and as `NAME.h5` for reading without PyTorch."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from probe.errors import ProbeError
from probe.store.atomic import write_bytes
from probe.store.containers import container_of, reading
from probe.store.provenance import FORMAT_VERSION, check_version, library_versions
from probe.store.torch_archive import read_description, read_tensor

MAX_CHECKPOINT_BYTES = 8 << 30
Arrays = Mapping[str, np.ndarray]
_DESCRIBING = ("spec", "seed", "maze", "training", "architecture", "record")


def save_weights(path: Path, kind: str, description: Mapping[str, Any], weights: Arrays) -> None:
    whole = {"format": kind, "format_version": FORMAT_VERSION, **description, "versions": library_versions()}
    content = io.BytesIO()
    torch.save(whole | {"weights": {name: torch.tensor(array) for name, array in weights.items()}}, content)
    write_bytes(path, content.getvalue())


def export_weights(
    path: Path, kind: str, description: Mapping[str, Any], weights: Arrays, arrays: Arrays
) -> None:
    content = io.BytesIO()  # HDF5 does not recover from a full disk, so it never sees the disk
    with h5py.File(content, "w") as file:
        file.attrs.update(format=kind, format_version=FORMAT_VERSION)
        for name, value in {**description, "versions": library_versions()}.items():
            file.attrs[name] = json.dumps(value)
        for name, array in weights.items():
            file.create_dataset(f"weights/{name}", data=array, fletcher32=True)
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip", fletcher32=True)
    write_bytes(path, content.getvalue())


def _read_export(path: Path, kind: str) -> dict[str, Any] | None:
    with h5py.File(path, "r", locking=False) as file:
        if file.attrs.get("format") != kind:
            return None
        check_version(path, file.attrs.get("format_version"))
        texts = {name: text for name, text in file.attrs.items() if name in _DESCRIBING}
        content = {name: json.loads(text) for name, text in texts.items()}
        return content | {"weights": {name: data[()] for name, data in file["weights"].items()}}


def _read_torch(path: Path, kind: str) -> dict[str, Any] | None:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_CHECKPOINT_BYTES:
            return None  # whoever opens it next names the limit
        content = read_description(archive, kind)
        if content is None:
            return None
        check_version(path, content.get("format_version"))
        return content | {
            "weights": {name: read_tensor(archive, one) for name, one in content["weights"].items()}
        }


def read_weights(path: Path, kind: str) -> dict[str, Any] | None:
    """The description and `weights` in either form, or None if the file is not of this `kind`."""
    reader = {"hdf5": _read_export, "torch": _read_torch}.get(container_of(path))
    with reading(path):
        if reader is None or (content := reader(path, kind)) is None:
            return None
        for name, array in content["weights"].items():
            if not np.isfinite(array).all():
                raise ProbeError(f"{path} has NaN or infinite weights in {name}.")
        return content
