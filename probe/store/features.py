"""Plain features files: any `.npz` or `.h5` with `features`, and perhaps `next_features` and `q_values`."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from probe.errors import ProbeError
from probe.properties.sample import Sample, check_size
from probe.store.containers import container_of, reading

ARRAYS = ("features", "next_features", "q_values")


def _present(path: Path, names: Iterable[str]) -> list[str]:
    held = list(names)
    if "features" not in held:
        raise ProbeError(
            f"{path} has no array named `features`. It holds: {', '.join(held[:12]) or 'nothing'}."
        )
    return [name for name in ARRAYS if name in held]


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in _present(path, (member.removesuffix(".npy") for member in archive.namelist())):
            with archive.open(f"{name}.npy") as member:
                old_header = np.lib.format.read_magic(member) == (1, 0)
                header = (
                    np.lib.format.read_array_header_1_0 if old_header else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = header(member)
                if dtype.hasobject:
                    raise ProbeError(f"`{name}` holds Python objects. Save it as one array of numbers.")
                check_size(name, shape)
                member.seek(0)
                arrays[name] = np.lib.format.read_array(member)
    return arrays


def _read_hdf5(path: Path) -> dict[str, np.ndarray]:
    with h5py.File(path, "r", locking=False) as file:
        names = _present(path, file)
        for name in names:
            check_size(name, getattr(file[name], "shape", None) or ())
        return {name: file[name][()] for name in names}


def read_features(path: Path) -> Sample | None:
    """The arrays in `path`, or None if it is neither an npz nor an HDF5 file."""
    reader = {"npz": _read_npz, "hdf5": _read_hdf5}.get(container_of(path))
    with reading(path):
        return None if reader is None else Sample(**reader(path))
