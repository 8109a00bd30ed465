"""The named arrays in an `.npz` or an HDF5 file, unread until they are sliced."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from probe.errors import ProbeError
from probe.store.columns import Column, LazyColumn
from probe.store.containers import container_of, reading

_WHOLE_BYTES = 1 << 24  # an npz member up to this size is read once, and kept
_MOST_COLUMN_ORDER_BYTES = 1 << 32
_CHUNK_CACHE = {"rdcc_nbytes": 1 << 26, "rdcc_nslots": 10_007}  # one image may span hundreds of chunks
_ZIP_HEADER = struct.Struct("<26xHH")  # a member's local header ends in the lengths of two fields


def _npy_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def _npz_column(file: IO[bytes], archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> LazyColumn:
    name, member = entry.filename.removesuffix(".npy"), archive.open(entry)
    shape, by_column, dtype = _npy_header(member)
    offset, size = member.tell(), math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and offset + size > entry.file_size:
        raise ProbeError(f"`{name}` claims shape {shape}, but holds only {entry.file_size:,} bytes.")
    source = member
    if entry.compress_type == zipfile.ZIP_STORED:  # zipfile would read all that it seeks past
        file.seek(entry.header_offset)
        offset += (
            entry.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
        )
        source = file

    @cache
    def whole() -> np.ndarray:
        if size > _MOST_COLUMN_ORDER_BYTES:
            raise ProbeError(f"`{name}` is over 4 GB and in Fortran order. Save it in C order.")
        member.seek(0)
        return np.lib.format.read_array(member)

    def read(start: int, stop: int) -> np.ndarray:
        if dtype.hasobject:
            raise ProbeError(f"`{name}` holds Python objects. Save it as one array of numbers.")
        if by_column or size <= _WHOLE_BYTES or stop - start == shape[0]:
            return whole()[start:stop]
        source.seek(offset + start * size // shape[0])
        return np.frombuffer(source.read((stop - start) * size // shape[0]), dtype).reshape(-1, *shape[1:])

    return LazyColumn(shape, dtype, read)


def checked_dataset(dataset: h5py.Dataset) -> Column:
    if dataset.is_virtual or dataset.external:
        raise ProbeError(
            f"`{dataset.name}` refers to other files, which read as zeros if missing. Save a plain copy."
        )
    return dataset


def hdf5_columns(group: h5py.Group) -> dict[str, Column]:
    """Every array with rows below `group`, by its path."""
    names: list[str] = []
    group.visit_links(names.append)
    found = {name: group.get(name) for name in names}
    return {name: checked_dataset(one) for name, one in found.items() if getattr(one, "shape", None)}


def open_hdf5(path: Path) -> h5py.File:
    return h5py.File(path, "r", locking=False, **_CHUNK_CACHE)


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Column]]:
    with ExitStack() as files:
        with reading(path):
            if container_of(path) == "hdf5":
                columns = hdf5_columns(files.enter_context(open_hdf5(path)))
            else:
                file, archive = (
                    files.enter_context(path.open("rb")),
                    files.enter_context(zipfile.ZipFile(path)),
                )
                columns = {
                    entry.filename.removesuffix(".npy"): _npz_column(file, archive, entry)
                    for entry in archive.infolist()
                }
        yield columns
